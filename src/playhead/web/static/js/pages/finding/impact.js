// What `impact` found: each scenario's verdict, the other measures, and the records that got worst.

import { h } from "../../lib/dom.js";
import { percent, score, signed } from "../../lib/format.js";
import { facts, notice, panel, recordLink, table, wordDiff } from "../../lib/ui.js";
import { axis } from "./plot.js";
import { verdict } from "./status.js";

const TONES = { worse: "bad", better: "good", inconclusive: "warn" };

export const impactActions = (id) => [
  h("a", { class: "button", href: `/api/findings/${id}/report.html`, download: true }, "Download HTML"),
  h("a", { class: "button", href: `/api/findings/${id}/report.md`, download: true }, "Download Markdown"),
];

export function impactView(impact) {
  const isKnown = (title) => impact.scenarios.some((scenario) => scenario.measures[title].means);
  const others = Object.keys(impact.reach).filter((title) => title !== "Score" && isKnown(title));
  return [
    facts(Object.entries(impact.facts)),
    ...impact.warnings.map((warning) => notice(warning, "warn")),
    impact.scenarios.length > 0 && scoresView(impact),
    h("div", { class: "finding-pair" }, others.map((title) => measureView(title, impact))),
    impact.worst.length > 0 && h("h2", { class: "finding-heading" }, "The records that got worst"),
    ...impact.worst.map(worstView),
  ];
}

function scoresView({ scenarios, reach, margin, key }) {
  const columns = [
    nameColumn("Score"),
    { title: "Verdict", cell: (scenario) => verdict(scenario.verdict) },
    ...changeColumns("Score", reach.Score, score, (scenario) => ({ margin, tone: TONES[scenario.verdict] })),
    { title: "Records", class: "number", cell: (scenario) => scenario.records },
    scenarios[0].same_tool && { title: "Same tool", class: "number", cell: (scenario) => scenario.same_tool },
  ];
  const remarks = scenarios.filter((scenario) => scenario.remarks).map((scenario) => [scenario.name, scenario.remarks]);
  const legend = h("p", { class: "muted" }, `${key.join(" ")} The shaded band is the margin.`);
  const footer = h("div", { class: "stack finding-key" }, remarks.map(([name, text]) => h("p", h("b", name), ": ", text)), legend);
  return panel("Score", [table(columns.filter(Boolean), scenarios), footer], { flush: true });
}

function measureView(title, { scenarios, reach }) {
  const look = ({ measures }) => ({ tone: title === "Errors" && measures.Errors.bounds?.[0] > 0 ? "bad" : "" });
  return panel(title, table([nameColumn(title), ...changeColumns(title, reach[title], percent, look)], scenarios), { flush: true });
}

function nameColumn(title) {
  return { title: "Scenario", class: "prose", cell: (scenario) => [scenario.name, h("small", scenario.measures[title].means)] };
}

/** A measure's change in figures, and as a forest plot. */
function changeColumns(title, reach, spell, look) {
  const { labels, plot } = axis([-reach, 0, reach], (tick) => (tick ? signed(tick, spell) : "0"));
  const figures = ({ measures }) => [h("b", measures[title].change), h("small", measures[title].interval)];
  const picture = (scenario) => {
    const { bounds, interval } = scenario.measures[title];
    return plot(bounds, { label: interval || "No interval", ...look(scenario) });
  };
  return [
    { title: "Change", class: "number", cell: figures },
    { title: labels(), class: "interval-cell", cell: picture },
  ];
}

function worstView({ scenario, record, reason, question, answers }) {
  const sides = answers.map(({ title, caption, spans }) => h("div", h("p", { class: "muted" }, h("b", title), ` ${caption}`), wordDiff(spans)));
  const content = [h("p", { class: "prose notice" }, question), h("div", { class: "finding-sides" }, sides)];
  return panel(scenario, content, { actions: [h("span", { class: "muted" }, reason), recordLink(record)] });
}
