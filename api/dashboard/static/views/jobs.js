import { STALE, get } from "../api.js";
import { h } from "../dom.js";
import { amounts, number, resourcesIn, when } from "../format.js";
import { NO_JOBS, REASONS, badge, choice, heading, nextStep, pager, search, table, to } from "../parts.js";
import { changed } from "../place.js";

const PAGE = 50;
const STATUSES = [
  ["", "Any status"],
  ["pending,admitted", "Waiting"],
  ["scheduled,running", "Placed"],
  ["succeeded", "Succeeded"],
  ["failed", "Failed"],
  ["cancelled", "Cancelled"],
];

export async function jobs({ params, known, past, me }) {
  const { search: text, status, queue, owner, after } = params;
  const filters = { search: text, status, queue, owner, after };
  const [page, queues] = await Promise.all([
    get(["summary", "jobs"], { ...known, ...filters, order: "newest", limit: PAGE, stale: STALE }),
    get("queues", { ...known, limit: 1000 }),
  ]);
  if (!page.items.length && !Object.values(filters).some(Boolean) && !past) return nextStep(...NO_JOBS);

  const filter = (name) => (job) => h("a.muted", { href: changed({ [name]: job[name], after: null }) }, job[name]);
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
        Status: (job) => [badge(job.status), h("span.muted", REASONS[job.reason] ?? (job.status === "failed" && job.message))],
        Queue: filter("queue"),
        Owner: filter("owner"),
        "Priority#": (job) => number(job.priority),
        "Active tasks#": ({ counts, min_available }) => [
          min_available !== 1 && h("span.chip", "gang"),
          `${number(counts.active)} of ${number(counts.total)}`,
        ],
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
