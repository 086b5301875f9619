import { get } from "../api.js";
import { h } from "../dom.js";
import { card, choice } from "../parts.js";

const KEPT_CHARACTERS = 100_000;
const WAIT_SECONDS = 10;
const RETRY_MS = 5000;
const TERMINAL_CODES = /\x1b\[[0-?]*[ -/]*[@-~]/g;

export function output(allocations, params) {
  if (!allocations.length) return null;
  const ids = allocations.map((allocation) => allocation.id);
  const running = allocations.find((allocation) => !allocation.ended);
  const id = ids.includes(params.task) ? params.task : (running?.id ?? ids.at(-1));
  return card(["Output", ids.length > 1 && choice("task", "Task", ids, id)], h("task-output", { key: id, allocation: id }));
}

/** Follows one task's output for as long as it is on the page. */
class TaskOutput extends HTMLElement {
  #screen = h("pre", { tabindex: 0, "aria-label": "Output" });
  #note = h("p.muted", "Asking its node…");
  #text = "";
  #reading;

  connectedCallback() {
    this.replaceChildren(this.#screen, this.#note);
    this.#reading = new AbortController();
    this.#follow(this.#reading.signal);
  }

  disconnectedCallback() {
    this.#reading.abort();
  }

  async #follow(signal) {
    const path = ["allocations", this.getAttribute("allocation"), "output"];
    const decoder = new TextDecoder();
    for (let offset = 0, wait = 0; !signal.aborted; wait = WAIT_SECONDS) {
      try {
        const piece = await get(path, { offset, wait }, { signal });
        const bytes = Uint8Array.from(atob(piece.data), (character) => character.charCodeAt(0));
        offset = piece.offset + bytes.length;
        this.#show(decoder.decode(bytes, { stream: true }));
        const cut = this.#text.length >= KEPT_CHARACTERS ? "This is its end. `allotd logs` shows all of it." : "";
        this.#note.textContent = this.#text ? cut : piece.ended ? "It wrote nothing." : "Nothing yet.";
        if (piece.ended) return;
      } catch (error) {
        this.#note.textContent = `Not available: ${error.message}.`;
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    }
  }

  #show(text) {
    if (!text) return;
    const screen = this.#screen;
    const atEnd = screen.scrollHeight - screen.scrollTop - screen.clientHeight < 20;
    this.#text = (this.#text + text).slice(-KEPT_CHARACTERS);
    // A progress bar redraws its line after a carriage return, and only the last drawing counts.
    const lines = this.#text.replace(TERMINAL_CODES, "").split("\n");
    screen.textContent = lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
    if (atEnd) screen.scrollTop = screen.scrollHeight;
  }
}

customElements.define("task-output", TaskOutput);
