// The top of a record's page: what it is, what can be done with it, and what went wrong.

import { h } from "../../lib/dom.js";
import { duration, money, score, shortId } from "../../lib/format.js";
import { shortcut } from "../../lib/keys.js";
import { startExplain } from "../../lib/launch.js";
import { recordActions } from "../../lib/record-actions.js";
import { badge, button, copy, moment, notice, outcome, recordLink } from "../../lib/ui.js";

const ENDINGS = {
  error: "The call failed.",
  interrupted: "The provider's stream broke off before its end.",
  cancelled: "The caller left before the end.",
};
const ADVICE = {
  do_not_retry: "The application should not retry.",
  retry_with_backoff: "The application may retry after a pause, and wait longer each time.",
  retry_if_idempotent: "The application may retry, if making the call twice does no harm.",
  do_not_replay_fix_key_source: "Do not replay it until the key is mended.",
  do_not_replay_account_state: "Do not replay it until the account has credit or quota again.",
  replay_with_small_fixture_and_backoff: "Replay it sparingly, after a pause: it met a rate limit.",
  replay_if_idempotent: "You can replay it, if making the call twice does no harm.",
  inspect_client_side_failure: "No reply came. Check the network, the address and the timeout before a replay.",
  inspect_before_replay: "Look for the cause before a replay, which may well end the same way.",
};

export function header(record, onChange, signal) {
  const replay = h("a", { class: "button primary", href: `/records/${record.id}/workbench` }, "Replay");
  const explain = button("Explain", () => startExplain(record.id));
  shortcut("r", "Replay in the workbench", () => replay.click(), signal);
  shortcut("e", "Explain this record", () => explain.click(), signal);
  const title = h(
    "div",
    { class: "row" },
    h("h1", "Record ", h("span", { class: "record-id", title: record.id }, shortId(record.id))),
    outcome(record),
    record.kind === "internal" && badge("made by Playhead"),
    record.replay_of && h("span", { class: "muted" }, "replay of ", recordLink(record.replay_of)),
    button("Copy id", () => copy(record.id, "The id"), { class: "quiet" }),
  );
  const actions = h("div", { class: "row" }, replay, explain, recordActions(record, onChange));
  return h("header", { class: "record-head" }, title, actions, figures(record));
}

export function warnings(record) {
  const notes = [...record.notes, record.masked && "A credential in this call was masked before it was stored."];
  return [record.outcome !== "ok" && failure(record), notes.filter(Boolean).map((note) => notice(note, "warn"))];
}

function figures({ created_at, execution, timing, cost, evaluation }) {
  const failing = evaluation.scores.some(({ passed }) => passed === false);
  const pairs = [
    ["Time", moment(created_at)],
    ["Model", execution.served_model ?? execution.resolved_model ?? execution.provider],
    ["Latency", duration(timing.latency_ms)],
    ["Cost", money(cost.usd)],
    ["Score", h("span", { class: failing && "failing" }, score(evaluation.reliability_score))],
  ];
  return h("dl", { class: "record-figures" }, pairs.map(([name, value]) => h("div", h("dt", name), h("dd", { class: "clip" }, value))));
}

function failure(record) {
  const advice = [record.retry_class, record.replay_class].filter(Boolean);
  const content = [
    h("p", { class: "prose" }, record.error_code && h("b", record.error_code, ": "), record.error_message ?? ENDINGS[record.outcome]),
    advice.map((name) => h("p", { class: "advice" }, ADVICE[name], " ", h("code", { class: "muted" }, name))),
  ];
  return notice(content, record.outcome === "cancelled" ? "warn" : "bad");
}
