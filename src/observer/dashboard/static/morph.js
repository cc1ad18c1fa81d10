// Brings the page up to date in place, so that the focus, typed words and open panels stay as they are.

// The attribute of each element that the user sets, and the server does not know of.
const USERS_OWN = { FORM: "hidden", DETAILS: "open" };

function keyOf(element) {
  const { action, show, form } = element.dataset;
  return [element.tagName, element.getAttribute("id") ?? action ?? show ?? form ?? element.classList[0]].join();
}

function copyAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === USERS_OWN[old.tagName] || value === old.getAttribute(name)) continue;
    value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
  }
}

export function morph(old, fresh) {
  // A slot is filled by a request of its own, and keeps that content while its address is the same.
  const keepsContent = "slot" in fresh.dataset && old.dataset.slot === fresh.dataset.slot;
  if (keepsContent || old.isEqualNode(fresh)) return old;
  copyAttributes(old, fresh);
  const spare = [...old.children].map((element) => [keyOf(element), element]);
  const children = [...fresh.childNodes].map((node) => {
    const index = node instanceof Element ? spare.findIndex(([key]) => key === keyOf(node)) : -1;
    return index < 0 ? node : morph(spare.splice(index, 1)[0][1], node);
  });
  for (const node of [...old.childNodes]) if (!children.includes(node)) node.remove();
  // Moving an element would take the focus from it, so the others are put around it.
  let next = old.firstChild;
  for (const node of children) node === next ? (next = node.nextSibling) : old.insertBefore(node, next);
  return old;
}
