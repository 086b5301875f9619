// A job's tasks: all of them as a grid, one with its output, and a page of their attempts.

import { STALE, get } from "../api.js";
import { attemptTable, outcome } from "../attempts.js";
import { taskButtons } from "../buttons.js";
import { choice } from "../controls.js";
import { h } from "../dom.js";
import { between, number, when, words } from "../format.js";
import "../output.js";
import { card, nothing, to, width } from "../parts.js";
import { changed } from "../place.js";
import { badge, look } from "../statuses.js";

const PAGE = 50;
const STATUSES = [["", "Any status"], "failed", "lost", "running", "placed", "starting", "stopping", "stopped", "succeeded"];

// The task that a page opened on stays chosen, whatever happens to the others.
let opened = {};
addEventListener("hashchange", () => (opened = {}));

/** The address names a `task`, whose newest attempt is read, or else one `attempt`. */
export async function readTasks({ params, known }, job) {
  const task = params.attempt ?? params.task ?? (opened.job === job.id ? opened.task : null);
  const query = { ...known, task, newest: !params.attempt, status: params.status, start: params.start, stale: job.counts.total > PAGE && STALE };
  const found = await get(["summary", "jobs", job.id, "tasks"], query);
  opened = { job: job.id, task: found.chosen?.allocation.id };
  return found;
}

/** `target` is given to a reader who may change the job. */
export function tasks({ time, now }, job, { counts, cells, matches, start, items, chosen: row }, withOutput, target) {
  const chosen = row?.allocation;
  const page = (text, from) => h("a.button", { href: changed({ start: from, task: chosen.id }) }, text);
  const manyGroups = job.tasks.length > 1;
  const name = ({ task, index }) => `${manyGroups ? `${task} ` : ""}${index ?? "–"}`;
  return h("div.stack",
    job.counts.total > 1 && card(
      ["Tasks", h("span", Object.entries(counts).map(([status, count]) => badge(status, `${number(count)} ${words(status)}`)))],
      grid(cells, chosen, manyGroups)),
    chosen && h("div", { id: "chosen" }, card(
      [withOutput ? "Output" : "Task", h("span", to("allocations", chosen.id), " on ", to("nodes", chosen.node), " ", outcome(row)), target && taskButtons(target, job, chosen)],
      withOutput && output(job, chosen))),
    chosen && card(["Attempts", choice("status", "Status", STATUSES)],
      attemptTable(items, {
        Task: ({ allocation }) => h("a", { href: changed({ attempt: allocation.id, task: null }), "aria-current": allocation.id === chosen.id, onclick: showChosen }, name(allocation)),
        Node: ({ allocation }) => to("nodes", allocation.node),
        Timeline: (attempt) => lane(job.submitted, job.finished ?? time ?? now, attempt),
      }, "No attempt has that status."),
      matches > PAGE && h("div.pager",
        h("span.muted", `${number(start + 1)} to ${number(start + items.length)} of ${number(matches)}`),
        start > 0 && page("← Earlier", Math.max(0, start - PAGE)),
        start + PAGE < matches && page("Later →", start + PAGE))));
}

function output(job, { id, task }) {
  if (job.pods) return nothing("Kubernetes has a pod's output. Read it with kubectl logs.");
  if (job.tasks.find(({ name }, position) => (name ?? String(position)) === task)?.idle) return nothing("This task only holds room for the job's steps.");
  return h("task-output", { key: id, allocation: id });
}

function showChosen() {
  document.getElementById("chosen")?.scrollIntoView({ block: "nearest" });
}

/** The grid is one stop for the Tab key, and arrow keys move inside it. */
function grid(cells, chosen, manyGroups) {
  const stop = cells.find(({ allocation }) => allocation === chosen?.id) ?? cells[0];
  const cell = (each) => {
    const { group, first, last, status, allocation } = each;
    const title = `${manyGroups ? `${group} ` : ""}${first === last ? first : `${first} to ${last}, at worst`}: ${words(status)}`;
    const [tone, sign] = look(status);
    return h("a", {
      class: `${tone} ${status}`, title, "aria-label": title, tabindex: each === stop ? 0 : -1, onclick: allocation && showChosen,
      href: allocation && changed({ task: allocation, attempt: null, start: null }), "aria-current": Boolean(allocation) && allocation === chosen?.id,
    }, sign);
  };
  return h("div.cells", { onkeydown: moveInGrid }, cells.map(cell));
}

function moveInGrid(event) {
  const cells = [...event.currentTarget.children];
  const [from, across] = [cells.indexOf(event.target), cells.filter((each) => each.offsetTop === cells[0].offsetTop).length];
  const target = { ArrowLeft: from - 1, ArrowRight: from + 1, ArrowUp: from - across, ArrowDown: from + across, Home: 0, End: cells.length - 1 }[event.key];
  if (target === undefined) return;
  event.preventDefault();
  cells[target]?.focus();
}

function lane(from, until, { allocation: { started, ended }, outcome }) {
  const span = Math.max(between(from, until), 0.001);
  const [start, end] = [started ?? ended ?? until, ended ?? until];
  const offset = Math.min(0.98, Math.max(0, between(from, start) / span));
  const style = `margin-left:${offset * 100}%;${width(Math.min(1 - offset, between(start, end) / span))}`;
  return h("div.lane", { title: `${when(start)} to ${when(end)}` }, h("div", { class: look(outcome)[0], style }));
}
