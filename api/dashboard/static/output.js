// <task-output>: the end of one task's output, followed as it grows, and earlier pages on request.

import { get } from "./api.js";
import { h } from "./dom.js";
import { amount } from "./format.js";

const PAGE_BYTES = 65_536;
const WAIT_SECONDS = 8;
const RETRY_MS = 3000;
const PAUSE_MS = 200;
const TERMINAL_CODES = /\x1b\[[0-?]*[ -/]*[@-~]/g;

class TaskOutput extends HTMLElement {
  #screen = h("pre", { tabindex: 0, "aria-label": "Output" });
  #note = h("p.muted", "Asking its node…");
  #earlier = h("button", { hidden: true, onclick: () => this.#pageBack() }, "Show earlier output");
  #reading;
  /** What is shown, a character for each byte, and where that starts. */
  #bytes = "";
  #start = 0;
  #pages = 1;
  #isDiscardedBefore = false;
  #last = null;

  connectedCallback() {
    this.replaceChildren(this.#earlier, this.#screen, this.#note);
    this.#reading = new AbortController();
    this.#follow(this.#reading.signal);
  }

  disconnectedCallback() {
    this.#reading.abort();
  }

  async #read(offset, wait = 0) {
    const signal = AbortSignal.any([this.#reading.signal, AbortSignal.timeout(3000 * WAIT_SECONDS)]);
    const piece = await get(["allocations", this.getAttribute("allocation"), "output"], { offset, wait }, { signal });
    return { ...piece, data: atob(piece.data) };
  }

  async #follow(signal) {
    for (let size = null; !signal.aborted && !this.#last?.ended; ) {
      try {
        size ??= (await this.#read(Number.MAX_SAFE_INTEGER)).size;
        const end = this.#start + this.#bytes.length;
        const piece = await this.#read(Math.max(end, size - this.#pages * PAGE_BYTES), this.#last ? WAIT_SECONDS : 0);
        size = piece.size;
        if (piece.data) await this.#readerIsDone(signal);
        this.#append(piece);
      } catch (error) {
        this.#note.textContent = `Not available: ${error.message}. Trying again.`;
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    }
  }

  get #isAtEnd() {
    return this.#screen.scrollHeight - this.#screen.scrollTop - this.#screen.clientHeight < 20;
  }

  /** New text would push away what is being read or selected. */
  async #readerIsDone(signal) {
    const isSelected = () => !getSelection().isCollapsed && getSelection().containsNode(this.#screen, true);
    while (!signal.aborted && this.#bytes && (!this.#isAtEnd || isSelected())) {
      this.#note.textContent = "There is more. It is shown once you scroll to the end, with nothing selected.";
      await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    }
  }

  #append(piece) {
    const atEnd = this.#isAtEnd;
    const joined = (piece.offset === this.#start + this.#bytes.length ? this.#bytes : "") + piece.data;
    this.#bytes = joined.slice(-this.#pages * PAGE_BYTES);
    this.#start = piece.offset + piece.data.length - this.#bytes.length;
    this.#last = piece;
    this.#show();
    if (atEnd) this.#screen.scrollTop = this.#screen.scrollHeight;
  }

  async #pageBack() {
    const [start, fromEnd] = [this.#start, this.#screen.scrollHeight - this.#screen.scrollTop];
    this.#pages += 1;
    try {
      const { offset, data, unanswered } = await this.#read(Math.max(0, start - PAGE_BYTES));
      if (unanswered && offset >= start) throw new Error("the node does not answer, and earlier output is only there");
      const rest = offset + data.length < start && data ? (await this.#read(offset + data.length)).data : "";
      const page = (data + rest).slice(0, Math.max(0, start - offset));
      if (start !== this.#start) return;
      [this.#bytes, this.#start, this.#isDiscardedBefore] = [page + this.#bytes, start - page.length, !page];
      this.#show();
      this.#screen.scrollTop = this.#screen.scrollHeight - fromEnd;
    } catch (error) {
      this.#note.textContent = `Not available: ${error.message}.`;
    }
  }

  #show() {
    const text = new TextDecoder().decode(Uint8Array.from(this.#bytes, (character) => character.charCodeAt(0)));
    // A progress bar redraws its line after a carriage return, and only the last drawing counts.
    const lines = text.replace(TERMINAL_CODES, "").split("\n");
    const shown = lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
    // Writing even the same text would end a selection.
    if (shown !== this.#screen.textContent) this.#screen.textContent = shown;
    this.#earlier.hidden = !(this.#start && this.#bytes) || this.#isDiscardedBefore;
    this.#note.textContent = this.#describe();
  }

  #describe() {
    const [{ ended, size }, before] = [this.#last, amount("bytes", this.#start)];
    if (this.#bytes) return [this.#isDiscardedBefore && `The first ${before} were discarded.`, ended ? "This is its end." : "More may follow."].filter(Boolean).join(" ");
    if (!ended) return "Nothing yet.";
    if (size || this.#start) return `Its output, ${before}, was discarded.`;
    return size === 0 ? "It wrote nothing." : "No output of it is kept.";
  }
}

customElements.define("task-output", TaskOutput);
