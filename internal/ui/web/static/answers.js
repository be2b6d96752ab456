// One prompt, answered by the base model and by the tuned one.

import { get, idOf, inTurn, lines, pathOf } from "./api.js";
import { empty, failed, fill, h } from "./dom.js";
import { command } from "./format.js";

const LOOK_EVERY_MS = 3000;

// The views by run, so that answers and a typed prompt outlast a look at another tab.
const views = new Map();

export function answers([run]) {
  const key = idOf(run) + run.created + run.state;
  if (!views.has(key)) views.set(key, newView(run));
  return views.get(key);
}

function newView(run) {
  const [notice, results] = [h("div"), h("div")];
  let models = [];
  let checkpoint = "";
  let asking = null;
  let looked = -Infinity;

  const prompt = h("textarea", { rows: 2, placeholder: "Ask the model before and after training", "aria-label": "Prompt" }, run.summary?.prompt);
  const form = h("form.ask", { hidden: true, onsubmit: submit }, prompt, h("button.primary", "Ask"));
  prompt.addEventListener("keydown", (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && submit(event));

  function submit(event) {
    event.preventDefault();
    if (!prompt.value.trim()) return;
    asking?.abort();
    asking = new AbortController();
    const [tuned, base] = [h("output"), h("output")];
    results.prepend(pair(prompt.value, base, tuned, checkpoint && `checkpoint ${checkpoint}`));
    const stop = asking.signal;
    ask(run, models[0], prompt.value, tuned, stop);
    if (models[1]) ask(run, models[1], prompt.value, base, stop);
    else base.append(h("span.faint", "This server has no base model."));
  }

  const { prompt: sample, answer_before: before, answer_after: after } = run.summary ?? {};
  if (sample) results.append(pair(sample, h("output", before), h("output", after), "saved by the run"));

  const look = inTurn(async () => {
    if (performance.now() - looked < LOOK_EVERY_MS) return;
    looked = performance.now();
    try {
      ({ models, checkpoint } = await get(pathOf(run, "endpoint")));
      fill(notice, !models.length && unserved(run));
    } catch (error) {
      models = [];
      fill(notice, failed(error));
    }
    form.hidden = !models.length;
  });
  return {
    element: h("div", notice, form, results),
    update([latest]) {
      run = latest;
      look();
    },
  };
}

function unserved(run) {
  if (run.kind !== "recipe") return empty("No model", `This run is a ${run.kind}, so tutti does not know what it made.`);
  if (run.state !== "Succeeded") {
    const step = /checkpoint-(\d+)\/?$/.exec(run.checkpoint ?? "")?.[1];
    if (!step) return empty("No model yet", "Once the run has a checkpoint, serve it to compare its answers with the base model's.");
    return empty("No model yet", "Serve the run when it has succeeded, or its last checkpoint now, to compare its answers with the base model's.", `${command("serve", run)} --checkpoint ${step}`);
  }
  return empty("Serve this run to ask it", "Its answers then appear here, beside the base model's.", command("serve", run));
}

function pair(prompt, base, tuned, remark) {
  return h("article.pair",
    h("h2", prompt, remark && h("span.faint", remark)),
    h("div.card", { "data-side": "base" }, h("h3", "Base"), base),
    h("div.card", { "data-side": "tuned" }, h("h3", "Tuned"), tuned),
  );
}

async function ask(run, model, prompt, output, signal) {
  output.setAttribute("aria-busy", "true");
  let ended = false;
  try {
    for await (const line of lines(pathOf(run, "ask"), { method: "POST", body: JSON.stringify({ model, prompt }), signal })) {
      ended ||= line.trim() === "data: [DONE]";
      if (!line.startsWith("data: {")) continue;
      const { choices, error } = JSON.parse(line.slice("data: ".length));
      if (error) throw new Error(error.message ?? error);
      ended ||= Boolean(choices[0]?.finish_reason);
      const text = choices[0]?.delta?.content ?? "";
      output.append(output.textContent ? text : text.trimStart());
      if (choices[0]?.finish_reason === "length") output.append(h("span.faint", " … cut at the length limit"));
    }
    if (!ended) throw new Error("The model's server went away, or fell silent, before this answer was finished.");
  } catch (error) {
    output.append(signal.aborted ? h("span.faint", " … stopped") : failed(error));
  }
  output.removeAttribute("aria-busy");
}
