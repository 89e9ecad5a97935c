// The strip under a board: each step's reward, the decisions with their plans, and where there are notes.
import { make } from "./dom.js";

function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** Returns the function that moves its cursor. */
export function drawTimeline(container, { rewards, plans, notes }, { length, largest }, seek) {
  const svg = shape("svg", { viewBox: `0 0 ${length || 1} 64`, preserveAspectRatio: "none", "aria-hidden": true });
  const gap = Math.min(0.3, length / 500);
  const bar = (kind, x, steps, y, height) => svg.append(shape("rect", { class: kind, x, y, width: steps - gap, height }));
  rewards.forEach((reward, step) => {
    // By square root, so that a step's small cost shows beside the large reward of a win.
    const height = 15 * Math.sqrt(Math.abs(reward) / largest);
    if (reward) bar(reward > 0 ? "gain" : "loss", step, 1, reward > 0 ? 16 - height : 16, height);
  });
  const planned = new Map(plans);
  for (let step = 0; step < rewards.length; ) {
    const steps = Math.min(Math.max(1, planned.get(step) ?? 1), rewards.length - step);
    bar(steps > 1 ? "decision planned" : "decision", step, steps, 38, 7);
    step += steps;
  }
  for (const step of notes) if (step >= 0 && step < rewards.length) bar("noted", step, 1, 55, 4);
  const cursor = svg.appendChild(shape("line", { y1: 0, y2: notes.length ? 64 : 50 }));
  const point = (event) => {
    const { left, width } = svg.getBoundingClientRect();
    if (event.buttons & 1) seek(((event.clientX - left) / width) * length);
  };
  svg.onpointerdown = svg.onpointermove = point;
  const labels = ["Reward", "Decisions", ...(notes.length ? ["Notes"] : [])].map((label) => make("span", {}, label));
  container.replaceChildren(make("div", { className: "labels" }, ...labels), svg);
  return (step) => ["x1", "x2"].forEach((end) => cursor.setAttribute(end, step));
}
