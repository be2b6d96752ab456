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

/** Changes the nodes in place, so that a scrolled table and the focus stay. It is for parts without listeners. */
export function morph(parent, ...children) {
  const next = children.flat().filter(Boolean);
  while (parent.childNodes.length > next.length) parent.lastChild.remove();
  next.forEach((child, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(child);
    else if (old.isEqualNode(child)) return;
    else if (old.nodeName !== child.nodeName || !(old instanceof Element)) old.replaceWith(child);
    else {
      for (const name of old.getAttributeNames()) if (!child.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of child.attributes) {
        // The page's policy forbids the attribute, and allows the property.
        if (name === "style") old.style.cssText = value;
        else old.setAttribute(name, value);
      }
      morph(old, [...child.childNodes]);
    }
  });
}

/** The first cell of each row names it. */
export function table(heads, rows) {
  const row = ([name, ...cells]) => h("tr", h("th", { scope: "row" }, name), cells.map((cell) => h("td", cell)));
  return h("div.card.wide", h("table", h("thead", h("tr", heads.map((head) => h("th", { scope: "col" }, head)))), h("tbody", rows.map(row))));
}

/** tutti's messages put commands between backticks. */
export const withCode = (text) => text.split(/`([^`\n]+)`/).map((part, i) => (i % 2 ? h("code", part) : new Text(part)));

export const empty = (title, text, command) =>
  h("div.empty", h("h2", title), text && h("p", text), command && h("code", command));

export const failed = (error) => h("p.callout.bad", { role: "alert" }, withCode(error.message));

const COLORS = 8;
export const MOST_COMPARED = COLORS;
export const colorOf = (index) => `var(--series-${index % COLORS})`;
export const swatch = (index) => h("i.swatch", { "--color": colorOf(index) });
