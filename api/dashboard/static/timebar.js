// The choice of a moment, which every view obeys.

import { h, patch } from "./dom.js";
import { duration, localTime, when, zone } from "./format.js";
import { LIVE, adjust, changed, here, momentAt } from "./place.js";

const STEPS = 500;
const SPANS = new Map([[600, "10 minutes"], [3600, "1 hour"], [86_400, "1 day"], [604_800, "7 days"], [2_592_000, "30 days"], [31_536_000, "1 year"]]);

// The far end stands still while the past is shown or the thumb is held, so that it never jumps.
let last = 0;
let held = false;
/** The moment that the span was last brought to. A zoom may leave it since. */
let followed = null;
addEventListener("pointerup", () => (held = false));

export function showTime(footer, { began, now, past, time, moment, span, params }) {
  const chosen = Date.parse(time);
  if (params.until) last = Date.parse(params.until);
  else if (!held && (!past || chosen > last || !last)) last = Date.parse(now);
  const first = Math.max(Date.parse(began) + 1, last - span * 1000);
  const timeOf = (step) => first + ((last - first) * step) / STEPS;
  // Leaving the present and coming back to it are steps in the browser's history.
  const go = (to) => adjust(to, { isStep: Boolean(here().past) !== (to !== LIVE) });
  const around = (instant, seconds) => {
    const until = instant + seconds * 500;
    return { span: seconds, until: until < Date.parse(now) && new Date(until).toISOString() };
  };
  const isOutside = chosen < last - span * 1000 || (params.until && chosen > last);
  if (isOutside && past !== followed && here().past === past) adjust(around(chosen, span));
  followed = past;

  const slide = ({ target: { valueAsNumber: step } }) => go(step === STEPS && !params.until ? LIVE : momentAt(timeOf(step)));
  const type = ({ target }) => {
    const instant = new Date(target.value).getTime();
    // A year that is still being typed is a small number.
    if (instant > 0) go(momentAt(instant));
  };
  const slider = footer.querySelector("[type=range]");
  const moving = slider && (held || here().past !== past);
  const step = past ? Math.round((STEPS * (chosen - first)) / (last - first)) : STEPS;
  const mode = (kind, text, title) => h("button", {
    title,
    disabled: !past,
    "aria-pressed": String(Boolean(past) && kind === (moment.effective ? "effective" : "at")),
    onclick: () => adjust({ ...LIVE, until: params.until, [kind]: time }),
  }, text);

  patch(footer,
    h("div.slider", { class: past && "past" },
      h("select", { "aria-label": "Span", value: String(span), onchange: ({ target }) => adjust(around(chosen, Number(target.value))) },
        [...new Map([...SPANS, [span, SPANS.get(span) ?? duration(span)]])].map(([value, text]) => h("option", { value }, text))),
      h("input", {
        type: "range", min: 0, max: STEPS, value: moving ? slider.value : step,
        title: `From ${when(first)} to ${when(last)}`,
        "aria-label": "Time", "aria-valuetext": past ? when(time) : "Now", oninput: slide, onpointerdown: () => (held = true),
      })),
    h("label.exact", { class: past && "past" },
      h("input", { type: "datetime-local", step: 1, max: "9999-12-31T00:00", "aria-label": "Exact time", value: localTime(time ?? now), onchange: type }),
      h("span.muted", zone(time ?? now))),
    h("div.switch", { role: "group", "aria-label": "How to see the past" },
      mode("at", "As known then", "Only what had arrived by that moment"),
      mode("effective", "As it really was", "With the events about that moment that arrived later")),
    h("button", { class: past && "primary", disabled: !past && !params.until, onclick: () => location.assign(changed(LIVE)) }, "Go live"));
}
