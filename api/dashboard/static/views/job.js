import { get } from "../api.js";
import { jobButtons } from "../buttons.js";
import { h } from "../dom.js";
import { amounts, duration, number, when, words } from "../format.js";
import { bars, card, chips, facts, heading, to } from "../parts.js";
import { link } from "../place.js";
import { REASONS, jobBadge } from "../statuses.js";
import { history } from "../story.js";
import { readTasks, tasks } from "./tasks.js";

const GROUPS = 20;

const mayChange = (me, job) => me.role === "admin" || (me.role === "submitter" && me.identity === job.identity);
export const mayReadOutput = (me, job) => mayChange(me, job) || me.role === "auditor";

export async function job(place) {
  const { id, known, past, me } = place;
  const [job, why] = await Promise.all([get(["jobs", id], known), get(["jobs", id, "why"], known)]);
  const [found, story] = await Promise.all([readTasks(place, job), history(place, "job", job.id, known)]);
  const target = mayChange(me, job) && !found.archived && !past && { ...place, id: job.id };
  return [
    heading(job.name ?? job.id, jobBadge(job.status, why.reason), job.min_available !== 1 && h("span.chip", "gang"), h("span.muted", job.message),
      target && jobButtons(target, job)),
    h("div.stack", !job.finished && (why.reason || job.counts.waiting > 0) && reason(why)),
    tasks(place, job, found, !past && mayReadOutput(me, job), target),
    h("div.grid", card("Details", details(job)), job.tasks.slice(0, GROUPS).map((each, position) => group(each, position, job))),
    story,
  ];
}

function reason({ reason, message, numbers, nodes, nearest, forecast, no_forecast, evicted, never }) {
  const ruledOut = Object.entries(nodes).sort(([, a], [, b]) => b - a);
  return h("section.card.why", { key: "why" },
    h("h2", never ? "It can never start" : reason ? `Why it waits: ${(REASONS[reason] ?? reason).toLowerCase()}` : "About to start"),
    h("p", message),
    facts({
      Job: numbers.job && to("jobs", numbers.job),
      Window: numbers.window && h("a", { href: link("events", null, { subject: numbers.window }) }, numbers.window),
      "Nodes ruled out": ruledOut.length ? bars(ruledOut.map(([filter, count]) => [words(filter), count])) : null,
      "Nearest miss": nearest && [to("nodes", nearest.node), `, short of ${amounts(nearest.short)}`],
      "Likely to start": forecast ? when(forecast.likely) : !never && no_forecast && `Unknown, as ${no_forecast}`,
      "Nine times in ten, by": forecast && when(forecast.latest),
      Evicted: evicted && [`at ${when(evicted.time)}, for `, to("jobs", evicted.by), `, by ${words(evicted.rule)}`],
    }));
}

function details(job) {
  const after = [job.after, job.after_any, job.after_failed, job.after_started].flat();
  return facts({
    Id: job.id,
    Number: String(job.number),
    "Submitted with": job.annotations["slurm.submit-line"] && h("code", job.annotations["slurm.submit-line"]),
    Submitted: to("events", job.number, when(job.submitted)),
    Started: job.started && when(job.started),
    Finished: job.finished && when(job.finished),
    Queue: h("a", { href: link("jobs", null, { queue: job.queue }) }, job.queue),
    Pool: job.pool,
    Owner: job.user && job.user !== job.owner ? `${job.owner}, as ${job.user}` : job.owner,
    Priority: `${job.priority}${job.preemptible ? "" : ", not preemptible"}`,
    Pods: job.pods && chips(job.pods.names.flat().slice(0, GROUPS).map((name) => `${job.pods.namespace}/${name}`)),
    Gang: job.min_available === 1 ? null : `${job.min_available} tasks must start together${job.within ? `, in one ${job.within}` : ""}`,
    Holds: amounts(job.allocated),
    Failures: `${job.failures}, with ${job.retries} allowed`,
    "Time limit": job.time_limit && duration(job.time_limit),
    After: after.length ? after.map((id) => [to("jobs", id), " "]) : null,
  });
}

const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

function group(task, position, { annotations }) {
  const { name, count = 1, resources, entrypoint = [], command = [], script, idle, image, selector = {}, tolerations = [], env = {} } = task;
  // A script is an attachment, and its `command` has only the arguments.
  const line = [script && annotations["slurm.command"], ...entrypoint, ...command].filter((word) => typeof word === "string");
  const runs = [script && !annotations["slurm.command"] && "Its script ", line.length > 0 && h("code", line.map(quoted).join(" "))].filter(Boolean);
  const pairs = (map) => chips(Object.entries(map).map(([key, value]) => `${key}=${value}`));
  return card(`Task group ${name ?? position}`,
    facts({
      Count: number(count),
      Each: amounts(resources),
      Command: idle ? "None: it holds room for steps" : runs.length ? runs : null,
      Image: image,
      Selector: pairs(selector),
      Tolerates: chips(tolerations),
      // Only the names: a screen is often shared.
      Environment: chips(Object.keys(env)),
    }));
}
