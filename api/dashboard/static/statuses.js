// How each status that the API gives is shown. Each has a sign as well as a colour.

import { h } from "./dom.js";
import { when, words } from "./format.js";

const STATUSES = {
  ready: ["good", "●"], running: ["good", "▶"], succeeded: ["plain", "✓"],
  pending: ["warn", "○"], admitted: ["warn", "◔"], scheduled: ["info", "◑"],
  placed: ["info", "◔"], starting: ["info", "◑"], stopping: ["warn", "■"],
  cordoned: ["warn", "⊘"], draining: ["warn", "⊘"], late: ["warn", "◷"], idle: ["warn", "◷"],
  lost: ["bad", "✕"], failed: ["bad", "✕"], overcommitted: ["bad", "!"],
  cancelled: ["plain", "–"], stopped: ["plain", "■"], removed: ["plain", "–"], not_run: ["plain", "·"],
  foreign: ["warn", "◆"], parked: ["warn", "◌"], waiting: ["warn", "○"],
  unhealthy: ["bad", "✚"], failing_check: ["bad", "✚"], maintenance: ["warn", "⊘"], booked: ["info", "◆"],
  below_guarantee: ["warn", "○"], borrowing: ["info", "◑"], at_max: ["warn", "■"], over_max: ["bad", "■"],
};

export const REASONS = {
  resources: "Not enough is free",
  fragmentation: "Free room is scattered",
  max_running: "At its max_running",
  not_before: "Before its start time",
  neighbours: "Rules about other tasks stop it",
  window: "A window keeps its nodes",
  gang: "The whole gang does not fit",
  budget: "A budget stops it",
  queue_max: "A queue's max stops it",
  reserved: "Room is reserved for others",
  preempting: "Evicting to make room",
  dependency: "After another job",
  held: "On hold",
  retrying: "Pausing before a retry",
  lost: "Its tasks are lost",
  no_node_fits: "No node could ever fit it",
};

/** A status's tone, which is also a class, and its sign. */
export const look = (status) => STATUSES[status] ?? ["plain", "•"];

export function badge(status, text = words(status)) {
  const [tone, sign] = look(status);
  return h("span.badge", { class: tone }, h("span", { "aria-hidden": "true" }, sign), text);
}

/** A job that runs on, and also waits, does not look as if all were well. */
export const jobBadge = (status, reason) => (reason === "lost" ? badge("lost") : badge(reason && status === "running" ? "waiting" : status, status));

/** All of a node's conditions. */
export function nodeBadges(conditions) {
  const note = ({ kind, detail, since, until }) =>
    [detail, since && `since ${when(since)}`, until && `${kind === "draining" ? "moves its tasks at" : "until"} ${when(until)}`].filter(Boolean).join(", ");
  return h("span.told", conditions.length ? conditions.map((each) => [badge(each.kind), h("span.muted.note", note(each))]) : badge("ready"));
}
