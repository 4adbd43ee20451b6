// The top of a record's page: what it is, what can be done with it, and what went wrong.

import { mayWrite } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { about, duration, money, score, shortId } from "../../lib/format.js";
import { shortcut } from "../../lib/keys.js";
import { startExplain } from "../../lib/launch.js";
import { recordActions } from "../../lib/record-actions.js";
import { stepPath } from "../../lib/threads.js";
import { badge, button, copy, moment, notice, notMeasured, outcome, recordLink } from "../../lib/ui.js";
import { thumbs } from "../../lib/votes.js";

export function header({ record, votes }, onChange, signal) {
  const title = h(
    "div",
    { class: "row" },
    h("h1", "Record ", h("span", { class: "record-id", title: record.id }, shortId(record.id))),
    outcome(record),
    record.kind === "internal" && badge("made by Playhead"),
    record.source?.rebuilt && badge("rebuilt", "warn"),
    record.replay_of && h("span", { class: "muted" }, "replay of ", recordLink(record.replay_of)),
    threadLink(record, signal),
    button("Copy id", () => copy(record.id, "The id"), { class: "quiet" }),
  );
  const actions = h("div", { class: "row" }, thumbs(record.id, votes), record.capture === "everything" && mayWrite() && experiments(record, signal), recordActions(record, onChange));
  return h("header", { class: "record-head" }, title, actions, figures(record));
}

export function warnings(view) {
  const { record, caveat, history, cause, early_end, reasons } = view;
  const notes = [early_end && [h("p", early_end), reasonList(reasons)], failover(record), caveat, history, ...record.notes, record.masked && "A credential in this call was masked before it was stored."];
  return [cause && failure(view), notes.filter(Boolean).map((note) => notice(note, "warn"))];
}

function threadLink(record, signal) {
  const link = h("a", { href: stepPath(record.id) }, "Show in its thread");
  shortcut("t", "Show this step in its thread", () => link.click(), signal);
  return link;
}

function experiments(record, signal) {
  const replay = h("a", { class: "button primary", href: `/records/${record.id}/workbench` }, "Replay");
  const explain = button("Explain", () => startExplain(record.id, { says: selectedInAnswer() }));
  shortcut("r", "Replay in the workbench", () => replay.click(), signal);
  shortcut("e", "Explain this record", () => explain.click(), signal);
  return [replay, explain];
}

/** What is selected of the answer's own words, without the labels around them. */
function selectedInAnswer() {
  const selection = getSelection();
  if (selection.isCollapsed) return "";
  const chosen = selection.getRangeAt(0);
  const pieces = [...document.querySelectorAll(".message.answer :is(.prose, pre)")].filter((each) => chosen.intersectsNode(each)).map((each) => {
    const range = new Range();
    range.selectNodeContents(each);
    if (each.contains(chosen.startContainer)) range.setStart(chosen.startContainer, chosen.startOffset);
    if (each.contains(chosen.endContainer)) range.setEnd(chosen.endContainer, chosen.endOffset);
    return range.toString();
  });
  return pieces.join("").trim();
}

function figures({ created_at, execution, timing, usage, cost, evaluation }) {
  const failing = evaluation.scores.some(({ passed }) => passed === false);
  const pairs = [
    ["Time", moment(created_at)],
    ["Model", execution.served_model ?? execution.resolved_model ?? execution.provider],
    ["Latency", duration(timing.latency_ms)],
    ["Cost", about(money(cost.usd), usage.estimated && usage.input_tokens !== null)],
    ["Score", evaluation.unmeasured ? notMeasured() : h("span", { class: failing && "failing" }, score(evaluation.reliability_score))],
  ];
  return h("dl", { class: "record-figures" }, pairs.map(([name, value]) => h("div", h("dt", name), h("dd", { class: "clip" }, value))));
}

const reasonList = (reasons) => reasons.map(([name, text]) => h("p", { class: "prose reason" }, h("code", { class: "muted" }, `${name}: `), text));

/** Says so if other targets were tried before the one whose reply this is. */
function failover({ execution: { attempts }, outcome }) {
  if (attempts.length < 2) return null;
  const target = ({ provider, model }) => [provider, model].filter(Boolean).join("/");
  const ending = ({ status, error_code }) => [status, error_code].filter(Boolean).join(" ") || "no reply";
  const failed = attempts.slice(0, -1).map((each) => `${target(each)} (${ending(each)})`);
  return `This call failed over. After ${new Intl.ListFormat("en").format(failed)}, ${target(attempts.at(-1))} ${outcome === "ok" ? "answered" : "was tried last"}.`;
}

function failure({ record, cause, advice, reasons, retry_after_s: wait }) {
  const content = [
    h("p", { class: "prose" }, record.error_code && h("b", record.error_code, ": "), cause),
    reasonList(reasons),
    wait !== null && h("p", { class: "advice" }, `The provider asked the caller to wait ${duration(wait * 1000)} before a retry.`),
    Object.entries(advice).map(([name, text]) => h("p", { class: "advice" }, text, " ", h("code", { class: "muted" }, name))),
  ];
  return notice(content, record.outcome === "cancelled" ? "warn" : "bad");
}
