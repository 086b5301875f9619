// Events in words, with links to all that they name.

import { pager } from "./controls.js";
import { h } from "./dom.js";
import { when } from "./format.js";
import { card, lateness, table, to } from "./parts.js";
import { slowly } from "./slow.js";

const PAGE = 50;
const VIEWS = new Map([["node", "nodes"], ["job", "jobs"], ["allocation", "allocations"]]);

export const named = (kind, id) => (VIEWS.has(kind) ? to(VIEWS.get(kind), id) : id);
export const related = (line) => line.related.map(({ kind, id }) => [" ", h("span.chip", named(kind, id))]);

/** `filter` may turn a line's type or source into a link. */
export function story({ items, next }, filter) {
  return [
    table({
      "Seq#": ({ seq }) => to("events", seq),
      Recorded: (line) => when(line.recorded),
      ...(filter && { Type: (line) => filter("type", line) }),
      Subject: (line) => named(line.about, line.subject),
      "What happened*": (line) => h("span.told", lateness(line), line.text, related(line)),
      ...(filter && { Source: (line) => filter("source", line) }),
    }, items, "No event matches."),
    pager("before", next),
  ];
}

/** That of the page's job, node or allocation, and of what belongs to it. */
export async function history(place, kind, id, moment) {
  const query = { ...moment, kind, order: "newest", limit: PAGE, after: place.params.before };
  return card("History", await slowly(place, ["history", id], query, story));
}
