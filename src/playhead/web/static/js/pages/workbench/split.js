// The recorded answer and the new one, side by side and scrolling together.

import { h } from "../../lib/dom.js";
import { badge, folded, notice, recordLink, wordDiff } from "../../lib/ui.js";

const WITHOUT_WORDS = {
  idle: "Replay to see the new answer here.",
  waiting: "Waiting for the answer…",
  stopped: "No answer came before the run ended.",
};

export function verdict({ passed, error, unmeasured, scores }) {
  if (unmeasured) return badge("not measured");
  if (passed === null || (passed && !scores.length)) return badge("unscored");
  return passed ? badge("pass", "good") : badge(error ? "error" : "fail", "bad");
}

/** `append` adds words to an answer that is still arriving. */
export function splitView(replay) {
  const arriving = h("div", { class: "prose" }, replay.arrived);
  const waiting = !replay.arrived && h("p", { class: "muted" }, WITHOUT_WORDS[replay.state ?? "idle"]);
  const panes = [pane("Recorded", answer(replay, "old")), pane("New", replay.new ? answer(replay, "new") : [waiting, arriving])];
  scrollTogether(panes);
  const element = h("section", { class: "panel workbench-split" }, heading("Recorded", replay.old), heading("New", replay.new), panes);
  return { element, append: (text) => arriving.append(text) };
}

const pane = (title, content) => h("div", { class: "stack workbench-pane", role: "region", "aria-label": `${title} answer`, tabindex: 0 }, content);

function heading(title, side) {
  const recipe = side && h("span", { class: "grow clip muted" }, [side.model, side.version].filter(Boolean).join(" · "));
  return h("header", h("h2", title), side && [recordLink(side.id), recipe, verdict(side)]);
}

function answer(replay, which) {
  const { text, tool_calls: calls, error } = replay[which];
  return [
    error && notice(error, "bad"),
    text ? (replay.new ? wordDiff(replay.text, which) : folded(text)) : null,
    calls ? h("div", { class: "code mono" }, replay.new ? wordDiff(replay.tool_calls, which) : folded(calls)) : null,
    !(error || text || calls) && h("p", { class: "muted" }, "The answer has no text."),
  ];
}

/** By share of the way down, since the two differ in length. */
function scrollTogether(panes) {
  const room = (each) => each.scrollHeight - each.clientHeight;
  let led = null;
  for (const [leader, follower] of [panes, panes.toReversed()]) {
    leader.addEventListener("scroll", () => {
      const isEcho = led === leader;
      led = null;
      if (isEcho) return;
      const before = follower.scrollTop;
      follower.scrollTop = (leader.scrollTop / room(leader)) * room(follower);
      if (follower.scrollTop !== before) led = follower;
    });
  }
}
