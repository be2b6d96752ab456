// The head of the page: how one run stands, or several side by side.

import { h, swatch, table, withCode } from "./dom.js";
import { atRest, command, count, duration, gibibytes, number, when } from "./format.js";

export const summary = (runs) => (runs.length === 1 ? one(runs[0]) : several(runs));

const badge = (run) => h("span.badge", { "data-state": run.state }, h("i.dot", { "data-state": run.state }), run.state);
const steps = (run) => (run.total_steps ? `${count(run.step)} / ${count(run.total_steps)}` : "–");
const speed = (run) => (run.tokens_per_second ? count(run.tokens_per_second) : "–");
const memory = (run) => [run.gpu_memory_bytes, run.gpu_memory_total_bytes].filter(Boolean).map(gibibytes).join(" of ");
const left = (run) => (run.state === "Running" && run.seconds_left ? duration(run.seconds_left) : "–");
const bar = (run) => h("progress", { max: run.total_steps || 1, value: run.step, "data-state": run.state, "aria-label": "Progress" });

const heldOut = (run) => run.summary?.eval_loss_after ?? run.eval_loss;

function taken(run) {
  const end = run.finished ? new Date(run.finished) : !atRest(run) && new Date();
  return end ? duration((end - new Date(run.created)) / 1000 - (run.idle_seconds ?? 0)) : "–";
}

function one(run) {
  const [before, after] = [run.summary?.eval_loss_before, heldOut(run)];
  const headline = run.summary?.headline;
  const figure = (name, value) => h("div", h("dt", name), h("dd", value));
  return [
    h("div.title", h("h1", run.name), badge(run), h("span.faint", run.phase ?? "")),
    h("p.faint", [run.target, run.namespace, run.kind, run.device_name, run.transport, `started ${when(new Date(run.created))}`].filter(Boolean).join(" · ")),
    h("div.card.standing",
      h("dl",
        figure("Step", steps(run)),
        figure("Loss of last step", number(run.loss)),
        after != null && figure("Held-out loss", (before == null ? "" : `${number(before)} → `) + number(after)),
        headline && figure(`Held-out ${headline.name}`, `${number(headline.before)} → ${number(headline.after)}`),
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

function several(runs) {
  const heads = ["Run", "State", "Step", "Loss of last step", "Held-out loss", "Tokens/s", "Time left"];
  const row = (run, i) => [[swatch(i), run.name], badge(run), [bar(run), steps(run)], number(run.loss), number(heldOut(run)), speed(run), left(run)];
  return [h("div.title", h("h1", `Comparing ${runs.length} runs`)), table(heads, runs.map(row))];
}
