// The pieces that views share.

import { h } from "./dom.js";
import { amount, duration, number, percent, plural, title } from "./format.js";
import { here, link } from "./place.js";
import { badge } from "./statuses.js";

export const to = (view, id, text = String(id)) => (id ? h("a", { href: link(view, id) }, text) : "–");

export function heading(name, ...more) {
  const { view, id } = here();
  const trail = id && view !== "allocations" && h("a.trail", { href: link(view) }, view);
  return h("div.heading", trail, h("h1", name), ...more);
}

export function card(name, ...children) {
  const [text, ...aside] = [name].flat();
  return h("section.card", h("div.card-head", h("h2", text), ...aside), ...children);
}

export function tile(name, text, href, isAlarm = false) {
  return h("a.card.tile", { href, class: isAlarm && "alarm" }, h("span", isAlarm && "▲ ", name), h("strong", text));
}

export const nothing = (text) => h("p.nothing", text);

export function nextStep(text, ...commands) {
  const lines = commands.map(([command, note]) => [h("code", command), h("span.muted", note)]);
  return h("section.card.welcome", h("h2", text), h("div.commands", lines));
}

export const NO_NODES = [
  "No nodes yet",
  ["allotd agent", "makes the machine that it runs on a node"],
  ["allotd import nodes.csv", "registers nodes from a file"],
];

export const NO_JOBS = ["No jobs yet", ["allotd run --cpu 1 -- echo hello", "runs a first one"]];

/** `columns` maps each title to what a row shows there. A last # marks numbers, and a * takes the spare width. */
export function table(columns, rows, empty = "Nothing here.") {
  if (!rows.length) return nothing(empty);
  const entries = Object.entries(columns);
  const text = (name) => name.replace(/[#*]$/, "");
  const style = (name) => ({ class: { "#": "figure", "*": "wide" }[name.at(-1)], "data-title": text(name) });
  const head = entries.map(([name]) => h("th", style(name), text(name)));
  const body = rows.map((row) => h("tr", entries.map(([name, cell]) => h("td", style(name), cell(row)))));
  return h("div.scroll", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

export function facts(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => value != null && value !== "");
  return h("dl.facts", known.map(([name, value]) => [h("dt", name), h("dd", value)]));
}

export const chips = (texts) => (texts.length ? texts.map((text) => h("span.chip", text)) : null);

export const width = (share) => `width:${Math.max(0, Math.min(1, share || 0)) * 100}%`;

export function meter({ capacity, short, allocated, occupied, unusable }) {
  const part = (kind, value) => h("span", { class: kind, style: width(value / (capacity + short)) });
  return h("div.meter", { "aria-hidden": "true" }, part("allocated", allocated), part("foreign", occupied), part("unusable", unusable));
}

/** `counts` are pairs of a name and a number, drawn as parts of their sum. */
export function bars(counts, prefix = "") {
  const sum = counts.reduce((sum, [, count]) => sum + count, 0);
  return h("div.rows", counts.map(([name, count]) => [
    h("span", name),
    h("div.meter", h("span", { style: width(count / sum) })),
    h("strong.figure", prefix, number(count)),
  ]));
}

export const lateness = ({ late }) => late != null && badge("late", `${duration(late)} late`);

export const key = (kind, text) => h("span.key", h("i", { class: kind }), text);

/** One resource of a node or of the cluster. */
export function roomCard(resource, room, ...more) {
  const part = (kind, name, value) => h("div", key(kind, name), h("strong", amount(resource, value)));
  const used = room.capacity ? percent((room.allocated + room.occupied) / room.capacity) : "–";
  return card(
    [title(resource), h("span.muted", h("strong.big", used), ` of ${amount(resource, room.capacity)}`)],
    meter(room),
    h("div.parts",
      part("allocated", "Allocated", room.allocated),
      part("foreign", "Foreign", room.occupied),
      room.unusable > 0 && part("unusable", "Out of service", room.unusable),
      room.short > 0 && part("over", "Short", room.short),
      part("free", "Free", room.free)),
    room.whole !== null && room.whole !== room.free && h("p.muted", `${plural(room.whole, "whole GPU")} free. The rest is shares.`),
    ...more);
}

export function more(shown, total, noun) {
  return total > shown && nothing(`The first ${shown} of ${plural(total, noun)}.`);
}
