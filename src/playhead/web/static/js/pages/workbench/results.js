// A run's replays as they come in: a list where there are several, and the chosen one in full.

import { fill, h } from "../../lib/dom.js";
import { counted, money, NOT_MEASURED } from "../../lib/format.js";
import { shortcut } from "../../lib/keys.js";
import { badge, notice } from "../../lib/ui.js";
import { comparisonView } from "./comparison.js";
import { splitView, verdict } from "./split.js";

export function resultsView(recipe, signal) {
  let [replays, chosen, split, leftOut] = [[], 0, null, 0];
  const summary = h("div", { class: "stack muted", role: "status", hidden: true });
  const list = h("div", { class: "panel workbench-list", role: "group", "aria-label": "Replays", hidden: true });
  const detail = h("div", { class: "stack" }, splitView({ old: recipe.answer }).element);

  function choose(number) {
    if (!replays[number]) return;
    replays[chosen].row.ariaPressed = "false";
    const replay = replays[(chosen = number)];
    replay.row.ariaPressed = "true";
    split = splitView(replay);
    fill(detail, split.element, replay.new && comparisonView(replay));
  }

  function update(number, changes) {
    const replay = Object.assign(replays[number], changes);
    const state = replay.new ? verdict(replay.new) : badge(replay.state);
    fill(replay.row, h("span", { class: "grow clip" }, replay.question || replay.old.id), verdict(replay.old), "→", state);
    if (number === chosen) choose(number);
  }

  function queued({ number, question, old }) {
    const row = h("button", { type: "button", "aria-pressed": "false", onclick: () => choose(number) });
    replays.push({ question, old, row, arrived: "" });
    list.append(row);
    list.hidden = replays.length < 2;
    update(number, { state: "waiting" });
  }

  function words({ number, text }) {
    if (replays[number].state === "waiting") update(number, { state: "streaming" });
    replays[number].arrived += text;
    if (number === chosen) split.append(text);
  }

  function waiting({ remark }) {
    fill(summary, remark && notice(remark, "warn")).hidden = !remark;
  }

  function ended({ calls, cost_usd: cost, stopped }) {
    replays.forEach((replay, number) => replay.new || update(number, { state: "stopped" }));
    const done = replays.filter((replay) => replay.new);
    const passes = (side) => done.filter((replay) => replay[side].passed).length;
    const spent = calls ? ` · ${counted(calls, "call")}${cost === null ? "" : ` · ${money(cost)}`}` : "";
    const isUnmeasured = done.some((replay) => replay.new.unmeasured);
    const tally = done.length > 0 && h("p", `${passes("new")} of ${done.length} ${isUnmeasured ? "well formed" : "passed"}, against ${passes("old")} as recorded${spent}`);
    const gaps = [done.length < replays.length && `${counted(replays.length - done.length, "replay")} did not finish.`, leftOut > 0 && `${counted(leftOut, "record")} left out.`].filter(Boolean);
    const caution = [stopped, ...gaps].filter(Boolean).join(" ");
    fill(summary, caution !== "" && notice(caution, "warn"), tally, isUnmeasured && h("p", NOT_MEASURED)).hidden = false;
  }

  /** Empties the view for a run that left out this many records. */
  function begin(without = 0) {
    [replays, chosen, leftOut] = [[], 0, without];
    fill(list).hidden = fill(summary).hidden = true;
    fill(detail, splitView({ old: recipe.answer }).element);
  }

  const handlers = { queued, words, waiting, ended, compared: (event) => update(event.number, event) };
  shortcut("j", "Next replay", () => choose(chosen + 1), signal);
  shortcut("k", "Previous replay", () => choose(chosen - 1), signal);
  return { element: h("div", { class: "stack" }, summary, list, detail), begin, take: (event) => handlers[event.type](event) };
}
