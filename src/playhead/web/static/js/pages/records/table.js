// The table of records, which can be redrawn under the reader.

import { fill, h } from "../../lib/dom.js";
import { about, UNKNOWN, duration, money, score } from "../../lib/format.js";
import { shortcut } from "../../lib/keys.js";
import { refOf, stepPath, threadPath } from "../../lib/threads.js";
import { badge, moment, notMeasured, outcome, table, tableRow } from "../../lib/ui.js";

const LOW_SCORE = 0.5;

const href = (row) => `/records/${row.id}`;
const text = (value, tone) => h("span", { class: tone, title: value }, value || UNKNOWN);
const marks = (row) => [row.kind !== "call" && badge(row.kind, "accent"), row.tags.map((tag) => badge(tag))];
const sessionLink = ({ session }) => session && h("a", { href: threadPath(refOf("session", session)), title: session }, session);
const threadLink = ({ id }) => h("a", { href: stepPath(id), title: "Show this step in its thread" }, "Open");
const scoreCell = (row) => (row.unmeasured ? notMeasured(UNKNOWN) : h("span", { class: (row.score ?? 1) < LOW_SCORE && "at-fault" }, score(row.score)));

const COLUMNS = [
  { title: "Time", cell: (row) => h("a", { href: href(row) }, moment(row.created_at)) },
  { title: "Outcome", class: "outcome-cell", cell: (row) => (row.outcome === "ok" ? text("ok", "muted") : outcome(row)) },
  { title: "Model", class: "name-cell", cell: (row) => text(row.model) },
  { title: "Scenario", class: "name-cell wide-only", cell: (row) => text(row.scenario) },
  { title: "Question", class: "question-cell", cell: (row) => text(row.question) },
  { title: "Answer", class: "wide-only", cell: (row) => (row.error ? text(row.error, "at-fault") : text(row.answer, "muted")) },
  { title: "Latency", class: "number", cell: (row) => duration(row.latency_ms) },
  { title: "Cost", class: "number cost-cell wide-only", cell: (row) => about(money(row.cost_usd), row.estimated) },
  { title: "Score", class: "number score-cell", cell: scoreCell },
  { title: "Thread", class: "thread-cell", cell: threadLink },
  { title: "Session", class: "extra-cell", cell: sessionLink },
  { title: "Tags", class: "extra-cell tags-cell", cell: marks },
];

export function recordTable(signal) {
  const element = h("div", { class: "record-list" }, table(COLUMNS, []));
  const body = element.querySelector("tbody");
  let drawn = null;

  /** Rows that stay keep their elements, and so their focus and selection. */
  function show(rows) {
    const wanted = new Map(rows.map((row) => [row.id, draw(row)]));
    for (const [id, { line }] of drawn ?? []) if (!wanted.has(id)) line.remove();
    for (const [at, { line }] of [...wanted.values()].entries()) {
      if (body.children[at] !== line) body.insertBefore(line, body.children[at] ?? null);
    }
    drawn = wanted;
  }

  function draw(row) {
    const [old, json] = [drawn?.get(row.id), JSON.stringify(row)];
    if (old?.json === json) return old;
    const line = tableRow(COLUMNS, row, href);
    // A score or a tag can come later. The first cell, which holds the focus, never changes.
    if (old) for (const [at, cell] of [...line.children].entries()) at && fill(old.line.children[at], [...cell.childNodes]);
    else if (drawn) line.classList.add("arrived");
    return { line: old?.line ?? line, json };
  }

  function move(step) {
    const lines = [...body.children];
    const at = lines.findIndex((line) => line.contains(document.activeElement));
    lines[at < 0 ? 0 : at + step]?.querySelector("a").focus();
  }

  shortcut("j", "Next record (Enter opens it)", () => move(1), signal);
  shortcut("k", "Previous record", () => move(-1), signal);
  return { element, show, has: (row) => drawn.has(row.id) };
}
