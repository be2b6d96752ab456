// A run's newest output, of all ranks or of one.

import { lines, pathOf } from "./api.js";
import { failed, fill, h } from "./dom.js";
import { atRest, command, number, plural } from "./format.js";

const MOST_LINES = 2000;
const TROUBLE = /error|exception|traceback|fatal|killed/i;
const ESCAPES = /\x1b\[[0-9;?]*[A-Za-z]/g;

/** An event's JSON becomes `kind name=value ...`. Colour codes are dropped. */
function readable(text) {
  try {
    const { tutti, event, time, ...fields } = JSON.parse(text);
    const word = (value) => (typeof value === "number" && !Number.isInteger(value) ? number(value) : JSON.stringify(value));
    if (tutti && event) return [event, ...Object.entries(fields).map(([name, value]) => `${name}=${word(value)}`)].join("  ");
  } catch {
    // Most lines are not JSON.
  }
  return text.replace(ESCAPES, "");
}

export function logs([run], signal) {
  const streams = new Set();
  let reading = null;
  let skipped = 0;
  // Set when there is reason to read again: the run is resumed, or the connection was lost.
  let again = () => false;

  const [box, note, problem] = [h("div.card.log", { tabindex: 0, role: "log", "aria-live": "off", "aria-label": "Output" }), h("span.faint.last"), h("div")];
  const picker = h("select", { "aria-label": "Rank", onchange: read }, h("option", { value: "" }, "All ranks"));
  const search = h("input", { type: "search", placeholder: "Find in these lines", "aria-label": "Find in these lines", oninput: () => [...box.children].forEach(sift) });

  function sift(line) {
    line.hidden = !line.textContent.toLowerCase().includes(search.value.toLowerCase());
    return line;
  }

  function addStreams(names) {
    const chosen = picker.value;
    names.forEach((name) => streams.add(name));
    const sorted = [...streams].sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
    fill(picker, h("option", { value: "" }, "All ranks"), sorted.map((name) => h("option", { value: name }, name)));
    picker.value = chosen;
  }

  function take(batch) {
    if (batch.streams) addStreams(batch.streams);
    const following = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
    const line = ([stream, text]) => sift(h("div", { "data-trouble": TROUBLE.test(text) }, h("span", stream), h("samp", readable(text))));
    box.append(...(batch.lines ?? []).map(line));
    skipped += batch.skipped;
    for (let extra = box.childElementCount - MOST_LINES; extra > 0; extra--, skipped++) box.firstChild.remove();
    if (following) box.scrollTop = box.scrollHeight;
    box.dataset.none = batch.ended ? "Nothing was printed." : "Nothing has been printed yet.";
    note.textContent = skipped ? `${plural(skipped, "earlier line")}: ${command("logs", run)}` : "";
    if (batch.problem) throw new Error(batch.problem);
  }

  async function read() {
    reading?.abort();
    const own = (reading = new AbortController());
    again = () => false;
    try {
      let first = true;
      const path = `${pathOf(run, "logs")}?stream=${encodeURIComponent(picker.value)}`;
      for await (const text of lines(path, { signal: AbortSignal.any([signal, own.signal]) })) {
        if (first) {
          [first, skipped] = [false, 0];
          box.replaceChildren();
          fill(problem);
        }
        take(JSON.parse(text));
      }
      const { attempt } = run;
      again = () => run.attempt !== attempt || !atRest(run);
    } catch (error) {
      if (own.signal.aborted) return;
      fill(problem, failed(error));
      again = () => true;
    }
  }

  read();
  return {
    element: h("div", h("div.toolbar", picker, search, note), problem, box),
    update([latest]) {
      run = latest;
      if (again()) read();
    },
  };
}
