// Every piece of text reaches the page through h(), as a text node. Nothing here or elsewhere parses HTML.

/** h("p.faint", {title}, "text", node) makes an element. Keys that start with "on" are listeners. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
      else if (name.startsWith("--")) element.style.setProperty(name, value);
      else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
    }
  }
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export const byId = (id) => document.getElementById(id);

/** Leaves an unchanged part alone, so that polling does not take away a selection or the focus. */
export function fill(parent, ...children) {
  const next = children.flat().filter(Boolean);
  const old = parent.childNodes;
  if (old.length !== next.length) return parent.replaceChildren(...next);
  next.forEach((child, i) => child.isEqualNode(old[i]) || old[i].replaceWith(child));
}

export const empty = (title, text, command) =>
  h("div.empty", h("h2", title), text && h("p", text), command && h("code", command));

export const failed = (error) => h("p.callout.bad", { role: "alert" }, error.message);

const COLORS = 8;
export const MOST_COMPARED = COLORS;
export const colorOf = (index) => `var(--series-${index % COLORS})`;
export const swatch = (index) => h("i.swatch", { "--color": colorOf(index) });
