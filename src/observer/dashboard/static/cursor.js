// The current card, which is the only one that a key decides. It moves when the user picks or decides one.
// If it goes away for any other reason, or no next card is sure, there is none until the user picks again.
import { $, $$, cardOf, isTyping } from "./view.js";

const REMEMBERED_CARDS = 300;

let order = []; // the ids of the cards, also of decided ones, so that an undo puts a card back in its place
let place; // the id of the card that is current, or was last

export const items = () => $$(".card, .row");
export const current = () => $(".current");
export const isInForm = () => Boolean(document.activeElement.closest("form.inline:not([hidden])"));
export const hasStarted = () => place !== undefined;

export function markCurrent(item) {
  current()?.classList.remove("current");
  item?.classList.add("current");
  place = item?.dataset.id ?? place;
}

/** With no item, no card is current. */
export function goTo(item) {
  markCurrent(item);
  if (!item) return document.activeElement.closest(".card, .row") && document.activeElement.blur();
  item.focus({ preventScroll: true });
  item.scrollIntoView({ block: "nearest" });
  if (!isInView(item)) item.scrollIntoView({ block: "start" });
}

/** Move the cursor after an answer of the server. Whoever is typing keeps the focus, or their words would be keys. */
export function follow(item) {
  if (isInForm()) return;
  isTyping(document.activeElement) ? markCurrent(item) : goTo(item);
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

/** The item after (1) or before (-1) the current one, or the place where that was. */
export function neighbour(step) {
  if (current()) return items()[items().indexOf(current()) + step];
  const ids = step > 0 ? order : order.toReversed();
  return hasStarted() ? ids.slice(ids.indexOf(place)).map(cardOf).find(Boolean) : undefined;
}

/** The ids that a refresh keeps in their order. A card that is new to the page comes at the cursor. */
export function orderWith(id) {
  if (id && !order.includes(id)) order.splice(Math.max(0, order.indexOf(place)), 0, id);
  return order;
}

export function rememberOrder() {
  order = [...new Set([...order, ...$$(".card").map((card) => card.dataset.id)])];
  const gone = order.filter((id) => !cardOf(id) && id !== place);
  const surplus = gone.slice(0, Math.max(0, order.length - REMEMBERED_CARDS));
  order = order.filter((id) => !surplus.includes(id));
}

export function startOver() {
  goTo(null);
  [order, place] = [[], undefined];
}

export function saveCursor() {
  const hasMoved = Boolean(current()) && current() !== items()[0];
  sessionStorage.setItem(location.href, JSON.stringify({ order, place, id: current()?.dataset.id, hasMoved }));
}

/** After Back, or a reload in mid-queue, take up the order that the user left. Returns `{ id }` of the card that was current. */
export function restoreCursor() {
  const how = performance.getEntriesByType("navigation")[0]?.type;
  const saved = JSON.parse(sessionStorage.getItem(location.href)) ?? { order: [], place: "" };
  if (how !== "back_forward" && !(how === "reload" && saved.hasMoved)) return undefined;
  ({ order, place } = saved);
  return saved;
}
