import { request } from "../api.js";
import { choice } from "../controls.js";
import { h } from "../dom.js";
import { dated, number } from "../format.js";
import { card, heading, nothing, table } from "../parts.js";
import { link } from "../place.js";
import { slowly } from "../slow.js";

const LISTED = 500;
const DAY_MS = 86_400_000;
const HOURS = { gpu_hours: "GPU hours", cpu_hours: "CPU hours", memory_gib_hours: "Memory GiB hours" };

export async function usage(place) {
  const { params: { by = "queue,user", days = "30" }, moment, time, now } = place;
  // It starts at a midnight, so the question stays the same all day.
  const since = Number(days) > 0 && new Date(new Date(Date.parse(time ?? now) - (days - 1) * DAY_MS).setHours(0, 0, 0, 0));
  const query = { ...moment, by, since: since && since.toISOString(), until: time ?? "now" };
  return [
    heading("Usage", h("div.filters",
      choice("by", "Group by", [["queue,user", "By queue and user"], ["queue", "By queue"], ["user", "By user"]], by),
      choice("days", "Period", [["1", "That day"], ["7", "7 days"], ["30", "30 days"], ["365", "365 days"], ["all", "All time"]], days),
      h("button", { onclick: () => download(query) }, "Download CSV"))),
    await slowly(place, "usage", query, report),
  ];
}

function report({ since, until, by, items, total, idle, foreign }) {
  const names = { queue: ({ queue }) => h("a", { href: link("jobs", null, { queue }) }, queue ?? "–"), user: ({ user }) => user ?? "–" };
  const hours = Object.entries(HOURS).map(([field, name]) => [`${name}#`, (row) => number(row[field])]);
  const totals = [["All jobs", total], ["Of that, given and not used", idle], ["Foreign work", foreign]];
  return [
    card(["Jobs", h("span.muted", `${since ? dated(since) : "The start"} to ${dated(until)}`)],
      table(Object.fromEntries([...by.map((name) => [name === "queue" ? "Queue" : "User", names[name]]), ...hours]),
        items.slice(0, LISTED), "No job ran in this period."),
      items.length > LISTED && nothing(`The first ${LISTED} of ${number(items.length)} rows. The CSV has them all.`)),
    card("Totals", table(Object.fromEntries([["", (row) => row.name], ...hours]),
      totals.filter(([, row]) => row).map(([name, row]) => ({ name, ...row })))),
  ];
}

async function download(query) {
  try {
    const href = URL.createObjectURL(await (await request("usage.csv", query, { signal: null })).blob());
    h("a", { href, download: "usage.csv" }).click();
    URL.revokeObjectURL(href);
  } catch (error) {
    alert(`The download failed: ${error.message}`);
  }
}
