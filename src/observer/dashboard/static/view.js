// What is on the screen: the selection and the messages.

export const $ = (selector, root = document) => root.querySelector(selector);
export const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
export const cardOf = (id) => document.getElementById(`lesson-${id}`);
export const selected = () => $$(".card:has([type=checkbox]:checked)");
export const isTyping = (element) => element.matches("textarea, select, input:not([type=checkbox])");

let toastTimer;

/** Words that were meant for a form must not be taken for keys, so none counts until Escape or a click. */
export const pauseKeys = (isPaused = true) => ($("#paused").hidden = !isPaused);
export const areKeysPaused = () => !$("#paused").hidden;
export const opensForm = (key) => [...$("#paused").dataset.formKeys].includes(key);

/** Text between backticks is code. */
function withCode(text) {
  const asCode = (part) => Object.assign(document.createElement("code"), { textContent: part });
  return text.split(/(?<!`)`([^`]+)`(?!`)/).map((part, index) => (index % 2 ? asCode(part) : part));
}

export function showSelection() {
  $("#selection").hidden = !selected().length;
  $("#selected").textContent = `${selected().length} selected`;
  const retired = [...new Set(selected().flatMap((card) => JSON.parse(card.dataset.retires)))];
  $("#retires").hidden = !retired.length;
  $("#retires").replaceChildren(...withCode(`Accepting retires these active lessons: ${retired.join(", ")}`));
}

export function select(cards, checked) {
  for (const card of cards) for (const box of $$("[type=checkbox]", card)) box.checked = checked;
  showSelection();
}

/** Show a message. Its Undo takes back the decision in `undo`, and no other. */
export function tell(message, { failed = false, undo, followUp } = {}) {
  $("#message").replaceChildren(...withCode(message));
  $("#toast").hidden = false;
  $("#toast").classList.toggle("failed", failed);
  $("#undo").hidden = !undo;
  Object.assign($("#undo").dataset, undo);
  $("#follow-up").hidden = !followUp;
  $("#follow-up span").textContent = followUp?.label ?? "";
  Object.assign($("#follow-up").dataset, followUp);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").hidden = true), failed || followUp ? 20000 : 8000);
}
