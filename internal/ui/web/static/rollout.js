// A completion with tools, turn by turn.

import { h } from "./dom.js";

export function rollout({ turns = [], lost, overflowed }) {
  return h("div.rollout",
    h("ol", turns.map(turn)),
    overflowed && h("p.faint", "The last results left no room, so the model never saw them."),
    lost && h("p.callout.bad", `Lost, so it does not train: ${lost}`),
  );
}

function turn({ role, name, text, failed }) {
  if (role === "gap") return h("li.faint", text);
  const speaker = role === "tool" ? `${name}${failed ? " failed" : ""}` : "Model";
  return h(`li.${role === "tool" ? "result" : "written"}${failed ? ".failed" : ""}`, h("span.speaker", speaker), h("span.sampled", text));
}
