import { get } from "../api.js";
import { h } from "../dom.js";
import { amounts, duration, of, percent, resourcesIn } from "../format.js";
import { allocationTable, badge, card, chips, facts, heading, key, nothing, to, usage, width } from "../parts.js";
import { link } from "../place.js";

const LISTED = 1000;

export async function node({ id, moment }) {
  const [node, page] = await Promise.all([
    get(["nodes", id], moment),
    get("allocations", { ...moment, node: id, active: "true", limit: LISTED }),
  ]);
  const byId = new Map(page.items.map((allocation) => [allocation.id, allocation]));
  const model = node.labels["gpu.model"];
  return [
    heading(id, badge(node.status), node.overcommitted && badge("overcommitted"), h("span.muted", node.reason)),
    h("div.grid", resourcesIn(node.capacity, node.allocated, node.occupied).map((name) => usage(name, node))),
    node.devices.length > 0 && card(["GPUs", h("span.muted", model)],
      h("div.devices", node.devices.map((each) => device(each, byId)))),
    card("Jobs' tasks",
      allocationTable(page.items.filter((each) => each.job), { Job: (each) => to("jobs", each.job) }, "No task runs here."),
      page.next != null && nothing(`Only the first ${LISTED} allocations are shown.`)),
    card(["Foreign work", h("span.muted", "Another scheduler's, or the system's. It is counted, and never evicted.")],
      allocationTable(page.items.filter((each) => !each.job), {}, "None is reported here.")),
    card(["Details", h("a", { href: link("events", null, { subject: id }) }, "Its events")],
      facts({
        Labels: chips(Object.entries(node.labels).map(([label, value]) => `${label}=${value}`)),
        Taints: chips(node.taints),
        Address: node.address,
        "Measured use": resourcesIn(node.usage).length ? amounts(node.usage) : null,
        Heartbeat: node.heartbeat ? `every ${duration(node.heartbeat)}` : "none promised, so it is never marked lost",
      })),
  ];
}

function device({ index, available, allocations }, byId) {
  const tenants = allocations.map((id) => byId.get(id)).filter(Boolean);
  const share = ({ resources, devices }) => of(resources, "gpu") / (devices.length || 1);
  const tenant = (each) => h("div.tenant",
    h("span", key(each.job ? "allocated" : "foreign", ""), " ", each.job ? to("jobs", each.job) : `${each.id} (foreign)`),
    h("span.muted", percent(share(each))));
  const left = available < 0 ? badge("overcommitted") : h("span.muted", available ? `${percent(available)} free` : "full");
  return h("div.device",
    h("div.card-head", h("h3", `GPU ${index}`), left),
    h("div.meter.sliced", { "aria-hidden": "true" },
      tenants.map((each) => h("span", { class: each.job ? "allocated" : "foreign", style: width(share(each)) }))),
    tenants.map(tenant));
}
