// One user's own work, which is where a submitter lands.

import { STALE, get } from "../api.js";
import { balanceMeter, balanceText, balances, renewal } from "../budgets.js";
import { search } from "../controls.js";
import { h } from "../dom.js";
import { amounts, between, duration, hours, number, percent, plural, roughly, when } from "../format.js";
import { NO_JOBS, card, heading, key, more, nextStep, table, tile, width } from "../parts.js";
import { link } from "../place.js";
import { REASONS, badge } from "../statuses.js";
import { EVER, jobLink, jobStatus, userOf } from "./jobs.js";

const FINISHED = 8;

export async function work({ params, known, me, time, now }) {
  const user = params.user || userOf(me);
  const query = { ...known, user, stale: STALE };
  const [mine, finished] = await Promise.all([
    get(["summary", "work"], query),
    get(["summary", "jobs"], { ...query, status: "succeeded,failed,cancelled", since: EVER, order: "newest", limit: FINISHED }),
  ]);
  const [moment, all] = [time ?? now, (show) => link("jobs", null, { user, show })];
  const list = (name, show) => [name, h("a", { href: all(show) }, "All")];
  const top = heading(user === userOf(me) ? "My work" : `Work of ${user}`, h("div.filters", search("user", "Another user")));
  const budgets = h("div.grid", mine.budgets.map(budgetCard));
  if (!mine.running_jobs && !mine.waiting_jobs && !finished.items.length) {
    return [top, user === userOf(me) ? nextStep(...NO_JOBS) : nextStep(`${user} has no jobs`), budgets];
  }
  return [
    top,
    h("div.tiles",
      tile("Running jobs", number(mine.running_jobs), all("placed")),
      tile("Waiting jobs", number(mine.waiting_jobs), all("waiting")),
      tile("GPUs held", number(mine.allocated.gpu ?? 0), all("placed")),
      tile("GPUs busy", mine.gpus ? percent(mine.gpus.busy / mine.gpus.measured) : "–", all("placed"), mine.gpus?.idle > 0)),
    budgets,
    card(list("Running", "placed"), runningTable(mine.running, moment), more(mine.running.length, mine.running_jobs, "job")),
    card(list("Waiting", "waiting"), waitingTable(mine.waiting, moment), more(mine.waiting.length, mine.waiting_jobs, "job")),
    card(list("Finished", null),
      table({ Job: jobLink, "Status*": jobStatus, Submitted: (job) => when(job.submitted) }, finished.items, "None has finished yet.")),
  ];
}

function runningTable(rows, moment) {
  return table({
    Job: ({ job }) => jobLink(job),
    "Tasks#": ({ job: { counts } }) => `${number(counts.active)} of ${number(counts.total)}`,
    Holds: ({ job }) => amounts(job.allocated),
    "GPU use*": gpuUse,
    "Ran#": ({ started }) => duration(between(started, moment)),
    "Time left#": ({ due }) => (due ? duration(between(moment, due)) : h("span.muted", "no limit")),
  }, rows, "Nothing runs.");
}

function gpuUse({ job, gpus }) {
  if (!gpus) return h("span.muted", job.allocated.gpu ? "GPU use is not measured yet" : "No GPU");
  const busy = gpus.busy / gpus.measured;
  return h("div.beside", h("div.meter", { "aria-hidden": "true" }, h("span.allocated", { style: width(busy) })),
    `${percent(busy)} busy`, gpus.idle > 0 && badge("idle", `${plural(gpus.idle, "GPU")} idle`));
}

function waitingTable(rows, moment) {
  const start = ({ forecast, no_forecast }) => (forecast
    ? [h("strong", `in ${duration(between(moment, forecast.likely))}`), h("span.muted", ` at ${roughly(forecast.likely)}, and nine times in ten by ${roughly(forecast.latest)}`)]
    : h("span.muted", `Unknown, as ${no_forecast}`));
  return table({
    Job: ({ job }) => jobLink(job),
    Wants: ({ job }) => amounts(job.pending),
    Why: ({ job }) => REASONS[job.reason] ?? "About to start",
    "Likely to start*": (row) => h("span.told", start(row)),
  }, rows, "Nothing waits.");
}

function budgetCard({ queue, budget }) {
  return card([`Budget of ${queue}`, h("span.muted", renewal(budget))],
    balances(budget).map(([resource, balance]) => [
      h("p", balanceText(resource, balance)),
      balanceMeter(balance),
      h("div.legend", key("allocated", `${hours(balance.used)} used`), key("wanted", `Running tasks may take ${hours(balance.promised)} more`)),
    ]));
}
