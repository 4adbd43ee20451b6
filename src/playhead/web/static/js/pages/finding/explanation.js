// What `explain` found: the changes or passages at fault, the arms that show it, and an answer of each kind.

import { url } from "../../lib/api.js";
import { messageView } from "../../lib/conversation.js";
import { h } from "../../lib/dom.js";
import { count, NOT_MEASURED, percent } from "../../lib/format.js";
import { triggerQuote, workbenchLink } from "../../lib/triggers.js";
import { badge, button, copy, facts, notice, panel, recordLink, table } from "../../lib/ui.js";
import { axis } from "./plot.js";

const RATES = axis([0, 0.5, 1], percent);

const interval = (arm) => `${percent(arm.low)} to ${percent(arm.high)}`;

export const explanationActions = ({ result }) =>
  result.triggers.length > 0
    ? workbenchLink(result.record, result.id, result.triggers, "primary")
    : h("a", { class: "button primary", href: `/records/${workbenchRecord(result)}/workbench` }, "Open the workbench");

/** A bad answer is what a fix has to mend. */
const workbenchRecord = (result) => result.bad_answer ?? result.record;

export function explanationView({ result, examples }) {
  const culprits = `${result.improved ? "What helped" : "At fault"}${result.together ? ", only together" : ""}`;
  return [
    !result.measures_quality && notice(NOT_MEASURED, "warn"),
    changesView(culprits, result.causes),
    result.triggers.length > 0 && triggersView(result),
    result.arms.length > 0 && armsView(result.arms),
    result.next_step && nextStepView(result.next_step),
    changesView("Still suspected", result.suspects),
    examples.length > 0 && h("div", { class: "finding-pair" }, examples.map((example) => exampleView(example, result.measures_quality))),
    h("div", { class: "finding-pair" }, notesView(result), changesView("Changed, with no effect found", result.harmless)),
  ];
}

function triggersView({ id, record, triggers, together }) {
  const place = h("a", { href: url(`/records/${record}`, { finding: id }) }, "Show in the request");
  return panel(`At fault in the request${together ? ", only together" : ""}`, triggers.map(triggerQuote), { actions: place });
}

function nextStepView({ command, passed, trials }) {
  const tested = h("p", `This very request was tried: ${count(passed)} of ${count(trials)} answers passed.`);
  const actions = button("Copy", () => copy(command, "Command"), { class: "quiet" });
  return panel("Next step", [h("div", { class: "code mono prose" }, command), tested], { actions });
}

function armsView(arms) {
  const plot = (arm) => RATES.plot([arm.low, arm.rate, arm.high], { label: interval(arm), tone: arm.stored ? "" : "accent" });
  const columns = [
    { title: "Answers", class: "prose", cell: (arm) => arm.name },
    { title: "Passed", class: "number", cell: (arm) => `${count(arm.passed)} of ${count(arm.trials)}` },
    { title: "Rate", class: "number", cell: (arm) => h("b", percent(arm.rate)) },
    { title: RATES.labels(), class: "interval-cell", cell: plot },
    { title: "95% range", class: "number muted wide-only", cell: interval },
  ];
  const key = arms.some((arm) => arm.stored) && h("span", { class: "muted" }, "Grey rows come from stored traffic.");
  return panel("How often an answer passed", table(columns, arms), { flush: true, actions: key });
}

function changesView(title, changes) {
  return changes.length > 0 && panel(title, changes.map(changeView));
}

function changeView({ kind, detail, lines, chance }) {
  const likely = chance !== undefined && h("span", { class: "muted" }, `${percent(chance)} likely`);
  const diff = lines.length > 0 && h("div", { class: "finding-lines mono" }, lines.map((line) => h(line.startsWith("-") ? "del" : "ins", { class: "prose" }, line)));
  return h("div", { class: "finding-change" }, h("div", { class: "row" }, badge(kind), h("span", { class: "prose grow" }, detail), likely), diff);
}

function exampleView({ record, passed, message, error }, isMeasured) {
  const titles = isMeasured ? ["A good answer", "A bad answer"] : ["One answer", "Another answer"];
  const content = error ? notice(error, "bad") : messageView(message);
  return panel(titles[passed ? 0 : 1], content, { actions: recordLink(record) });
}

function notesView(result) {
  const premises = facts([
    ["Record", recordLink(result.record)],
    ["To pass", result.good_means],
    ["Compared with", result.compared_with],
    ["Confidence", result.confidence !== null && percent(Math.min(result.confidence, 0.99))],
  ]);
  return panel("Notes", [premises, result.notes.map((note) => h("p", { class: "prose" }, note))]);
}
