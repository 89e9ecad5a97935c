// A form's choices go into the address, so that every view has one.
import { all, one } from "./dom.js";
import { refresh } from "./live.js";

function addressOf(form, changedName) {
  const dropped = all("[data-dropped-by]", form).filter((field) => field.dataset.droppedBy.split(" ").includes(changedName));
  const given = [...new FormData(form)].filter(([name, value]) => value && !dropped.some((field) => field.name === name));
  return form.getAttribute("action") + (given.length ? `?${new URLSearchParams(given)}` : "");
}

let typing;
function refine(form) {
  history.replaceState(null, "", addressOf(form));
  clearTimeout(typing);
  typing = setTimeout(() => refresh().catch(() => (one("#offline").hidden = false)), 150);
}

function countPicked() {
  const button = one("#compare-picked");
  if (!button) return;
  const count = new Set(all("#runs [name=pick]:checked").map((box) => box.value)).size;
  button.hidden = !count;
  button.textContent = `Compare ${count} run${count === 1 ? "" : "s"}`;
}

document.addEventListener("input", ({ target }) => target.form?.matches("[data-refines]") && refine(target.form));
document.addEventListener("submit", (event) => event.target.matches("[data-refines]") && event.preventDefault());
document.addEventListener("change", ({ target }) => {
  if (target.form?.matches("[data-navigates]")) location.assign(addressOf(target.form, target.name));
  countPicked();
});
document.addEventListener("refreshed", countPicked);
addEventListener("pageshow", () => {
  // After Back, the browser restores the choice that led away, which is not what this page shows.
  all("form[data-navigates]").forEach((form) => form.reset());
  countPicked();
});
