// The record's runs, which the server keeps. One is shown at a time, and is folded away if it tried another edit.

import { stream } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { counted, time } from "../../lib/format.js";
import { listRuns, refreshRunning, runEvents, stopRun } from "../../lib/running.js";
import { button, field, notice } from "../../lib/ui.js";
import { resultsView } from "./results.js";
import { splitView } from "./split.js";

const CUT_OFF = "The run was cut off, because Playhead stopped.";

/** `isCurrent(draft)` says whether a run tried what the editors hold, and `restore(draft)` puts it into them. */
export function runsView({ recipe, runs, isCurrent, restore, signal }) {
  const record = recipe.answer.id;
  const results = resultsView(recipe, signal);
  const listeners = [];
  const running = new Set();
  let [shown, isPeeking, reading] = [null, false, new AbortController()];

  const picker = h("select", { onchange: () => show(runs.find((run) => run.id === picker.value)) });
  const history = field("Run", picker);
  const peek = button("", () => ((isPeeking = !isPeeking), draw()));
  const said = h("span", { class: "grow" }, "Not replayed as it stands. The last result was for another edit.");
  const stale = notice(h("div", { class: "row", role: "status" }, said, peek, button("Restore that edit", () => restore(shown.about.draft))), "warn");
  const untried = splitView({ old: recipe.answer }).element;

  function draw() {
    const isStale = Boolean(shown) && !isCurrent(shown.about.draft);
    isPeeking &&= isStale;
    stale.hidden = !isStale;
    fill(said, isPeeking ? "This result is for another edit, not for what is in the editor." : "What is in the editor has not been replayed. The last result was for another edit.");
    fill(peek, isPeeking ? "Hide its result" : "Show its result");
    results.element.hidden = isStale && !isPeeking;
    untried.hidden = !results.element.hidden;
    fill(picker, runs.map((run) => h("option", { value: run.id, selected: run.id === shown?.id }, `${time(run.started_at)} · ${describe(run.about.draft)}`)));
    history.hidden = runs.length < 2;
    for (const listener of listeners) listener();
  }

  /** Goes to a run of what the editors hold, if there is one. */
  function match() {
    const fitting = shown && isCurrent(shown.about.draft) ? shown : (runs.find((run) => isCurrent(run.about.draft)) ?? shown ?? runs[0]);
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
      results.begin(run.about.left_out);
      for await (const event of events) {
        if (mine.aborted) return true;
        results.take(event);
        if (event.type === "ended") return true;
      }
    };
    if (live) markRunning();
    draw();
    try {
      // Only the connection that started a run has its words as they arrive. If that is lost, the server has the rest.
      const hasEnded = (live && (await follow(live).catch(() => false))) || (!mine.aborted && (await follow(runEvents(run.id, mine, markRunning))));
      if (!hasEnded && !mine.aborted) results.take({ type: "ended", stopped: CUT_OFF });
    } catch (error) {
      if (!mine.aborted) results.take({ type: "ended", stopped: error.message });
    }
    if (mine.aborted) return;
    running.delete(run.id);
    refreshRunning();
    draw();
  }

  async function start(body) {
    const events = stream(`/api/records/${record}/workbench/replay?keep=true`, body, signal);
    const { run } = (await events.next()).value;
    runs.unshift(run);
    refreshRunning();
    show(run, events, false);
  }

  /** Takes in the runs that another tab has started. */
  async function refresh() {
    const found = document.hidden ? [] : await listRuns("replay", record, signal).catch(() => []);
    runs.unshift(...found.filter((run) => !runs.some((each) => each.id === run.id)));
    if (!isPeeking && !signal.aborted) match();
  }

  document.addEventListener("visibilitychange", refresh, { signal });
  return {
    element: h("div", { class: "stack" }, history, stale, results.element, untried),
    start,
    match,
    stop: () => Promise.all([...running].map(stopRun)),
    isRunning: () => running.size > 0,
    hasTried: () => runs.some((run) => isCurrent(run.about.draft)),
    onChange: (listener) => listeners.push(listener),
  };
}

function describe({ prompt, texts, removed, model, params }) {
  const parts = new Set([...Object.keys(texts).map(Number), ...removed]).size;
  const settings = Object.entries(params).map(([name, value]) => `${name} ${JSON.stringify(value).slice(0, 20)}`);
  return [prompt !== null && "edited prompt", parts > 0 && `${counted(parts, "part")} changed`, model, ...settings].filter(Boolean).join(", ") || "as recorded";
}
