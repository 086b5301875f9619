import { get } from "../api.js";
import { h } from "../dom.js";
import { amounts, number, resourcesIn, when } from "../format.js";
import { NO_JOBS, badge, choice, heading, nextStep, pager, search, table, to } from "../parts.js";

const PAGE = 50;
const STATUSES = [
  ["", "Any status"],
  ["pending,admitted", "Waiting"],
  ["scheduled,running", "Running"],
  ["succeeded", "Succeeded"],
  ["failed", "Failed"],
  ["cancelled", "Cancelled"],
];

export async function jobs({ params, known, past, me }) {
  const { search: text, status, queue, owner, after } = params;
  const filters = { search: text, status, queue, owner, after };
  const [page, queues] = await Promise.all([
    get("jobs", { ...known, ...filters, order: "newest", limit: PAGE }),
    get("queues", { ...known, limit: 1000 }),
  ]);
  if (!page.items.length && !Object.values(filters).some(Boolean) && !past) return nextStep(...NO_JOBS);

  const owners = new Set([owner, ["admin", "submitter"].includes(me.role) && me.name].filter(Boolean));
  return [
    heading("Jobs", h("div.filters",
      search("search", "Search by name"),
      choice("status", "Status", STATUSES),
      choice("queue", "Queue", [["", "Any queue"], ...queues.items.map((each) => each.name)]),
      owners.size > 0 && choice("owner", "Owner", [["", "Anyone's"], ...[...owners].map((name) => [name, name === me.name ? "Mine" : name])]))),
    h("section.card",
      table({
        Job: (job) => to("jobs", job.id),
        Status: (job) => [badge(job.status), job.held && badge("cordoned", "held")],
        Queue: (job) => job.queue,
        Owner: (job) => job.owner,
        "Priority#": (job) => number(job.priority),
        "Active tasks#": ({ counts }) => `${number(counts.active)} of ${number(counts.total)}`,
        Resources: resources,
        Submitted: (job) => when(job.submitted),
      }, page.items, "No job matches."),
      pager("after", page.next)),
  ];
}

function resources({ allocated, pending }) {
  if (resourcesIn(allocated).length) return amounts(allocated);
  return h("span.muted", resourcesIn(pending).length > 0 && "wants ", amounts(pending));
}
