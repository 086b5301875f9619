// Pages are built from elements and text nodes, never from markup, so users' text stays text.

const SVG_TAGS = new Set(["svg", "path", "line", "rect"]);
const given = new WeakMap();

/** `h("a.muted", {href}, "text")`. The attributes may be left out, and empty children are. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const attributes = children[0]?.constructor === Object ? { ...children.shift() } : {};
  attributes.class = [...classes, attributes.class].filter(Boolean).join(" ") || null;
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.append(...present(children));
  assign(element, attributes);
  return element;
}

/** Makes the children of `parent` like these. What is there stays, with its focus and scroll. */
export function patch(parent, ...children) {
  const wanted = present(children);
  wanted.forEach((next, index) => {
    const current = parent.childNodes[index];
    if (!current) parent.append(next);
    else if (!alike(current, next)) current.replaceWith(next);
    else if (next.nodeType === Node.TEXT_NODE) {
      if (current.data !== next.data) current.data = next.data;
    } else {
      // A custom element looks after its own children.
      if (!current.localName.includes("-")) patch(current, ...next.childNodes);
      assign(current, given.get(next));
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function present(children) {
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));
}

function alike(a, b) {
  return a.nodeName === b.nodeName && given.get(a)?.key === given.get(b)?.key;
}

function assign(element, attributes) {
  const before = given.get(element) ?? {};
  given.set(element, attributes);
  for (const name of Object.keys({ ...before, ...attributes })) {
    const value = attributes[name];
    if (name === "value") {
      const typing = element === document.activeElement && ["search", "date", "datetime-local"].includes(element.type);
      if (!typing) element.value = value ?? "";
    } else if (value === before[name] || name === "key") continue;
    else if (name === "style") element.style.cssText = value ?? "";
    else if (name.startsWith("on") || name === "model" || name === "checked") element[name] = value;
    else if (value == null || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : value);
  }
}
