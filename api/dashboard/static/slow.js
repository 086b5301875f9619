// Parts of a view that may take long to work out. They never hold up the rest, and say how old they are.

import { get } from "./api.js";
import { h } from "./dom.js";
import { when } from "./format.js";
import { nothing } from "./parts.js";

const PATIENCE_MS = 600_000;
const FIRST_WAIT_MS = 300;
const REST_FOR_EACH_MS = 10;
const OLD_MS = 5000;

let part = null;

export function forgetSlowParts() {
  part?.stop.abort();
  part = null;
}

/** What `show` makes of the answer to a request. A view has one such part. */
export async function slowly({ now, refresh }, path, query, show) {
  const key = JSON.stringify([path, query]);
  if (part?.key !== key) {
    forgetSlowParts();
    part = { key, stop: new AbortController(), due: 0 };
  }
  const mine = part;
  if (performance.now() >= mine.due) {
    let isLate = false;
    const asking = ask(mine, now, path, query).then(() => isLate && refresh());
    await Promise.race([asking, new Promise((resolve) => setTimeout(resolve, FIRST_WAIT_MS))]);
    isLate = true;
  }
  if (mine.error && (!mine.error.isFinal || mine.error.status === 401) && !mine.answer) throw mine.error;
  if (!mine.answer) return nothing(mine.error ? `Nothing is shown: ${mine.error.message}.` : "Reading the log…");
  const isOld = mine.error || Date.parse(now) - Date.parse(mine.asked) > OLD_MS;
  return [isOld && h("p.warn", `As read at ${when(mine.asked)}.`), show(mine.answer)];
}

async function ask(mine, now, path, query) {
  const [began, signal] = [performance.now(), AbortSignal.any([mine.stop.signal, AbortSignal.timeout(PATIENCE_MS)])];
  mine.due = Infinity;
  try {
    Object.assign(mine, { answer: await get(path, query, { signal }), asked: now, error: null });
  } catch (error) {
    mine.error = error;
  }
  mine.due = performance.now() + (mine.error ? 0 : REST_FOR_EACH_MS * (performance.now() - began));
}
