import { get } from "../api.js";
import { outcome, use } from "../attempts.js";
import { h } from "../dom.js";
import { duration, when } from "../format.js";
import { card, facts, heading, to } from "../parts.js";
import { link } from "../place.js";
import { history } from "../story.js";
import { mayReadOutput } from "./job.js";

export async function allocation(place) {
  const { id, moment, known, me, past } = place;
  const row = await get(["summary", "allocations", id], moment);
  const { node, job, task, index, pod, devices, started, ended } = row.allocation;
  const its = job && !past && !pod && (await get(["jobs", job], known).catch(() => null));
  return [
    heading(id, outcome(row)),
    card(["Details", its && mayReadOutput(me, its) && h("a", { href: link("jobs", job, { attempt: id }) }, "Its output")],
      facts({
        Node: to("nodes", node),
        Job: job ? [to("jobs", job), index !== null && `, task ${index} of group ${task}`] : "None: it is foreign work",
        Pod: pod,
        Resources: use(row),
        GPUs: devices.join(", "),
        Started: started && when(started),
        Ended: ended && when(ended),
        Ran: row.seconds === null ? null : duration(row.seconds),
      })),
    await history(place, "allocation", id, moment),
  ];
}
