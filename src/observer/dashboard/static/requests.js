// Sends decisions one at a time, and keeps the page up to date.
import { changesIn, closeForm, hasChanges, openForms, typedGuard, watchSlots } from "./forms.js";
import { morph } from "./morph.js";
import { fetchHtml, post, request } from "./server.js";
import { $, $$, cardOf, current, goTo, items, markCurrent, select, selected, showSelection, tell } from "./view.js";

const REMEMBERED_CARDS = 300;
const TIME_TO_NOTICE_MS = 1000;

const waiting = []; // what the user did while a request was on its way
let order = []; // the ids of the cards, also of decided ones, so that an undo puts a card back in its place
let busy = false;
let latestRefresh = 0;
let replacedAt = -Infinity;

const tellFailure = (error) => tell(error.message, { failed: true });

export const isBusy = () => busy;
/** Whether another card has only just taken the place of the one that the user was reading. */
export const wasJustReplaced = () => performance.now() - replacedAt < TIME_TO_NOTICE_MS;
export const seenOf = (cards) => Object.fromEntries(cards.map((card) => [card.dataset.id, card.dataset.seen]));

export function whenIdle(step) {
  if (!busy) return step();
  waiting.push(step);
  $("#waiting").hidden = false;
}

/** Run `work`, then what was typed meanwhile. If it returns false, those keys were meant for another card. */
async function exclusively(work) {
  busy = true;
  document.body.setAttribute("aria-busy", "true");
  const mayGoOn = await work().catch(tellFailure);
  busy = false;
  document.body.removeAttribute("aria-busy");
  for (const card of $$(".deciding")) card.classList.remove("deciding");
  if (!mayGoOn && waiting.splice(0).length) $("#message").append(" What you pressed meanwhile was not done.");
  while (!busy && waiting.length) waiting.shift()();
  $("#waiting").hidden = !waiting.length;
}

async function fetchPage(focus, extra) {
  const address = new URL(location.href);
  const place = order.indexOf(current()?.dataset.id);
  if (focus && !order.includes(focus)) order.splice(Math.max(0, place), 0, focus);
  const editing = openForms().filter(hasChanges).map((form) => form.closest(".card").dataset.id);
  for (const [name, value] of Object.entries({ cards: [...order, ...editing], editing, ...extra })) address.searchParams.set(name, value);
  return fetchHtml(address);
}

export function settle() {
  order = [...new Set([...order, ...$$(".card").map((card) => card.dataset.id)])];
  const surplus = order.filter((id) => !cardOf(id)).slice(0, Math.max(0, order.length - REMEMBERED_CARDS));
  order = order.filter((id) => !surplus.includes(id));
  showSelection();
  watchSlots();
}

/**
 * Fetch the page again. `answered` are the lessons that the user has just had an answer about.
 * Returns whether the card that is now current was on the page before, in these words.
 */
async function refresh({ focus, answered = [], inBackground = false, extra = {} } = {}) {
  const ticket = ++latestRefresh;
  const page = await fetchPage(focus, extra);
  if (ticket !== latestRefresh || (inBackground && busy)) return false;
  const [was, hadFocus, before] = [current(), document.activeElement, items()];
  const read = new Map($$(".card").map((card) => [card, card.dataset.seen]));
  const inHand = [was, ...selected(), ...openForms().map((form) => form.closest(".card"))];
  morph($("#page"), $("#page", page));
  document.title = page.title;
  const unread = $$(".card").filter((card) => !answered.includes(card.dataset.id) && read.get(card) !== card.dataset.seen);
  // A card in hand that was reworded keeps its old fingerprint, so the next decision is refused with the reason.
  for (const card of unread) if (inHand.includes(card)) card.dataset.seen = read.get(card);
  // The same lesson if it is still here; else the one after it; else the first of those passed over.
  const now = [cardOf(focus), ...(was ? before.slice(before.indexOf(was)) : [])].find((item) => item?.isConnected) ?? $(".card");
  settle();
  if (!inBackground) goTo(now);
  else if (was || $(".card")) {
    markCurrent(now);
    if (hadFocus === document.body || !hadFocus.isConnected) now?.focus({ preventScroll: true });
    if (was && now !== was) replacedAt = performance.now();
  }
  return !unread.includes(now);
}

/** The words in the open forms of these cards count as part of the decision. */
function typedOn(cards, fields) {
  const forms = (name) => cards.flatMap((card) => openForms(card)).filter((form) => form.dataset.form === name);
  return {
    edits: Object.fromEntries(forms("edit").map((form) => [form.closest(".card").dataset.id, changesIn(form)])),
    fields: { reason: forms("reason")[0]?.elements.reason.value ?? "", ...fields },
  };
}

/** Go back to the field; or to the first card that changed, which leaves the selection until it is read. */
function showRefused(lessons, field) {
  const changed = $$(".card").filter(({ dataset: { id, seen } }) => id in lessons && seen !== lessons[id]);
  select(changed, false);
  if (field?.isConnected) field.focus();
  else if (changed.length) goTo(changed[0]);
}

export function act(action, lessons, { decision, ...fields } = {}) {
  return exclusively(async () => {
    const cards = Object.keys(lessons).map(cardOf).filter(Boolean);
    const field = document.activeElement.closest("form.inline") && document.activeElement;
    if (field) field.closest(".card").focus({ preventScroll: true }); // the next key is a command again
    for (const card of cards) card.classList.add("deciding");
    const response = await post("/act", { ...typedOn(cards, fields), action, lessons, decision });
    const result = await response.json();
    if (response.ok) {
      const isUnsentGuard = (form) => form === typedGuard(form.closest(".card")) && !("command" in fields);
      const isSpent = (form) => form.dataset.form === "edit" || (action !== "edit" && !isUnsentGuard(form));
      cards.flatMap((card) => openForms(card)).filter(isSpent).forEach(closeForm);
      if (action !== "edit") select(cards, false);
    }
    const { focus, seen = {}, follow_up: next } = result;
    // A lesson that has come back, or a candidate that was just made, becomes the current one.
    const isNew = response.ok && !(focus in lessons);
    if (isNew && action !== "undo" && $("#page").dataset.view === "lesson") history.replaceState(null, "", `/lessons/${focus}`);
    const answered = Object.keys({ ...lessons, ...seen });
    const isAsRead = await refresh({ focus: isNew ? focus : undefined, answered }).catch((error) => {
      throw new Error(`${result.message} The page is out of date: ${error.message}`);
    });
    const followUp = next && { ...next, id: focus, seen: seen[focus] };
    tell(result.message, { failed: !response.ok, mayUndo: action !== "undo" && Object.keys(seen).length > 0, followUp });
    if (!response.ok) showRefused(lessons, field);
    return response.ok && isAsRead;
  });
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
    goTo(items()[items().indexOf(current()) + 1] ?? current());
    return true;
  });
}

/** Filter the inbox without leaving the page, so that no key and no typed word is lost. */
export function filter(values) {
  return exclusively(async () => {
    history.replaceState(null, "", `?${new URLSearchParams(values)}`);
    document.activeElement.blur();
    markCurrent(null);
    order = [];
    await refresh();
    $("#filter").reset(); // to what the server has rendered
    return true;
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
  if (document.hidden || busy || $("#page").dataset.view !== "inbox") return;
  await refresh({ inBackground: true, extra: { catch_up: 1 } }).catch(tellFailure);
}
