import { STALE, get } from "../api.js";
import { choice, search } from "../controls.js";
import { h } from "../dom.js";
import { amount, number, plural, resourcesIn, title, when } from "../format.js";
import "../heatmap.js";
import { NO_NODES, card, heading, key, meter, more, nextStep, nothing, table, to } from "../parts.js";
import { link } from "../place.js";
import { nodeBadges } from "../statuses.js";

const STATUSES = [["", "Any status"], "ready", "cordoned", "draining", "maintenance", "booked", "lost", "overcommitted", "unhealthy"];
const ORDERS = [["", "Trouble first"], ["free", "Most free first"], ["allocated", "Most allocated first"], ["foreign", "Most foreign first"]];
const NAMED = 8;

export async function nodes({ params, moment, known, past }) {
  const { resource: asked, search: text, status, order } = params;
  const group = params.group ?? (await get("config", known)).topology.at(-1) ?? "gpu.model";
  const [map, windows] = await Promise.all([
    get(["summary", "nodes"], { ...moment, resource: asked, search: text, status, group, order, stale: STALE }),
    get("windows", known),
  ]);
  if (!map.nodes.length && !text && !status && !past) return nextStep(...NO_NODES);

  const { resource } = map;
  const conditions = new Map(Object.entries(map.conditions));
  const members = Map.groupBy(map.nodes.map(([id, , , capacity, allocated, occupied, group]) => (
    { id, capacity, allocated, occupied, group, conditions: conditions.get(id) ?? [] })), (node) => node.group);
  const grouped = map.groups.some(({ value }) => value !== null);
  const caption = ({ value, room }) => [value ?? `No ${group}`, room.capacity > 0 && `${amount(resource, room.free)} of ${amount(resource, room.capacity)} free`];
  const groups = map.groups.map((each) => [grouped ? caption(each).filter(Boolean).join(" · ") : "", members.get(each.value)]);
  const figure = (part) => ({ room }) => (room[part] ? amount(resource, room[part]) : h("span.muted", "0"));
  const resources = resourcesIn(Object.fromEntries([...map.resources, resource].map((name) => [name, 1])));

  return [
    heading("Nodes", h("div.filters",
      search("search", "Name, label or label=value"),
      choice("status", "Status", STATUSES),
      choice("group", "Group by", [["-", "No groups"], ...map.labels.map((label) => [label, `By ${label}`])], map.labels.includes(group) ? group : "-"),
      choice("resource", "Resource", resources.map((name) => [name, title(name)]), resource))),
    card(
      [`${title(resource)} on ${plural(map.nodes.length, "node")}`, h("div.legend",
        key("allocated", "Allocated, from below"), key("foreign", "Foreign, from above"), key("free", "Free"), key("absent", "Has none"),
        key("closed", "Cordoned, or in a window"), key("sick", "Unhealthy"), key("lost", "Lost"), key("over", "Overcommitted"))],
      groups.length ? h("heat-map", { model: { resource, groups } }) : nothing("No node matches.")),
    windows.items.length > 0 && windowCard(windows.items),
    groups.length > 0 && card(["List", choice("order", "Order", ORDERS)],
      table({
        Node: (node) => to("nodes", node.id),
        "Status*": (node) => nodeBadges(node.conditions),
        [`${title(resource)} in use`]: (node) => meter(node.room),
        "Allocated#": figure("allocated"),
        "Foreign#": figure("occupied"),
        "Out of service#": figure("unusable"),
        "Free#": figure("free"),
        "Capacity#": figure("capacity"),
      }, map.listed),
      more(map.listed.length, map.nodes.length, "node")),
  ];
}

export function windowCard(windows) {
  return card("Windows", table({
    Window: (each) => h("a", { href: link("events", null, { subject: each.name }) }, each.name),
    For: ({ queue }) => (queue ? h("a", { href: link("jobs", null, { queue }) }, queue) : "maintenance"),
    From: (each) => when(each.start),
    Until: (each) => (each.end ? when(each.end) : "no end"),
    "Nodes*": ({ nodes }) => h("span.told", nodes.slice(0, NAMED).map((id) => [to("nodes", id), " "]), nodes.length > NAMED && `and ${number(nodes.length - NAMED)} more`),
  }, windows));
}
