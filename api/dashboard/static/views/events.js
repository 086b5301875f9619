import { STALE, get } from "../api.js";
import { h } from "../dom.js";
import { number, when } from "../format.js";
import { choice, heading, lateness, nothing, pager, search, table, to } from "../parts.js";
import { changed } from "../place.js";

const PAGE = 100;
const LATE_WINDOW = 2000;
const PAGES = new Map([["node", "nodes"], ["job", "jobs"]]);

let types = [];
let listing;

export async function events({ params, known, past, refresh }) {
  if (params.parked) return parked(known);
  const { subject, type, source, before, late } = params;
  const last = before ?? (past && (await get("cluster", known)).seq + 1);
  const limit = late ? LATE_WINDOW : PAGE;
  const page = await get("history", { subject, type, source, after: last, order: "newest", limit, stale: STALE });
  // The list of types is large to fetch, so the log does not wait for it.
  listing ??= eventTypes().then((found) => ((types = found), refresh()), () => (listing = null));
  const records = page.items.filter((record) => !late || record.late);
  const filter = (name) => (record) => h("a", { class: name !== "subject" && "muted", href: changed({ [name]: record[name], before: null }) }, record[name]);

  return [
    heading("Events", h("div.filters",
      search("subject", "Exact subject"),
      search("source", "Exact source"),
      choice("type", "Type", [["", "Any type"], ...new Set([...types, type].filter(Boolean))]),
      choice("late", "Lateness", [["", "Late or not"], ["true", "Only late"]]))),
    h("section.card",
      table({
        "Seq#": ({ seq }) => h("a.muted", {
          href: changed({ at: seq, effective: null, before: null }), title: "Go back to just after this event",
        }, String(seq)),
        Recorded: (record) => when(record.recorded),
        Type: filter("type"),
        Subject: (record) => {
          const view = PAGES.get(record.type.split(".")[0]);
          return view ? to(view, record.subject) : filter("subject")(record);
        },
        "What happened*": told,
        Source: filter("source"),
      }, records, "No event matches."),
      late && page.next != null && nothing(`The late ones among ${number(LATE_WINDOW)} events.`),
      pager("before", page.next)),
  ];
}

// A record that is open is remembered by its seq, since rows move down as the log grows.
const opened = new Set();

function told(record) {
  const ontoggle = ({ target }) => (target.open ? opened.add(record.seq) : opened.delete(record.seq));
  return h("details", { key: record.seq, open: opened.has(record.seq), ontoggle },
    h("summary", lateness(record), record.text),
    h("pre", JSON.stringify(record, null, 2)));
}

async function eventTypes() {
  const document = await (await fetch("openapi.json")).json();
  return document.components.schemas.EventType.enum.toSorted();
}

async function parked(known) {
  const page = await get("parked", { ...known, limit: 1000 });
  return [
    heading("Parked events", h("span.muted", "Logged, and counted once what they name becomes known.")),
    h("section.card",
      table({
        "Seq#": (fact) => String(fact.seq),
        Happened: (fact) => when(fact.time),
        Type: (fact) => fact.type,
        Subject: (fact) => h("a", { href: changed({ parked: null, subject: fact.subject }) }, fact.subject),
        Source: (fact) => fact.source,
        "Waits for": (fact) => `${fact.waits_for} ${fact.missing}`,
      }, page.items, "No event is parked."),
      page.next != null && nothing("Only the first 1,000 are shown.")),
  ];
}
