import { all, one } from "./dom.js";
import { keys, moveFocus } from "./keys.js";

const unfold = () => one("#unfold");

function toggleAll() {
  const open = unfold().ariaPressed !== "true";
  unfold().ariaPressed = String(open);
  all(".transcript details").forEach((fold) => (fold.open = open));
}

document.addEventListener("click", (event) => {
  if (event.target === unfold()) return toggleAll();
  const link = event.target.closest("#jumps a, a.clock");
  if (!link || event.ctrlKey || event.metaKey || !document.getElementById(link.hash.slice(1))) return;
  // It is on this page already, so there is nothing to load.
  event.preventDefault();
  location.hash = link.hash;
  link.blur();
});

Object.assign(keys, {
  e: toggleAll,
  n: () => moveFocus("[data-command] [data-item]", 1),
  p: () => moveFocus("[data-command] [data-item]", -1),
});
if (one("[data-follows]") && !location.hash) scrollTo(0, document.body.scrollHeight);
