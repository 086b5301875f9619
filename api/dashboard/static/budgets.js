// A queue's budget, as a bar and in words.

import { h } from "./dom.js";
import { date, hours, title } from "./format.js";
import { width } from "./parts.js";

export const balances = (budget) => ["gpu", "cpu"].filter((name) => budget?.[name]).map((name) => [name, budget[name]]);

export function balanceMeter({ hours: granted, used, left, promised }) {
  return h("div.meter", { "aria-hidden": "true" },
    h("span", { class: left > 0 ? "allocated" : "over", style: width(granted ? used / granted : 1) }),
    h("span.wanted", { style: width(Math.min(promised, left) / granted) }));
}

export function balanceText(resource, { hours: granted, left }) {
  return [h("strong", { class: left <= 0 && "bad" }, hours(Math.abs(left))), ` ${left < 0 ? "over" : "left of"} ${hours(granted)} ${title(resource)} hours`];
}

export const renewal = ({ renews }) => (renews ? `Renews on ${date(renews, "UTC")} (UTC)` : "It does not renew");
