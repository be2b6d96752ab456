// The curves, by uPlot. The server thins each line to the range in view, so their cost does not grow with the run.

import { get, inTurn, pathOf } from "./api.js";
import { differences } from "./config.js";
import { colorOf, empty, failed, fill, h } from "./dom.js";
import { atRest, count, gibibytes, leading, lossTells, number, tickLabels } from "./format.js";

const LOSSES = [
  { key: "loss", title: "Loss", noisy: true, logarithmic: true },
  { key: "eval_loss", title: "Held-out loss", logarithmic: true, heldOut: true },
];
const CHARTS = [
  { key: "learning_rate", title: "Learning rate", small: true },
  { key: "tokens_per_second", title: "Tokens per second", noisy: true, small: true, fromZero: true },
  { key: "grad_norm", title: "Gradient norm", noisy: true, small: true },
];
// Any other metric gets a small chart under its own name, up to a number that a browser draws with ease.
const MOST_CHARTS = 60;
const FEW_POINTS = 15;
const BYTES_AXIS = { size: 66, incrs: Array.from({ length: 64 }, (_, power) => 2 ** power) };
const NO_LINE = { step: [], mean: [] };
const NOTHING_HELD_OUT = "Nothing is held out. Set eval_strategy or tutti.holdout in the recipe.";
// Anything smaller is float32's rounding, which a fitted axis would draw as a trend.
const ROUNDING = 1e-7;
const settings = { smooth: true, log: false };

/** The objectives' own figures come before the losses. */
function firstCharts(runs) {
  const names = new Set(runs.map((run) => leading(run).name).filter((name) => name !== "loss"));
  const own = [...names].flatMap((key) => [{ key, title: key, noisy: true }, { key: `eval_${key}`, title: `Held-out ${key}`, heldOut: true }]);
  return [...own, ...LOSSES.map((chart) => ({ ...chart, small: !runs.some(lossTells) })), ...CHARTS];
}

export function charts(runs, signal) {
  const cards = firstCharts(runs).map(newCard);
  const leftOut = h("p.faint", { hidden: true }, `Only ${MOST_CHARTS} metrics are drawn; tutti metrics has them all.`);
  const [notice, grid] = [h("div"), h("div.charts", cards.map(({ card }) => card))];
  const reset = h("button", { hidden: true, onclick: () => zoom(null) }, "Show all steps");
  const toggle = (key, label) => {
    const onchange = ({ target }) => {
      settings[key] = target.checked;
      rebuild();
    };
    return h("label", h("input", { type: "checkbox", checked: settings[key], onchange }), label);
  };
  const toolbar = h("div.toolbar", toggle("smooth", "Smooth"), toggle("log", "Log scale"), h("span.faint.last", "Drag to zoom"), reset);
  const means = h("p.faint.note", { hidden: true }, "Each point of the loss is the mean of the steps since the point before it.");
  const body = h("div", { hidden: true }, toolbar, grid, means, leftOut);
  const loaded = runs.map(() => ({ lines: {} }));
  let range = null;

  const load = inTurn(async () => {
    const query = range ? `?from=${range[0]}&to=${range[1]}` : "";
    const problems = [];
    let changed = false;
    await Promise.all(runs.map(async (run, i) => {
      const stamp = query + run.state + run.attempt + run.step;
      if (loaded[i].stamp === stamp && loaded[i].final && atRest(run)) return;
      try {
        const answer = await get(pathOf(run, "series") + query, signal);
        changed ||= JSON.stringify(answer.lines) !== JSON.stringify(loaded[i].lines);
        loaded[i] = { ...answer, stamp };
      } catch (error) {
        problems.push(new Error(`${run.name}: ${error.message}`));
      }
    }));
    if (signal.aborted) return;
    body.hidden = !loaded.some(({ lines }) => lines.loss?.step.length);
    fill(notice, problems.map(failed), body.hidden && !problems.length && waiting(runs[0]));
    if (changed) draw();
  });

  function zoom(to) {
    range = to;
    reset.hidden = !to;
    draw();
    load();
  }

  function addFurtherCards() {
    const names = new Set(loaded.flatMap(({ lines }) => Object.keys(lines)));
    for (const { key } of cards) names.delete(key);
    const room = MOST_CHARTS - cards.length;
    leftOut.hidden = names.size <= room;
    for (const key of [...names].sort().slice(0, room)) {
      const bytes = key.endsWith("_bytes");
      cards.push(newCard({ key, title: key, small: true, bytes, fromZero: bytes }));
      grid.append(cards.at(-1).card);
    }
  }

  function draw() {
    if (body.hidden) return;
    addFurtherCards();
    means.hidden = !loaded.some(({ lines }, i) => runs[i].kind === "recipe" && lines.loss?.step.some((step, at, steps) => step - (steps[at - 1] ?? step) > 1));
    const end = Math.max(1, ...runs.map((run) => run.total_steps), ...loaded.map(({ lines }) => lines.loss?.step.at(-1) ?? 0));
    const [min, max] = range ?? [0, end];
    for (const card of cards) {
      const lines = loaded.map(({ lines }) => (Object.hasOwn(lines, card.key) ? lines[card.key] : NO_LINE));
      if (!lines.some((line) => line.step.length)) {
        discard(card);
        const unevaluated = loaded.every((own) => own.none_held_out) ? NOTHING_HELD_OUT : "No evaluation so far.";
        fill(card.area, h("p.faint", card.heldOut ? unevaluated : "No value at these steps."));
        continue;
      }
      card.plot ??= newPlot(card, runs, zoom);
      card.plot.batch(() => {
        card.plot.setData(uPlot.join(lines.map((line) => columns(line, card))), false);
        card.plot.setScale("x", { min, max });
      });
      card.card.dataset.points = card.plot.data[0].length;
      read(card, runs);
    }
  }

  function rebuild() {
    cards.forEach(discard);
    draw();
  }

  const resize = new ResizeObserver(() => cards.forEach(({ plot, area }) => plot?.setSize(sizeOf(area))));
  resize.observe(grid);
  addEventListener("theme", rebuild, { signal });
  signal.addEventListener("abort", () => {
    resize.disconnect();
    cards.forEach(discard);
  });
  const settingsTable = runs.length > 1 ? differences(runs, signal) : null;
  return {
    element: h("div", notice, body, settingsTable?.element),
    update(latest) {
      runs = latest;
      settingsTable?.update();
      load();
    },
  };
}

function newCard(chart) {
  const [area, readout] = [h("div.area"), h("span.readout")];
  const caption = h("figcaption", h("span.name", { title: chart.title }, chart.title), readout);
  const card = h("figure.card", { "data-chart": chart.key, "data-small": chart.small }, caption, area);
  return { ...chart, area, readout, card, plot: null };
}

function waiting(run) {
  if (run.kind !== "recipe") return empty("No metrics", `Only recipes report them. The Logs tab has what this ${run.kind} printed.`);
  if (atRest(run)) return empty("No step was logged", "The run stopped before its first logging_steps. The Logs tab may say why.");
  return empty("Waiting for the first logged step", run.phase);
}

const sizeOf = (area) => ({ width: area.clientWidth, height: area.clientHeight });
const css = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();

function discard(card) {
  card.plot?.destroy();
  card.plot = null;
}

/** Each run has three columns: its line, and the top and bottom of the raw values behind it. */
function columns({ step, mean, low, high }, card) {
  const smooth = settings.smooth && card.noisy && !low && mean.length > FEW_POINTS;
  const none = mean.map(() => null);
  const values = [smooth ? smoothed(mean) : mean, high ?? (smooth ? mean : none), low ?? none];
  return [step, ...values.map((column) => (settings.log && card.logarithmic ? column.map((v) => (v > 0 ? v : null)) : column))];
}

/** A centred mean, which unlike a running one does not lag behind a falling loss. */
function smoothed(values) {
  return values.map((_, i) => {
    const reach = Math.min(i, 1 + Math.ceil(values.length / 60));
    const near = values.slice(i - reach, i + reach + 1);
    return near.reduce((a, b) => a + b) / near.length;
  });
}

function newPlot(card, runs, zoom) {
  const colors = runs.map((_, i) => css(`--series-${i}`));
  const axis = { stroke: css("--faint"), font: `11px ${css("--sans")}`, ticks: { show: false }, grid: { stroke: css("--grid"), width: 1 } };
  const hidden = { spanGaps: true, points: { show: false } };
  const few = (plot, i) => plot.data[i].filter((v) => v != null).length <= FEW_POINTS;
  const log = settings.log && card.logarithmic;
  const fitted = (_, low, high) => (card.logarithmic && Math.max(-low, high) < ROUNDING ? [-1, 1] : uPlot.rangeNum(low, high, 0.1, true));
  card.area.replaceChildren();
  card.area.setAttribute("role", "img");
  card.area.setAttribute("aria-label", `${card.title} by step`);
  return new uPlot({
    ...sizeOf(card.area),
    padding: [8, 18, 0, 0],
    legend: { show: false },
    scales: {
      x: { time: false },
      y: log ? { distr: 3 } : card.fromZero ? { range: (_, low, high) => [0, high * 1.1 || 1] } : { range: fitted },
    },
    axes: [
      { ...axis, size: 26, space: 70, grid: { show: false }, values: (_, ticks) => tickLabels(ticks.map((v) => (Number.isInteger(v) ? v : null))) },
      { ...axis, ...(card.bytes ? BYTES_AXIS : { size: 58 }), values: (_, ticks) => (card.bytes ? ticks.map(gibibytes) : tickLabels(ticks)) },
    ],
    series: [{}, ...colors.flatMap((color) => [
      { stroke: color, width: 2, spanGaps: true, points: { show: few, size: 6, fill: color } },
      { ...hidden, stroke: color + "40", width: 1 },
      { ...hidden, stroke: color + "40", width: 1 },
    ])],
    bands: colors.map((color, i) => ({ series: [3 * i + 2, 3 * i + 3], fill: color + "22" })),
    cursor: {
      y: false,
      sync: { key: "steps" },
      drag: { setScale: false },
      points: { size: (_, i) => (i % 3 === 1 ? 7 : 0), width: 0 },
      dataIdx: (plot, i, at) => nearest(plot.data[i], at),
      bind: { dblclick: () => () => zoom(null) },
    },
    hooks: {
      setCursor: [() => card.plot && read(card, runs)],
      setSelect: [(plot) => {
        const { left, width } = plot.select;
        plot.setSelect({ width: 0, height: 0 }, false);
        if (width > 4 && plot.cursor.event) zoom([Math.floor(plot.posToVal(left, "x")), Math.ceil(plot.posToVal(left + width, "x"))]);
      }],
    },
  }, [[], ...colors.flatMap(() => [[], [], []])], card.area);
}

/** Runs log at different steps, so a run's value at the cursor is its closest one. */
function nearest(values, at) {
  for (let away = 0; away < values.length; away++) {
    if (values[at - away] != null) return at - away;
    if (values[at + away] != null) return at + away;
  }
  return at;
}

/** The caption has the values under the cursor, or else the last ones. A value from another step names it. */
function read({ plot, readout, bytes }, runs) {
  const pointed = plot.cursor.idx;
  const at = pointed ?? plot.data[0].length - 1;
  const value = (run, i) => {
    const [line, top, bottom] = plot.data.slice(3 * i + 1);
    const near = nearest(line, at);
    // Behind a smoothed line there is no band, only the value that was logged.
    const logged = bottom[near] == null ? top[near] : null;
    const hasValue = (v) => v != null;
    const isWithin = pointed == null || (line.findIndex(hasValue) <= at && at <= line.findLastIndex(hasValue));
    const text = (bytes ? gibibytes : number)(isWithin ? (logged ?? line[near]) : null);
    const elsewhere = pointed != null && isWithin && near !== at && ` at ${count(plot.data[0][near])}`;
    return h("span", { "--color": colorOf(i), title: run.name }, text, elsewhere);
  };
  fill(readout, pointed != null && h("span.faint", `step ${count(plot.data[0][at])}`), runs.map(value));
}
