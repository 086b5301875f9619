// Keeps the view that the address names up to date, or says why it is not.

import { Refusal, daemonTimes, follow, get, isCutOff, timeOf } from "./api.js";
import { h, patch } from "./dom.js";
import { between, capital } from "./format.js";
import { showFrame, signInForm } from "./frame.js";
import { nextStep } from "./parts.js";
import { here, homeOf, link } from "./place.js";
import { forgetSlowParts } from "./slow.js";
import { showTime } from "./timebar.js";
import { finishSigningIn, hasProvider, isBackFromProvider, leaveForProvider } from "./provider.js";
import { token } from "./token.js";
import { allocation } from "./views/allocation.js";
import { event, events } from "./views/events.js";
import { job } from "./views/job.js";
import { jobs } from "./views/jobs.js";
import { node } from "./views/node.js";
import { nodes } from "./views/nodes.js";
import { overview } from "./views/overview.js";
import { plan } from "./views/plan.js";
import { queues } from "./views/queues.js";
import { usage } from "./views/usage.js";
import { work } from "./views/work.js";

// Each view, and the page for one of its items.
const VIEWS = new Map([
  ["work", [work]],
  ["overview", [overview]],
  ["plan", [plan]],
  ["nodes", [nodes, node]],
  ["queues", [queues]],
  ["jobs", [jobs, job]],
  ["allocations", [null, allocation]],
  ["usage", [usage]],
  ["events", [events, event]],
]);
// Ages change without any event.
const IDLE_REFRESH_MS = 3000;
const LEAST_PAUSE_MS = 900;
const LONGEST_PAUSE_MS = 4000;
const OVERDUE_MS = 4000;
// A drawing of a place that the reader has left is waited for this long, so requests don't pile up.
const ABANDON_MS = 1000;

const [main, time] = ["view", "time"].map((id) => document.getElementById(id));

let me = null;
let session = null;
let connected = true;
let problem = null;
/** The drawing under way, and the one on the screen. */
let drawing = null;
let shown = null;
// A change is worth two drawings, since the first may be given an answer shared from just before it.
let drawingsOwed = 0;
let restsUntil = 0;

function signIn(secret) {
  if (secret) token.set(secret);
  reset();
  if (!token.get()) return signOut();
  session = new AbortController();
  follow({
    signal: session.signal,
    onChange: () => (drawingsOwed = 2),
    onConnection: (up) => {
      // After a break, a drawing also finds out whether the token was revoked.
      if (!up || !connected) draw();
      connected = up;
    },
  });
  draw();
}

function signOut(cause) {
  token.forget();
  reset();
  patch(main, signInForm(cause, signIn));
  main.querySelector("input").focus();
  const atProvider = () => leaveForProvider().catch((error) => signOut(error.message));
  hasProvider().then((has) => has && !session && patch(main, signInForm(cause, signIn, atProvider)));
}

function reset() {
  session?.abort();
  forgetSlowParts();
  me = session = problem = drawing = shown = null;
  connected = true;
  main.ariaBusy = false;
  patch(main);
  patch(time);
  frame();
}

const isSelecting = () => !getSelection().isCollapsed && main.contains(getSelection().anchorNode);

function doubt() {
  if (!connected) return "Disconnected from the daemon, so this may be out of date. Trying again";
  if (problem) return `It can't be updated: ${problem}. Trying again`;
  if (drawing && performance.now() - drawing.began > OVERDUE_MS) return "The daemon is slow to answer";
  return isSelecting() && !shown?.isFinal && "Updates are paused while text is selected";
}

function frame() {
  showFrame({ me, connected, doubt: session && doubt(), updated: shown?.updated, signOut });
}

async function draw() {
  const address = location.hash;
  const isLeft = drawing && drawing.address !== address && performance.now() - drawing.began > ABANDON_MS;
  if (!session || (drawing && !isLeft)) return;
  const [mine, place] = [(drawing = { address, began: performance.now() }), here()];
  drawingsOwed = Math.max(0, drawingsOwed - 1);
  try {
    const [caller, times, instant, cutOff] = await Promise.all([me ?? get("whoami"), daemonTimes(), timeOf(place.moment), isCutOff()]);
    if (drawing !== mine) return;
    if (!me) token.remember();
    me = caller;
    if (!place.view) {
      drawing = null;
      if (!here().view) history.replaceState(null, "", link(homeOf(me), null, place.params));
      return draw();
    }
    Object.assign(place, times, { me, time: instant, known: knownAt(place.moment, times), refresh });
    const page = await render(place);
    if (drawing !== mine) return;
    problem = cutOff && "the daemon is cut off from its database";
    showTime(time, place);
    show(page, place, { address, updated: cutOff ? shown?.updated : times.now, isFinal: place.moment.at && !(between(instant, times.now) < 0) });
  } catch (error) {
    if (drawing !== mine) return;
    if ([401, 403].includes(error.status)) return signOut(error.message);
    problem = error instanceof Refusal ? error.message : error.name === "TimeoutError" ? "the daemon did not answer" : "a request failed";
    if (shown?.address !== address) show(nextStep("This can't be shown yet"), place, { address });
    if (!(error instanceof Refusal || error instanceof DOMException || /fetch|network|load/i.test(error.message))) reportError(error);
  }
  drawing = null;
  // A slow daemon is asked less often.
  restsUntil = performance.now() + Math.min(Math.max(LEAST_PAUSE_MS, 4 * (performance.now() - mine.began)), LONGEST_PAUSE_MS);
  frame();
  if (address !== location.hash) draw();
}

function refresh() {
  [drawingsOwed, restsUntil] = [2, 0];
  if (shown) shown.isFinal = false;
}

/** The query for routes that only tell what was known. Before the log, that is nothing. */
function knownAt({ at, effective }, { began }) {
  return { at: at ?? (effective && between(began, effective) < 0 ? "0" : effective) };
}

async function render(place) {
  const [list, item] = VIEWS.get(place.view) ?? [];
  const view = place.id ? item : list;
  try {
    if (!view) throw new Refusal(404, "there is no such page");
    return await view(place);
  } catch (error) {
    if (!error.isFinal || [401, 403].includes(error.status)) throw error;
    return refused(place, error);
  }
}

/** The page says what is wrong in its own words, and offers a way on. */
function refused({ view, id, past, me }, { status, message }) {
  const isMissing = status === 404;
  const text = isMissing ? capital(message) + (past ? " at this moment" : "") : past ? "This can't be shown for that moment, or with these filters" : "This address has a filter that can't be used";
  const [list] = VIEWS.get(view) ?? [];
  const way = isMissing ? link(list ? view : homeOf(me)) : `#/${view}${id ? `/${encodeURIComponent(id)}` : ""}`;
  return h("section.card.welcome", { key: "refused" },
    h("h2", text),
    h("p", h("a", { href: way }, isMissing ? `Go to ${list ? view : "the start"}` : "Show it as it is now, without filters")),
    !isMissing && h("details", h("summary.muted", "The daemon's answer"), h("code", message)));
}

function show(page, { view, id }, about) {
  const name = `${view}/${id}`;
  const moved = shown?.name !== name;
  if (moved) main.replaceChildren();
  patch(main, page);
  main.ariaBusy = false;
  if (moved && shown) {
    scrollTo(0, 0);
    main.focus({ preventScroll: true });
  }
  shown = { name, ...about };
}

function open() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given) history.replaceState(null, "", "#/");
  if (given || !session) return signIn(given);
  main.ariaBusy = true;
  draw();
}

addEventListener("hashchange", open);

addEventListener("keydown", (event) => {
  const field = main.querySelector("input[type=search]");
  if (event.key !== "/" || !field || event.target.matches("input:not([type=range])")) return;
  event.preventDefault();
  field.focus();
});

setInterval(() => {
  if (!session || document.hidden) return;
  const waited = performance.now() - restsUntil;
  const due = problem || drawingsOwed ? waited > 0 : waited > IDLE_REFRESH_MS;
  if (shown?.address !== location.hash || (due && connected && (problem || !shown.isFinal) && !isSelecting())) draw();
  frame();
}, 150);

// A link that is opened in a new tab must not come up as whoever signed in last elsewhere.
for (const event of ["pointerdown", "keydown"]) addEventListener(event, () => me && token.remember());

token.onForgotten(signOut);
if (isBackFromProvider()) finishSigningIn().then(signIn, (error) => signOut(error.message));
else open();
