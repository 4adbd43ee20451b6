// One group: its rate beside the rest, its typical calls, and the way on to its calls, its cause and a case.

import { get, url } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { count, counted, percent, shortId } from "../../lib/format.js";
import { startExplain } from "../../lib/launch.js";
import { openCase } from "../../lib/record-actions.js";
import { badge, button, facts, moment } from "../../lib/ui.js";
import { thumbs } from "../../lib/votes.js";
import { findingLines } from "../finding/status.js";

const WAYS = {
  "feedback:down": "with a thumb down",
  "thread_feedback:down not:feedback:down": "in a thread with a thumb down",
  "failed:*": "that failed an evaluator",
  "outcome:error": "with an error",
  "outcome:interrupted": "interrupted",
};

const TONES = { confirmed: "accent", probable: "warn" };

const reviewPath = (filter) => url("/records", { filter, review: 1 });

/** A link to the calls that failed in one way. */
export const failedLink = ({ filter, records, terms }) => h("a", { href: reviewPath(filter) }, `${count(records)} ${WAYS[terms]}`);

/** A sentence whose parts in backticks are set as code. */
export function withCode(sentence) {
  const parts = sentence.split("`");
  return parts.length % 2 ? parts.map((part, at) => (at % 2 ? h("code", part) : part)) : sentence;
}

export function groupView(group, number, checks, signal) {
  const explained = h("div", { class: "stack", hidden: true });
  // The cause links to its own evidence.
  const load = async () => (await get("/api/triage/explanations", { filter: group.filter }, signal)).filter(({ id }) => id !== group.cause?.finding);
  load().then(
    (found) => {
      fill(explained, h("h3", "Experiments on calls in this group"), findingLines(found, load, signal)).hidden = !found.length;
    },
    (error) => (fill(explained, h("p", { class: "muted" }, `Its explanations cannot be listed. ${error.message}`)).hidden = false),
  );
  const figures = h("div", { class: "stack" }, rates(group), factsView(group));
  const examples = h("div", { class: "stack" }, h("h3", "Typical calls"), group.examples.map(exampleView));
  return h("section", { class: "panel group", "aria-label": `Group ${number}` },
    h("header", badge(String(number)), h("h2", withCode(group.summary))),
    h("div", { class: "body stack" }, group.cause && causeView(group.cause), h("div", { class: "group-columns" }, figures, examples), explained, actions(group, group.cause?.checks.length ? group.cause.checks : checks)));
}

function causeView({ verdict, summary, finding, next_commands, tested_at }) {
  return h("div", { class: "stack group-cause" },
    h("p", { class: "prose" }, badge(verdict, TONES[verdict]), " ", withCode(summary), finding && [" ", h("a", { href: `/experiments/${finding}` }, "The evidence")]),
    tested_at && h("p", { class: "muted" }, "Tested at ", moment(tested_at), "."),
    next_commands.length > 0 && h("pre", { class: "code" }, next_commands.join("\n")));
}

function rates({ rate, rest_rate }) {
  const line = (label, share, tone) => [h("span", { class: "muted" }, label), h("div", { class: `group-bar ${tone}` }, h("div", { style: { width: `${share * 100}%` } })), h("span", { class: "number" }, `${percent(share)} fail`)];
  return h("div", { class: "group-rates" }, line("This group", rate, "own"), line("The rest", rest_rate, ""));
}

function factsView({ filter, records, lists, began, ended, threads, failed, command, cause }) {
  const failures = lists.map((each) => h("div", failedLink(each)));
  return facts([
    ["Filter", h("code", filter)],
    ["Calls", [h("a", { href: url("/records", { filter }) }, `${count(records)} in all`), failures]],
    ["Threads", threads < failed && `The failures are in ${counted(threads, "thread")}`],
    ["Began", began && [moment(began), h("span", { class: "muted" }, ", your time")]],
    ["Ended", ended && moment(ended)],
    ["Command", !cause?.next_commands.length && h("code", command)],
  ]);
}

function exampleView({ id, question, answer, error, votes }) {
  const text = h("div",
    h("a", { class: "clip", href: `/records/${id}` }, question || shortId(id)),
    h("span", { class: `clip ${error ? "at-fault" : "muted"}`, title: error || answer }, error || answer),
    votes.comment && h("q", { class: "clip", title: votes.comment }, votes.comment));
  return h("div", { class: "group-example" }, text, thumbs(id, votes));
}

function actions({ filter, lists, examples, replay, subject, summary, cause }, checks) {
  const [most] = lists.toSorted((one, other) => other.records - one.records);
  const story = [summary, `The filter ${filter} selects the group.`, cause?.summary].filter(Boolean).join("\n");
  const test =
    replay
      ? h("a", { class: "button writes", href: `/records/${replay}/workbench`, "data-action": "test", title: "See whether the error recurs" }, "Replay")
      : button("Explain", () => startExplain(subject, { checks }), { class: "writes", "data-action": "test", title: "Find the cause of a typical failure" });
  return h("div", { class: "row group-actions" },
    h("a", { class: "button", href: reviewPath(most?.filter ?? filter) }, "Review the calls"),
    test,
    examples.length > 0 && button("Open a case", () => openCase(subject, { story, checks, finding: cause?.finding }), { class: "writes", "data-action": "case", title: "Keep a typical failure until it is fixed" }));
}
