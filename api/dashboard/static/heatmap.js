// <heat-map>: a square per node on one canvas, filled as far as the node is used.

import { h } from "./dom.js";
import { amount, title, words } from "./format.js";
import { link } from "./place.js";

const TARGET_HEIGHT = 360;
const [SMALLEST, LARGEST] = [7, 36];
const LABEL_HEIGHT = 26;
const [LEAST_GROUP_WIDTH, GROUP_GAP] = [190, 16];
const COLOURS = ["allocated", "foreign", "free", "line", "bad", "text", "muted", "card"];

class HeatMap extends HTMLElement {
  #canvas = h("canvas", { tabindex: 0, role: "application", "aria-label": "Nodes. Arrow keys move, and Enter opens one." });
  #caption = h("p", { "aria-live": "polite" });
  // The chosen node is marked over the canvas, so that pointing repaints nothing.
  #cursor = h("i");
  #resizes = new ResizeObserver(() => this.clientWidth !== this.#width && this.paint());
  #model = null;
  #cells = [];
  #pitch = 0;
  #width = 0;
  /** The id of the chosen node, whose place may change with any drawing. */
  #chosenId = null;

  /** `{resource, groups}`, where `groups` are pairs of a caption and its nodes. */
  set model(model) {
    this.#model = model;
    if (this.isConnected) this.paint();
  }

  connectedCallback() {
    this.replaceChildren(this.#caption, h("div", this.#canvas, this.#cursor));
    this.#canvas.onpointermove = ({ offsetX, offsetY }) => this.#choose(this.#cellAt(offsetX, offsetY));
    this.#canvas.onpointerleave = this.#canvas.onblur = () => this.#choose(-1);
    this.#canvas.onfocus = () => this.#choose(Math.max(0, this.#chosen));
    this.#canvas.onclick = ({ offsetX, offsetY }) => this.#open(this.#cellAt(offsetX, offsetY));
    this.#canvas.onkeydown = (event) => this.#press(event);
    this.#resizes.observe(this);
    this.paint();
  }

  disconnectedCallback() {
    this.#resizes.disconnect();
  }

  paint() {
    const { labels, height } = this.#layOut();
    const scale = devicePixelRatio;
    Object.assign(this.#canvas, { width: this.#width * scale, height: height * scale });
    const pen = this.#canvas.getContext("2d");
    const colours = this.#colours();
    pen.scale(scale, scale);
    pen.font = "600 12px system-ui, sans-serif";
    pen.fillStyle = colours.muted;
    for (const label of labels) pen.fillText(...label);
    for (const cell of this.#cells) paintCell(pen, colours, cell, this.#size);
    this.#showChosen();
  }

  get #chosen() {
    return this.#cells.findIndex((cell) => cell.node.id === this.#chosenId);
  }

  get #size() {
    return this.#pitch - (this.#pitch > 16 ? 3 : this.#pitch > 9 ? 2 : 1);
  }

  #showChosen() {
    const chosen = this.#cells[this.#chosen];
    this.#cursor.hidden = !chosen;
    if (chosen) this.#cursor.style.cssText = `left:${chosen.x}px;top:${chosen.y}px;width:${this.#size}px`;
    const text = chosen ? describe(chosen.node, this.#model.resource) : "Point at a node, or click to open it.";
    if (this.#caption.textContent !== text) this.#caption.textContent = text;
  }

  #layOut() {
    const { groups } = this.#model;
    const count = groups.reduce((sum, [, nodes]) => sum + nodes.length, 0);
    const width = (this.#width = this.clientWidth);
    const fitting = Math.floor(Math.sqrt((width * TARGET_HEIGHT) / count));
    const pitch = (this.#pitch = Math.max(SMALLEST, Math.min(LARGEST, fitting)));
    // Small groups, such as racks, stand side by side.
    const widest = Math.max(LEAST_GROUP_WIDTH, ...groups.map(([, nodes]) => nodes.length * pitch));
    const across = Math.max(1, Math.floor(width / (widest + GROUP_GAP)));
    const [columns, labels] = [Math.max(1, Math.floor(width / across / pitch)), []];
    let [top, bottom] = [1, 1];
    this.#cells = groups.flatMap(([name, nodes], position) => {
      const left = 1 + (position % across) * Math.floor(width / across);
      if (position % across === 0) top = bottom + (name ? LABEL_HEIGHT : 0);
      labels.push([name, left, top - 7, width / across - GROUP_GAP]);
      bottom = Math.max(bottom, top + Math.ceil(nodes.length / columns) * pitch);
      return nodes.map((node, n) => ({ node, x: left + (n % columns) * pitch, y: top + Math.floor(n / columns) * pitch }));
    });
    return { labels, height: bottom };
  }

  // A canvas can't read `light-dark()`, so an element resolves each colour first.
  #colours() {
    const colours = COLOURS.map((name) => {
      this.style.color = `var(--${name})`;
      return [name, getComputedStyle(this).color];
    });
    return Object.fromEntries(colours);
  }

  #cellAt(x, y) {
    const within = (start, point) => start <= point && point < start + this.#pitch;
    return this.#cells.findIndex((cell) => within(cell.x, x) && within(cell.y, y));
  }

  #choose(index) {
    this.#chosenId = this.#cells[index]?.node.id;
    this.#showChosen();
  }

  #open(index) {
    if (this.#cells[index]) location.assign(link("nodes", this.#cells[index].node.id));
  }

  #press(event) {
    if (event.key === "Enter") return this.#open(this.#chosen);
    const [cells, from] = [this.#cells, Math.max(0, this.#chosen)];
    const { x, y } = cells[from];
    const nearest = (sign) => {
      const distance = (cell) => (sign * (cell.y - y) > 0 ? Math.abs(cell.y - y) * this.#width + Math.abs(cell.x - x) : Infinity);
      return cells.reduce((best, cell, n) => (distance(cell) < distance(cells[best]) ? n : best), from);
    };
    const target = {
      ArrowLeft: () => from - 1,
      ArrowRight: () => from + 1,
      ArrowUp: () => nearest(-1),
      ArrowDown: () => nearest(1),
      Home: () => 0,
      End: () => cells.length - 1,
    }[event.key]?.();
    if (target === undefined) return;
    event.preventDefault();
    if (cells[target]) this.#choose(target);
    this.#cursor.scrollIntoView({ block: "nearest" });
  }
}

// Allocated work rises from the bottom and foreign work hangs from the top, so shape tells them apart.
function paintCell(pen, colours, { node, x, y }, size) {
  const fill = (colour, ...box) => {
    pen.fillStyle = colour;
    pen.fillRect(...box);
  };
  const stroke = (colour, ...lines) => {
    Object.assign(pen, { strokeStyle: colour, lineWidth: Math.max(1.2, size / 11) });
    pen.beginPath();
    for (const [x1, y1, x2, y2] of lines) {
      pen.moveTo(x + x1 * size, y + y1 * size);
      pen.lineTo(x + x2 * size, y + y2 * size);
    }
    pen.stroke();
  };
  const has = (...kinds) => kinds.some((kind) => node.conditions.includes(kind));
  if (has("lost", "overcommitted")) {
    fill(colours.bad, x, y, size, size);
    if (has("lost")) stroke(colours.card, [0.25, 0.25, 0.75, 0.75], [0.75, 0.25, 0.25, 0.75]);
    else stroke(colours.card, [0.5, 0.18, 0.5, 0.58], [0.5, 0.7, 0.5, 0.84]);
    return;
  }
  if (node.capacity) {
    const part = (used) => used && Math.max(1, Math.round((size * used) / node.capacity));
    fill(colours.free, x, y, size, size);
    fill(colours.allocated, x, y + size, size, -part(node.allocated));
    fill(colours.foreign, x, y, size, part(node.occupied));
  } else {
    Object.assign(pen, { strokeStyle: colours.line, lineWidth: 1 });
    pen.strokeRect(x + 0.5, y + 0.5, size - 1, size - 1);
  }
  if (has("cordoned", "draining", "failing_check", "maintenance", "booked")) stroke(colours.text, [0.1, 0.9, 0.9, 0.1]);
  if (has("unhealthy", "failing_check")) fill(colours.bad, x + size / 2, y, size / 2, size / 2);
}

function describe({ id, conditions, capacity, allocated, occupied }, resource) {
  const [all, ours, foreign] = [capacity, allocated, occupied].map((value) => amount(resource, value));
  const use = `${title(resource)}: ${ours} allocated and ${foreign} foreign, of ${all}`;
  return [id, conditions.map(words).join(", ") || "ready", use].join(" · ");
}

customElements.define("heat-map", HeatMap);
