import { get } from "../api.js";
import { outcome, use } from "../attempts.js";
import { h } from "../dom.js";
import { duration, when, words } from "../format.js";
import { card, facts, heading, to } from "../parts.js";
import { link } from "../place.js";
import { history } from "../story.js";

export async function allocation(place) {
  const { id, moment } = place;
  const row = await get(["summary", "allocations", id], moment);
  const { node, job, task, index, pod, devices, started, ended, cause, message } = row.allocation;
  return [
    heading(id, h("span", outcome(row.allocation)), h("span.muted", message)),
    card(["Details", job && h("a", { href: link("jobs", job, { task: id }) }, "Its output")],
      facts({
        Node: to("nodes", node),
        Job: job ? [to("jobs", job), index !== null && `, task ${index} of group ${task}`] : "None: it is foreign work",
        Pod: pod,
        Resources: use(row),
        GPUs: devices.join(", "),
        Started: started && when(started),
        Ended: ended && when(ended),
        Ran: row.seconds === null ? null : duration(row.seconds),
        Cause: cause && words(cause),
      })),
    await history(place, "allocation", id, moment),
  ];
}
