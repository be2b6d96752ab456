// Settings in a table, with a column for each run.

import { get, inTurn, pathOf } from "./api.js";
import { failed, fill, h, swatch } from "./dom.js";

// Where results go differs between any two runs, and explains no curve.
const PLACES = ["output.dir", "output.model_dir"];

async function rowsOf(runs, signal) {
  const all = await Promise.all(runs.map((run) => get(pathOf(run, "config"), signal)));
  const keys = [...new Set(all.flatMap(Object.keys))].sort();
  return keys.map((key) => {
    const values = all.map((settings) => settings[key]);
    return { key, values, differs: new Set(values).size > 1 };
  });
}

function table(runs, rows, mark) {
  const head = h("tr", h("th", { scope: "col" }, "Setting"), runs.map((run, i) => h("th", { scope: "col" }, swatch(i), run.name)));
  const row = ({ key, values, differs }) =>
    h("tr", { "data-differs": mark && differs }, h("th", { scope: "row" }, key), values.map((value) => h("td", value ?? "–")));
  return h("div.card.wide", h("table.settings", h("thead", head), h("tbody", rows.map(row))));
}

/** Returns a function that loads the settings, unless they have been. A failure shows in `element`. */
function loader(runs, signal, element, use) {
  let loaded = false;
  return inTurn(async () => {
    if (loaded) return;
    try {
      use(await rowsOf(runs, signal));
      loaded = true;
    } catch (error) {
      fill(element, failed(error));
    }
  });
}

export function differences(runs, signal) {
  const element = h("section", { id: "differences" });
  const update = loader(runs, signal, element, (rows) => {
    const different = rows.filter(({ key, differs }) => differs && !PLACES.includes(key));
    fill(element, h("h2", "What differs"), different.length ? table(runs, different, false) : h("p.faint", "These runs have the same settings."));
  });
  return { element, update };
}

export function config(runs, signal) {
  let rows = null;
  const body = h("div");
  const draw = () => {
    if (!rows) return;
    const word = search.value.toLowerCase();
    const found = rows.filter(({ key, values, differs }) => (differs || !only.checked) && `${key} ${values}`.toLowerCase().includes(word));
    fill(body, found.length ? table(runs, found, !only.checked) : h("p.faint", "No setting matches."));
  };
  const search = h("input", { type: "search", placeholder: "Find a setting", "aria-label": "Find a setting", oninput: draw });
  const only = h("input", { type: "checkbox", checked: runs.length > 1, onchange: draw });
  const update = loader(runs, signal, body, (all) => {
    rows = all;
    draw();
  });
  return { element: h("div", h("div.toolbar", search, runs.length > 1 && h("label", only, "Only differences")), body), update };
}
