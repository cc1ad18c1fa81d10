// Sends decisions one at a time, and keeps the page up to date.
import { current, follow, goTo, hasStarted, isInForm, items, markCurrent, neighbour, orderWith, rememberOrder, restoreCursor, startOver } from "./cursor.js";
import { changesIn, closeForm, hasChanges, openForms, typedGuard, watchSlots } from "./forms.js";
import { morph } from "./morph.js";
import { fetchHtml, post, request } from "./server.js";
import { $, $$, cardOf, opensForm, pauseKeys, select, selected, showSelection, tell } from "./view.js";

const waiting = []; // what the user did while a request was on its way
let busy = false;
let latestRefresh = 0;

const tellFailure = (error) => tell(error.message, { failed: true });

export const isBusy = () => busy;
export const seenOf = (cards) => Object.fromEntries(cards.map((card) => [card.dataset.id, card.dataset.seen]));

export function whenIdle(step, key) {
  if (!busy) return step();
  waiting.push({ step, key });
  $("#waiting").hidden = false;
}

/** Give up what waits, and say so. `from` is a key that could not be carried out. */
export function dropWaiting(from) {
  const dropped = waiting.splice(0);
  if (!dropped.length && !from) return;
  const notDone = `What you pressed ${from ? `from ${from} on` : "meanwhile"} was not done.`;
  $("#toast").hidden ? tell(notDone, { failed: true }) : $("#message").append(` ${notDone}`);
  if (dropped.some(({ key }) => opensForm(key)) && !isInForm()) pauseKeys();
}

export const areKeysWaiting = () => waiting.some(({ key }) => key);

/** Run `work`, then what was typed meanwhile. If it returns false, those keys were meant for another card. */
async function exclusively(work) {
  busy = true;
  document.body.setAttribute("aria-busy", "true");
  const mayGoOn = await work().catch(tellFailure);
  busy = false;
  document.body.removeAttribute("aria-busy");
  for (const card of $$(".deciding")) card.classList.remove("deciding");
  if (!mayGoOn) dropWaiting();
  while (!busy && waiting.length) waiting.shift().step();
  $("#waiting").hidden = !waiting.length;
}

async function fetchPage(focus, extra) {
  const address = new URL(location.href);
  // A card with an open form stays, whatever becomes of its lesson.
  const editing = openForms().map((form) => form.closest(".card").dataset.id);
  const shown = { cards: [...orderWith(focus), ...editing], editing, short: $("#rest") ? 1 : "" };
  for (const [name, value] of Object.entries({ ...shown, ...extra })) address.searchParams.set(name, value);
  return fetchHtml(address);
}

function settle() {
  rememberOrder();
  showSelection();
  watchSlots();
}

/**
 * Fetch the page again. `answered` are the lessons that the user has just had an answer about, and `decided` the
 * cards of a decision that was carried out. Returns whether keys that were typed ahead still mean the current card.
 */
async function refresh({ focus, answered = [], decided = [], inBackground = false, extra = {} } = {}) {
  const ticket = ++latestRefresh;
  const page = await fetchPage(focus, extra);
  if (ticket !== latestRefresh || (inBackground && busy)) return false;
  const [was, hadFocus, selection, hadMore] = [current(), document.activeElement, selected(), $("#next")];
  const wasInForm = isInForm();
  const next = items().slice(items().indexOf(was)).find((item) => !decided.includes(item));
  const read = new Map($$(".card").map((card) => [card, card.dataset.seen]));
  const inHand = [was, ...selection, ...openForms().map((form) => form.closest(".card"))];
  morph($("#page"), $("#page", page));
  document.title = page.title;
  const changed = [...read.keys()].filter((card) => !answered.includes(card.dataset.id) && read.get(card) !== card.dataset.seen);
  // A card in hand that was reworded keeps its old fingerprint, so the next decision is refused with the reason.
  for (const card of changed) if (inHand.includes(card)) card.dataset.seen = read.get(card);
  settle();

  let now = was;
  if (cardOf(focus)) now = cardOf(focus);
  else if (selection.length && !selected().length) now = null; // the next key was meant for the selection
  else if (!hasStarted()) now = $(".card");
  else if (decided.includes(was) && !was.isConnected) now = next ?? (hadMore && neighbour(1));
  if (!now?.isConnected) now = null;

  if (!inBackground || !now) follow(now);
  else {
    markCurrent(now);
    if (hadFocus === document.body || !hadFocus.isConnected) now.focus({ preventScroll: true });
  }
  if (wasInForm && !hadFocus.isConnected) pauseKeys();
  return !changed.includes(now);
}

/** Start at the first card; or, on coming back, at the one that the user left. */
export function begin() {
  const saved = restoreCursor();
  if (saved) return exclusively(() => refresh({ focus: saved.id }));
  settle();
  markCurrent($(".card"));
  current()?.focus({ preventScroll: true });
}

/** The words in a card's open forms count as part of the decision on that card. */
function typedOn(cards) {
  const byCard = (name, read) => {
    const forms = cards.flatMap((card) => openForms(card)).filter((form) => form.dataset.form === name);
    return Object.fromEntries(forms.map((form) => [form.closest(".card").dataset.id, read(form)]));
  };
  return { edits: byCard("edit", changesIn), reasons: byCard("reason", (form) => form.elements.reason.value) };
}

/** Go to the first card that changed. Those leave the selection until they are read. */
function showRefused(lessons) {
  const changed = $$(".card").filter(({ dataset: { id, seen } }) => id in lessons && seen !== lessons[id]);
  select(changed, false);
  if (changed.length) follow(changed[0]);
}

export function act(action, lessons, { decision, decision_id, ...fields } = {}) {
  return exclusively(async () => {
    const field = document.activeElement.closest("form.inline") && document.activeElement;
    if (field) field.closest(".card").focus({ preventScroll: true }); // the next key is a command again
    let isDone = false;
    try {
      const cards = Object.keys(lessons).map(cardOf).filter(Boolean);
      for (const card of cards) card.classList.add("deciding");
      const response = await post("/act", { ...typedOn(cards), action, lessons, fields, decision, decision_id });
      isDone = response.ok;
      if (isDone) closeUsedForms(cards, action, fields);
      return (await showAnswer(action, lessons, await response.json(), isDone)) && isDone;
    } finally {
      if (field && !isDone) field.isConnected ? field.focus() : pauseKeys();
    }
  });
}

/** Close the forms that a decision has used, and unselect its cards. */
function closeUsedForms(cards, action, fields) {
  const isUnsentGuard = (form) => form === typedGuard(form.closest(".card")) && !("command" in fields);
  const isSpent = (form) => form.dataset.form === "edit" || (action !== "edit" && !isUnsentGuard(form));
  cards.flatMap((card) => openForms(card)).filter(isSpent).forEach(closeForm);
  if (action !== "edit") select(cards, false);
}

async function showAnswer(action, lessons, { message, focus, undo, seen = {}, follow_up: next }, isDone) {
  // A lesson that has come back, or a candidate that was just made, becomes the current one.
  const isNew = isDone && !(focus in lessons);
  // An undo leaves a lesson's page only if it has removed that lesson.
  const mayLeave = isNew && $("#page").dataset.view === "lesson";
  if (mayLeave && (action !== "undo" || !(await request(location.pathname)).ok)) history.replaceState(null, "", `/lessons/${focus}`);
  const decided = isDone ? Object.keys(lessons).map(cardOf).filter(Boolean) : [];
  const mayGoOn = await refresh({
    focus: isNew ? focus : undefined,
    answered: Object.keys({ ...lessons, ...seen }),
    decided,
    extra: decided.includes(items().at(-1)) && $("#next") ? { more: "next" } : {},
  }).catch((error) => {
    throw new Error(`${message} The page is out of date: ${error.message}`);
  });
  tell(message, { failed: !isDone, undo, followUp: next && { ...next, id: focus, seen: seen[focus] } });
  if (!isDone) showRefused(lessons);
  return mayGoOn;
}

/** Select every card of the queue as it is filtered, those of its other pages too. */
export function selectAll() {
  if (selected().length && selected().length === $$(".card").length) return select(selected(), false);
  return exclusively(async () => {
    if ($(".pager")) await refresh({ extra: { more: "all" } });
    select($$(".card"), true);
    const left = $("[data-total]").dataset.total - selected().length;
    if (left > 0) tell(`These are the first ${selected().length}. Another ${left} come after them.`);
    return true;
  });
}

/** Go on past the last card, to those of the next page. */
export function goBeyond() {
  return exclusively(async () => {
    await refresh({ extra: { more: "next" } });
    goTo(neighbour(1) ?? current() ?? items()[0]);
    return true;
  });
}

/** Go on to the cards that the first review held back. */
export function goOn() {
  return exclusively(async () => {
    const [address, before, hadMore] = [new URL(location.href), items(), $("#next")];
    address.searchParams.set("rest", 1);
    history.replaceState(null, "", address);
    await refresh({ extra: { more: "next" } });
    if (!hadMore) goTo(items().find((item) => !before.includes(item)) ?? current());
    return true;
  });
}

/** Filter the inbox without leaving the page, so that no key and no typed word is lost. */
export function filter(values) {
  return exclusively(async () => {
    history.replaceState(null, "", `?${new URLSearchParams(values)}`);
    document.activeElement.blur();
    openForms().filter((form) => !hasChanges(form)).forEach(closeForm);
    const wereSelected = selected().length;
    startOver();
    await refresh({ extra: { short: "" } });
    $("#filter").reset(); // to what the server has rendered
    const hidden = wereSelected - selected().length;
    if (hidden) tell(`The filter hides ${hidden} of the ${wereSelected} selected. They are no longer selected.`);
    return !hidden;
  });
}

export function send() {
  return exclusively(async () => {
    const { message } = await (await post("/send", {})).json();
    await refresh();
    tell(message);
    return true;
  });
}

export async function poll() {
  if (document.hidden || busy) return;
  const { view, revision } = $("#page").dataset;
  try {
    const response = await request("/revision");
    const isStale = response.ok && (await response.text()) !== revision && view !== "failure";
    if ((isStale || view === "health") && !busy) await refresh({ inBackground: true });
  } catch (error) {
    tellFailure(error);
  }
}

/** Read what the agents wrote while the user was away from this tab. */
export async function catchUp() {
  if (document.hidden || busy || !["inbox", "impact"].includes($("#page").dataset.view)) return;
  await refresh({ inBackground: true, extra: { catch_up: 1 } }).catch(tellFailure);
}
