// The address holds what is shown: #runs=local/a,local/b&tab=logs. A view is a function of the chosen runs that
// returns its element, and an update() that is called with their newest status.

import { answers } from "./answers.js";
import { get, idOf } from "./api.js";
import { charts } from "./charts.js";
import { config } from "./config.js";
import { MOST_COMPARED, byId, empty, fill, h, morph, swatch, withCode } from "./dom.js";
import { evaluation } from "./evaluation.js";
import { leading, when } from "./format.js";
import { runList } from "./list.js";
import { logs } from "./logs.js";
import { samples } from "./samples.js";
import { summary } from "./summary.js";
import { sweep } from "./sweep.js";
import { timeline } from "./timeline.js";

const POLL_MS = 1000;
const SILENCE_MS = 5000;
const TABS = {
  charts: { title: "Charts", view: charts, many: true },
  logs: { title: "Logs", view: logs },
  timeline: { title: "Timeline", view: timeline },
  config: { title: "Config", view: config, many: true },
  answers: { title: "Answers", view: answers },
  samples: { title: "Samples", view: samples },
  evaluation: { title: "Evaluation", view: evaluation },
  sweep: { title: "Sweep", view: sweep },
};

let runs = null;
let shown = null;
// Whether some runs could not be listed, and when the rest last were.
let isPartial = false;
let heardAt = null;
// Which of several runs a one-run view shows.
let front = "";

function route() {
  const query = new URLSearchParams(location.hash.slice(1));
  const tab = query.get("tab");
  const ids = [...new Set((query.get("runs") ?? "").split(",").filter(Boolean))];
  return { ids: ids.slice(0, MOST_COMPARED), tab: Object.hasOwn(TABS, tab) ? tab : "charts" };
}

function go(change, how = "pushState") {
  const { ids, tab } = { ...route(), ...change };
  history[how](null, "", `#runs=${ids.map((id) => encodeURIComponent(id).replace("%2F", "/"))}&tab=${tab}`);
  render();
}

const list = runList({
  open: (id) => go({ ids: [id] }),
  toggle(id) {
    const { ids } = route();
    go({ ids: ids.includes(id) && ids.length > 1 ? ids.filter((other) => other !== id) : [...ids, id] });
  },
});

function render() {
  if (!runs) return;
  const { ids, tab } = route();
  if (!ids.length && runs.length) return go({ ids: [idOf(runs[0])] }, "replaceState");
  const chosen = ids.map((id) => runs.find((run) => idOf(run) === id)).filter(Boolean);
  list.update(runs, chosen.map(idOf));
  document.title = [...chosen.map((run) => run.name), "tutti"].join(" · ");
  byId("run").hidden = !chosen.length;
  const absent = ids.filter((id) => !chosen.some((run) => idOf(run) === id));
  fill(byId("nothing"), chosen.length ? absent.length > 0 && h("p.callout", whyAbsent(absent)) : nothing(ids));
  if (!chosen.length) return close();
  morph(byId("summary"), summary(chosen));
  for (const button of byId("tabs").children) {
    button.setAttribute("aria-selected", button.dataset.tab === tab);
    button.tabIndex = button.dataset.tab === tab ? 0 : -1;
  }
  show(tab, chosen);
}

const whyAbsent = (ids) => `${ids.join(", ")} ${isPartial ? "cannot be read at present" : "was deleted, or is on another target"}.`;

function nothing(ids) {
  if (isPartial && !runs.length) return empty("The runs cannot be read", "This page keeps trying.");
  if (ids.length) return empty("No such run", `${whyAbsent(ids)} Choose a run from the list.`);
  return empty("No runs yet", "Start one, and it appears here as it trains.", "tutti init && tutti run recipe.yaml");
}

function close() {
  shown?.stop.abort();
  shown = null;
}

function show(tab, chosen) {
  const { view, many } = TABS[tab];
  const own = many ? chosen : [chosen.find((run) => idOf(run) === front) ?? chosen[0]];
  const key = JSON.stringify([tab, chosen.map(idOf), own.map((run) => idOf(run) + run.created + (view === charts ? leading(run).name : ""))]);
  if (shown?.key !== key) {
    close();
    revealTab(tab);
    const stop = new AbortController();
    shown = { key, stop, ...view(own, stop.signal) };
    byId("view").setAttribute("aria-labelledby", `tab-${tab}`);
    byId("view").replaceChildren(own.length < chosen.length ? chooser(chosen, own[0]) : "", shown.element);
  }
  shown.update?.(own);
}

/** On a narrow page the tabs scroll sideways. */
function revealTab(tab) {
  const [bar, own] = [byId("tabs"), byId(`tab-${tab}`)].map((element) => element.getBoundingClientRect());
  byId("tabs").scrollLeft += own.x + own.width / 2 - (bar.x + bar.width / 2);
}

function chooser(chosen, current) {
  const choose = (run) => () => {
    front = idOf(run);
    render();
    byId("view").querySelector('[aria-pressed="true"]').focus();
  };
  const button = (run, i) => h("button", { "aria-pressed": String(run === current), onclick: choose(run) }, swatch(i), run.name);
  return h("div.toolbar", chosen.map(button));
}

function complain(problem, isStale) {
  byId("problem").hidden = !problem;
  fill(byId("problem"), withCode(isStale && heardAt ? `${problem} What is shown is from ${when(heardAt)}.` : problem));
  document.body.toggleAttribute("data-stale", isStale);
}

async function poll() {
  const started = performance.now();
  if (!document.hidden || !runs) {
    // A process that is frozen keeps its connections, so the request neither ends nor fails.
    const silence = setTimeout(() => complain("tutti has not answered yet.", true), SILENCE_MS);
    try {
      const answer = await get("api/runs");
      runs = answer.runs.sort((a, b) => new Date(b.created) - new Date(a.created));
      [isPartial, heardAt] = [Boolean(answer.problem), new Date()];
      render();
      complain(answer.problem ?? "", false);
    } catch (error) {
      complain(error.message, true);
    }
    clearTimeout(silence);
  }
  // A slow cluster is asked less often.
  setTimeout(poll, Math.min(15 * POLL_MS, Math.max(POLL_MS, 3 * (performance.now() - started))));
}

function setUpTabs() {
  const names = Object.keys(TABS);
  const select = (tab) => {
    go({ tab });
    byId(`tab-${tab}`).focus();
  };
  const button = (tab) => h("button", { id: `tab-${tab}`, role: "tab", "data-tab": tab, onclick: () => go({ tab }) }, TABS[tab].title);
  byId("tabs").append(...names.map(button));
  byId("tabs").addEventListener("keydown", ({ key }) => {
    const step = { ArrowRight: 1, ArrowLeft: names.length - 1 }[key];
    if (step) select(names[(names.indexOf(route().tab) + step) % names.length]);
  });
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("[type=search], textarea, select")) return;
    if (event.key === "/") {
      event.preventDefault();
      byId("filter").focus();
    } else if (names[event.key - 1]) select(names[event.key - 1]);
  });
}

function setUpTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const apply = () => {
    const theme = localStorage.getItem("theme") ?? (system.matches ? "dark" : "light");
    document.documentElement.dataset.theme = theme;
    byId("theme").textContent = theme === "dark" ? "Light theme" : "Dark theme";
    dispatchEvent(new Event("theme"));
  };
  system.addEventListener("change", apply);
  byId("theme").addEventListener("click", () => {
    localStorage.setItem("theme", document.documentElement.dataset.theme === "dark" ? "light" : "dark");
    apply();
  });
  apply();
}

setUpTheme();
setUpTabs();
addEventListener("hashchange", render);
poll();
