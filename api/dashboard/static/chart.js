// Totals over time. A click travels to that moment, and a drag zooms in.

import { h } from "./dom.js";
import { when } from "./format.js";
import { changed, momentAt } from "./place.js";

const [WIDTH, HEIGHT] = [1000, 100];
const DRAG_PIXELS = 6;
// A peak is at least this wide, or a short one could fall between pixels.
const NARROWEST = 3;

let pressed = null;

/**
 * `layers` maps a class to its value among a point's levels, back to front. Where that moved
 * between two points, its least is solid, and the rest up to its most is pale.
 */
export function chart({ points, end }, layers, describe, { marked, note }) {
  const times = [...points.map((point) => Date.parse(point.time)), Date.parse(end)];
  const [start, span] = [times[0], times.at(-1) - times[0] || 1];
  const top = Math.max(...Object.values(layers).flatMap((value) => points.map((point) => value(point.most ?? point)))) || 1;
  const x = (time) => Math.min(WIDTH, ((time - start) / span) * WIDTH);
  const area = (value, bound, narrowest) => points.map((point, n) => {
    const [left, height] = [Math.min(x(times[n]), WIDTH - narrowest), (HEIGHT * value(point[bound] ?? point)) / top];
    const right = Math.max(x(times[n + 1]), left + narrowest);
    return height ? `M${left.toFixed(1)} ${HEIGHT}v${-height.toFixed(2)}H${right.toFixed(1)}V${HEIGHT}Z` : "";
  }).join("");

  const timeAt = (svg, clientX) => {
    const box = svg.getBoundingClientRect();
    return start + span * Math.min(1, Math.max(0, (clientX - box.left) / box.width));
  };
  const read = (svg, text, from = start, to = start) => {
    svg.parentNode.querySelector("output").textContent = text;
    Object.entries({ x: x(from), width: x(to) - x(from) }).forEach((pair) => svg.querySelector("rect").setAttribute(...pair));
  };
  const dragged = ({ currentTarget, clientX }) => pressed !== null && Math.abs(clientX - pressed) > DRAG_PIXELS
    && [pressed, clientX].map((each) => timeAt(currentTarget, each)).sort((a, b) => a - b);
  const onpointermove = (event) => {
    const time = timeAt(event.currentTarget, event.clientX);
    const point = points.findLast((_, n) => times[n] <= time);
    const text = point.most ? `${describe(point.least)} to ${describe(point.most)}` : describe(point);
    read(event.currentTarget, `${when(time)} · ${text}`, ...(dragged(event) || []));
  };
  const onpointerup = (event) => {
    const [from, to] = dragged(event) || [];
    const zoom = to && { until: new Date(to).toISOString(), span: Math.ceil((to - from) / 1000) };
    if (pressed !== null) location.assign(changed(zoom || momentAt(timeAt(event.currentTarget, event.clientX))));
    onpointerleave(event);
  };
  const onpointerleave = ({ currentTarget }) => {
    pressed = null;
    read(currentTarget, "");
  };
  const mark = Date.parse(marked);

  return h("div.chart",
    h("output", { "data-note": note }),
    h("svg", {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img",
      "aria-label": `From ${describe(points[0])} to ${describe(points.at(-1))}, with a ${note}`,
      onpointerdown: ({ button, ctrlKey, clientX }) => (pressed = button || ctrlKey ? null : clientX), onpointermove, onpointerup, onpointerleave,
    },
      Object.entries(layers).map(([name, value]) => [
        h("path.most", { class: name, d: area(value, "most", NARROWEST) }),
        h("path", { class: name, d: area(value, "least", 0) }),
      ]),
      h("rect", { height: HEIGHT }),
      mark >= start && mark <= start + span && h("line", { x1: x(mark), x2: x(mark), y1: 0, y2: HEIGHT })),
    h("div.axis", h("span", when(start)), h("span", when(end))));
}
