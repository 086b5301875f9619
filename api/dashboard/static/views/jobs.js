import { STALE, get } from "../api.js";
import { choice, filterLink, pager, search } from "../controls.js";
import { h } from "../dom.js";
import { amounts, number, resourcesIn, when } from "../format.js";
import { NO_JOBS, heading, nextStep, table } from "../parts.js";
import { link } from "../place.js";
import { REASONS, jobBadge } from "../statuses.js";

const PAGE = 50;
const SHOWN = [["", "Any status"], ["waiting", "Waiting"], ["placed", "Running"], ["succeeded", "Succeeded"], ["failed", "Failed"], ["cancelled", "Cancelled"]];
const SLURM_ID = /^\d{1,15}(?:_(\d{1,15}))?$/;
/** With this `since`, a list also has the jobs that are archived. */
export const EVER = "1970-01-01T00:00:00Z";

/** Whom the caller's jobs are counted against. */
export const userOf = (me) => me.user ?? me.name;

export const jobLink = (job) => h("a", { href: link("jobs", job.id, { task: job.task }) }, (job.counts.total === 1 && job.pod) || job.name || job.id);

export const jobStatus = (job) => [jobBadge(job.status, job.reason), h("span.muted", REASONS[job.reason] ?? (job.status === "failed" && job.message))];

export async function jobs({ params, known, past, me }) {
  const { search: text, show, queue, user, after } = params;
  const filters = { search: text, [["waiting", "placed"].includes(show) ? "tasks" : "status"]: show, queue, user, after };
  const [page, queues, numbered] = await Promise.all([
    get(["summary", "jobs"], { ...known, ...filters, since: EVER, order: "newest", limit: PAGE, stale: STALE }),
    get("queues", { ...known, limit: 1000 }),
    after ? [] : byNumber(text, known),
  ]);
  if (!page.items.length && !Object.values(filters).some(Boolean) && !past) return nextStep(...NO_JOBS);

  const users = new Set([user, ["admin", "submitter"].includes(me.role) && userOf(me)].filter(Boolean));
  return [
    heading("Jobs", h("div.filters",
      search("search", "Name, id, number or pod"),
      choice("show", "Status", SHOWN),
      choice("queue", "Queue", [["", "Any queue"], ...new Set([...queues.items.map((each) => each.name), queue].filter(Boolean))]),
      users.size > 0 && choice("user", "User", [["", "Anyone's"], ...[...users].map((name) => [name, name === userOf(me) ? "Mine" : name])]))),
    h("section.card",
      table({
        Job: jobLink,
        "Number#": (job) => h("span.muted", String(job.number)),
        "Status*": jobStatus,
        Queue: (job) => filterLink("queue", job),
        User: (job) => filterLink("user", { user: job.user ?? job.owner }),
        "Priority#": (job) => number(job.priority),
        "Active tasks#": ({ counts, min_available }) => [
          min_available !== 1 && h("span.chip", "gang"),
          `${number(counts.active)} of ${number(counts.total)}`,
        ],
        Resources: resources,
        Submitted: (job) => when(job.submitted),
      }, [...numbered, ...page.items.filter(({ id }) => id !== numbered[0]?.id)], "No job matches."),
      pager("after", page.next)),
  ];
}

/** The job that `sbatch` gave this id comes first, and opens on the task that is named. */
async function byNumber(text, known) {
  const [id, task] = SLURM_ID.exec(text) ?? [];
  return id ? (await get(["summary", "jobs"], { ...known, number: id })).items.map((job) => ({ ...job, task })) : [];
}

function resources({ allocated, pending }) {
  if (resourcesIn(allocated).length) return amounts(allocated);
  return h("span.muted", resourcesIn(pending).length > 0 && "wants ", amounts(pending));
}
