// The server renders every view. This file turns keys and clicks into requests.
import { cancelForm, clearResults, fillResults, hasChanges, moveChoice, openForm, openForms, typedGuard, valuesOf } from "./forms.js";
import { act, catchUp, filter, goBeyond, isBusy, poll, seenOf, selectAll, send, settle, wasJustReplaced, whenIdle } from "./requests.js";
import { $, $$, current, goTo, isInView, isTyping, items, markCurrent, select, selected, showSelection, tell } from "./view.js";

const POLL_MS = 2000;
const DOUBLE_CLICK = { ms: 350, pixels: 8 };
const STEPS = { j: 1, k: -1 };

let decidingClick; // the last click of the mouse, if it made a decision
let isChoosingByKey = false; // arrows change a closed list at once, so its form waits for Enter

function undo() {
  const last = $("#last");
  last ? act("undo", {}, { decision: Number(last.dataset.decision) }) : tell("Nothing to undo.");
}

function pressButton(button) {
  const { action, show, bulk, open, id, seen } = button.dataset;
  const card = button.closest(".card");
  if (show) openForm(card, show);
  else if (open) $(`#${open}`).showModal();
  else if (button.matches("#undo, #last")) whenIdle(undo);
  else if (button.id === "all") whenIdle(selectAll);
  else if (button.id === "none") select(selected(), false);
  else if (button.id === "unfilter") whenIdle(() => filter({ tab: valuesOf(button.form).tab }));
  else if (button.id === "send") whenIdle(send);
  else if (button.id === "follow-up") whenIdle(() => act(action, { [id]: seen }));
  else if (button.matches(".try")) fillResults(button.form);
  else if (button.matches(".cancel")) cancelForm(button.form);
  else if (action === "accept with guard" && typedGuard(card)) $("button.primary", typedGuard(card)).click();
  else if (bulk || (action && !card.matches(".deciding"))) {
    const shown = seenOf(bulk ? selected() : [card]);
    whenIdle(() => act(action ?? bulk, shown));
  }
}

// After a decision, the second click of a double click would land on whatever has moved under the pointer.
function isSecondClick(event) {
  if (!event.detail || !decidingClick) return false;
  const distance = Math.hypot(event.clientX - decidingClick.clientX, event.clientY - decidingClick.clientY);
  return event.detail > 1 || (event.timeStamp - decidingClick.timeStamp < DOUBLE_CLICK.ms && distance < DOUBLE_CLICK.pixels);
}

document.addEventListener("mousedown", (event) => {
  isChoosingByKey = false;
  if (isSecondClick(event)) event.preventDefault();
});

document.addEventListener("click", (event) => {
  if (isSecondClick(event)) return event.preventDefault();
  const button = event.target.closest("button");
  if (event.detail) decidingClick = button && event;
  if (button) pressButton(button);
});

function submit(form, button) {
  if (form.dataset.form === "merge" && !valuesOf(form).into) return tell("Choose the lesson that says the same.", { failed: true });
  const card = form.closest(".card");
  const [shown, fields] = [seenOf([card]), form.dataset.form === "edit" ? {} : valuesOf(form)];
  if (!card.matches(".deciding")) whenIdle(() => act(button.value, shown, fields));
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.matches("#filter")) whenIdle(() => filter(valuesOf(form)));
  else if (form.dataset.form) submit(form, event.submitter);
  else return;
  event.preventDefault();
});

document.addEventListener("input", ({ target }) => {
  if (target.matches("form.inline [type=search]")) fillResults(target.form);
  else if (target.matches("form.inline textarea")) clearResults(target.form);
});

document.addEventListener("change", ({ target }) => {
  if (target.matches("#filter select") && !isChoosingByKey) target.form.requestSubmit();
  showSelection();
});

document.addEventListener("focusin", ({ target }) => {
  const item = target.closest(".card, .row");
  if (item) markCurrent(item);
});

/** Returns whether the key was used. */
function keyInField(field, { key, shiftKey, ctrlKey, metaKey }) {
  const form = field.closest("form.inline");
  isChoosingByKey = true;
  if (key === "Escape") form ? cancelForm(form) : current() ? goTo(current()) : field.blur();
  else if (key === "Enter" && field.matches("#filter *")) field.form.requestSubmit();
  else if (form?.dataset.form === "merge" && /^Arrow(Up|Down)$/.test(key)) moveChoice(form, key === "ArrowUp" ? -1 : 1);
  else if (!form || key !== "Enter" || shiftKey) return false;
  else if (ctrlKey || metaKey) submit(form, $("[data-with-ctrl]", form) ?? $("[value].primary", form));
  else if ($(".try", form)) {
    fillResults(form);
    $("button.primary", form).focus(); // Enter once more sets the guard
  } else submit(form, $("button.primary", form));
  return true;
}

function controlFor(key) {
  const withKey = (root) => $$("[data-key]", root).filter((one) => one.dataset.key === key && !one.closest("[hidden]"));
  const ofCard = current() ? withKey(current()) : [];
  return [...withKey($("#selection")), ...ofCard, ...withKey(document).filter((one) => !one.closest(".card"))][0];
}

/** Close a form; else clear the selection; else clear the filter. */
function escape(card) {
  const form = document.activeElement.closest("form.inline") ?? (card && openForms(card).find((one) => !hasChanges(one)));
  if (form) cancelForm(form);
  else if (selected().length) select(selected(), false);
  else $("#unfilter")?.click();
}

/** Returns whether the key was used. */
function command(key) {
  const [control, card] = [controlFor(key), current()];
  if (key === "j" && card === $$(".card").at(-1) && $("#next")) goBeyond();
  else if (key in STEPS) goTo(items()[items().indexOf(card) + STEPS[key]] ?? card);
  else if (key === "Escape") escape(card);
  else if (key === "u") undo();
  // A key that opens a form is never held back: the words typed after it would be taken for keys.
  else if (control?.closest(".card") && !control.dataset.show && (!isInView(card) || wasJustReplaced())) {
    goTo(card);
    tell("This is the current lesson. Nothing was done: press the key again.");
  } else if (control) isTyping(control) ? (control.focus(), control.select?.()) : control.click();
  else if (key === "/") location.assign("/lessons");
  else return false;
  return true;
}

/** A key that had to wait. An earlier one may have opened a form, and then it is text. */
function replay(event) {
  const field = document.activeElement;
  if (!isTyping(field)) return event.key === "Enter" && field.matches("button") ? field.click() : command(event.key);
  if (keyInField(field, event) || !field.setRangeText) return;
  if (event.key === "Backspace") field.setRangeText("", Math.max(0, field.selectionStart - 1), field.selectionEnd, "end");
  else if ([...event.key].length === 1) field.setRangeText(event.key, field.selectionStart, field.selectionEnd, "end");
  field.dispatchEvent(new Event("input", { bubbles: true }));
}

/** Returns whether the key was used. */
function keyOutsideField(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || $("dialog[open]")) return false;
  if (!/^(.|Enter|Escape|Backspace)$/u.test(key)) return false;
  // A key that is held down must not decide on lessons that nobody has read.
  if (event.repeat && (isBusy() || !(key in STEPS))) return key !== " ";
  if (!isBusy()) return (key !== "Enter" || target.matches(".card")) && command(key);
  whenIdle(() => replay(event));
  return true;
}

document.addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  if (isTyping(event.target) ? keyInField(event.target, event) : keyOutsideField(event)) event.preventDefault();
});

document.addEventListener("visibilitychange", catchUp);
addEventListener("focus", catchUp);
addEventListener("beforeunload", (event) => openForms().some(hasChanges) && event.preventDefault());
setInterval(poll, POLL_MS);

settle();
markCurrent($(".card"));
current()?.focus({ preventScroll: true });
