// A line for each step and span: its place in the tree, and a bar for when it ran.

import { fill, h } from "../../lib/dom.js";
import { duration } from "../../lib/format.js";

const DEEPEST = 6;

export const KINDS = { handoff: "hand-off", retry: "retry", regenerates: "regenerated", subagent: "sub-agent", summary: "summary", guardrail: "guardrail" };

export function waterfall(atFault) {
  const [list, end] = [h("div", { class: "waterfall-lines" }), h("span", { class: "end" })];
  const axis = h("div", { class: "waterfall-line waterfall-axis muted" }, h("span"), h("span", "Step"), h("span", { class: "row" }, "0", end), h("span"));
  const element = h("nav", { class: "panel waterfall", "aria-label": "Steps over time" }, axis, list);
  const cuts = new Map();
  let [chosen, shown] = [0, null];

  function show(thread) {
    const { tree: steps, duration_ms: whole } = (shown = thread);
    const bar = (start, length, tone) => {
      const style = { "--start": start / (whole || 1), "--length": (length ?? 0) / (whole || 1) };
      return [h("span", { class: "waterfall-track" }, h("i", { class: tone, style })), h("span", { class: "number muted" }, duration(length))];
    };
    // The steps themselves are in the order of the Tab key, and j and k move through them.
    const line = (step, depth, classes, ...cells) =>
      h("a", { class: `waterfall-line ${classes}`, href: `?step=${step.number}`, "data-step": step.number, tabindex: -1, style: { "--depth": Math.min(depth, DEEPEST) } }, cells);
    const lines = steps.map((step) => {
      const { row } = step;
      const problem = row.outcome === "ok" ? cuts.get(row.id) : row.outcome;
      const isBlamed = atFault?.record === row.id;
      const words = [isBlamed && "at fault", problem, KINDS[step.kind]].filter(Boolean).join(" · ");
      const label = h("span", { class: "clip waterfall-label", title: row.error || row.answer }, words && h("b", { class: (problem || isBlamed) && "at-fault" }, `${words} `), row.error || row.answer || row.model);
      const spans = step.spans.map((span) =>
        line(step, step.depth + 1, "span", h("span"), h("span", { class: `clip waterfall-label ${span.failed ? "at-fault" : "muted"}` }, `${span.kind} ${span.name}`), bar(span.start_ms, span.duration_ms, span.failed ? "bad" : "tool")));
      return [line(step, step.depth, `step-line ${isBlamed ? "blamed" : ""}`, h("span", { class: "number muted" }, step.number), label, bar(step.start_ms, row.latency_ms, problem && "bad")), spans];
    });
    const top = element.scrollTop;
    fill(list, lines);
    fill(end, duration(whole));
    element.scrollTop = top;
    find(chosen)?.setAttribute("aria-current", "step");
  }

  const find = (number) => list.querySelector(`.step-line[data-step="${number}"]`);

  function mark(number) {
    find(chosen)?.removeAttribute("aria-current");
    const line = find((chosen = number));
    line?.setAttribute("aria-current", "step");
    // `scrollIntoView` would move the page as well.
    const offset = line ? line.offsetTop - element.scrollTop : axis.offsetHeight;
    if (offset < axis.offsetHeight || offset > element.clientHeight - axis.offsetHeight) element.scrollTop += offset - element.clientHeight / 2;
  }

  /** Only a step's content says that its answer was cut. */
  function markCut(contents) {
    const known = cuts.size;
    for (const { step, cut } of contents) if (cut) cuts.set(step.row.id, cut);
    if (cuts.size > known) show(shown);
  }

  return { element, show, mark, markCut };
}
