import { get } from "../api.js";
import { choice } from "../controls.js";
import { h } from "../dom.js";
import { amount, number, of, percent, resourcesIn, title } from "../format.js";
import { card, heading, key, nextStep, table, width } from "../parts.js";
import { link } from "../place.js";
import { badge } from "../statuses.js";

export async function queues({ params, known }) {
  const [{ capacity }, { items }] = await Promise.all([get("cluster", known), get("queues", { ...known, limit: 10_000 })]);
  const resources = resourcesIn(capacity, ...items.flatMap((queue) => [queue.allocated, queue.guarantee, queue.max]));
  const resource = params.resource ?? resources[0] ?? "cpu";
  const total = of(capacity, resource);
  const figure = (value) => (value ? amount(resource, value) : h("span.muted", "–"));
  const max = (queue) => (Object.hasOwn(queue.max, resource) ? queue.max[resource] : null);
  const fair = (queue) => of(queue.fair, resource);

  const children = Map.groupBy(items, (queue) => queue.parent || null);
  const below = (parent) => (children.get(parent) ?? []).flatMap((queue) => [queue, ...below(queue.name)]);

  // All bars have one scale, which ends a little past the greatest figure.
  const figures = items.flatMap((queue) => [of(queue.allocated, resource), of(queue.guarantee, resource), fair(queue), max(queue)]);
  const scale = Math.min(total, 1.15 * Math.max(...figures));
  const gauge = (queue) => {
    const mark = (kind, sign, value) => value > 0 && value <= scale && h("b", { class: kind, style: `left:${(100 * value) / scale}%` }, sign);
    const used = of(queue.allocated, resource);
    return h("div.gauge", { "aria-hidden": "true" },
      h("div.meter",
        h("span.allocated", { style: width(used / scale) }),
        h("span.wanted", { style: width(Math.min(of(queue.pending, resource), scale - used) / scale) })),
      mark("guarantee", "▲", of(queue.guarantee, resource)),
      mark("fair", "▽", fair(queue)),
      mark("max", "", max(queue)));
  };

  return [
    heading("Queues", h("div.filters", choice("resource", "Resource", resources.map((name) => [name, title(name)]), resource))),
    card(
      [`${title(resource)}, of ${amount(resource, total)} in the cluster`, h("div.legend",
        key("allocated", "In use"), key("wanted", "Waiting"), ["▲ Guarantee", "▽ Fair share", "┃ Max"].map((text) => h("span.key", text)))],
      table({
        Queue: (queue) => queueName(queue.name),
        "Use*": gauge,
        "In use#": (queue) => h("strong", figure(of(queue.allocated, resource))),
        "Guarantee#": (queue) => figure(of(queue.guarantee, resource)),
        "Fair share#": (queue) => figure(fair(queue)),
        "Max#": (queue) => (max(queue) === 0 ? "0" : figure(max(queue))),
        "Waiting#": (queue) => figure(of(queue.pending, resource)),
        "Weight#": (queue) => number(queue.weight),
        "Dominant share#": (queue) => percent(queue.dominant_share),
        "": (queue) => [
          queue.borrows.includes(resource) && badge("borrowing"),
          (of(queue.standing, resource) || []).filter((each) => each !== "borrowing").map((each) => badge(each)),
        ],
      }, below(null))),
    items.length === 1 && nextStep("All work shares one queue", ["allotd config queues.yaml", "gives teams their own, with weights, guarantees and limits"]),
  ];
}

export function queueName(queue) {
  const path = queue.split(".");
  return h("span", { style: `padding-left:${Math.max(0, path.length - 2) * 20 + (path.length > 1) * 6}px` },
    path.length > 1 && h("span.muted", " └ "),
    h("a", { href: link("jobs", null, { queue }), title: queue }, path.at(-1)));
}
