// The record's runs, which the server keeps. One is shown at a time, and is folded away if it tried another edit or other settings.

import { get, stream } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { counted, time } from "../../lib/format.js";
import { listRuns, refreshRunning, runEvents, stopRun } from "../../lib/running.js";
import { button, notice } from "../../lib/ui.js";
import { resultsView } from "./results.js";
import { splitView } from "./split.js";

const CUT_OFF = "The run was cut off, because Playhead stopped.";
const OTHER_SETTINGS = "The evaluators or routes have changed since this edit was replayed, so its result may no longer hold.";
const SCOPES = { session: "on its session", sample: "on a sample" };

/** `isCurrent(draft)` says whether a run tried what the editors hold, and `restore(draft)` puts it into them. */
export function runsView({ recipe, runs, isCurrent, restore, signal }) {
  const record = recipe.answer.id;
  const results = resultsView(recipe, signal);
  const listeners = [];
  const running = new Set();
  let [shown, isPeeking, reading] = [null, false, new AbortController()];
  let settings = recipe.settings_hash;
  const holds = (run) => isCurrent(run.about.draft) && run.about.settings_hash === settings;

  const picker = h("select", { "aria-label": "Run", onchange: () => show(runs.find((run) => run.id === picker.value)) });
  const history = h("div", { class: "field" }, h("span", "Run"), picker);
  const peek = button("", () => ((isPeeking = !isPeeking), draw()));
  const said = h("span", { class: "grow" });
  const restorer = button("Restore that edit", () => restore(shown.about.draft));
  const stale = notice(h("div", { class: "row", role: "status" }, said, peek, restorer), "warn");
  const untried = splitView({ old: recipe.answer }).element;
  const answers = h("div");

  function draw() {
    const isStale = Boolean(shown) && !holds(shown);
    isPeeking &&= isStale;
    stale.hidden = !isStale;
    restorer.hidden = !isStale || isCurrent(shown.about.draft);
    const otherEdit = isPeeking ? "This result is for another edit, not for what is in the editor." : "What is in the editor has not been replayed. The last result was for another edit or check.";
    fill(said, restorer.hidden ? OTHER_SETTINGS : otherEdit);
    fill(peek, isPeeking ? "Hide its result" : "Show its result");
    const wanted = isStale && !isPeeking ? untried : results.element;
    if (!answers.contains(wanted)) fill(answers, wanted);
    fill(picker, runs.map((run) => h("option", { value: run.id, selected: run.id === shown?.id }, `${time(run.started_at)} · ${describe(run.about)}`)));
    history.hidden = !runs.length;
    for (const listener of listeners) listener();
  }

  /** Goes to a run of what the editors hold, if there is one. */
  function match() {
    const fitting = [shown, ...runs].find((run) => run && holds(run)) ?? runs.find((run) => isCurrent(run.about.draft)) ?? shown ?? runs[0];
    isPeeking = false;
    if (fitting && fitting !== shown && !running.size) show(fitting, null, false);
    else draw();
  }

  async function show(run, live, isChosen = true) {
    reading.abort();
    const mine = AbortSignal.any([signal, (reading = new AbortController()).signal]);
    [shown, isPeeking] = [run, isChosen];
    running.clear();
    const markRunning = () => running.has(run.id) || (running.add(run.id), draw());
    const follow = async (events) => {
      let isFirst = true;
      for await (const event of events) {
        if (mine.aborted) return true;
        // What has been paid for stays in view for as long as the server is away.
        if (isFirst) results.begin(run.about.left_out);
        isFirst = false;
        run.isAnswered ||= event.type === "compared";
        results.take(event);
        if (event.type === "ended") return true;
      }
    };
    results.begin();
    if (live) markRunning();
    draw();
    try {
      // Only the connection that started a run has its words as they arrive. If that is lost, the server has the rest.
      const hasEnded = (live && (await follow(live).catch(() => false))) || (!mine.aborted && (await follow(runEvents(run.id, mine, markRunning))));
      if (!hasEnded && !mine.aborted) results.take({ type: "ended", stopped: CUT_OFF });
    } catch (error) {
      if (!mine.aborted) (results.begin(), results.take({ type: "ended", stopped: error.message }));
    }
    if (mine.aborted) return;
    running.delete(run.id);
    refreshRunning();
    draw();
  }

  async function start(body) {
    const events = stream(`/api/records/${record}/workbench/replay?keep=true`, body, signal);
    const { run } = (await events.next()).value;
    runs = [run, ...runs.filter((each) => each.id !== run.id)];
    settings = run.about.settings_hash;
    refreshRunning();
    show(run, events, false);
  }

  /** Takes in what happened elsewhere: runs that were started or erased, and new settings. */
  async function refresh() {
    const known = runs;
    const [found, today] = await Promise.all([listRuns("replay", record, signal), get(`/api/records/${record}/workbench`, {}, signal)]).catch(() => []);
    if (!found || runs !== known) return;
    runs = found.map((run) => known.find((each) => each.id === run.id) ?? run);
    settings = today.settings_hash;
    if (shown && !runs.includes(shown)) {
      reading.abort();
      running.clear();
      results.begin();
      [shown, isPeeking] = [null, false];
    }
    if (isPeeking) draw();
    else match();
  }

  addEventListener("focus", refresh, { signal });
  document.addEventListener("visibilitychange", () => document.hidden || refresh(), { signal });
  return {
    element: h("div", { class: "stack" }, history, stale, answers),
    start,
    match,
    stop: () => Promise.all([...running].map(stopRun)),
    isRunning: () => running.size > 0,
    holdsEdit: () => runs.some((run) => isCurrent(run.about.draft)),
    hasTried: () => runs.some((run) => run.isAnswered && holds(run)),
    onChange: (listener) => listeners.push(listener),
  };
}

function describe({ draft: { prompt, texts, removed, model, params, checks }, scope }) {
  const parts = new Set([...Object.keys(texts).map(Number), ...removed]).size;
  const settings = Object.entries(params).map(([name, value]) => `${name} ${JSON.stringify(value).slice(0, 20)}`);
  const changes = [prompt !== null && "edited prompt", parts > 0 && `${counted(parts, "part")} changed`, model, ...settings].filter(Boolean);
  return [changes.join(", ") || "as recorded", SCOPES[scope], checks.length > 0 && `to pass ${checks.join(" and ").slice(0, 60)}`].filter(Boolean).join(", ");
}
