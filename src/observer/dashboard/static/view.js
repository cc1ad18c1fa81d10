// What is on the screen: the current lesson, the selection and the message.

export const $ = (selector, root = document) => root.querySelector(selector);
export const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
export const items = () => $$(".card, .row");
export const current = () => $(".current");
export const cardOf = (id) => document.getElementById(`lesson-${id}`);
export const selected = () => $$(".card:has([type=checkbox]:checked)");
export const isTyping = (element) => element.matches("textarea, select, input:not([type=checkbox])");

let toastTimer;

export function markCurrent(item) {
  current()?.classList.remove("current");
  item?.classList.add("current");
}

export function goTo(item) {
  markCurrent(item);
  item?.focus({ preventScroll: true });
  item?.scrollIntoView({ block: "nearest" });
  if (item && !isInView(item)) item.scrollIntoView({ block: "start" });
}

/** Whether the lesson's words can be read, or the reader is in the middle of a long card. */
export function isInView(item) {
  const top = $(".top").offsetHeight;
  const bottom = Math.min(innerHeight, $("#dock").getBoundingClientRect().top);
  const words = ($("[data-form=edit]:not([hidden]) textarea", item) ?? $(".sides", item) ?? item).getBoundingClientRect();
  const whole = item.getBoundingClientRect();
  const fillsTheWindow = Math.min(whole.bottom, bottom) - Math.max(whole.top, top) > (bottom - top) / 2;
  return (words.top >= top && words.bottom <= bottom) || fillsTheWindow;
}

export function showSelection() {
  $("#selection").hidden = !selected().length;
  $("#selected").textContent = `${selected().length} selected`;
}

export function select(cards, checked) {
  for (const card of cards) for (const box of $$("[type=checkbox]", card)) box.checked = checked;
  showSelection();
}

/** Show a message. What stands between backticks is a command. */
export function tell(message, { failed = false, mayUndo = false, followUp } = {}) {
  const asCode = (text) => Object.assign(document.createElement("code"), { textContent: text });
  $("#message").replaceChildren(...message.split(/(`observer [^`]*`)/).map((part, index) => (index % 2 ? asCode(part.slice(1, -1)) : part)));
  $("#toast").hidden = false;
  $("#toast").classList.toggle("failed", failed);
  $("#undo").hidden = !mayUndo;
  $("#follow-up").hidden = !followUp;
  $("#follow-up span").textContent = followUp?.label ?? "";
  Object.assign($("#follow-up").dataset, followUp);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").hidden = true), failed || followUp ? 20000 : 8000);
}
