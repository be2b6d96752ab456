// The completions that a GRPO run has sampled, with their rewards.

import { get, inTurn, pathOf } from "./api.js";
import { empty, failed, fill, h, morph, table } from "./dom.js";
import { count, number } from "./format.js";
import { rollout } from "./rollout.js";

export function samples([run], signal) {
  const [problem, groups] = [h("div"), h("div")];
  let [shown, latest] = [[], []];
  const show = () => {
    shown = latest;
    newer.style.visibility = "hidden";
    morph(groups, shown.length ? shown.map(group) : empty("No samples", "A GRPO run shows its completions and their rewards here."));
  };
  // New samples wait for a click, and the button keeps its room, so that nothing moves under the reader.
  const newer = h("button.newer", { onclick: show }, "Show newer samples");
  const load = inTurn(async () => {
    try {
      ({ events: latest } = await get(pathOf(run, "samples"), signal));
      fill(problem);
      if (!shown.length) show();
      else if (JSON.stringify(latest) !== JSON.stringify(shown)) newer.style.visibility = "visible";
    } catch (error) {
      fill(problem, failed(error));
    }
  });
  return { element: h("div", problem, newer, groups), update: load };
}

function group({ step, samples: { prompt, completions } }) {
  const names = Object.keys(completions[0].rewards);
  const parts = names.length > 1 ? names : [];
  const row = (own) => [own.turns || own.lost ? rollout(own) : h("span.sampled", own.text), number(own.reward), ...parts.map((name) => number(own.rewards[name])), number(own.advantage)];
  return h("section.samples",
    h("h2", `Step ${count(step)}`),
    h("p.sampled", prompt),
    completions.every((own) => own.advantage === 0) && h("p.callout", "These have the same reward, so they teach nothing."),
    table(["Completion", "Reward", ...parts, "Advantage"], completions.toSorted((a, b) => b.advantage - a.advantage).map(row)),
  );
}
