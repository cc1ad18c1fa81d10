// The server renders every view. This file turns keys and clicks into requests.
import { current, goTo, isInView, items, markCurrent, neighbour, saveCursor } from "./cursor.js";
import { cancelForm, clearResults, fillResults, hasChanges, moveChoice, openForm, openForms, tabFrom, typedGuard, typeInto, valuesOf } from "./forms.js";
import { act, areKeysWaiting, begin, catchUp, dropWaiting, filter, goBeyond, goOn, isBusy, poll, seenOf, selectAll, send, whenIdle } from "./requests.js";
import { $, $$, areKeysPaused, isTyping, opensForm, pauseKeys, select, selected, showSelection, tell } from "./view.js";

const POLL_MS = 2000;
const DOUBLE_CLICK = { ms: 350, pixels: 8 };
const STEPS = { j: 1, k: -1 };
const MODIFIERS = ["Shift", "Control", "Alt", "AltGraph", "Meta", "CapsLock"];

const isCharacter = ({ key, ctrlKey, metaKey }) => [...key].length === 1 && !ctrlKey && !metaKey;

let decidingClick; // the last click of the mouse, if it made a decision
let isChoosingByKey = false; // arrows change a closed list at once, so its form waits for Enter
let triedField; // the guard's field that Enter has just left for the form's button

/** Take back the last decision, unless that is no longer the one that the message, or else the header, offers. */
function undoLast(button = $("#toast:not([hidden]) #undo:not([hidden])") ?? $("#last")) {
  const decision = Number(button?.dataset.decision);
  decision ? whenIdle(() => act("undo", {}, { decision })) : tell("Nothing to undo.");
}

function pressButton(button) {
  const { action, show, bulk, open, id, seen, decisionId } = button.dataset;
  const card = button.closest(".card");
  if (show) openForm(card, show);
  else if (open) $(`#${open}`).showModal();
  else if (button.id === "last") undoLast(button);
  else if (button.id === "undo") whenIdle(() => act("undo", {}, { decision: 0, decision_id: decisionId }));
  else if (button.id === "all") whenIdle(selectAll);
  else if (button.id === "none") select(selected(), false);
  else if (button.id === "unfilter") whenIdle(() => filter({ ...valuesOf(button.form), q: "", project: "" }));
  else if (button.id === "go-on") whenIdle(goOn);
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
  if (isSecondClick(event)) return event.preventDefault();
  if (areKeysWaiting()) dropWaiting(); // they were not meant for the card that is clicked
  pauseKeys(false);
});

document.addEventListener("click", (event) => {
  if (isSecondClick(event)) return event.preventDefault();
  const button = event.target.closest("button");
  if (event.detail) decidingClick = button && event;
  if (button) pressButton(button);
});

function submit(form, button) {
  if (form.dataset.form === "merge" && !valuesOf(form).into) return tell("Choose the lesson to merge into.", { failed: true });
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
  triedField = undefined;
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
    triedField = field;
  } else submit(form, $("button.primary", form));
  return true;
}

/** On a form's button no letter is a command. After a guard's Enter it starts the next rule. Returns whether the key was used. */
function keyOnFormButton(button, event) {
  const field = triedField;
  if (event.key === "Escape") cancelForm(button.form);
  else if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) keyInField(button, event);
  else if (event.key === "Enter") event.repeat || button.click();
  else if (!field || !isCharacter(event)) return false;
  else {
    field.focus();
    field.value = field.value.replace(/[^\n]$/, "$&\n");
    typeInto(field, event);
  }
  return true;
}

function controlFor(key) {
  const withKey = (root) => $$("[data-key]", root).filter((one) => one.dataset.key === key && !one.closest("[hidden]"));
  const ofCard = current() ? withKey(current()) : [];
  return [...withKey($("#selection")), ...ofCard, ...withKey(document).filter((one) => !one.closest(".card"))][0];
}

/** Close a form; else clear the selection; else clear the filter. */
function escape(card) {
  const form = card && openForms(card).find((one) => !hasChanges(one));
  if (form) cancelForm(form);
  else if (selected().length) select(selected(), false);
  else $("#unfilter")?.click();
}

/** Returns whether the key was used. */
function command(key) {
  const [control, card] = [controlFor(key), current()];
  if (key === "j" && !neighbour(1) && $(".card") && $("#next")) goBeyond();
  else if (key in STEPS) goTo(neighbour(STEPS[key]) ?? card ?? items().at(key === "j" ? 0 : -1));
  else if (key === "Escape") escape(card);
  else if (key === "u") undoLast();
  // A key that opens a form is never held back: the words typed after it would be taken for keys.
  else if (control?.closest(".card") && !control.dataset.show && !isInView(card)) {
    goTo(card);
    tell("This is the current lesson. Nothing was done: press the key again.");
  } else if (control) isTyping(control) ? (control.focus(), control.select?.()) : control.click();
  else if (opensForm(key) && $(".card")) pauseKeys();
  else if (key === "/") location.assign("/lessons");
  else return false;
  return true;
}

/** Take a key where the focus is. Returns whether it was used. */
function useKey(event) {
  const { key, ctrlKey, metaKey, altKey } = event;
  const target = document.activeElement;
  if (areKeysPaused()) {
    pauseKeys(key !== "Escape");
    return isCharacter(event) || key === "Enter" || key === "Tab";
  }
  if (isTyping(target)) return keyInField(target, event);
  if (target.closest("form.inline")) return keyOnFormButton(target, event);
  if (ctrlKey || metaKey || altKey || $("dialog[open]")) return false;
  // A key that is held down must not decide on lessons that nobody has read.
  if (event.repeat && !(key in STEPS)) return key === "Enter" || (isCharacter(event) && key !== " ");
  return (key !== "Enter" || target.matches(".card")) && command(key);
}

/** A key that had to wait, so the browser no longer acts on it. The rest is dropped if this cannot either. */
function replay(event) {
  const target = document.activeElement;
  if (useKey(event)) return;
  if (event.key === "Tab") (target.form && tabFrom(target, event.shiftKey ? -1 : 1)) || dropWaiting(event.key);
  else if (isTyping(target)) typeInto(target, event) || dropWaiting(event.key);
  else if (target.matches("button") && ["Enter", " "].includes(event.key)) target.click();
}

document.addEventListener("keydown", (event) => {
  if (event.isComposing || MODIFIERS.includes(event.key)) return;
  const mustWait = isBusy() && (areKeysWaiting() || !isTyping(event.target));
  if (!mustWait) return useKey(event) && event.preventDefault();
  if (!event.repeat) whenIdle(() => replay(event), event.key);
  // The browser's own shortcuts, such as reload, work meanwhile.
  if (/^(.|Enter|Tab|Backspace)$/u.test(event.key) && (!(event.ctrlKey || event.metaKey) || /^(a|Enter)$/.test(event.key))) event.preventDefault();
});

document.addEventListener("visibilitychange", catchUp);
addEventListener("focus", catchUp);
addEventListener("beforeunload", (event) => openForms().some(hasChanges) && event.preventDefault());
addEventListener("pagehide", saveCursor);
setInterval(poll, POLL_MS);

begin();
