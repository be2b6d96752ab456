// A run's scores beside its base model's, and the rows behind them.

import { get, inTurn, pathOf } from "./api.js";
import { empty, failed, fill, h, morph, table } from "./dom.js";
import { command, count, fixed, plural } from "./format.js";

const OUTCOMES = { "": "All", worse: "Got worse", failing: "Still failing", fine: "Fine" };
// That metric scores the two given answers, and not the one that the model writes.
const PREFERENCES = { ...OUTCOMES, failing: "Still prefers the rejected", fine: "Prefers the chosen" };
const UNFINISHED = { cut: "cut", thought: "unfinished thought" };
const LOOK_EVERY_MS = 5000;

export function evaluation([run], signal) {
  const [scores, rows] = [h("div"), h("div")];
  let outcome = "";
  let looked = -Infinity;

  const choose = (key) => () => {
    outcome = key;
    load();
  };
  const filters = Object.keys(OUTCOMES).map((key) => h("button", { "data-outcome": key, onclick: choose(key) }));
  const toolbar = h("div.toolbar.outcomes", { hidden: true }, filters);

  const load = inTurn(async () => {
    looked = performance.now();
    try {
      const { report, model, counts, unfinished = {} } = await get(`${pathOf(run, "evaluation")}?outcome=${outcome}`, signal);
      morph(scores, report ? overview(report, model, unfinished, !counts && run) : none(run));
      toolbar.hidden = !counts || !report.rows;
      const sizes = { ...counts, "": report?.rows };
      for (const button of filters) {
        const key = button.dataset.outcome;
        fill(button, new Text(`${(report?.metric === "preference" ? PREFERENCES : OUTCOMES)[key]} ${count(sizes[key] ?? 0)}`));
        button.setAttribute("aria-pressed", key === outcome);
      }
      morph(rows, report?.answers && answered(report, model, sizes[outcome]));
    } catch (error) {
      fill(scores, failed(error));
    }
  });
  return {
    element: h("div", scores, toolbar, rows),
    update([latest]) {
      run = latest;
      if (performance.now() - looked > LOOK_EVERY_MS) load();
    },
  };
}

function none(run) {
  if (run.kind !== "recipe") return empty("No model", `This run is a ${run.kind}, so tutti does not know what it made.`);
  return empty("Not evaluated yet", "When the run has succeeded, score it beside its base model.", command("eval", run));
}

function interval(score) {
  if (!score) return "–";
  const isShare = score.low >= 0 && score.high <= 1;
  const ends = { "--low": score.low, "--high": score.high, "--value": score.value };
  return [fixed(score.value, 3), h("span.faint", ` ${fixed(score.low, 2)} to ${fixed(score.high, 2)}`), isShare && h("i.interval", ends)];
}

function verdict({ model, against, metric, distinct, difference, better, worse }) {
  const says = distinct ? `${difference > 0 ? "better" : "worse"}, by more than chance` : "these rows cannot tell them apart";
  return h("p", h("b", `${model} against ${against}`), `, by ${metric}: ${says} (${better} better, ${worse} worse).`);
}

function forgetting({ model, questions, base, tuned, forgot, lost, drift }) {
  const line = `${model} on general questions: ${base} of ${questions} right before, ${tuned} after` + (drift == null ? "" : `, with a drift of ${fixed(drift, 2)}`);
  return forgot ? h("div.callout.bad", h("b", `${line}. It has forgotten.`), h("p", `${lost[0].prompt}  →  ${lost[0].answer}`)) : h("p", line + ".");
}

/** `run` is given for the comparison with which it ended, which has no rows to show. */
function overview({ rows, metric, results, comparisons = [], forgetting: general = [] }, model, unfinished, run) {
  const place = (name) => (name === metric ? -1 : Number(name.includes("/")));
  const names = [...new Set(results.flatMap(({ metrics }) => Object.keys(metrics)))].sort((a, b) => place(a) - place(b));
  const cells = (name) => results.map(({ metrics }) => interval(Object.hasOwn(metrics, name) && metrics[name]));
  return [
    h("div.findings",
      comparisons.filter((c) => c.metric === metric && [c.model, c.against].includes(model)).map(verdict),
      general.filter((entry) => entry.model === model).map(forgetting),
      Object.entries(unfinished).map(([name, n]) =>
        h("p.callout", `${name}: ${count(n)} of ${count(rows)} answers were cut or never left their thought, and score 0. A higher `, h("code", "--max-tokens"), " may change that.")),
    ),
    table(["Metric", ...results.map((result) => result.model)], names.map((name) => [name, ...cells(name)])),
    h("p.faint.note", `${rows ? plural(rows, "row") + ", with" : "With"} 95% confidence intervals. `, run && [h("code", command("eval", run)), " shows the answers."]),
  ];
}

function answered({ answers, metric }, model, total) {
  const hasPairs = answers.some((row) => row.rejected != null);
  const row = ({ where, prompt, expected, rejected, answers: own, scores, unfinished = {}, thumbnails = [] }) => {
    const answer = (name) => [
      own[name],
      Object.hasOwn(unfinished, name) && h("span.faint", ` [${UNFINISHED[unfinished[name]]}]`),
      scores[name] != null && h("p.faint", `${metric} ${fixed(scores[name], Number.isInteger(scores[name]) ? 0 : 3)}`),
    ];
    const images = thumbnails.filter((src) => src.startsWith("data:image/jpeg;")).map((src) => h("img.thumbnail", { src, alt: "" }));
    return [h("span", { title: where }, images, prompt), expected ?? "–", ...(hasPairs ? [rejected ?? "–"] : []), answer("base"), answer(model)];
  };
  return [
    h("div.answered", table(["Prompt", ...(hasPairs ? ["Chosen", "Rejected"] : ["Expected"]), "Base", "Tuned"], answers.map(row))),
    total > answers.length && h("p.faint.note", `The first ${answers.length} of ${count(total)}; tutti eval -o json has all.`),
  ];
}
