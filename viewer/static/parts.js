// Loads the slow parts of a page after it is shown, and finishes whatever has newly arrived.
import { all, fetchPage, make, one } from "./dom.js";
import { hasOwnText, morphChildren } from "./morph.js";
import { drawPlots } from "./plots.js";

const loadedFrom = new WeakMap();
const loading = new WeakSet();

export async function loadInto(element, address) {
  loading.add(element);
  try {
    const { body } = await fetchPage(address);
    if (hasOwnText(body) || hasOwnText(element)) element.replaceChildren(...body.childNodes);
    else morphChildren(element, body);
  } catch (error) {
    element.replaceChildren(make("p", { className: "note bad" }, error.message));
  }
  loading.delete(element);
  finish();
}

const localTime = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });

export function finish() {
  for (const element of all("[data-part]")) {
    if (loading.has(element) || loadedFrom.get(element) === element.dataset.part) continue;
    loadedFrom.set(element, element.dataset.part);
    loadInto(element, element.dataset.part);
  }
  for (const time of all("time:not([data-local])")) {
    time.textContent = localTime.format(new Date(time.dateTime));
    time.dataset.local = "";
  }
  drawPlots();
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest?.("button[data-loads]");
  if (!button) return;
  button.disabled = true;
  button.textContent = button.dataset.busy;
  const place = button.parentElement;
  loadInto(place, button.dataset.loads).then(() => {
    const film = one(".film", place);
    film?.focus({ preventScroll: true });
    film?.scrollIntoView({ block: "nearest" });
  });
});

// `toggle` does not bubble, so it is caught on its way down.
document.addEventListener(
  "toggle",
  ({ target }) => {
    for (const element of target.open ? all("[data-on-unfold]", target) : []) {
      const address = element.dataset.onUnfold;
      delete element.dataset.onUnfold;
      // The plain text is there already, and stays if the coloured one can't be had.
      fetchPage(address).then((page) => element.replaceChildren(...page.body.childNodes), () => {});
    }
  },
  true,
);
