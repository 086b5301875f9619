import { STALE, get } from "../api.js";
import { chart } from "../chart.js";
import { h } from "../dom.js";
import { amount, between, number, of, plural, resourcesIn, words } from "../format.js";
import { NO_JOBS, NO_NODES, bars, card, heading, nextStep, nothing, roomCard, table, tile, to } from "../parts.js";
import { link } from "../place.js";
import { REASONS, badge, nodeBadges } from "../statuses.js";
import { named } from "../story.js";

export async function overview({ moment, known, past, time, span, began, params }) {
  const until = between(began, params.until) > 0 ? params.until : null;
  const [summary, waiting, { points, peak, now }] = await Promise.all([
    get("summary", { ...moment, stale: STALE }),
    get(["summary", "waiting"], { ...known, stale: STALE }),
    get(["summary", "trend"], { span, until, stale: STALE }),
  ]);
  const { cluster, nodes, placed, overcommitted, unhealthy, troubled, parked, evicted, room, has_had_jobs } = summary;
  const trend = { points, peak, end: until ?? now };
  const { lost } = cluster.nodes;
  if (!past && !nodes && !cluster.parked && !waiting.jobs) return nextStep(...NO_NODES);

  return [
    heading("Overview"),
    !past && !has_had_jobs && nextStep(...NO_JOBS),
    h("div.tiles",
      count("Nodes", nodes, link("nodes")),
      count("Running jobs", placed, link("jobs", null, { show: "placed" })),
      count("Waiting jobs", waiting.jobs, link("jobs", null, { show: "waiting" })),
      count("Lost nodes", lost, link("nodes", null, { status: "lost" }), true),
      count("Unhealthy", unhealthy, link("nodes", null, { status: "unhealthy" }), true),
      count("Overcommitted", overcommitted, link("nodes", null, { status: "overcommitted" }), true),
      count("Parked events", cluster.parked, link("events", null, { parked: "true" }))),
    h("div.grid", resourcesIn(room).map((name) => roomCard(name, room[name], resourceChart(name, trend, time)))),
    h("div.grid",
      card("Why jobs wait", reasons(waiting), waitingChart(trend, time)),
      card(["Latest evictions", h("a", { href: link("events", null, { type: "allocation.preempted" }) }, "All")],
        table({
          Job: (each) => to("jobs", each.job),
          For: (each) => to("jobs", each.by),
          By: (each) => h("span.muted", words(each.rule)),
        }, evicted, "✓ No job was evicted lately.")),
      card("Needs a look", troubles(troubled, parked),
        (overcommitted + lost + unhealthy > troubled.length || cluster.parked > parked.length) && nothing("The tiles above lead to all of them."))),
  ];
}

function troubles(nodes, parked) {
  if (!nodes.length && !parked.length) return nothing("✓ No node is lost, unhealthy or overcommitted, and no event is parked.");
  const node = ({ id, conditions }) => [to("nodes", id), nodeBadges(conditions)];
  const fact = ({ seq, subject, waits_for, missing }) => [
    to("events", seq, subject), h("span", badge("parked"), h("span.muted", `waits for ${waits_for} `, named(waits_for, missing))),
  ];
  return h("div.troubles", nodes.map(node), parked.map(fact));
}

const count = (name, value, href, isAlarming = false) => tile(name, number(value), href, isAlarming && value > 0);

function resourceChart(resource, trend, marked) {
  const [capacity, allocated, used] = ["capacity", "allocated", "used"].map((name) => (levels) => of(levels[name], resource));
  const layers = { capacity, ...(of(trend.peak.occupied, resource) && { foreign: used }), allocated };
  const describe = (levels) => `${amount(resource, used(levels))} in use`;
  return chart(trend, layers, describe, { marked, note: `peak of ${describe(trend.peak)}` });
}

function waitingChart(trend, marked) {
  const describe = ({ waiting }) => plural(waiting, "job");
  return trend.peak.waiting > 0 && chart(trend, { waiting: ({ waiting }) => waiting }, describe, { marked, note: `peak of ${describe(trend.peak)}` });
}

function reasons({ jobs, examined, reasons }) {
  if (!jobs) return nothing("✓ No job waits.");
  const name = ({ reason, example }) => h("a", { href: link("jobs", example), title: "See one such job" }, REASONS[reason] ?? "About to start");
  return bars(reasons.map((each) => [name(each), each.jobs]), examined < jobs ? "≈ " : "");
}
