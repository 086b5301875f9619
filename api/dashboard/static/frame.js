// What surrounds the views: the tabs, the notices, and the form that signs in.

import { h, patch } from "./dom.js";
import { capital, when } from "./format.js";
import { here, homeOf, link } from "./place.js";
import { badge } from "./statuses.js";

const TABS = ["work", "overview", "plan", "nodes", "queues", "jobs", "usage", "events"];
const THEME = "allotd.theme";
const CORRECTED = ["overview", "nodes", "allocations", "usage", "events"];

const [top, notice] = ["top", "notice"].map((id) => document.getElementById(id));

/** `doubt` says why the view may not be current, and `updated` when it last was. */
export function showFrame({ me, connected, doubt, updated, signOut }) {
  const place = here();
  const tab = (view) => h("a", { href: link(view), "aria-current": view === place.view && "page" }, capital(view));
  const status = !connected ? badge("lost", "Disconnected") : doubt ? badge("late", "Not current") : badge("ready", "Connected");
  patch(top,
    h("a.brand", { href: link(homeOf(me)) }, h("img", { src: "dashboard/icon.svg", alt: "", width: 18 }), "allotd"),
    me && h("nav", TABS.map(tab)),
    h("div.account",
      me && [status, h("span.muted", me.name === me.role ? me.name : `${me.name.replace(/^user:/, "")} (${me.role})`)],
      h("button.quiet", { onclick: switchTheme, "aria-label": "Theme" }, "◐ ", h("span.roomy", "Theme")),
      me && h("button.quiet", { onclick: () => signOut() }, "Sign out")));
  patch(notice,
    doubt && h("p.bad", `${doubt}. `, updated && `This was last updated at ${when(updated)}.`),
    me && place.past && h("p", describePast(place)));
  document.title = [place.id, place.view && capital(place.view), "allotd"].filter(Boolean).join(" · ");
}

/** `atProvider` is given if the cluster has an OpenID provider. */
export function signInForm(problem, signIn, atProvider) {
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(event.target.elements.token.value);
  };
  return h("section.card.welcome", { key: "sign-in" },
    h("h2", "Sign in"),
    h("div", atProvider && h("p", h("button.primary", { onclick: atProvider }, "Sign in"))),
    h("p.muted", atProvider ? "Or paste a token," : "Paste a token,", " or open the link that ", h("code", "allotd up"), " printed. ",
      "The first token is in ", h("code", "admin.token"), ", in the daemon's data folder."),
    h("form", { onsubmit },
      h("input", { name: "token", type: "password", required: true, "aria-label": "Token", autocomplete: "off" }),
      h("button", { class: atProvider ? "" : "primary" }, atProvider ? "Use token" : "Sign in")),
    problem && h("p.bad", { role: "alert" }, capital(problem)));
}

function describePast({ view, moment: { at, effective } }) {
  const known = /^\d+$/.test(at) ? `just after event ${at}` : `at ${when(at ?? effective)}`;
  if (!effective) return `As known ${known}. Events that arrived later are left out.`;
  if (!CORRECTED.includes(view)) return `As known ${known}. Late events correct nodes and allocations, but decisions are never remade.`;
  return `As it really was at ${when(effective)}, by all that ${at ? `was known ${known}` : "is known now"}. Events that arrived late are counted.`;
}

function switchTheme() {
  const root = document.documentElement;
  const now = root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  localStorage.setItem(THEME, (root.dataset.theme = now === "dark" ? "light" : "dark"));
  document.querySelector("heat-map")?.paint();
}

if (localStorage.getItem(THEME)) document.documentElement.dataset.theme = localStorage.getItem(THEME);
