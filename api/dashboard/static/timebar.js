// The time slider, which every view obeys.

import { h, patch } from "./dom.js";
import { when } from "./format.js";
import { choice } from "./parts.js";
import { adjust, here, momentAt } from "./place.js";

const STEPS = 500;
const SPANS = [[600, "Last 10 min"], [3600, "Last hour"], [86_400, "Last day"], [2_592_000, "Last 30 days"], [31_536_000, "Last year"]];
const NOW = { at: null, effective: null, before: null };

// The far end stands still while the past is shown or the thumb is held, so that it never jumps.
let last = 0;
let held = false;
addEventListener("pointerup", () => (held = false));

export function showTime(footer, { began, now }, { past, time, moment, span }) {
  const chosen = Date.parse(time);
  if (!held && (!past || chosen > last || !last)) last = Date.parse(now);
  const first = Math.max(Date.parse(began) + 1, last - span * 1000);
  const timeOf = (step) => first + ((last - first) * step) / STEPS;
  const oninput = ({ target }) => {
    const live = target.valueAsNumber === STEPS;
    target.nextSibling.textContent = live ? "Now" : when(timeOf(target.valueAsNumber));
    adjust(live ? NOW : momentAt(timeOf(target.valueAsNumber)));
  };
  const slider = footer.querySelector("input");
  const moving = slider && (held || here().past !== past);
  const step = past ? Math.round((STEPS * (chosen - first)) / (last - first)) : STEPS;
  const label = past ? when(time) : "Now";
  const mode = (kind, text, title) => h("button", {
    title,
    disabled: !past,
    "aria-pressed": String(kind in moment),
    onclick: () => adjust({ ...NOW, [kind]: time }),
  }, text);

  patch(footer,
    h("div.slider", { class: past && "past" },
      choice("span", "How far back", SPANS, String(span)),
      h("span.muted", when(first)),
      h("input", {
        type: "range", min: 0, max: STEPS, value: moving ? slider.value : step,
        title: "Drag to go back in time",
        "aria-label": "Time", "aria-valuetext": label, oninput, onpointerdown: () => (held = true),
      }),
      h("output", moving ? slider.nextSibling.textContent : label)),
    h("div.switch", { role: "group", "aria-label": "How to see the past" },
      mode("at", "As known then", "Only what had arrived by that moment"),
      mode("effective", "As it really was", "With the events about that moment that arrived later")),
    h("button", { class: past && "primary", disabled: !past, onclick: () => adjust(NOW) }, "Go live"));
}
