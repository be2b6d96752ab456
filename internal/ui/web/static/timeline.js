// What happened to a run, newest first.

import { get, inTurn, pathOf } from "./api.js";
import { failed, fill, h, morph, withCode } from "./dom.js";
import { count, number, plural, short, when } from "./format.js";

const cause = (e) => (e.reason ? `: ${e.reason}` : "") + (e.rank == null ? "" : ` on rank ${e.rank}`);

// Each gives a title, and lines under it.
const WORDS = {
  created: () => ["Created"],
  data: ({ data = {} }) => ["Data prepared", `${plural(data.rows, "row")}, ${plural(data.tokens, "token")}, of which ${count(data.trained_tokens)} train`],
  start: ({ step, setup }) => [
    step ? `Resumed from step ${count(step)}` : "Training started",
    setup && `${plural(setup.ranks, "rank")} on ${setup.device} (${setup.strategy}), batch of ${count(setup.global_batch)}, ` +
      `${short(setup.trained_parameters)} of ${short(setup.parameters)} parameters train`,
  ],
  checkpoint: (e) => [`Checkpoint at step ${count(e.step)}`, e.path],
  restart: (e) => [`Restarted${e.step ? ` at step ${count(e.step)}` : ""}${cause(e)}`, e.message, e.hint],
  failure: (e) => [`Failed${cause(e)}`, e.message, e.hint],
  notice: (e) => ["Notice", e.message],
  suspended: (e) => [`Suspended at step ${count(e.step)}`],
  succeeded: () => ["Succeeded"],
  done: ({ step, summary }) => [`Finished at step ${count(step)}`, summary?.eval_loss_after != null && `Held-out loss ${number(summary.eval_loss_after)}`],
};

function entry(event) {
  const [title, ...details] = WORDS[event.event](event);
  return h("li", { "data-kind": event.event },
    h("div", h("b", title), details.map((detail) => detail && h("p", withCode(detail)))),
    event.time > 0 && h("time.faint", when(event.time * 1000)),
  );
}

/** The status knows how the run began and how it stands, which the trainer cannot report. */
function framed(run, events) {
  const seconds = (time) => (time ? new Date(time) / 1000 : 0);
  const time = seconds(run.finished);
  return [
    { event: "created", time: seconds(run.created) },
    // A rank's failure may have been retried. The state that a resume has ended is one in which the run stood.
    ...events
      .filter((event) => event.event !== "failure")
      .map((event) => (event.event === "resume" ? { ...event, event: event.state === "Failed" ? "failure" : "suspended" } : event))
      .filter((event) => Object.hasOwn(WORDS, event.event)),
    run.state === "Failed" && { event: "failure", time, ...run.failure },
    run.state === "Suspended" && { event: "suspended", time, step: run.step },
    run.state === "Succeeded" && run.kind !== "recipe" && { event: "succeeded", time },
  ].filter(Boolean);
}

export function timeline([run], signal) {
  const element = h("div");
  const load = inTurn(async () => {
    try {
      const { events, left_out: leftOut } = await get(pathOf(run, "timeline"), signal);
      const list = h("ol.card.timeline", framed(run, events).reverse().map(entry));
      morph(element, list, leftOut > 0 && h("p.faint", `${plural(leftOut, "early event")} left out.`));
    } catch (error) {
      fill(element, failed(error));
    }
  });
  return {
    element,
    update([latest]) {
      run = latest;
      load();
    },
  };
}
