// A card's forms, and the slots that the server fills on request: a backtest, and the closest lessons.
import { goTo } from "./cursor.js";
import { fetchHtml } from "./server.js";
import { $, $$ } from "./view.js";

const latestRequests = new WeakMap();

export const openForms = (root = document) => $$("form.inline:not([hidden])", root);
export const valuesOf = (form) => Object.fromEntries(new FormData(form));

/** The fields that the user has changed. The rest may be changed elsewhere meanwhile, and is not sent back. */
export function changesIn(form) {
  const fields = $$("textarea, input:not([type=radio], [type=search])", form);
  return Object.fromEntries(fields.filter((one) => one.value !== one.defaultValue).map((one) => [one.name, one.value]));
}

export const hasChanges = (form) => Object.keys(changesIn(form)).length > 0;
export const typedGuard = (card) => openForms(card).find((form) => form.dataset.form === "guard" && hasChanges(form));

export function openForm(card, name) {
  const form = $(`[data-form=${name}]`, card);
  for (const other of openForms(card)) if (other !== form && !hasChanges(other)) other.hidden = true;
  form.hidden = false;
  const fields = $$("textarea, input", form);
  const field = fields.find((one) => one.value) ?? fields[0];
  field.focus({ preventScroll: true });
  field.setSelectionRange(field.value.length, field.value.length);
  for (const part of [card, form]) part.scrollIntoView({ block: "nearest" }); // the whole card, if it fits
  if (form.dataset.asks && (name === "merge" || field.value)) fillResults(form);
}

export function closeForm(form) {
  clearResults(form);
  form.reset();
  form.hidden = true;
}

export function cancelForm(form) {
  closeForm(form);
  goTo(form.closest(".card"));
}

/** Do to a field what the browser would have done with a key that had to wait. Returns whether it could. */
export function typeInto(field, { key, shiftKey, ctrlKey, metaKey }) {
  const { value, selectionStart: start, selectionEnd: end } = field;
  if (!field.setRangeText) return false;
  if ((ctrlKey || metaKey) && key !== "a") return false;
  if (ctrlKey || metaKey) field.select();
  else if (key === "Backspace") field.setRangeText("", start < end ? start : [...value.slice(0, start)].slice(0, -1).join("").length, end, "end");
  else if (key === "Enter" && shiftKey) field.setRangeText("\n", start, end, "end");
  else if ([...key].length === 1) field.setRangeText(key, start, end, "end");
  else return false;
  return field.dispatchEvent(new Event("input", { bubbles: true }));
}

/** Do what Tab would have done inside a form. Returns whether there was a control to go to. */
export function tabFrom(control, step) {
  const controls = $$("textarea, input, button", control.form);
  const next = controls[controls.indexOf(control) + step];
  next?.focus();
  if (next?.matches("textarea")) next.setSelectionRange(next.value.length, next.value.length);
  return Boolean(next);
}

/** Fetch a slot's content. Returns false if a later request has taken its place. */
export async function fill(slot, address) {
  const request = new AbortController();
  latestRequests.get(slot)?.abort();
  latestRequests.set(slot, request);
  const content = await fetchHtml(address, { signal: request.signal }).then(
    (html) => ($("#cause", html) ?? html.body).childNodes,
    (error) => [error.message],
  );
  if (request.signal.aborted) return false;
  slot.replaceChildren(...content);
  return true;
}

/** What was found for other words than those in the fields must not stay beside them. */
export function clearResults(form) {
  for (const slot of $$("[data-slot]", form)) {
    latestRequests.get(slot)?.abort();
    slot.replaceChildren();
  }
}

export async function fillResults(form) {
  clearResults(form);
  $("[data-slot]", form).append("Looking…");
  const isLatest = await fill($("[data-slot]", form), `${form.dataset.asks}?${new URLSearchParams(valuesOf(form))}`);
  if (isLatest && form.contains(document.activeElement)) form.scrollIntoView({ block: "nearest" });
}

export function moveChoice(form, step) {
  const choices = $$("[type=radio]", form);
  const next = choices[choices.findIndex((one) => one.checked) + step];
  if (next) next.checked = true;
  next?.labels[0].scrollIntoView({ block: "nearest" });
}

// A backtest can take many seconds, so a card asks for its own only when it comes near the window.
// They run one at a time: a browser has six connections to a server, and a decision must find one free.
let backtests = Promise.resolve();
const nearby = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      nearby.unobserve(target);
      backtests = backtests.then(() => target.isConnected && $(".looking", target) && fill(target, target.dataset.slot));
    }
  },
  { rootMargin: "300px" },
);

export function watchSlots() {
  for (const slot of $$("[data-slot^='/']:has(> .looking)")) nearby.observe(slot);
}
