// The dates of a report. Days are those of the reader's calendar, however long the clocks make them.

import { h } from "./dom.js";
import { localTime } from "./format.js";
import { adjust } from "./place.js";

const PRESETS = [["1", "That day"], ["7", "7 days"], ["30", "30 days"], ["month", "That month"], ["last", "The month before"], ["365", "365 days"], ["all", "All time"]];

const dayOf = (time) => localTime(time).slice(0, 10);

/** The midnight that starts a day, or one so many days later. */
function midnight(day, later = 0) {
  const [year, month, date] = day.split("-").map(Number);
  return new Date(year, month - 1, date + later);
}

function preset(days, today) {
  const first = `${today.slice(0, 8)}01`;
  if (days === "month") return { from: first, to: today };
  if (days === "last") return preset("month", dayOf(midnight(first, -1)));
  return { from: Number(days) > 0 ? dayOf(midnight(today, 1 - days)) : "", to: today };
}

/** The days `from` and `to`, which both count, and the query that asks for them. */
export function periodOf({ params, time, now }) {
  const today = dayOf(time ?? now);
  const days = params.from || params.to ? "" : params.days ?? "30";
  const { from = "", to = today } = days ? preset(days, today) : params;
  const [start, end] = [from && midnight(from), midnight(to, 1)];
  const until = end < new Date(time ?? now) ? end.toJSON() : time ?? "now";
  const problem = !end.toJSON() || (from && !start.toJSON()) ? "These are not dates."
    : from > to ? "The first day is after the last." : from > today && "These days have not begun.";
  return { days, from, to, problem, query: { since: start && start.toJSON(), until } };
}

export function periodFields({ days, from, to }) {
  const field = (name, text, value) => {
    // A year that is still being typed is a small number.
    const onchange = ({ target }) => target.validity.valid && adjust({ days: null, from, to, [name]: target.value });
    return h("label.beside", h("span.muted", text), h("input", { type: "date", key: name, min: "1971-01-01", max: "9999-12-30", value, onchange }));
  };
  const onchange = ({ target }) => adjust({ days: target.value, from: null, to: null });
  return [
    h("select", { "aria-label": "Period", value: days, onchange },
      [...PRESETS, ...(days ? [] : [["", "These dates"]])].map(([value, text]) => h("option", { value }, text))),
    field("from", "From", from),
    field("to", "To", to),
  ];
}
