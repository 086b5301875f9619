import { daemonTimes, get, post } from "../api.js";
import { h } from "../dom.js";
import { amounts, between, duration, number, when } from "../format.js";
import { REASONS, badge, bars, card, chips, facts, heading, lateness, nothing, table, to, width } from "../parts.js";
import { changed, link } from "../place.js";
import { output } from "./output.js";

const LISTED = 200;

export async function job({ id, params, known, past, time, me, refresh }) {
  const [job, why, page, { now }] = await Promise.all([
    get(["jobs", id], known),
    get(["jobs", id, "why"], known),
    get("allocations", { ...known, job: id, limit: LISTED }),
    daemonTimes(),
  ]);
  const lines = await historyOf(job, page.items);
  const mine = me.role === "admin" || (me.role === "submitter" && me.name === job.owner);
  const cancel = async () => {
    if (!confirm(`Cancel ${id}, and stop its tasks?`)) return;
    await post("job.cancelled", id).catch((error) => alert(`Not cancelled: ${error.message}`));
    refresh();
  };
  const end = job.finished ?? time ?? now;

  return [
    heading(id, badge(job.status), job.min_available !== 1 && h("span.chip", "gang"), h("span.muted", job.message),
      mine && !job.finished && !past && h("button.danger", { onclick: cancel }, "Cancel job")),
    !job.finished && (why.reason || job.counts.waiting > 0) && reason(why),
    card(["Timeline", h("span.muted", `${when(job.submitted)} to ${when(end)}`)],
      timeline(job, page.items, end),
      page.next != null && nothing(`Only the first ${LISTED} tasks are shown.`)),
    !past && (mine || me.role === "auditor") && output(page.items, params),
    h("div.grid",
      card(["Details", h("a", { href: link("events", null, { subject: id }) }, "Its events")], details(job)),
      job.tasks.slice(0, 20).map(task)),
    history(id, lines, time),
  ];
}

let cached = {};

/** A history is read from the log, so it is asked for again only when the job has changed. */
async function historyOf(job, allocations) {
  const version = JSON.stringify([job, allocations.map(({ id, status }) => [id, status])]);
  if (cached.version !== version) cached = { lines: await get(["history", job.id], { kind: "job", limit: LISTED }), version };
  return cached.lines;
}

function history(id, { items, next }, until) {
  return card("History",
    table({
      Recorded: ({ seq, recorded }) => h("a.muted", { href: changed({ at: seq, effective: null }), title: "Go back to this moment" }, when(recorded)),
      "What happened*": (line) => h("span.cached", lateness(line), line.subject !== id && h("span.muted", line.subject, " "), line.text),
    }, items.filter((line) => !until || between(line.recorded, until) >= 0)),
    next != null && nothing(["Only the first events are shown. ", h("code", "allotd history"), " tells all of it."]));
}

function reason({ reason, message, nodes, nearest, expected_start, evicted, never }) {
  const ruledOut = Object.entries(nodes).sort(([, a], [, b]) => b - a);
  return h("section.card.why", { key: "why" },
    h("h2", never ? "It can never start" : reason ? `Why it waits: ${(REASONS[reason] ?? reason).toLowerCase()}` : "About to start"),
    h("p", message),
    facts({
      "Nodes ruled out": ruledOut.length ? bars(ruledOut.map(([filter, count]) => [filter.replaceAll("_", " "), count])) : null,
      "Nearest miss": nearest && [to("nodes", nearest.node), `, short of ${amounts(nearest.short)}`],
      "Expected to start": expected_start && when(expected_start),
      Evicted: evicted && [`at ${when(evicted.time)}, for `, to("jobs", evicted.by), `, by ${evicted.rule.replace("_", " ")}`],
    }));
}

function timeline(job, allocations, end) {
  const span = Math.max(between(job.submitted, end), 0.001);
  const lane = (kind, from, until) => {
    const offset = Math.min(0.995, Math.max(0, between(job.submitted, from) / span));
    const style = `margin-left:${offset * 100}%;${width(Math.min(1 - offset, between(from, until) / span))}`;
    return h("div.lane", { title: `${when(from)} to ${when(until)}` }, h("div", { class: kind, style }));
  };
  const row = ({ id, node, status, started, ended, exit_code, message, evicted }) => [
    h("span", { title: message }, id, " on ", to("nodes", node)),
    lane(status, started ?? ended ?? end, ended ?? end),
    h("span",
      badge(status),
      h("span.muted", started && duration(between(started, ended ?? end)), exit_code ? `, exit ${exit_code}` : ""),
      evicted && [" ", badge("evicted"), "for ", to("jobs", evicted.by)]),
  ];
  const waited = job.started ?? end;
  const byStart = allocations.toSorted((a, b) => between(b.started ?? end, a.started ?? end) || a.index - b.index);
  return h("div.timeline",
    h("span.muted", "Waiting"), lane("waited", job.submitted, waited), h("span.muted", duration(between(job.submitted, waited))),
    byStart.map(row));
}

function details(job) {
  const { total, active, waiting, succeeded } = job.counts;
  return facts({
    Queue: h("a", { href: link("jobs", null, { queue: job.queue }) }, job.queue),
    Owner: job.user ? `${job.owner}, as ${job.user}` : job.owner,
    Priority: `${job.priority}${job.preemptible ? "" : ", not preemptible"}`,
    Tasks: `${number(total)}: ${number(active)} active, ${number(waiting)} waiting, ${number(succeeded)} succeeded`,
    Gang: job.min_available === 1 ? null : `${job.min_available} tasks must start together${job.within ? `, in one ${job.within}` : ""}`,
    Holds: amounts(job.allocated),
    Failures: `${job.failures}, with ${job.retries} allowed`,
    "Time limit": job.time_limit && duration(job.time_limit),
    After: job.after.length ? job.after.map((id) => [to("jobs", id), " "]) : null,
  });
}

function task({ name, count = 1, resources, command, image, selector = {}, tolerations = [], env = {} }, position) {
  const pairs = (map) => chips(Object.entries(map).map(([key, value]) => `${key}=${value}`));
  const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  return card(`Task group ${name ?? position}`,
    facts({
      Count: number(count),
      Each: amounts(resources),
      Command: command && h("code", command.map(quoted).join(" ")),
      Image: image,
      Selector: pairs(selector),
      Tolerates: chips(tolerations),
      // Only the names: a screen is often shared.
      Environment: chips(Object.keys(env)),
    }));
}
