// The pieces that views share.

import { h } from "./dom.js";
import { amount, amounts, duration, number, of, percent, plural, title, when } from "./format.js";
import { adjust, changed, here, link } from "./place.js";

// Each status has a sign as well as a colour.
const STATUSES = {
  ready: ["good", "●"], running: ["good", "▶"], succeeded: ["plain", "✓"],
  pending: ["warn", "○"], admitted: ["warn", "◔"], scheduled: ["info", "◑"],
  placed: ["info", "◔"], starting: ["info", "◑"], stopping: ["warn", "■"],
  cordoned: ["warn", "⊘"], draining: ["warn", "⊘"], late: ["warn", "◷"], evicted: ["warn", "↯"],
  lost: ["bad", "✕"], failed: ["bad", "✕"], overcommitted: ["bad", "!"],
  cancelled: ["plain", "–"], stopped: ["plain", "■"], removed: ["plain", "–"],
  foreign: ["warn", "◆"], parked: ["warn", "◌"],
};

export const REASONS = {
  resources: "Not enough is free",
  fragmentation: "Free room is scattered",
  max_running: "At its max_running",
  not_before: "Before its start time",
  neighbours: "Rules about other tasks stop it",
  window: "A window keeps its nodes",
  gang: "The whole gang does not fit",
  queue_max: "A queue's max stops it",
  reserved: "Room is reserved for others",
  preempting: "Evicting to make room",
  dependency: "After another job",
  held: "On hold",
  no_node_fits: "No node could ever fit it",
};

export function badge(status, text = status) {
  const [tone, sign] = STATUSES[status] ?? ["plain", "•"];
  return h("span.badge", { class: tone }, h("span", { "aria-hidden": "true" }, sign), text);
}

export const to = (view, id, text = id) => (id ? h("a", { href: link(view, id) }, text) : "–");

export function heading(name, ...more) {
  const { view, id } = here();
  const trail = id && h("a.trail", { href: link(view) }, view);
  return h("div.heading", trail, h("h1", name), ...more);
}

export function card(name, ...children) {
  const [text, ...aside] = [name].flat();
  return h("section.card", h("div.card-head", h("h2", text), ...aside), ...children);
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

export function meter(capacity, allocated, foreign = 0) {
  const whole = Math.max(capacity, allocated + foreign);
  return h("div.meter", { "aria-hidden": "true" },
    h("span.allocated", { style: width(allocated / whole) }),
    h("span.foreign", { style: width(foreign / whole) }));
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
export function usage(resource, totals, ...more) {
  const [capacity, allocated, foreign, free] = ["capacity", "allocated", "occupied", "available"].map(
    (name) => of(totals[name], resource));
  const part = (kind, name, value) => h("div", key(kind, name), h("strong", amount(resource, value)));
  const used = capacity ? percent((allocated + foreign) / capacity) : "–";
  return card(
    [title(resource), h("span.muted", h("strong.big", used), ` of ${amount(resource, capacity)}`)],
    meter(capacity, allocated, foreign),
    h("div.parts",
      part("allocated", "Allocated", allocated),
      part("foreign", "Foreign", foreign),
      free < 0 ? part("over", "Short", -free) : part("free", "Free", free)),
    ...more);
}

export function allocationTable(allocations, columns, empty) {
  return table({
    Allocation: (row) => h("a", { href: link("events", null, { subject: row.id }) }, row.id),
    ...columns,
    Status: (row) => [badge(row.status), row.evicted && badge("evicted"), row.static && h("span.chip", "static")],
    Resources: (row) => h("span.whole", amounts(row.resources)),
    GPUs: (row) => row.devices.join(", ") || "–",
    Started: (row) => when(row.started),
  }, allocations, empty);
}

let typing;

export function search(name, label) {
  const oninput = ({ target }) => {
    clearTimeout(typing);
    const apply = () => target.isConnected && adjust({ [name]: target.value.trim(), after: null, before: null });
    typing = setTimeout(apply, 200);
  };
  const value = here().params[name];
  return h("input", { type: "search", key: name, placeholder: label, "aria-label": label, value, oninput });
}

/** `options` are values, or pairs of a value and its text. */
export function choice(name, label, options, value = here().params[name] ?? "") {
  const onchange = ({ target }) => adjust({ [name]: target.value, after: null, before: null });
  const items = options.map((option) => [option].flat());
  return h("select", { key: name, "aria-label": label, value, onchange },
    items.map(([value, text = value]) => h("option", { value }, text)));
}

export function pager(name, next) {
  const first = here().params[name] && h("a.button", { href: changed({ [name]: null }) }, "Newest");
  const older = next != null && h("a.button", { href: changed({ [name]: next }) }, "Older →");
  return (first || older) && h("div.pager", first, older);
}

export function more(shown, total, noun) {
  return total > shown && nothing(`The first ${shown} of ${plural(total, noun)}.`);
}
