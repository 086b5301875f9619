// The buttons that change a job. Each says which of its tasks it acts on.

import { command } from "./controls.js";
import { h } from "./dom.js";
import { number } from "./format.js";

const REQUEUE = "job.requeue_requested";
const CANCEL = "job.cancelled";
const UNDER_WAY = ["placed", "starting", "running"];

const isGang = (job) => job.min_available !== 1 || job.tasks.some((group) => group.min_available);
const isArray = (job) => job.on_failure === "continue";
const some = (count, kind) => `${number(count)} ${kind} task${count === 1 ? "" : "s"}`;

/** A question to confirm, and the command's data. */
const asking = (question, data = {}) => () => confirm(question) && data;

export function jobButtons(target, job) {
  const { id, held, counts, pods } = job;
  const label = (verb, which) => (counts.total > 1 ? `${verb} ${which}` : verb);
  const [running, runningCount] = isGang(job) ? ["whole gang", "whole gang"] : ["running tasks", some(counts.active, "running")];
  const again = counts.failed > 0 && isArray(job) && command(target, "Requeue failed tasks", REQUEUE,
    asking(`Run the ${some(counts.failed, "failed")} of ${id} again? The others are left as they are.`, { failed: true }));
  if (job.finished) return h("div.filters", again);
  return h("div.filters",
    command(target, label(held ? "Release" : "Hold", "waiting tasks"), "job.updated", () => ({ held: !held })),
    again,
    counts.active > 0 && !pods && command(target, label("Requeue", running), REQUEUE,
      asking(`Stop the ${runningCount} of ${id}, to start again from the beginning?`)),
    // Pods that still wait are deleted in Kubernetes, or their bridge would submit them again.
    (!pods || job.started) && command(target, label("Cancel job", "and all its tasks"), CANCEL, asking(`Cancel ${id}, and stop all its tasks?`)));
}

/** A command names tasks by their index, which means one task only in a job of one group. */
export function taskButtons(target, job, { index, status }) {
  if (job.counts.total === 1 || job.tasks.length > 1 || isGang(job) || index === null || (job.finished && !isArray(job))) return null;
  const only = { indices: String(index) };
  return h("span.filters",
    command(target, `Requeue task ${index}`, REQUEUE, asking(`Run task ${index} of ${job.id} again? If it runs now, it is stopped first.`, only)),
    UNDER_WAY.includes(status) && command(target, `Cancel task ${index}`, CANCEL,
      asking(`Cancel task ${index} of ${job.id}? The job can't succeed without it.`, only)));
}
