import { get } from "../api.js";
import { attemptTable } from "../attempts.js";
import { command } from "../controls.js";
import { h } from "../dom.js";
import { amounts, duration, percent, plural, resourcesIn } from "../format.js";
import { card, chips, facts, heading, key, nothing, roomCard, to, width } from "../parts.js";
import { link } from "../place.js";
import { badge, nodeBadges } from "../statuses.js";
import { windowCard } from "./nodes.js";

export async function node(place) {
  const { id, moment, known, me, past } = place;
  const { node, room, conditions, takes_tasks, allocations, more, shares, windows } = await get(["summary", "nodes", id], moment);
  const covering = windows.length ? (await get("windows", known)).items.filter(({ name }) => windows.includes(name)) : [];
  const byId = new Map(allocations.map(({ allocation }) => [allocation.id, allocation]));
  const [tasks, foreign] = [true, false].map((ours) => allocations.filter(({ allocation }) => Boolean(allocation.job) === ours));
  const booking = conditions.find(({ kind }) => kind === "booked");
  const gpus = { GPUs: ({ allocation }) => allocation.devices.join(", ") || "–" };
  return [
    heading(id, nodeBadges(conditions), me.role === "admin" && !past && node.status !== "removed" && commands(place, conditions)),
    h("div.grid", resourcesIn(room).map((name) => roomCard(name, room[name]))),
    node.devices.length > 0 && card(["GPUs", h("span.muted", node.labels["gpu.model"])],
      h("div.devices", node.devices.map((each) => device(each, shares[each.index], byId, takes_tasks, booking)))),
    covering.length > 0 && windowCard(covering),
    card("Jobs' tasks",
      attemptTable(tasks, { Job: ({ allocation }) => to("jobs", allocation.job), ...gpus }, "No task runs here."),
      more > 0 && nothing(`It has ${plural(more, "more allocation")}.`)),
    card(["Foreign work", h("span.muted", "Another scheduler's, or the system's. It is counted, and never evicted.")],
      attemptTable(foreign, gpus, "None is reported here.")),
    card(["Details", h("a", { href: link("events", null, { kind: "node", of: id }) }, "Its history")],
      facts({
        Labels: chips(Object.entries(node.labels).map(([label, value]) => `${label}=${value}`)),
        Taints: chips(node.taints),
        "Groups of GPUs": chips(node.device_groups.map(String)),
        Address: node.address,
        "Measured use": resourcesIn(node.usage).length ? amounts(node.usage) : null,
        Heartbeat: node.heartbeat ? `every ${duration(node.heartbeat)}` : "none promised, so it is never marked lost",
      })),
  ];
}

function commands(place, conditions) {
  const [{ id }, isClosed] = [place, conditions.some(({ kind }) => ["cordoned", "draining"].includes(kind))];
  const asking = (field, question) => () => {
    const answer = prompt(question);
    return answer !== null && { [field]: answer.trim() || undefined };
  };
  return h("div.filters",
    !isClosed && command(place, "Cordon", "node.cordoned", asking("reason", `Place nothing new on ${id}. Why?`)),
    command(place, "Drain", "node.drained", asking("deadline", `Drain ${id}, and move what still runs after how long? Such as 30m, or empty to let it finish.`)),
    isClosed && command(place, "Uncordon", "node.uncordoned"));
}

function device({ index, available, healthy }, shares, byId, takesTasks, booking) {
  const tenants = Object.entries(shares).map(([id, share]) => ({ id, ...byId.get(id), share }));
  const kind = ({ job }) => (job ? "allocated" : "foreign");
  const tenant = (each) => h("div.tenant",
    h("span", key(kind(each), ""), " ", each.job ? to("jobs", each.job, each.pod ?? each.job) : [to("allocations", each.id, each.pod ?? each.id), " (foreign)"]),
    h("span.muted", percent(each.share)));
  const left = !available ? "full" : takesTasks ? `${percent(available)} free ${booking?.detail ?? ""}` : "out of service";
  return h("div.device",
    h("div.card-head", h("h3", `GPU ${index}`), !healthy ? badge("unhealthy") : available < 0 ? badge("overcommitted") : h("span.muted", left)),
    h("div.meter.sliced", { "aria-hidden": "true", class: !(healthy && takesTasks) && "unusable" },
      tenants.map((each) => h("span", { class: kind(each), style: width(each.share) }))),
    tenants.map(tenant));
}
