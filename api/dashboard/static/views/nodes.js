import { STALE, get } from "../api.js";
import { h } from "../dom.js";
import { amount, plural, resourcesIn, title } from "../format.js";
import "../heatmap.js";
import { NO_NODES, badge, card, choice, heading, key, meter, more, nextStep, nothing, search, table, to } from "../parts.js";

const LISTED = 50;
const STATUSES = [["", "Any status"], "ready", "cordoned", "draining", "lost", "overcommitted"];

const free = (node) => node.capacity - node.allocated - node.occupied;
const troubled = (node) => node.overcommitted || node.status !== "ready";
// What each order is called, and what puts a node early in it.
const ORDERS = new Map([
  ["", ["Trouble first", (node) => 2 * troubled(node) + Boolean(node.capacity)]],
  ["free", ["Most free first", free]],
  ["allocated", ["Most allocated first", (node) => node.allocated]],
  ["foreign", ["Most foreign first", (node) => node.occupied]],
]);

export async function nodes({ params, moment, past }) {
  const { resource: asked, search: text, status, group = "gpu.model" } = params;
  const map = await get(["summary", "nodes"], { ...moment, resource: asked, search: text, status, group, stale: STALE });
  if (!map.nodes.length && !text && !status && !past) return nextStep(...NO_NODES);

  const { resource } = map;
  const all = map.nodes.map(([id, status, overcommitted, capacity, allocated, occupied, group]) => (
    { id, status, overcommitted, capacity, allocated, occupied, group }));
  const grouped = map.labels.includes(group);
  const [, rank] = ORDERS.get(params.order) ?? ORDERS.get("");
  const listed = all.toSorted((a, b) => rank(b) - rank(a)).slice(0, LISTED);
  const figure = (value) => (value ? amount(resource, value) : h("span.muted", "0"));
  const resources = resourcesIn(Object.fromEntries([...map.resources, resource].map((name) => [name, 1])));

  return [
    heading("Nodes", h("div.filters",
      search("search", "Name or label=value"),
      choice("status", "Status", STATUSES),
      choice("group", "Group by", [["-", "No groups"], ...map.labels.map((label) => [label, `By ${label}`])], grouped ? group : "-"),
      choice("resource", "Resource", resources.map((name) => [name, title(name)]), resource))),
    card(
      [`${title(resource)} on ${plural(all.length, "node")}`, h("div.legend",
        key("allocated", "Allocated, from below"), key("foreign", "Foreign, from above"), key("free", "Free"),
        key("absent", "Has none"), key("closed", "Cordoned"), key("lost", "Lost"), key("over", "Overcommitted"))],
      all.length ? h("heat-map", { model: { resource, groups: grouped ? groups(all, group, resource) : [["", all]] } }) : nothing("No node matches.")),
    all.length > 0 && card(["List", choice("order", "Order", [...ORDERS].map(([value, [name]]) => [value, name]))],
      table({
        Node: (node) => to("nodes", node.id),
        Status: (node) => [badge(node.status), node.overcommitted && badge("overcommitted")],
        [`${title(resource)} in use`]: (node) => meter(node.capacity, node.allocated, node.occupied),
        "Allocated#": (node) => figure(node.allocated),
        "Foreign#": (node) => figure(node.occupied),
        "Free#": (node) => figure(free(node)),
        "Capacity#": (node) => figure(node.capacity),
      }, listed),
      more(LISTED, all.length, "node")),
  ];
}

/** Pairs of a caption and its nodes, with those that lack the label last. */
function groups(all, label, resource) {
  const found = [...Map.groupBy(all, (node) => node.group)];
  return found.sort(([a], [b]) => (a === null) - (b === null) || a.localeCompare(b)).map(([value, nodes]) => {
    const sum = (part) => nodes.reduce((sum, node) => sum + part(node), 0);
    const capacity = sum((node) => node.capacity);
    const left = sum((node) => (node.status === "ready" ? Math.max(0, free(node)) : 0));
    const room = capacity > 0 && `${amount(resource, left)} of ${amount(resource, capacity)} free`;
    return [[value ?? `No ${label}`, plural(nodes.length, "node"), room].filter(Boolean).join(" · "), nodes];
  });
}
