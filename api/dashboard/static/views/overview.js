import { get } from "../api.js";
import { chart } from "../chart.js";
import { h } from "../dom.js";
import { amount, number, of, plural, resourcesIn } from "../format.js";
import { NO_NODES, REASONS, badge, card, heading, more, nextStep, nothing, table, to, usage, width } from "../parts.js";
import { link } from "../place.js";

export async function overview({ moment, known, past, span }) {
  const [summary, waiting, { points, now }] = await Promise.all([
    get("summary", { ...moment, stale: "1s" }),
    get(["summary", "waiting"], { ...known, stale: "2s" }),
    get(["summary", "trend"], { span, stale: "1s" }),
  ]);
  const { cluster, overcommitted, troubled, parked } = summary;
  const trend = [...points, { ...points.at(-1), time: now }];
  const count = (counts, ...statuses) => statuses.reduce((sum, status) => sum + (counts[status] ?? 0), 0);
  const nodes = count(cluster.nodes, "ready", "cordoned", "draining", "lost");
  const lost = count(cluster.nodes, "lost");
  if (!past && !nodes && !cluster.parked && !waiting.jobs) return nextStep(...NO_NODES);

  const resources = resourcesIn(cluster.capacity, cluster.allocated, cluster.occupied);
  return [
    heading("Overview"),
    h("div.tiles",
      tile("Nodes", nodes, link("nodes")),
      tile("Running jobs", count(cluster.jobs, "scheduled", "running"), link("jobs", null, { status: "scheduled,running" })),
      tile("Waiting jobs", count(cluster.jobs, "pending", "admitted"), link("jobs", null, { status: "pending,admitted" })),
      tile("Lost nodes", lost, link("nodes", null, { status: "lost" }), true),
      tile("Overcommitted", overcommitted, link("nodes", null, { status: "overcommitted" }), true),
      tile("Parked events", cluster.parked, link("events", null, { parked: "true" }))),
    h("div.grid", resources.map((resource) => usage(resource, cluster, resourceChart(resource, trend)))),
    h("div.grid",
      card("Why jobs wait", reasons(waiting), waitingChart(trend)),
      card("Nodes to look at",
        table({
          Node: (node) => to("nodes", node.id),
          Trouble: (node) => [node.status === "lost" && badge("lost"), node.overcommitted && badge("overcommitted")],
        }, troubled, "✓ No node is lost or overcommitted.")),
      card("Parked events",
        table({
          Subject: (fact) => h("a", { href: link("events", null, { subject: fact.subject }) }, fact.subject),
          "Waits for": (fact) => `${fact.waits_for} ${fact.missing}`,
        }, parked, "✓ No event waits for an unknown node or allocation."),
        more(parked.length, cluster.parked, "event"))),
  ];
}

function tile(name, value, href, alarming = false) {
  const alarm = alarming && value > 0;
  return h("a.card.tile", { href, class: alarm && "alarm" }, h("span", alarm && "▲ ", name), h("strong", number(value)));
}

function resourceChart(resource, points) {
  const [capacity, allocated, foreign] = ["capacity", "allocated", "occupied"].map(
    (name) => (point) => of(point[name], resource));
  const layers = { free: capacity, foreign: (point) => allocated(point) + foreign(point), allocated };
  return chart(points, layers, (point) => `${amount(resource, allocated(point))} + ${amount(resource, foreign(point))} foreign`);
}

function waitingChart(points) {
  const waiting = (point) => point.waiting;
  return points.some(waiting) && chart(points, { waiting }, (point) => `${plural(point.waiting, "job")} waiting`);
}

function reasons({ jobs, examined, reasons }) {
  if (!jobs) return nothing("✓ No job waits.");
  const row = (name, count) => [
    name,
    h("div.meter", h("span", { style: width(count / jobs) })),
    h("strong.figure", examined < jobs && "≈ ", number(count)),
  ];
  return h("div.rows",
    reasons.map(({ reason, jobs, example }) => row(to("jobs", example, REASONS[reason] ?? "About to start"), jobs)));
}
