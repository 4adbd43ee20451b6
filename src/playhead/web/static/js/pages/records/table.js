// The table of records, which can be redrawn under the reader.

import { fill, h } from "../../lib/dom.js";
import { about, UNKNOWN, duration, money, score } from "../../lib/format.js";
import { stepPath } from "../../lib/threads.js";
import { badge, moment, notMeasured, outcome, table, tableRow } from "../../lib/ui.js";
import { thumbs } from "../../lib/votes.js";

const LOW_SCORE = 0.5;

const href = (row) => `/records/${row.id}`;
const text = (value, tone) => h("span", { class: tone, title: value }, value || UNKNOWN);
const marks = (row) => [row.kind !== "call" && badge(row.kind, "accent"), row.tags.map((tag) => badge(tag))];
const threadLink = ({ id }) => h("a", { href: stepPath(id), title: "Show this step in its thread" }, "Open");
const scoreCell = (row) => (row.unmeasured ? notMeasured(UNKNOWN) : h("span", { class: (row.score ?? 1) < LOW_SCORE && "at-fault" }, score(row.score)));

const COLUMNS = [
  { title: "Time", cell: (row) => h("a", { href: href(row) }, moment(row.created_at)) },
  { title: "Outcome", class: "outcome-cell", cell: (row) => (row.outcome === "ok" ? text("ok", "muted") : outcome(row)) },
  { title: "Model", class: "name-cell", cell: (row) => text(row.model) },
  { title: "Scenario", class: "name-cell scenario-cell", cell: (row) => text(row.scenario) },
  { title: "Question", class: "question-cell", cell: (row) => text(row.question) },
  { title: "Answer", class: "answer-cell", cell: (row) => (row.error ? text(row.error, "at-fault") : text(row.answer, "muted")) },
  { title: "Latency", class: "number wide-only", cell: (row) => duration(row.latency_ms) },
  { title: "Cost", class: "number cost-cell wide-only", cell: (row) => about(money(row.cost_usd), row.estimated) },
  { title: "Score", class: "number score-cell", cell: scoreCell },
  { title: "Feedback", class: "votes-cell", cell: (row) => thumbs(row.id, row.votes, { inList: true }) },
  { title: "Thread", class: "thread-cell", cell: threadLink },
  { title: "Tags", class: "extra-cell tags-cell", cell: marks },
];

/** Its element gets the event `choose` when another row takes the focus. */
export function recordTable() {
  const element = h("div", { class: "record-list" }, table(COLUMNS, []));
  const body = element.querySelector("tbody");
  let [drawn, chosen] = [null, null];

  /** Rows that stay keep their elements, and so their focus and selection. */
  function show(rows) {
    const entries = rows.map((row) => [row.id, draw(row)]);
    // A vote can take the chosen row out of the filter. It stays until the reader moves on, so that they keep their place.
    if (chosen && !rows.some((row) => row.id === chosen)) {
      const earlier = [...drawn.keys()].slice(0, [...drawn.keys()].indexOf(chosen));
      entries.splice(entries.findLastIndex(([id]) => earlier.includes(id)) + 1, 0, [chosen, drawn.get(chosen)]);
    }
    const wanted = new Map(entries);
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

  /** Whether there was a row to move to. */
  function move(step) {
    const ids = [...drawn.keys()];
    return choose(ids[chosen ? ids.indexOf(chosen) + step : 0]);
  }

  function choose(id) {
    if (!drawn.has(id)) return false;
    // A window in the background gets no focus events.
    mark(id);
    drawn.get(id).line.querySelector("a").focus();
    return true;
  }

  function mark(id) {
    if (id === chosen) return;
    drawn.get(chosen)?.line.classList.remove("chosen");
    drawn.get((chosen = id)).line.classList.add("chosen");
    element.dispatchEvent(new Event("choose"));
  }

  body.addEventListener("focusin", (event) => mark([...drawn.keys()].find((id) => drawn.get(id).line.contains(event.target))));
  return { element, show, move, choose, chosen: () => chosen, has: (row) => drawn.has(row.id) };
}
