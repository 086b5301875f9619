// The frame around the views: signing in, navigation, and keeping what is shown up to date.

import { Refusal, daemonTimes, follow, get, timeOf, token } from "./api.js";
import { h, patch } from "./dom.js";
import { when } from "./format.js";
import { badge, nextStep } from "./parts.js";
import { here, link } from "./place.js";
import { showTime } from "./timebar.js";
import { events } from "./views/events.js";
import { job } from "./views/job.js";
import { jobs } from "./views/jobs.js";
import { node } from "./views/node.js";
import { nodes } from "./views/nodes.js";
import { overview } from "./views/overview.js";
import { queues } from "./views/queues.js";

// Each view, and the page for one of its items.
const VIEWS = new Map([
  ["overview", [overview]],
  ["nodes", [nodes, node]],
  ["queues", [queues]],
  ["jobs", [jobs, job]],
  ["events", [events]],
]);
const THEME = "allotd.theme";
// Ages and a task's output change without any event.
const IDLE_REFRESH_MS = 3000;
const LEAST_PAUSE_MS = 900;

const [top, notice, main, time] = ["top", "notice", "view", "time"].map((id) => document.getElementById(id));
const capital = (word) => word[0].toUpperCase() + word.slice(1);

let me = null;
let session = null;
let connected = true;
let shown = null;
let drawing = false;
// A change is worth two drawings, since the first may be given an answer shared from just before it.
let drawingsOwed = 0;
let restsUntil = 0;

async function signIn() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given) {
    token.set(given);
    history.replaceState(null, "", "#/overview");
  }
  session?.abort();
  if (!token.get()) return signOut();
  const { signal } = (session = new AbortController());
  me = null;
  follow({
    signal,
    onChange: () => (drawingsOwed = 2),
    onConnection: (up) => {
      const returned = up && !connected;
      connected = up;
      showFrame();
      // After a break, this also finds out whether the token was revoked.
      if (returned || !up) draw();
    },
  });
  await draw();
}

function signOut(problem) {
  session?.abort();
  token.forget();
  me = session = shown = null;
  connected = true;
  const onsubmit = (event) => {
    event.preventDefault();
    token.set(event.target.elements.token.value);
    signIn();
  };
  showFrame();
  patch(time);
  main.ariaBusy = false;
  patch(main, h("section.card.welcome", { key: "sign-in" },
    h("h2", "Sign in"),
    h("p.muted", "Paste a token, or open the link that ", h("code", "allotd up"), " printed. ",
      "The first token is in ", h("code", "admin.token"), ", in the daemon's data folder."),
    h("form", { onsubmit },
      h("input", { name: "token", type: "password", required: true, "aria-label": "Token", autocomplete: "off" }),
      h("button.primary", "Sign in")),
    problem && h("p.bad", { role: "alert" }, capital(problem))));
  main.querySelector("input").focus();
}

function showFrame() {
  const place = here();
  const tab = (view) => h("a", { href: link(view), "aria-current": view === place.view && "page" }, capital(view));
  patch(top,
    h("a.brand", { href: "#/overview" }, h("img", { src: "dashboard/icon.svg", alt: "", width: 18 }), "allotd"),
    me && h("nav", [...VIEWS.keys()].map(tab)),
    h("div.account",
      me && (connected ? badge("ready", "Connected") : badge("lost", "Disconnected")),
      me && h("span.muted", me.name === me.role ? me.name : `${me.name} (${me.role})`),
      h("button.quiet", { onclick: switchTheme, "aria-label": "Theme" }, "◐ ", h("span.roomy", "Theme")),
      me && h("button.quiet", { onclick: () => signOut() }, "Sign out")));
  patch(notice,
    !connected && h("p.bad", "Disconnected from the daemon, so this may be out of date. Trying again…"),
    me && place.past && h("p", describePast(place)));
  document.title = [place.id, capital(place.view), "allotd"].filter(Boolean).join(" · ");
}

function describePast({ view, past, moment }) {
  if (/^\d+$/.test(past)) return `As known just after event ${past}.`;
  const time = when(past);
  if (moment.at) return `As known at ${time}. Events that arrived later are left out.`;
  return ["overview", "nodes"].includes(view)
    ? `As it really was at ${time}, by all that is known now. Events that arrived late are counted.`
    : `As known at ${time}. Late events correct nodes and allocations, but decisions are never remade.`;
}

function switchTheme() {
  const root = document.documentElement;
  const now = root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  localStorage.setItem(THEME, (root.dataset.theme = now === "dark" ? "light" : "dark"));
  document.querySelector("heat-map")?.paint();
}

/** One drawing at a time, so dragging the slider never piles up requests. The last place wins. */
async function draw() {
  if (drawing || !session) return;
  const [address, during, began] = [location.hash, session, performance.now()];
  const place = here();
  drawing = true;
  drawingsOwed = Math.max(0, drawingsOwed - 1);
  try {
    const [caller, times, moment] = await Promise.all([me ?? get("whoami"), daemonTimes(), timeOf(place.past)]);
    if (during !== session) return;
    [me, place.time] = [caller, moment];
    showFrame();
    const page = await render(place);
    if (during === session) {
      showTime(time, times, place);
      show(page, place);
    }
  } catch (error) {
    if (during !== session) return;
    if (error.status === 401 || error.status === 403) signOut(error.message);
    else if (error.status !== 503 && !(error instanceof TypeError && !connected)) {
      show(nextStep(`This can't be shown: ${error.message}`), place);
    }
  } finally {
    drawing = false;
    // A slow daemon is asked less often.
    restsUntil = performance.now() + Math.max(LEAST_PAUSE_MS, 4 * (performance.now() - began));
    if (address !== location.hash || during !== session) draw();
  }
}

async function render(place) {
  const [list, item] = VIEWS.get(place.view) ?? [];
  const view = place.id ? item : list;
  try {
    if (!view) throw new Refusal(404, "there is no such page");
    return await view({ ...place, me, refresh: draw });
  } catch (error) {
    if (!(error instanceof Refusal) || [401, 403, 503].includes(error.status)) throw error;
    return nextStep(capital(error.message) + (place.past && error.status === 404 ? " at this moment" : ""));
  }
}

function show(page, { view, id }) {
  const name = `${view}/${id}`;
  const moved = shown !== name;
  if (moved) main.replaceChildren();
  patch(main, page);
  main.ariaBusy = false;
  if (moved && shown) {
    scrollTo(0, 0);
    main.focus({ preventScroll: true });
  }
  shown = name;
}

addEventListener("hashchange", () => {
  if (location.hash.startsWith("#token=")) return signIn();
  main.ariaBusy = Boolean(session);
  draw();
});

addEventListener("keydown", (event) => {
  const field = main.querySelector("input[type=search]");
  if (event.key !== "/" || !field || event.target.matches("input:not([type=range])")) return;
  event.preventDefault();
  field.focus();
});

setInterval(() => {
  const waited = performance.now() - restsUntil;
  const due = waited > (drawingsOwed ? 0 : IDLE_REFRESH_MS);
  const selecting = !getSelection().isCollapsed;
  if (due && connected && !document.hidden && !selecting && (!here().past || main.ariaBusy === "true")) draw();
}, 150);

if (localStorage.getItem(THEME)) document.documentElement.dataset.theme = localStorage.getItem(THEME);
signIn();
