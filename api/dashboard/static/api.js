// The public API.

import { queryString } from "./place.js";
import { token } from "./token.js";

const PATIENCE_MS = 15_000;
const RETRY_MS = 1500;
// The daemon sends a keep-alive every 10 s, so a longer silence is a dead connection.
const SILENCE_MS = 25_000;
const CLOCK_CHECK_MS = 30_000;

/** The oldest answer to accept. The daemon keeps one that long only if it is costly to make. */
export const STALE = "5s";

export class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }

  /** Asking again would give the same. */
  get isFinal() {
    return this.status < 500 && this.status !== 429;
  }
}

/** `parts` are the path below /v1, which are encoded here. */
export async function request(parts, query = {}, options = {}) {
  const path = [parts].flat().map(encodeURIComponent).join("/");
  const headers = { Authorization: `Bearer ${encodeURIComponent(token.get())}` };
  const response = await fetch(`v1/${path}${queryString(query)}`, { headers, signal: AbortSignal.timeout(PATIENCE_MS), ...options });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({ detail: `the answer was ${response.status}` }));
  throw new Refusal(response.status, problem.detail);
}

export async function get(parts, query, options) {
  return (await request(parts, query, options)).json();
}

/** A daemon that has lost its database may go on answering from what it last knew. */
export async function isCutOff() {
  const { headers } = await fetch("readyz", { signal: AbortSignal.timeout(PATIENCE_MS) });
  return headers.get("Allotd-Role") === "cut-off";
}

let clock = null;

/** When the log `began`, and the time `now`, by the daemon's clock and not the browser's. */
export async function daemonTimes() {
  if (!clock || performance.now() - clock.heard > CLOCK_CHECK_MS) {
    clock = { ...(await get(["summary", "trend"], { span: "0" })), heard: performance.now() };
  }
  const now = new Date(Date.parse(clock.now) + performance.now() - clock.heard);
  return { began: clock.began, now: now.toISOString() };
}

/** The time of a moment, which the address may give as a `seq`. */
export async function timeOf({ at, effective }) {
  if (effective || !/^\d+$/.test(at)) return effective ?? at;
  return (await get("events", { after: at - 1, limit: 1 }).catch(() => ({}))).items?.[0]?.recorded;
}

export function post(type, subject, data) {
  return request("events", {}, { method: "POST", body: JSON.stringify({ type, subject, data }) });
}

/**
 * Follows the log until `signal` aborts. EventSource can't send a token, so this reads the stream
 * itself. Views are fetched anew on every connection, which is how they catch up.
 */
export async function follow({ signal, onChange, onConnection }) {
  while (!signal.aborted) {
    const silence = new AbortController();
    let timer;
    const heard = () => {
      clearTimeout(timer);
      timer = setTimeout(() => silence.abort(), SILENCE_MS);
    };
    try {
      heard();
      const either = AbortSignal.any([signal, silence.signal]);
      const response = await request(["events", "stream"], { every: "1s" }, { signal: either });
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      onConnection(true);
      for (let part; !(part = await reader.read()).done; ) {
        heard();
        if (!/^(:.*\n\n)+$/.test(part.value)) onChange();
      }
    } catch {
      // Whatever broke it, the cure is to connect again.
    }
    clearTimeout(timer);
    if (signal.aborted) return;
    onConnection(false);
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS * (0.5 + Math.random())));
  }
}
