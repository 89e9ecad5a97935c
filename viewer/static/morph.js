// Brings the page up to date with a fresh copy, and leaves alone what did not change: focus, folds, ticks and zoom.
// An element marked `data-live` is updated child by child. Any other is replaced whole if its HTML changed.
import { all } from "./dom.js";

const asServed = new WeakMap();
const isDescended = (element) => element.hasAttribute("data-live") && element.children.length > 0;

/** Call it before any script changes an element. */
export function remember(element) {
  asServed.set(element, element.outerHTML);
  if (isDescended(element)) [...element.children].forEach(remember);
}

function keyed(parent) {
  const seen = new Map();
  const served = [...parent.children].filter((child) => !child.hasAttribute("data-made-here"));
  return new Map(
    served.map((child) => {
      const name = child.id || child.tagName;
      seen.set(name, (seen.get(name) ?? 0) + 1);
      return [`${name} ${seen.get(name)}`, child];
    }),
  );
}

export function morphChildren(old, fresh) {
  const [olds, freshes] = [keyed(old), keyed(fresh)];
  for (const [key, child] of olds) if (!freshes.has(key)) child.remove();
  let previous = null;
  for (const [key, child] of freshes) {
    if (!olds.has(key)) remember(child);
    const current = olds.has(key) ? morph(olds.get(key), child) : child;
    let place = previous ? previous.nextElementSibling : old.firstElementChild;
    while (place?.hasAttribute("data-made-here")) place = place.nextElementSibling;
    if (place !== current) old.insertBefore(current, place);
    previous = current;
  }
}

export const hasOwnText = (element) => [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());

export function morph(old, fresh) {
  const served = fresh.outerHTML;
  if (asServed.get(old) === served) return old;
  const drawnFrom = ["figure", "part"].find((name) => name in old.dataset && name in fresh.dataset);
  if (drawnFrom) {
    old.dataset[drawnFrom] = fresh.dataset[drawnFrom];
  } else if (isDescended(old) && isDescended(fresh) && !hasOwnText(old) && !hasOwnText(fresh)) {
    morphChildren(old, fresh);
  } else {
    remember(fresh);
    const folds = (element) => [element, ...all("details", element)].filter((found) => found.matches("details"));
    const wereOpen = folds(old).map((fold) => fold.open);
    folds(fresh).forEach((fold, place) => (fold.open = wereOpen[place] ?? fold.open));
    old.replaceWith(fresh);
    return fresh;
  }
  asServed.set(old, served);
  return old;
}
