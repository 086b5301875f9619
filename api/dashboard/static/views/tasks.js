// A job's tasks: all of them as a grid, one with its output, and a page of their attempts.

import { STALE, get } from "../api.js";
import { attemptTable, outcome } from "../attempts.js";
import { taskButtons } from "../buttons.js";
import { choice } from "../controls.js";
import { h } from "../dom.js";
import { between, number, when, words } from "../format.js";
import "../output.js";
import { badge, card, to, width } from "../parts.js";
import { changed } from "../place.js";

const PAGE = 50;
const STATUSES = [["", "Any status"], "failed", "lost", "running", "placed", "starting", "stopping", "stopped", "succeeded"];

// The task that a page opened on stays chosen, whatever happens to the others.
let opened = {};
addEventListener("hashchange", () => (opened = {}));

/** `target` is given to a reader who may change the job. */
export async function tasks({ params, known, time, now }, job, withOutput, target) {
  const task = params.task ?? (opened.job === job.id ? opened.task : null);
  const query = { ...known, task, status: params.status, start: params.start, stale: job.counts.total > PAGE && STALE };
  const { counts, cells, matches, start, items, ...found } = await get(["summary", "jobs", job.id, "tasks"], query);
  const chosen = found.chosen?.allocation;
  opened = { job: job.id, task: chosen?.id };
  const page = (text, from) => h("a.button", { href: changed({ start: from, task: chosen.id }) }, text);
  return h("div.stack",
    job.counts.total > 1 && card(
      ["Tasks", h("span", Object.entries(counts).map(([status, count]) => badge(status, `${number(count)} ${words(status)}`)))],
      h("div.cells", cells.map((each) => cell(each, chosen, job.tasks.length > 1)))),
    chosen && withOutput && card(
      ["Output", h("span", to("allocations", chosen.id), " on ", to("nodes", chosen.node), " ", outcome(chosen)), target && taskButtons(target, job, chosen)],
      h("task-output", { key: chosen.id, allocation: chosen.id })),
    chosen && card(["Attempts", choice("status", "Status", STATUSES)],
      attemptTable(items, {
        Task: ({ allocation: { id, index } }) => h("a", { href: changed({ task: id }), "aria-current": id === chosen.id }, String(index ?? "–")),
        Node: ({ allocation }) => to("nodes", allocation.node),
        Timeline: ({ allocation }) => lane(job.submitted, job.finished ?? time ?? now, allocation),
      }, "No attempt has that status."),
      matches > PAGE && h("div.pager",
        h("span.muted", `${number(start + 1)} to ${number(start + items.length)} of ${number(matches)}`),
        start > 0 && page("← Earlier", Math.max(0, start - PAGE)),
        start + PAGE < matches && page("Later →", start + PAGE))));
}

function cell({ group, first, last, status, allocation }, chosen, manyGroups) {
  const title = `${manyGroups ? `${group} ` : ""}${first === last ? first : `${first} to ${last}, at worst`}: ${words(status)}`;
  const href = allocation && changed({ task: allocation, start: null });
  return h("a", { class: status, title, "aria-label": title, href, tabindex: -1, "aria-current": Boolean(allocation) && allocation === chosen?.id });
}

function lane(from, until, { status, started, ended }) {
  const span = Math.max(between(from, until), 0.001);
  const [start, end] = [started ?? ended ?? until, ended ?? until];
  const offset = Math.min(0.98, Math.max(0, between(from, start) / span));
  const style = `margin-left:${offset * 100}%;${width(Math.min(1 - offset, between(start, end) / span))}`;
  return h("div.lane", { title: `${when(start)} to ${when(end)}` }, h("div", { class: status, style }));
}
