import { get } from "../api.js";
import { h } from "../dom.js";
import { amount, plural, resourcesIn, title } from "../format.js";
import "../heatmap.js";
import { NO_NODES, badge, card, choice, heading, key, meter, more, nextStep, nothing, search, table, to } from "../parts.js";

const LISTED = 50;
const STATUSES = [["", "Any status"], "ready", "cordoned", "draining", "lost", "overcommitted"];

export async function nodes({ params, moment, past }) {
  const { resource: asked, search: text, status, group } = params;
  const map = await get(["summary", "nodes"], { ...moment, resource: asked, search: text, status, group, stale: "1s" });
  if (!map.nodes.length && !text && !status && !past) return nextStep(...NO_NODES);

  const { resource } = map;
  const all = map.nodes.map(([id, status, overcommitted, capacity, allocated, occupied, group]) => (
    { id, status, overcommitted, capacity, allocated, occupied, group }));
  const groups = [...Map.groupBy(all, (node) => (group ? (node.group ?? `no ${group}`) : ""))].sort(([a], [b]) => a.localeCompare(b));
  const troubled = (node) => node.overcommitted || node.status !== "ready";
  const listed = [...all.filter(troubled), ...all.filter((node) => !troubled(node))].slice(0, LISTED);
  const figure = (value) => (value ? amount(resource, value) : h("span.muted", "0"));
  const resources = resourcesIn(Object.fromEntries([...map.resources, resource].map((name) => [name, 1])));

  return [
    heading("Nodes", h("div.filters",
      search("search", "Name or label=value"),
      choice("status", "Status", STATUSES),
      choice("group", "Group by", [["", "No groups"], ...map.labels.map((label) => [label, `By ${label}`])]),
      choice("resource", "Resource", resources.map((name) => [name, title(name)]), resource))),
    card(
      [`${title(resource)} on ${plural(all.length, "node")}`, h("div.legend",
        key("allocated", "Allocated, from below"), key("foreign", "Foreign, from above"), key("free", "Free"),
        key("absent", "Has none"), key("closed", "Cordoned"), key("lost", "Lost"), key("over", "Overcommitted"))],
      all.length ? h("heat-map", { model: { resource, groups } }) : nothing("No node matches.")),
    all.length > 0 && h("section.card",
      table({
        Node: (node) => to("nodes", node.id),
        Status: (node) => [badge(node.status), node.overcommitted && badge("overcommitted")],
        [`${title(resource)} in use`]: (node) => meter(node.capacity, node.allocated, node.occupied),
        "Allocated#": (node) => figure(node.allocated),
        "Foreign#": (node) => figure(node.occupied),
        "Free#": (node) => figure(node.capacity - node.allocated - node.occupied),
        "Capacity#": (node) => figure(node.capacity),
      }, listed),
      more(LISTED, all.length, "node")),
  ];
}
