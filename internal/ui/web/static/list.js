// The runs at the side. Rows are kept and changed in place, so that the focus survives each poll.

import { idOf } from "./api.js";
import { MOST_COMPARED, byId, colorOf, fill, h } from "./dom.js";
import { age, atRest, leading, number, plural } from "./format.js";

export function runList({ open, toggle }) {
  const [list, filter] = [byId("runs"), byId("filter")];
  const rows = new Map();
  let latest = [[], []];

  function newRow(id, name) {
    const box = h("input", { type: "checkbox", tabindex: -1, "aria-label": `Compare ${name}`, onchange: () => toggle(id) });
    const button = h("button.run", { type: "button", title: name, onclick: (e) => (e.ctrlKey || e.metaKey || e.shiftKey ? toggle : open)(id) });
    return { box, button, item: h("li", { "data-id": id }, box, button) };
  }

  function paint(row, run, place, full) {
    const look = JSON.stringify([run, age(run.created)]);
    if (row.look !== look) fill(row.button, describe(run));
    row.look = look;
    row.box.checked = place >= 0;
    row.box.disabled = full && place < 0;
    if (row.place === place) return;
    row.place = place;
    row.button.setAttribute("aria-current", place >= 0);
    row.item.style.setProperty("--color", colorOf(Math.max(place, 0)));
  }

  function update(runs, chosen) {
    latest = [runs, chosen];
    const words = filter.value.toLowerCase().split(/[\s/]+/);
    const matches = runs.filter((run) => words.every((word) => `${run.name} ${run.state} ${run.target}`.toLowerCase().includes(word)));
    const wanted = new Set(matches.map(idOf));
    for (const [id, row] of rows) {
      if (wanted.has(id)) continue;
      row.item.remove();
      rows.delete(id);
    }
    const entry = [...wanted].find((id) => chosen.includes(id)) ?? [...wanted][0];
    matches.forEach((run, i) => {
      const id = idOf(run);
      if (!rows.has(id)) rows.set(id, newRow(id, run.name));
      const row = rows.get(id);
      paint(row, run, chosen.indexOf(id), chosen.length >= MOST_COMPARED);
      // The list is one stop for Tab; arrows move inside it.
      row.button.tabIndex = id === entry ? 0 : -1;
      if (list.children[i] !== row.item) list.insertBefore(row.item, list.children[i] ?? null);
    });
    const active = runs.filter((run) => !atRest(run)).length;
    byId("count").textContent = filter.value
      ? `${matches.length} of ${plural(runs.length, "run")}`
      : plural(runs.length, "run") + (active ? ` · ${active} active` : "");
  }

  filter.addEventListener("input", () => update(...latest));
  filter.addEventListener("keydown", (event) => {
    if (event.key !== "ArrowDown" && event.key !== "Enter") return;
    event.preventDefault();
    list.querySelector("button")?.focus();
    if (event.key === "Enter") list.querySelector("button")?.click();
  });
  list.addEventListener("keydown", (event) => {
    const item = event.target.closest("li");
    const next = {
      ArrowDown: item.nextElementSibling,
      ArrowUp: item.previousElementSibling,
      Home: list.firstElementChild,
      End: list.lastElementChild,
    }[event.key];
    if (next === undefined && event.key !== " ") return;
    event.preventDefault();
    if (event.key === " ") toggle(item.dataset.id);
    else next?.querySelector("button").focus();
  });
  // Firefox would click the button when the space bar comes up.
  list.addEventListener("keyup", (event) => event.key === " " && event.preventDefault());
  return { update };
}

function describe(run) {
  const { name, value } = leading(run);
  const live = !atRest(run) && run.total_steps > 0;
  const state = live ? `${run.state} ${Math.floor((100 * run.step) / run.total_steps)}%` : run.state;
  return [
    h("span.name", run.name),
    h("span.loss", { title: name }, value == null ? "" : `${name === "loss" ? "" : `${name.split("/").at(-1)} `}${number(value)}`),
    h("span.faint.about", h("i.dot", { "data-state": run.state }), `${state} · ${run.target} · ${age(run.created)}`),
  ];
}
