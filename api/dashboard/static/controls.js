// Filters and pages, which change the address, and buttons that post a command.

import { post } from "./api.js";
import { h } from "./dom.js";
import { FIRST_PAGE, adjust, changed, here } from "./place.js";

let typing;

export function search(name, label) {
  const oninput = ({ target }) => {
    clearTimeout(typing);
    const apply = () => target.isConnected && adjust({ [name]: target.value.trim(), ...FIRST_PAGE });
    typing = setTimeout(apply, 200);
  };
  const value = here().params[name];
  return h("input", { type: "search", key: name, placeholder: label, "aria-label": label, maxlength: 255, value, oninput });
}

/** `options` are values, or pairs of a value and its text. */
export function choice(name, label, options, value = here().params[name] ?? "") {
  const onchange = ({ target }) => adjust({ [name]: target.value, ...FIRST_PAGE });
  const items = options.map((option) => [option].flat());
  return h("select", { key: name, "aria-label": label, value, onchange },
    items.map(([value, text = value]) => h("option", { value }, text)));
}

export function pager(name, next) {
  const first = here().params[name] && h("a.button", { href: changed({ [name]: null }) }, "Newest");
  const older = next != null && h("a.button", { href: changed({ [name]: next }) }, "Older →");
  return (first || older) && h("div.pager", first, older);
}

/** `ask` gives the command's data, or nothing if the reader thinks better of it. */
export function command({ id, refresh }, text, type, ask = () => ({})) {
  const onclick = async () => {
    const data = ask();
    if (!data) return;
    try {
      const { results } = await (await post(type, id, data)).json();
      if (results[0].outcome === "superseded" && type.startsWith("job.")) alert(`${text} did nothing: ${id} had already finished`);
      refresh();
    } catch (error) {
      alert(`${text} failed: ${error.message}`);
    }
  };
  return h("button", { key: text, class: type === "job.cancelled" && "danger", onclick }, text);
}

export const filterLink = (name, item) => h("a.muted", { href: changed({ [name]: item[name], ...FIRST_PAGE }) }, item[name]);
