import { STALE, get } from "../api.js";
import { chart } from "../chart.js";
import { h } from "../dom.js";
import { amount, amounts, number, of, plural, resourcesIn } from "../format.js";
import { NO_JOBS, NO_NODES, REASONS, badge, bars, card, heading, nextStep, nothing, table, to, usage } from "../parts.js";
import { link } from "../place.js";

export async function overview({ moment, known, past, time, span }) {
  const [summary, waiting, { points, now }] = await Promise.all([
    get("summary", { ...moment, stale: STALE }),
    get(["summary", "waiting"], { ...known, stale: STALE }),
    get(["summary", "trend"], { span, stale: STALE }),
  ]);
  const { cluster, overcommitted, troubled, parked, evicted } = summary;
  const begun = points.findIndex((point) => point.waiting || resourcesIn(point.capacity).length);
  const trend = [...points.slice(Math.max(0, begun)), { ...points.at(-1), time: now }];
  const count = (counts, ...statuses) => statuses.reduce((sum, status) => sum + (counts[status] ?? 0), 0);
  const nodes = count(cluster.nodes, "ready", "cordoned", "draining", "lost");
  const lost = count(cluster.nodes, "lost");
  if (!past && !nodes && !cluster.parked && !waiting.jobs) return nextStep(...NO_NODES);

  const resources = resourcesIn(cluster.capacity, cluster.allocated, cluster.occupied);
  return [
    heading("Overview"),
    !past && !points.some((point) => point.waiting || resourcesIn(point.allocated).length)
      && !Object.values(cluster.jobs).some(Boolean) && nextStep(...NO_JOBS),
    h("div.tiles",
      tile("Nodes", nodes, link("nodes")),
      tile("Placed jobs", count(cluster.jobs, "scheduled", "running"), link("jobs", null, { status: "scheduled,running" })),
      tile("Waiting jobs", count(cluster.jobs, "pending", "admitted"), link("jobs", null, { status: "pending,admitted" })),
      tile("Lost nodes", lost, link("nodes", null, { status: "lost" }), true),
      tile("Overcommitted", overcommitted, link("nodes", null, { status: "overcommitted" }), true),
      tile("Parked events", cluster.parked, link("events", null, { parked: "true" }))),
    h("div.grid", resources.map((resource) => usage(resource, cluster, resourceChart(resource, trend, time)))),
    h("div.grid",
      card("Why jobs wait", reasons(waiting), waitingChart(trend, time)),
      card(["Latest evictions", h("a", { href: link("events", null, { type: "allocation.preempted" }) }, "All")],
        table({
          Job: (each) => to("jobs", each.job),
          For: (each) => to("jobs", each.by),
          By: (each) => h("span.muted", each.rule.replace("_", " ")),
        }, evicted, "✓ No job was evicted lately.")),
      card("Needs a look", troubles(troubled, parked),
        (overcommitted + lost > troubled.length || cluster.parked > parked.length) && nothing("The tiles above lead to all of them."))),
  ];
}

function troubles(nodes, parked) {
  if (!nodes.length && !parked.length) return nothing("✓ No node is lost or overcommitted, and no event is parked.");
  const node = ({ id, status, short }) => status === "lost"
    ? [badge("lost"), h("span", to("nodes", id), " sends no heartbeat")]
    : [badge("overcommitted"), h("span", to("nodes", id), ` by ${amounts(short)}`)];
  const fact = ({ subject, waits_for, missing }) => [
    badge("parked"),
    h("span", h("a", { href: link("events", null, { subject }) }, subject), ` waits for ${waits_for} ${missing}`),
  ];
  return h("div.troubles", nodes.map(node), parked.map(fact));
}

function tile(name, value, href, alarming = false) {
  const alarm = alarming && value > 0;
  return h("a.card.tile", { href, class: alarm && "alarm" }, h("span", alarm && "▲ ", name), h("strong", number(value)));
}

function resourceChart(resource, points, marked) {
  const [capacity, allocated, foreign] = ["capacity", "allocated", "occupied"].map(
    (name) => (point) => of(point[name], resource));
  const used = (point) => allocated(point) + foreign(point);
  const layers = { free: capacity, ...(points.some(foreign) && { foreign: used }), allocated };
  const describe = (point) => `${amount(resource, allocated(point))} + ${amount(resource, foreign(point))} foreign`;
  return chart(points, layers, describe, { marked, note: `peak ${amount(resource, Math.max(...points.map(used)))}` });
}

function waitingChart(points, marked) {
  const waiting = (point) => point.waiting;
  const most = Math.max(...points.map(waiting));
  const describe = (point) => `${plural(point.waiting, "job")} waiting`;
  return most > 0 && chart(points, { waiting }, describe, { marked, note: `peak ${plural(most, "job")}` });
}

function reasons({ jobs, examined, reasons }) {
  if (!jobs) return nothing("✓ No job waits.");
  const name = ({ reason, example }) => h("a", { href: link("jobs", example), title: "See one such job" }, REASONS[reason] ?? "About to start");
  return bars(reasons.map((each) => [name(each), each.jobs]), examined < jobs ? "≈ " : "");
}
