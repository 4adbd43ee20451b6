// Keeps the first page up to date. New calls wait behind a button while rows are being read.

import { fill, h } from "../../lib/dom.js";
import { counted } from "../../lib/format.js";
import { shortcut } from "../../lib/keys.js";

const PERIOD_MS = 1500;
const POINTER_REST_MS = 3000;
const REST_PER_WORK = 5;

/** Gives the mark that says the list is live. */
export function follow({ load, show, table, signal }) {
  let [waiting, pointedAt] = [null, -Infinity];
  const state = h("span", { class: "live muted" }, "Live");
  const arrivals = h("button", { class: "primary arrivals", type: "button", hidden: true, onclick: reveal });

  function isBeingRead() {
    const selection = getSelection();
    const isSelected = !selection.isCollapsed && table.element.contains(selection.anchorNode);
    const isPointedAt = performance.now() - pointedAt < POINTER_REST_MS;
    return scrollY > 0 || isSelected || isPointedAt || table.element.contains(document.activeElement) || Boolean(document.querySelector(".review:not([hidden]), dialog[open]"));
  }

  function reveal() {
    if (arrivals.hidden) return;
    show(waiting);
    arrivals.hidden = true;
    scrollTo(0, 0);
  }

  // The whole page is asked for again: a long call is listed by its start, below newer ones, and scores come late.
  async function refresh() {
    waiting = await load();
    const added = waiting.rows.filter((row) => !table.has(row)).length;
    arrivals.hidden = !added || !isBeingRead();
    if (arrivals.hidden) show(waiting);
    else fill(arrivals, `Show ${added === waiting.rows.length ? "new calls" : counted(added, "new call")}`);
  }

  async function poll() {
    if (signal.aborted) return;
    const started = performance.now();
    const error = document.hidden ? null : await refresh().catch((failure) => failure);
    fill(state, error ? "Reconnecting…" : "Live").classList.toggle("stalled", Boolean(error));
    state.title = error?.message ?? "";
    // A slow search is repeated less often.
    setTimeout(poll, Math.max(PERIOD_MS, (performance.now() - started) * REST_PER_WORK));
  }

  table.element.addEventListener("pointermove", () => (pointedAt = performance.now()));
  shortcut(".", "Show the new calls", reveal, signal);
  setTimeout(poll, PERIOD_MS);
  return h("div", state, h("span", { role: "status" }, arrivals));
}
