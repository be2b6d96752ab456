// The head of the page: how one run stands, or several side by side.

import { h, swatch, table, withCode } from "./dom.js";
import { atRest, command, count, duration, gibibytes, leading, lossTells, number, when } from "./format.js";

export const summary = (runs) => (runs.length === 1 ? one(runs[0]) : several(runs));

const badge = (run) => h("span.badge", { "data-state": run.state }, h("i.dot", { "data-state": run.state }), run.state);
const steps = (run) => (run.total_steps ? `${count(run.step)} / ${count(run.total_steps)}` : "–");
const speed = (run) => (run.tokens_per_second ? count(run.tokens_per_second) : "–");
const memory = (run) => [run.gpu_memory_bytes, run.gpu_memory_total_bytes].filter(Boolean).map(gibibytes).join(" of ");
const left = (run) => (run.state === "Running" && run.seconds_left ? duration(run.seconds_left) : "–");
const bar = (run) => h("progress", { max: run.total_steps || 1, value: run.step, "data-state": run.state, "aria-label": "Progress" });

const heldOut = (run) => run.summary?.eval_loss_after ?? run.eval_loss;

const titled = (name) => name[0].toUpperCase() + name.slice(1);
const bestOf = ({ best }) => (best ? [number(best.value), h("span.faint", ` at step ${count(best.step)}`)] : "–");
const bestName = (metric) => `Best held-out ${metric.replace(/^eval_/, "")}`;

function taken(run) {
  const end = run.finished ? new Date(run.finished) : !atRest(run) && new Date();
  return end ? duration((end - new Date(run.created)) / 1000 - (run.idle_seconds ?? 0)) : "–";
}

function one(run) {
  const [before, after] = [run.summary?.eval_loss_before, heldOut(run)];
  const [headline, lead] = [run.summary?.headline, leading(run)];
  const figure = (name, value) => h("div", h("dt", name), h("dd", value));
  return [
    h("div.title", h("h1", run.name), badge(run), h("span.faint", run.phase ?? "")),
    h("p.faint", [run.target, run.namespace, run.kind, run.device_name, run.transport, `started ${when(new Date(run.created))}`].filter(Boolean).join(" · ")),
    h("div.card.standing",
      h("dl",
        headline && figure(`Held-out ${headline.name}`, `${number(headline.before)} → ${number(headline.after)}`),
        lead.name !== "loss" && figure(`${titled(lead.name)} of last step`, number(lead.value)),
        lossTells(run) && after != null && figure("Held-out loss", (before == null ? "" : `${number(before)} → `) + number(after)),
        lossTells(run) && figure("Loss of last step", number(run.loss)),
        run.best && figure(bestName(run.best.metric) + (run.summary?.best_step ? ", which the model has" : ""), bestOf(run)),
        figure("Step", steps(run)),
        figure("Tokens per second", speed(run)),
        run.gpu_memory_bytes > 0 && figure("Peak GPU memory", memory(run)),
        run.mfu > 0 && figure("Of peak rate", `${(100 * run.mfu).toFixed(1)}%`),
        figure("Time taken", taken(run)),
        !atRest(run) && figure("Time left", left(run)),
        figure("Restarts", String(run.restarts)),
      ),
      run.total_steps > 0 && bar(run),
    ),
    run.state === "Failed" && run.failure && cause("div.callout.bad", "", run.failure),
    run.state === "Restarting" && run.last_restart && cause("div.callout", "Restarting after ", run.last_restart),
    !atRest(run) && run.waiting && cause("div.callout", "Waiting: ", run.waiting),
    run.model_gone && h("div.callout.bad", h("b", "Model gone"), h("p", run.model_gone)),
    run.state === "Suspended" && h("p.callout", "Continue it with ", h("code", command("resume", run))),
  ];
}

function cause(selector, lead, { rank, reason, message, hint, lines }) {
  return h(selector,
    h("b", lead + (rank == null ? reason : `${reason} on rank ${rank}`)),
    h("p", message),
    lines && h("samp", lines.join("\n")),
    hint && h("p", withCode(hint)),
  );
}

/** Only runs that are judged by the same metric can have a winner. */
function winners(runs) {
  const judged = runs.filter((run) => run.best);
  if (judged.length < 2 || judged.some(({ best }) => best.metric !== judged[0].best.metric)) return [];
  const top = (judged[0].best.lower_is_better ? Math.min : Math.max)(...judged.map(({ best }) => best.value));
  return judged.filter(({ best }) => best.value === top);
}

function several(runs) {
  const [won, distinct] = [winners(runs), (names) => [...new Set(names.filter(Boolean))]];
  const best = (metric) => (run) =>
    run.best?.metric === metric ? [...bestOf(run), won.includes(run) && h("span.badge.best", { "data-state": "Succeeded" }, "best")] : "–";
  const last = (name) => (run) => number(leading(run).name === name ? leading(run).value : null);
  const ofLoss = (value) => (run) => number(lossTells(run) ? value(run) : null);
  // The figures come first, since a narrow page shows only the first columns.
  const columns = [
    ...distinct(runs.map((run) => run.best?.metric)).map((metric) => [bestName(metric), best(metric)]),
    ...distinct(runs.map((run) => leading(run).name)).filter((name) => name !== "loss").map((name) => [`${titled(name)} of last step`, last(name)]),
    ...(runs.some(lossTells) ? [["Held-out loss", ofLoss(heldOut)], ["Loss of last step", ofLoss((run) => run.loss)]] : []),
    ["State", badge],
    ["Step", (run) => [bar(run), steps(run)]],
    ["Tokens/s", speed],
    ["Time left", left],
  ];
  const row = (run, i) => [h("span.compared", { title: run.name }, swatch(i), run.name), ...columns.map(([, cell]) => cell(run))];
  return [h("div.title", h("h1", `Comparing ${runs.length} runs`)), table(["Run", ...columns.map(([head]) => head)], runs.map(row))];
}
