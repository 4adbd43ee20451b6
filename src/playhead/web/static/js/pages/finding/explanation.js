// What `explain` found: the changes or passages at fault, the arms that show it, and an answer of each kind.

import { url } from "../../lib/api.js";
import { messageView } from "../../lib/conversation.js";
import { h } from "../../lib/dom.js";
import { count, NOT_MEASURED, percent, UNKNOWN } from "../../lib/format.js";
import { openCase } from "../../lib/record-actions.js";
import { threadPath } from "../../lib/threads.js";
import { triggerQuote, workbenchLink } from "../../lib/triggers.js";
import { badge, button, copy, facts, folded, notice, panel, recordLink, table } from "../../lib/ui.js";
import { stepView } from "../thread/steps.js";
import { axis } from "./plot.js";

const RATES = axis([0, 0.5, 1], percent);

const interval = (arm) => `${percent(arm.low)} to ${percent(arm.high)}`;

export function explanationActions({ result }) {
  const keep = () => openCase(result.thread ?? result.record, { story: result.summary, checks: result.checks, finding: result.id });
  return [result.status === "done" && button("Open a case", keep, { class: "writes", title: "Keep this answer and its explanation until it is fixed" }), nextPlace(result)];
}

function nextPlace(result) {
  if (result.thread) return h("a", { class: "button primary", href: inThread(result, result.step?.record) }, "Open the thread");
  if (result.triggers.length > 0) return workbenchLink(result.record, result.id, result.triggers, "primary");
  return h("a", { class: "button primary writes", href: url(`/records/${workbenchRecord(result)}/workbench`, { finding: result.id }) }, "Open the workbench");
}

const inThread = (result, step) => threadPath(result.thread, { finding: result.id, step });

/** A bad answer is what a fix has to mend. */
const workbenchRecord = (result) => result.bad_answer ?? result.record;

export function explanationView({ result, examples, step }) {
  const culprits = `${result.improved ? "What helped" : "At fault"}${result.together ? ", only together" : ""}`;
  return [
    !result.measures_quality && notice(NOT_MEASURED, "warn"),
    changesView(culprits, result.causes),
    result.triggers.length > 0 && triggersView(result),
    result.paraphrases?.length > 0 && panel("How it reached the final answer", result.paraphrases.toReversed().map(triggerQuote)),
    step && stepView(step, { blame: result, link: (number, word = "step") => h("a", { href: inThread(result, number) }, `${word} ${number}`) }),
    result.steps?.length > 0 && evidenceView(result),
    result.arms.length > 0 && armsView(result.arms),
    result.next_step && nextStepView(result.next_step),
    changesView("Still suspected", result.suspects),
    examples.length > 0 && h("div", { class: "finding-pair" }, examples.map((example) => exampleView(example, result.measures_quality))),
    h("div", { class: "finding-pair" }, notesView(result), changesView("Changed, with no effect found", result.harmless)),
  ];
}

function triggersView(result) {
  const { id, record, triggers, together } = result;
  if (result.thread) {
    const source = h("a", { href: inThread(result, triggers[0].record ?? result.step?.record) }, "Show in the thread");
    return panel(`The trigger${together ? "s, only together" : ""}`, triggers.map(triggerQuote), { actions: source });
  }
  const place = h("a", { href: url(`/records/${record}`, { finding: id }) }, "Show in the request");
  return panel(`At fault in the request${together ? ", only together" : ""}`, triggers.map(triggerQuote), { actions: place });
}

function evidenceView(result) {
  const share = (part, whole) => (whole ? `${count(part)} of ${count(whole)}` : UNKNOWN);
  const isBlamed = (step) => step.record === result.step?.record;
  const columns = [
    { title: "Step", cell: (step) => [h("a", { href: inThread(result, step.record) }, `Step ${step.number}`), " ", isBlamed(step) && badge(`${result.step.part.replace("_", " ")} at fault`, "bad")] },
    { title: "Same answer again", class: "number", cell: (step) => share(step.repeated, step.resampled) },
    { title: "Splices passed", class: "number", cell: (step) => share(step.splices_passed, step.splices) },
    { title: "Forks passed", class: "number", cell: (step) => share(step.forks_passed, step.forks) },
    { title: "Chance that the model slipped", class: "number", cell: (step) => percent(Math.min(step.chance, 0.99)) },
  ];
  return panel("The steps that were tried", table(columns, result.steps), { flush: true });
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

function exampleView({ record, passed, message, error, question }, isMeasured) {
  const titles = isMeasured ? ["A good answer", "A bad answer"] : ["One answer", "Another answer"];
  const content = error ? notice(error, "bad") : messageView(message);
  const asked = question && h("div", { class: "notice" }, h("b", "It answers another question:"), folded(question, { limit: 400 }));
  return panel(titles[passed ? 0 : 1], [asked, content], { actions: recordLink(record) });
}

function notesView(result) {
  const premises = facts([
    ["Record", recordLink(result.record)],
    ["Compared with", result.compared_with],
    ["Confidence", result.confidence !== null && percent(Math.min(result.confidence, 0.99))],
  ]);
  return panel("Notes", [premises, result.notes.map((note) => h("p", { class: "prose" }, note))]);
}
