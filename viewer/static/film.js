// A plugin's Film: one picture at a time. Films arrive at any moment, so the document listens for them all.
import { all, one } from "./dom.js";

const FRAME_MILLISECONDS = 200;
const timers = new WeakMap();
const placeOf = (film) => one("input", film).valueAsNumber;
const lastOf = (film) => Number(one("input", film).max);

function show(film, wanted) {
  const [scrub, last] = [one("input", film), lastOf(film)];
  scrub.value = wanted; // The input keeps it within its range.
  scrub.style.setProperty("--played", `${(100 * placeOf(film)) / (last || 1)}%`);
  all("figure", film).forEach((figure, place) => (figure.hidden = place !== placeOf(film)));
  one("output", film).value = `${placeOf(film) + 1} / ${last + 1}`;
}

function pause(film) {
  clearInterval(timers.get(film));
  timers.delete(film);
  one(".play", film).ariaPressed = "false";
}

function jump(film, place) {
  pause(film);
  show(film, place);
}

function playOrPause(film) {
  if (timers.has(film)) return pause(film);
  if (placeOf(film) === lastOf(film)) show(film, 0);
  one(".play", film).ariaPressed = "true";
  const advance = () => {
    show(film, placeOf(film) + 1);
    if (placeOf(film) === lastOf(film)) pause(film);
  };
  timers.set(film, setInterval(advance, FRAME_MILLISECONDS));
}

const KEYS = {
  ArrowLeft: (film, by) => jump(film, placeOf(film) - by),
  ArrowRight: (film, by) => jump(film, placeOf(film) + by),
  Home: (film) => jump(film, 0),
  End: (film) => jump(film, lastOf(film)),
  " ": playOrPause,
};

document.addEventListener("click", ({ target }) => target.closest(".film .play") && playOrPause(target.closest(".film")));
document.addEventListener("input", ({ target }) => target.closest(".film") && jump(target.closest(".film"), target.value));
// On its way down, so that a film with the focus gets the key before the episode player does.
document.addEventListener(
  "keydown",
  (event) => {
    const film = event.target.closest(".film");
    if (!film || !Object.hasOwn(KEYS, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    event.stopPropagation();
    KEYS[event.key](film, event.shiftKey ? 10 : 1);
  },
  true,
);
