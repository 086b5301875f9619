import { STALE, get } from "../api.js";
import { choice, filterLink, pager, search } from "../controls.js";
import { h } from "../dom.js";
import { amounts, number, resourcesIn, when } from "../format.js";
import { NO_JOBS, REASONS, heading, jobBadge, nextStep, table, to } from "../parts.js";

const PAGE = 50;
const SHOWN = [["", "Any status"], ["waiting", "Waiting"], ["placed", "Placed"], ["succeeded", "Succeeded"], ["failed", "Failed"], ["cancelled", "Cancelled"]];
// With this, a search also finds the jobs that are archived.
const EVER = "1970-01-01T00:00:00Z";

export async function jobs({ params, known, past, me }) {
  const { search: text, show, queue, owner, after } = params;
  const filters = { search: text, [["waiting", "placed"].includes(show) ? "tasks" : "status"]: show, queue, owner, after };
  const [page, queues] = await Promise.all([
    get(["summary", "jobs"], { ...known, ...filters, since: (text || show) && EVER, order: "newest", limit: PAGE, stale: STALE }),
    get("queues", { ...known, limit: 1000 }),
  ]);
  if (!page.items.length && !Object.values(filters).some(Boolean) && !past) return nextStep(...NO_JOBS);

  const owners = new Set([owner, ["admin", "submitter"].includes(me.role) && me.name].filter(Boolean));
  return [
    heading("Jobs", h("div.filters",
      search("search", "Name, id or pod"),
      choice("show", "Status", SHOWN),
      choice("queue", "Queue", [["", "Any queue"], ...queues.items.map((each) => each.name)]),
      owners.size > 0 && choice("owner", "Owner", [["", "Anyone's"], ...[...owners].map((name) => [name, name === me.name ? "Mine" : name])]))),
    h("section.card",
      table({
        Job: (job) => to("jobs", job.id, job.counts.total === 1 && job.pod || job.name || job.id),
        Status: (job) => [jobBadge(job.status, job.reason), h("span.muted", REASONS[job.reason] ?? (job.status === "failed" && job.message))],
        Queue: (job) => filterLink("queue", job),
        Owner: (job) => filterLink("owner", job),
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
