import { STALE, get } from "../api.js";
import { chart } from "../chart.js";
import { h } from "../dom.js";
import { amount, amounts, between, number, of, plural, resourcesIn, when, words } from "../format.js";
import { NO_JOBS, NO_NODES, REASONS, badge, bars, card, heading, nextStep, nothing, roomCard, table, to } from "../parts.js";
import { link } from "../place.js";
import { named } from "../story.js";

export async function overview({ moment, known, past, time, span, began, params }) {
  const until = between(began, params.until) > 0 ? params.until : null;
  const [summary, waiting, { points, peak, now }] = await Promise.all([
    get("summary", { ...moment, stale: STALE }),
    get(["summary", "waiting"], { ...known, stale: STALE }),
    get(["summary", "trend"], { span, until, stale: STALE }),
  ]);
  const { cluster, nodes, placed, overcommitted, unhealthy, troubled, parked, evicted, room } = summary;
  const trend = { points, peak, end: until ?? now };
  const { lost } = cluster.nodes;
  if (!past && !nodes && !cluster.parked && !waiting.jobs) return nextStep(...NO_NODES);

  return [
    heading("Overview"),
    !past && !peak.waiting && !resourcesIn(peak.allocated).length && !Object.values(cluster.jobs).some(Boolean) && nextStep(...NO_JOBS),
    h("div.tiles",
      tile("Nodes", nodes, link("nodes")),
      tile("Placed jobs", placed, link("jobs", null, { show: "placed" })),
      tile("Waiting jobs", waiting.jobs, link("jobs", null, { show: "waiting" })),
      tile("Lost nodes", lost, link("nodes", null, { status: "lost" }), true),
      tile("Unhealthy", unhealthy, link("nodes", null, { status: "unhealthy" }), true),
      tile("Overcommitted", overcommitted, link("nodes", null, { status: "overcommitted" }), true),
      tile("Parked events", cluster.parked, link("events", null, { parked: "true" }))),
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
  const trouble = ({ lost_at, overcommitted, short, health_problem, unhealthy_devices }) => {
    if (lost_at) return ["lost", ` since ${when(lost_at)}`];
    return overcommitted ? ["overcommitted", ` by ${amounts(short)}`] : ["unhealthy", `: ${health_problem ?? `GPU ${unhealthy_devices.join(", ")}`}`];
  };
  const node = (each, [kind, text] = trouble(each)) => [badge(kind), h("span", to("nodes", each.id), text)];
  const fact = ({ seq, subject, waits_for, missing }) => [
    badge("parked"), h("span", to("events", seq, subject), ` waits for ${waits_for} `, named(waits_for, missing)),
  ];
  return h("div.troubles", nodes.map((each) => node(each)), parked.map(fact));
}

function tile(name, value, href, alarming = false) {
  const alarm = alarming && value > 0;
  return h("a.card.tile", { href, class: alarm && "alarm" }, h("span", alarm && "▲ ", name), h("strong", number(value)));
}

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
