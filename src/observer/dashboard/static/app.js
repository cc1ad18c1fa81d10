// The server renders every view. This file moves the focus, sends actions and swaps in fresh pages.
"use strict";

const POLL_MS = 2000;
const $ = (selector, root = document) => root.querySelector(selector);
const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
const items = () => $$(".card, .row");
const current = () => $(".current");
const selected = () => $$(".card").filter((card) => $("[type=checkbox]", card)?.checked);
const seenOf = (cards) => Object.fromEntries(cards.map((card) => [card.dataset.id, card.dataset.seen]));
const isTyping = (element) => element.matches("textarea, select, input:not([type=checkbox])");
const isEditing = () => $("form.inline:not([hidden])") || isTyping(document.activeElement);

const undoStack = [];
let busy = false;
let latestRefresh = 0;
let toastTimer;

function makeCurrent(item, { scroll = true } = {}) {
  current()?.classList.remove("current");
  item?.classList.add("current");
  item?.focus({ preventScroll: true });
  if (scroll) item?.scrollIntoView({ block: "nearest" });
}

function showSelection() {
  $("#selection").hidden = !selected().length;
  $("#selected").textContent = `${selected().length} selected`;
}

function tell(message, { failed = false, mayPin = false } = {}) {
  $("#toast").hidden = false;
  $("#toast").classList.toggle("failed", failed);
  $("#message").textContent = message;
  $("#undo").hidden = failed || !undoStack.length;
  $("#pin").hidden = !mayPin;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").hidden = $("#pin").hidden = true), failed ? 20000 : 8000);
}

async function refresh({ focus, inBackground = false } = {}) {
  const ticket = ++latestRefresh;
  const html = await (await fetch(location.href)).text();
  const page = new DOMParser().parseFromString(html, "text/html");
  if (!$("#page", page) || ticket !== latestRefresh || (inBackground && (busy || isEditing()))) return;
  const order = items().map((item) => item.id);
  const position = Math.max(0, items().indexOf(current()));
  const checked = selected().map((card) => card.id);
  const top = current()?.getBoundingClientRect().top;
  $("#page").replaceWith($("#page", page));
  document.title = page.title;
  for (const id of checked) $(`#${id} [type=checkbox]`)?.click();
  // The same lesson if it is still here; else the one that came after it.
  const wanted = [`lesson-${focus}`, ...order.slice(position)].map((id) => document.getElementById(id)).find(Boolean);
  makeCurrent(wanted ?? items().at(order.length ? -1 : 0), { scroll: !inBackground && items().length > 1 });
  if (inBackground && current() && top !== undefined) scrollBy(0, current().getBoundingClientRect().top - top);
  showSelection();
}

async function act(action, lessons, fields = {}) {
  if (busy) return;
  busy = true;
  $("#page").setAttribute("aria-busy", "true");
  try {
    const response = await fetch("/act", { method: "POST", body: JSON.stringify({ ...fields, action, lessons }) });
    if (response.status === 403) return tell(await response.text(), { failed: true });
    const result = await response.json();
    // After a refusal, the user's words stay in the form.
    const draft = !response.ok && action === "edit" ? fields : null;
    if (response.ok && Object.keys(result.undo).length) undoStack.push(result.undo);
    // An undo changes what the page has seen of the lessons that earlier entries name.
    for (const entry of response.ok ? undoStack : []) {
      for (const id of Object.keys(entry)) entry[id] = result.seen[id] ?? entry[id];
    }
    if (response.ok && Object.keys(lessons).length > 1) $$("[type=checkbox]").forEach((box) => (box.checked = false));
    await refresh({ focus: result.focus });
    if (draft && current()?.dataset.id in lessons) openForm(current(), "edit", draft);
    tell(result.message, { failed: !response.ok, mayPin: result.may_pin });
  } catch {
    tell("The dashboard does not answer. Start it again with observer dashboard.", { failed: true });
  } finally {
    busy = false;
    $("#page").removeAttribute("aria-busy");
  }
}

function undo() {
  if (!undoStack.length) tell("Nothing to undo.");
  else if (!busy) act("undo", undoStack.pop());
}

function openForm(card, name, values = {}) {
  const form = $(`[data-form=${name}]`, card);
  form.hidden = false;
  for (const [field, value] of Object.entries(values)) form.elements[field].value = value;
  const field = $("textarea, input", form);
  field.focus();
  field.setSelectionRange(field.value.length, field.value.length);
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  const { action, show, bulk, open } = button?.dataset ?? {};
  const owner = target.closest("[data-seen]");
  if (action) act(action, seenOf([owner]));
  else if (show) openForm(owner, show);
  else if (bulk) act(bulk, seenOf(selected()));
  else if (open) $(`#${open}`).showModal();
  else if (button?.id === "undo") undo();
  else if (button?.id === "pin") act("pin", undoStack.at(-1));
});

document.addEventListener("change", showSelection);

document.addEventListener("focusin", ({ target }) => {
  const item = target.closest(".card, .row");
  if (!item) return;
  current()?.classList.remove("current");
  item.classList.add("current");
});

document.addEventListener("submit", (event) => {
  if (!event.target.dataset.form) return;
  event.preventDefault();
  const action = (event.submitter ?? $("button", event.target)).value;
  act(action, seenOf([event.target.closest("[data-seen]")]), Object.fromEntries(new FormData(event.target)));
});

document.addEventListener("reset", ({ target }) => {
  target.hidden = true;
  makeCurrent(target.closest(".card"));
});

function keyInField(event) {
  const form = event.target.closest("form.inline");
  if (event.key === "Escape") form ? form.reset() : event.target.blur();
  else if (form && event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    form.requestSubmit();
  }
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (isTyping(target)) return keyInField(event);
  if (event.ctrlKey || event.metaKey || event.altKey || $("dialog[open]")) return;
  if (key === "Enter" && !target.matches(".card")) return;
  const step = { j: 1, k: -1 }[key];
  const bulk = selected().length && $$("[data-bulk]").find((one) => one.dataset.bulkKey === key);
  const withKey = (root) => $$("[data-key]", root).find((one) => one.dataset.key === key && !one.hidden);
  const control = bulk || (current() && withKey(current())) || (withKey(document)?.closest(".card") ? null : withKey(document));
  if (step) makeCurrent(items()[items().indexOf(current()) + step] ?? current());
  // A key that is held down must not decide on lessons that nobody has read.
  else if (event.repeat) return;
  else if (key === "u") undo();
  else if (control) isTyping(control) ? control.focus() : control.click();
  else if (key === "/") location.assign("/lessons");
  else return;
  event.preventDefault();
});

async function poll() {
  if (document.hidden || busy || isEditing() || $("dialog[open]")) return;
  const { view, revision } = $("#page").dataset;
  try {
    const response = await fetch("/revision");
    const isStale = response.ok && (await response.text()) !== revision && view !== "failure";
    if (isStale || (view === "health" && document.activeElement === document.body)) await refresh({ inBackground: true });
  } catch {
    tell("The dashboard does not answer. Start it again with observer dashboard.", { failed: true });
  }
}

setInterval(poll, POLL_MS);
if (!location.hash) makeCurrent($(".card"), { scroll: false });
