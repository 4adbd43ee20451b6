// How a replay's scores, cost and latency stand against the recorded call's.

import { h } from "../../lib/dom.js";
import { duration, money, score, signed } from "../../lib/format.js";
import { badge, panel, table } from "../../lib/ui.js";

const COLUMNS = [
  { title: "Measure", cell: (row) => [row.name, row.reason ? h("div", { class: "muted prose" }, row.reason) : null] },
  { title: "Recorded", class: "number", cell: (row) => row.format(row.values[0]) },
  { title: "New", class: "number", cell: (row) => row.format(row.values[1]) },
  { title: "Change", class: "number", cell: change },
];

function change({ delta, format }) {
  if (Number(delta ?? NaN) === 0) return h("span", { class: "muted" }, "same");
  return format === score && delta ? badge(signed(delta, format), delta > 0 ? "good" : "bad") : signed(delta, format);
}

export function comparisonView({ old, new: fresh, comparison }) {
  const sides = [old, fresh];
  const isTelling = (side, { name, passed }) => !(passed && side.form_checks.includes(name));
  const names = sides.flatMap((side) => side.scores.filter((each) => isTelling(side, each)).map((each) => each.name));
  const scores = [...new Set(names)].map((name) => {
    const [before, after] = sides.map((side) => side.scores.find((each) => each.name === name));
    const reason = !after?.passed && after?.reason;
    return { name, reason, values: [before?.score, after?.score], delta: comparison.score_deltas[name], format: score };
  });
  const rows = [
    ...scores,
    { name: "Cost", values: sides.map((side) => side.cost_usd), delta: comparison.cost_delta_usd, format: money },
    { name: "Latency", values: sides.map((side) => side.latency_ms), delta: comparison.latency_delta_ms, format: duration },
  ];
  const similarity = comparison.semantic_similarity_score;
  const actions = [
    similarity !== null && badge(`similarity ${score(similarity)}`),
    comparison.content_exact_match && comparison.same_tool_calls && badge("same answer"),
    comparison.flagged_as_degraded && badge("degraded", "bad"),
  ];
  const hints = comparison.hints.length > 0 && h("ul", { class: "workbench-hints" }, comparison.hints.map((hint) => h("li", hint)));
  return panel("Comparison", [table(COLUMNS, rows), hints], { actions, flush: true });
}
