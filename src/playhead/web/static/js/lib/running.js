// Whatever is spending money, wherever it was started: the notice on every page, and the events of a run.

import { get, isConnected, onReconnect, pause, post } from "./api.js";
import { fill, h } from "./dom.js";
import { count, counted, money } from "./format.js";
import { button } from "./ui.js";

const [BUSY_MS, IDLE_MS, EVENTS_MS] = [1000, 2500, 250];
const TITLES = {
  alert: "Diagnosing an alert",
  explain: "Explaining",
  fork: "Forking a run",
  impact: "Measuring impact",
  replay: "Replaying",
  score: "Scoring",
  test: "Testing fixtures",
  triage: "Testing groups",
};

const bar = document.getElementById("running");
const lines = new Map();
let waiting = new AbortController();

/** Call it after starting something, so that the notice does not wait for its next look. */
export const refreshRunning = () => waiting.abort();

export const stopRun = (id) => post(`/api/running/${id}/stop`).finally(refreshRunning);

/** The runs that were started from a page about this subject, newest first. */
export const listRuns = (kind, subject, signal) => get("/api/runs", { kind, subject }, signal);

/** Each event of a run from its start, until it has ended. It waits for a server that is down. */
export async function* runEvents(id, signal, whileRunning = () => {}) {
  for (let offset = 0; ; await pause(isConnected() ? EVENTS_MS : BUSY_MS, signal)) {
    signal?.throwIfAborted();
    const found = await get(`/api/runs/${encodeURIComponent(id)}`, { offset }, signal).catch((error) => {
      if (error.status !== 0) throw error;
    });
    if (!found) continue;
    yield* found.events;
    if (!found.running) return;
    whileRunning();
    offset = found.offset;
  }
}

export async function showRunning() {
  document.addEventListener("visibilitychange", refreshRunning);
  onReconnect(refreshRunning);
  for (;;) {
    waiting = new AbortController();
    if (!document.hidden) draw(await get("/api/running").catch(() => []));
    await pause(lines.size || !isConnected() ? BUSY_MS : IDLE_MS, waiting.signal);
  }
}

function draw(running) {
  for (const [id, { element }] of lines) {
    if (running.some((work) => work.id === id)) continue;
    if (element.contains(document.activeElement)) document.getElementById("page").focus({ preventScroll: true });
    element.remove();
    lines.delete(id);
  }
  for (const work of running) {
    if (!lines.has(work.id)) bar.append(lines.set(work.id, line(work)).get(work.id).element);
    lines.get(work.id).show(work);
  }
  bar.hidden = !lines.size;
}

/** Made once, so that Stop keeps the focus while the figures change. */
function line({ id, kind }) {
  const title = TITLES[kind] ?? "Running an experiment";
  const [name, figures] = [h("a", title), h("span", { class: "grow" })];
  const stop = button("Stop", () => stopRun(id), { class: "writes", "aria-label": `Stop ${title.toLowerCase()}` });
  const show = ({ page, calls, max_calls, cost_usd, max_cost_usd, waiting, stopping }) => {
    if (page) name.setAttribute("href", page);
    const made = max_calls === null ? counted(calls, "call") : `${count(calls)} of at most ${counted(max_calls, "call")}`;
    const spent = cost_usd === null ? "cost unknown" : money(cost_usd) + (max_cost_usd === null ? "" : ` of ${money(max_cost_usd)}`);
    fill(figures, [made, spent, stopping ? "stopping…" : waiting && "the provider is slow"].filter(Boolean).join(" · "));
  };
  return { element: h("div", { class: "row" }, name, figures, stop), show };
}
