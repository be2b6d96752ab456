// The sweep of which a run is a trial.

import { get, inTurn, pathOf } from "./api.js";
import { MOST_COMPARED, empty, failed, fill, h, morph, table } from "./dom.js";
import { number } from "./format.js";

export function sweep([run], signal) {
  const element = h("div");
  const load = inTurn(async () => {
    try {
      const { sweep: found } = await get(pathOf(run, "sweep"), signal);
      const example = "tutti sweep recipe.yaml --grid learning_rate=1e-4,1e-3";
      morph(element, found ? trials(found, run) : empty("Not part of a sweep", "A sweep runs a recipe for each combination of settings.", example));
    } catch (error) {
      fill(element, failed(error));
    }
  });
  return { element, update: load };
}

function trials({ name, metric, best, lower_is_better: lower, trials: all }, run) {
  const keys = Object.keys(all[0].settings);
  const link = (names, tab, text) => h("a", { href: `#runs=${names.map((own) => `${run.target}/${own}`)}&tab=${tab}` }, text);
  const row = (trial) => [
    ["NotStarted", "Deleted"].includes(trial.state) ? trial.name : link([trial.name], "sweep", trial.name),
    h("span", { title: trial.failure }, h("i.dot", { "data-state": trial.state }), trial.state),
    [number(trial.value), trial.name === best && h("span.badge.best", { "data-state": "Succeeded" }, "best")],
    ...keys.map((key) => trial.settings[key]),
  ];
  const sign = metric === "eval_loss" || lower ? 1 : -1;
  const leading = all.filter((trial) => trial.value != null).sort((a, b) => sign * (a.value - b.value)).slice(0, MOST_COMPARED);
  return [
    h("div.toolbar", h("h2", name), leading.length > 1 && link(leading.map((trial) => trial.name), "charts", `Compare the best ${leading.length}`)),
    table(["Trial", "State", metric, ...keys], all.map(row)),
  ];
}
