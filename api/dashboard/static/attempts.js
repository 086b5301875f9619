// Allocations, with their use beside their request.

import { h } from "./dom.js";
import { amount, duration, of, resourcesIn, title, when } from "./format.js";
import { table, to } from "./parts.js";
import { badge } from "./statuses.js";

export function attemptTable(rows, columns, empty) {
  return table({
    Allocation: ({ allocation }) => to("allocations", allocation.id, allocation.pod ?? allocation.id),
    ...columns,
    Status: outcome,
    "Resources*": use,
    Started: ({ allocation }) => when(allocation.started),
    "Ran#": ({ seconds }) => (seconds === null ? "–" : duration(seconds)),
  }, rows, empty);
}

export function outcome({ allocation: { exit_code, evicted, idle_since, ended, static: isStatic }, outcome, explanation }) {
  const notes = [explanation, exit_code && !evicted && `exit ${exit_code}`].filter(Boolean).join(", ");
  return h("span.outcome",
    badge(outcome),
    h("span.muted", notes, evicted && [" for ", to("jobs", evicted.by)]),
    idle_since && !ended && badge("idle", `idle since ${when(idle_since)}`),
    isStatic && h("span.chip", "static"));
}

export function use({ allocation: { resources }, used }) {
  const each = (name) => {
    const [asked, isMeasured] = [of(resources, name), Object.hasOwn(used, name)];
    return h("span.whole", `${title(name)} `, isMeasured && [h("strong", amount(name, used[name])), " used", asked > 0 && " of "], asked > 0 && amount(name, asked));
  };
  return h("span.told", resourcesIn(resources, used).map((name, n) => [n > 0 && " · ", each(name)]));
}
