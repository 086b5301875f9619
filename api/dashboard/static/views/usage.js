import { request } from "../api.js";
import { balanceMeter, balanceText, balances, renewal } from "../budgets.js";
import { choice } from "../controls.js";
import { h } from "../dom.js";
import { dated, hours, number, percent, title } from "../format.js";
import { card, heading, key, nothing, table, width } from "../parts.js";
import { periodFields, periodOf } from "../period.js";
import { link } from "../place.js";
import { slowly } from "../slow.js";
import { queueName } from "./queues.js";

const LISTED = 500;
const HOURS = { gpu_hours: "GPU hours", cpu_hours: "CPU hours", memory_gib_hours: "Memory GiB hours" };
const GROUPINGS = { queue: "Queue", user: "User", pool: "Pool", "gpu.model": "GPU model", month: "Month (UTC)" };
const REPORTS = [
  ["", "Shares and budgets"], ["queue,user", "By queue and user"], ["queue", "By queue"], ["user", "By user"],
  ["pool", "By pool"], ["gpu.model", "By GPU model"], ["queue,month", "By queue and month"],
];

export async function usage(place) {
  const [{ by, resource }, period] = [place.params, periodOf(place)];
  const [route, query] = [by ? "usage" : "shares", { ...place.moment, by, ...period.query }];
  const file = `${route}-${period.from || "start"}-to-${period.to}.csv`;
  return [
    heading("Usage", h("div.filters",
      choice("by", "Report", REPORTS),
      periodFields(period),
      h("button", { disabled: Boolean(period.problem), onclick: () => download(route, query, file) }, "Download CSV"))),
    period.problem ? nothing(period.problem) : await slowly(place, route, query, by ? hoursReport : (view) => sharesReport(view, resource)),
  ];
}

const covered = ({ since, until }) => h("span.muted", `${since ? dated(since) : "The start"} to ${dated(until)}`);

function sharesReport(view, asked) {
  const resource = ["gpu", "cpu"].includes(asked) ? asked : view.items.some(({ gpu }) => gpu.hours) ? "gpu" : "cpu";
  const gauge = ({ [resource]: { used, fair } }) => h("div.gauge", { "aria-hidden": "true" },
    h("div.meter", h("span.allocated", { style: width(used) })),
    fair !== null && h("b.fair", { style: `left:${100 * fair}%` }, "▽"));
  const budget = (row) => balances(row.budget).map(([name, balance]) =>
    h("div.beside", { title: renewal(row.budget) }, balanceMeter(balance), h("span", balanceText(name, balance))));
  return card(["Queues", covered(view)],
    h("div.legend", choice("resource", "Resource", ["gpu", "cpu"].map((name) => [name, title(name)]), resource),
      key("allocated", "Part of all jobs' hours"), h("span.key", "▽ Fair share, among the queues that used any")),
    table({
      Queue: ({ queue }) => queueName(queue),
      "Use*": gauge,
      [`${title(resource)} hours#`]: (row) => h("strong", hours(row[resource].hours)),
      "Share#": (row) => percent(row[resource].used),
      "Fair share#": ({ [resource]: { fair } }) => (fair === null ? "–" : percent(fair)),
      ...(view.items.some((row) => row.budget) && { "Budget, in its present period": budget }),
    }, view.items));
}

function hoursReport(view) {
  const { by, items, total, idle, lost, foreign } = view;
  const named = (name) => (row) => (row[name] && ["queue", "user"].includes(name)
    ? h("a", { href: link("jobs", null, { queue: row.queue, [name]: row[name] }) }, row[name])
    : row[name] ?? "–");
  const figures = Object.entries(HOURS).map(([field, name]) => [`${name}#`, (row) => hours(row[field])]);
  const totals = [["All jobs", total], ["Of that, given and not used", idle], ["Of that, lost to evictions", lost], ["Foreign work", foreign]];
  return [
    card(["Jobs", covered(view)],
      table(Object.fromEntries([...by.map((name) => [GROUPINGS[name] ?? name, named(name)]), ...figures]),
        items.slice(0, LISTED), "No job ran in this period."),
      items.length > LISTED && nothing(`The first ${LISTED} of ${number(items.length)} rows. The CSV has them all.`)),
    card("Totals", table(Object.fromEntries([["", (row) => row.name], ...figures]),
      totals.filter(([, row]) => row).map(([name, row]) => ({ name, ...row })))),
  ];
}

async function download(route, query, file) {
  try {
    const href = URL.createObjectURL(await (await request(`${route}.csv`, query, { signal: null })).blob());
    h("a", { href, download: file }).click();
    URL.revokeObjectURL(href);
  } catch (error) {
    alert(`The download failed: ${error.message}`);
  }
}
