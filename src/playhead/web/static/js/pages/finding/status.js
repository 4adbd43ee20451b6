// What the list of experiments and the page of one have in common.

import { isConnected, onDisconnect, onReconnect } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { badge } from "../../lib/ui.js";

const TONES = { running: "accent", interrupted: "warn", failed: "bad", worse: "bad", better: "good", changed: "accent", step: "accent", inconclusive: "warn" };

export const verdict = (word) => badge(word, TONES[word]);
/** With the server away, nobody can say whether a run goes on. */
export const isUnknown = (finding) => finding.status === "running" && !isConnected();
export const status = (finding) => verdict(isUnknown(finding) ? "unknown" : finding.status === "done" ? finding.verdict : finding.status);

const findingLine = (finding) =>
  h("p", { class: "prose" }, status(finding), " ", h("a", { href: `/experiments/${finding.id}` }, finding.status === "running" ? "Under way…" : finding.summary));

/** A line for each finding, kept up to date while any of them runs. */
export function findingLines(first, load, signal) {
  const element = h("div", { class: "stack" });
  const pause = (findings) => findings.some((finding) => finding.status === "running") && 1500;
  watch(first, { load, pause, signal, draw: (findings) => redraw(element, findings.map(findingLine)) });
  return element;
}

/** Draws `first`, then whatever `load` gives that differs, until `signal` fires, and again as the server goes or returns. `pause(value)` is in ms, or false to end. */
export async function watch(first, { load, draw, pause, signal }) {
  let shown = first;
  draw(shown);
  for (const on of [onDisconnect, onReconnect]) on(() => pause(shown) && draw(shown), signal);
  while (pause(shown)) {
    await new Promise((resolve) => setTimeout(resolve, pause(shown)));
    if (signal.aborted) return;
    // A server that restarts is back by a later round.
    const latest = await load().catch(() => shown);
    if (JSON.stringify(latest) !== JSON.stringify(shown)) draw((shown = latest));
  }
}

/** Redraws a part of the page, keeping the keyboard's focus on the same link. */
export function redraw(element, content) {
  const focused = element.contains(document.activeElement) && document.activeElement.getAttribute("href");
  element.replaceChildren(...content.filter(Boolean));
  if (focused) element.querySelector(`a[href="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}
