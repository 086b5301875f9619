// Stacked areas over time. A click travels to that moment.

import { h } from "./dom.js";
import { when } from "./format.js";
import { changed, momentAt } from "./place.js";

const [WIDTH, HEIGHT] = [1000, 100];

/** `layers` maps a class to the top of its area at a point, back to front. `marked` is a time. */
export function chart(points, layers, describe, { marked, note }) {
  const times = points.map((point) => Date.parse(point.time));
  const [start, span] = [times[0], times.at(-1) - times[0] || 1];
  const most = Math.max(...Object.values(layers).flatMap((top) => points.map(top))) || 1;
  const x = (time) => (((time - start) / span) * WIDTH).toFixed(1);
  const y = (value) => (HEIGHT - (value / most) * HEIGHT).toFixed(1);
  // Totals change in steps, and hold until the next point.
  const area = (top) => `M0 ${HEIGHT}${points.map((point, n) => `H${x(times[n])}V${y(top(point))}`).join("")}V${HEIGHT}Z`;

  const timeUnder = ({ currentTarget, clientX }) => {
    const box = currentTarget.getBoundingClientRect();
    return start + span * Math.max(0, (clientX - box.left) / box.width);
  };
  const read = (event, text) => (event.currentTarget.parentNode.querySelector("output").textContent = text);
  const onpointermove = (event) => {
    const time = timeUnder(event);
    read(event, `${when(time)} · ${describe(points[times.findLastIndex((each) => each <= time)])}`);
  };
  const mark = Date.parse(marked);

  return h("div.chart",
    h("svg", {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img",
      "aria-label": `From ${describe(points[0])} at ${when(start)} to ${describe(points.at(-1))} now`,
      onpointermove,
      onpointerleave: (event) => read(event, ""),
      onclick: (event) => location.assign(changed(momentAt(timeUnder(event)))),
    },
      Object.entries(layers).map(([name, top]) => h("path", { class: name, d: area(top) })),
      mark >= start && h("line", { x1: x(mark), x2: x(mark), y1: 0, y2: HEIGHT })),
    h("div.axis", h("span", when(start)), h("output", { "data-note": note }), h("span", "now")));
}
