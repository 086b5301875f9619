// Each pool over the coming hours. Work rises from the bottom, and what is closed hangs from the top.

import { STALE, get } from "../api.js";
import { choice } from "../controls.js";
import { h } from "../dom.js";
import { amount, between, hourOf, plural, roughly, title } from "../format.js";
import { NO_NODES, card, heading, key, nextStep, nothing, to } from "../parts.js";
import { link } from "../place.js";

const [WIDTH, HEIGHT] = [1000, 100];
const HOUR_MS = 3_600_000;
const TICKS = 6;
const SPANS = [1, 3, 6, 12, 24, 48].map((count) => [String(count), `Next ${plural(count, "hour")}`]);
const KINDS = {
  running: "Running", forecast: "Forecast", reserved: "Reserved", foreign: "Foreign",
  maintenance: "Maintenance", booked: "Booked", unusable: "Out of service",
};

export async function plan({ params: { hours = "12", resource }, known, past, refresh }) {
  const { start, end, forecast_until, pools } = await get(["summary", "plan"], { ...known, span: `${hours}h`, resource, stale: STALE });
  if (!pools.length && !past) return nextStep(...NO_NODES);
  // No event tells that the first forecast is ready.
  if (!forecast_until && !past) refresh();
  const period = { from: Date.parse(start), until: Date.parse(end) };
  const name = (pool) => pool.name ?? (pools.length > 1 ? "In no pool" : "All nodes");
  return [
    heading("Plan", h("div.filters",
      choice("hours", "Hours ahead", SPANS, hours),
      choice("resource", "Resource", [["", "GPU, or else CPU"], ["gpu", "GPU"], ["cpu", "CPU"]]))),
    h("div.legend", Object.entries(KINDS).map(([kind, text]) => key(kind, text))),
    h("p.muted", caveat(forecast_until, end, past)),
    pools.map((pool) => card(
      [name(pool), h("span.muted", `${amount(pool.resource, pool.capacity)} ${title(pool.resource)} on ${plural(pool.nodes, "node")}`)],
      h("div.plan", picture(pool, period, forecast_until), axis(period), pool.entries.map((each) => entry(each, pool.resource, period))),
      pool.more > 0 && nothing(`And ${pool.more} more windows or reservations.`))),
  ];
}

function caveat(until, end, past) {
  if (!until) return past ? "Forecasts are not kept for the past." : "The forecast is still being worked out.";
  if (between(until, end) > 1) return `So much waits that the forecast has only the starts until ${roughly(until)}. The plan is fuller after that than it looks.`;
  return "This assumes that tasks run as long as similar ones did, and that no new job arrives. Reservations go by time limits.";
}

const partOf = ({ from, until }, time) => Math.min(1, Math.max(0, (new Date(time) - from) / (until - from)));

function picture(pool, period, forecastUntil) {
  const steps = pool.running.length;
  const level = (kind, step) => pool[kind][step] ?? pool[kind];
  const sum = (kinds, step) => kinds.reduce((total, kind) => total + level(kind, step), 0);
  const height = (value) => HEIGHT * Math.min(1, value / (pool.capacity || 1));
  const area = (kind, kinds, base) => {
    const y = (step) => Math.abs(base - height(sum(kinds, step))).toFixed(2);
    const outline = pool.running.map((_, step) => `V${y(step)}H${((WIDTH * (step + 1)) / steps).toFixed(1)}`).join("");
    return h("path", { class: kind, d: `M0 ${base}${outline}V${base}Z` });
  };
  const stack = (kinds, base) => kinds.map((kind, n) => area(kind, kinds.slice(0, n + 1), base)).reverse();
  const describe = (step) => Object.entries(KINDS).filter(([kind]) => level(kind, step))
    .map(([kind, text]) => `${text} ${amount(pool.resource, Math.round(10 * level(kind, step)) / 10)}`).join(" · ") || "All free";
  const read = (svg, text) => (svg.parentNode.querySelector("output").textContent = text);
  const onpointermove = ({ currentTarget, clientX }) => {
    const box = currentTarget.getBoundingClientRect();
    const step = Math.min(steps - 1, Math.max(0, Math.floor((steps * (clientX - box.left)) / box.width)));
    read(currentTarget, `${roughly(period.from + ((period.until - period.from) * step) / steps)} · ${describe(step)}`);
  };
  const line = (kind, x) => h("line", { class: kind, x1: WIDTH * x, x2: WIDTH * x, y1: 0, y2: HEIGHT });
  const reach = forecastUntil ? partOf(period, forecastUntil) : 1;
  return h("div.chart",
    h("output", { "data-note": "Point at a time to read its amounts." }),
    h("svg", {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img",
      "aria-label": `At first: ${describe(0)}. At last: ${describe(steps - 1)}`,
      onpointermove, onpointerdown: onpointermove, onpointerleave: ({ currentTarget, pointerType }) => pointerType !== "touch" && read(currentTarget, ""),
    },
      stack(["unusable", "maintenance", "booked"], 0),
      stack(["foreign", "running", "forecast"], HEIGHT),
      // A job with a reservation is also in the forecast, so this is drawn over that.
      area("reserved", ["foreign", "running", "reserved"], HEIGHT),
      stack(["foreign", "running"], HEIGHT),
      ticks(period).map((time) => line("tick", partOf(period, time))),
      reach < 1 && line("reach", reach)));
}

/** Round times of the reader's own day. */
function ticks({ from, until }) {
  const [step, midnight] = [(until - from) / TICKS, new Date(from).setHours(0, 0, 0, 0)];
  const first = midnight + Math.ceil((from - midnight) / step) * step;
  return Array.from({ length: TICKS }, (_, n) => first + n * step);
}

function axis(period) {
  const inside = (time) => Math.abs(partOf(period, time) - 0.5) < 0.46;
  const withDay = period.until - period.from > 24 * HOUR_MS;
  return h("div.hours", ticks(period).filter(inside).map((time) => h("span", { style: `left:${100 * partOf(period, time)}%` }, hourOf(time, withDay))));
}

function entry({ kind, id, name, start, end, amount: size }, resource, period) {
  const isWindow = ["maintenance", "booked"].includes(kind);
  const [left, right] = [start, end].map((time) => (time ? partOf(period, time) : 1));
  const times = start ? `${roughly(start)}${end ? ` to ${roughly(end)}` : ", with no end"}` : "when tasks with no time limit end";
  return h("div.entry",
    h("p", isWindow ? h("a", { href: link("events", null, { subject: id }) }, name) : to("jobs", id, name),
      h("span.muted", ` ${KINDS[kind]} · ${amount(resource, size)} ${title(resource)} · ${times}`)),
    h("div.track", h("div", { class: kind, style: `margin-left:${100 * Math.min(left, 0.995)}%;width:${100 * (right - left)}%` })));
}
