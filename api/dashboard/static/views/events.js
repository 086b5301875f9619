import { Refusal, STALE, get } from "../api.js";
import { choice, filterLink, search } from "../controls.js";
import { h } from "../dom.js";
import { when } from "../format.js";
import { card, facts, heading, lateness, nothing, table, to } from "../parts.js";
import { changed, justAfter, link } from "../place.js";
import { slowly } from "../slow.js";
import { history, named, related, story } from "../story.js";

const PAGE = 100;

let types = [];
let listing;

export async function events(place) {
  const { params: { subject, type, source, before, late, kind, of, parked }, moment, refresh } = place;
  if (parked) return parkedEvents(place.known);
  if (of) return [heading(["Events of ", named(kind, of)]), await history(place, kind, of, moment)];
  // The list of types is large to fetch, so the log does not wait for it.
  listing ??= eventTypes().then((found) => ((types = found), refresh()), () => (listing = null));
  const query = { ...moment, about: subject, type, source, late, after: before, order: "newest", limit: PAGE, stale: STALE };
  return [
    heading("Events", h("div.filters",
      search("subject", "Exact node, job or subject"),
      search("source", "Exact source"),
      choice("type", "Type", [["", "Any type"], ...new Set([...types, type].filter(Boolean))]),
      choice("late", "Lateness", [["", "Late or not"], ["true", "Only late"]]))),
    h("section.card", await slowly(place, "history", query, (page) => story(page, filterLink))),
  ];
}

export async function event({ id, moment }) {
  const [line] = /^[1-9]\d*$/.test(id) ? (await get("history", { at: moment.at, after: id - 1, limit: 1 })).items : [];
  if (!line) throw new Refusal(404, `there is no event ${id}`);
  return [
    heading(id, lateness(line), h("div.filters", h("a.button", { href: changed(justAfter(line.seq)) }, "Go back to just after it"))),
    card([h("span", named(line.about, line.subject), " ", line.text)],
      facts({
        Type: h("a", { href: link("events", null, { type: line.type }) }, line.type),
        Concerns: line.related.length ? related(line) : null,
        Happened: when(line.time),
        Recorded: when(line.recorded),
        Source: line.source,
        "Posted by": line.principal,
      }),
      h("pre", JSON.stringify(line.data, null, 2))),
  ];
}

async function eventTypes() {
  const document = await (await fetch("openapi.json")).json();
  return document.components.schemas.EventType.enum.toSorted();
}

async function parkedEvents(known) {
  const page = await get("parked", { ...known, limit: 1000 });
  return [
    heading("Parked events", h("span.muted", "Logged, and counted once what they name becomes known.")),
    h("section.card",
      table({
        "Seq#": (fact) => to("events", fact.seq),
        Happened: (fact) => when(fact.time),
        Type: (fact) => fact.type,
        Subject: (fact) => h("a", { href: changed({ parked: null, subject: fact.subject }) }, fact.subject),
        Source: (fact) => fact.source,
        "Waits for": (fact) => [`${fact.waits_for} `, named(fact.waits_for, fact.missing)],
      }, page.items, "No event is parked."),
      page.next != null && nothing("Only the first 1,000 are shown.")),
  ];
}
