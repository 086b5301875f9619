// Allocations, with their use beside their request.

import { h } from "./dom.js";
import { amount, duration, of, resourcesIn, title, when } from "./format.js";
import { badge, table, to } from "./parts.js";

export function attemptTable(rows, columns, empty) {
  return table({
    Allocation: ({ allocation }) => to("allocations", allocation.id, allocation.pod ?? allocation.id),
    ...columns,
    Status: ({ allocation }) => outcome(allocation),
    "Resources*": use,
    Started: ({ allocation }) => when(allocation.started),
    "Ran#": ({ seconds }) => (seconds === null ? "–" : duration(seconds)),
  }, rows, empty);
}

export function outcome({ status, exit_code, evicted, static: isStatic }) {
  return [
    badge(status),
    exit_code ? h("span.muted", `exit ${exit_code} `) : null,
    evicted && [badge("evicted"), "for ", to("jobs", evicted.by)],
    isStatic && h("span.chip", "static"),
  ];
}

export function use({ allocation: { resources }, used }) {
  const each = (name) => h("span.whole", `${title(name)} `,
    Object.hasOwn(used, name) && [h("strong", amount(name, used[name])), " used of "], amount(name, of(resources, name)));
  return h("span.told", resourcesIn(resources, used).map((name, n) => [n > 0 && " · ", each(name)]));
}
