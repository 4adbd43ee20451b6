// What `impact` found: each scenario's verdict, the other measures, and the records that got worst.

import { url } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { count, counted, percent, score, shortId, signed } from "../../lib/format.js";
import { facts, notice, panel, recordLink, table, wordDiff } from "../../lib/ui.js";
import { axis } from "./plot.js";
import { verdict } from "./status.js";

const TONES = { worse: "bad", better: "good", inconclusive: "warn" };
const FIELD_COLUMNS = [
  { title: "Field", class: "prose", cell: (field) => [h("code", field.name), h("small", field.scenario)] },
  { title: "Old differs from the record", class: "number", cell: (field) => `${count(field.old_differs)} of ${count(field.pairs)}` },
  { title: "New differs", class: "number", cell: (field) => h("b", `${count(field.new_differs)} of ${count(field.pairs)}`) },
];

export const impactActions = (id) => [
  h("a", { class: "button", href: `/api/findings/${id}/report.html`, download: true }, "Download HTML"),
  h("a", { class: "button", href: `/api/findings/${id}/report.md`, download: true }, "Download Markdown"),
];

export function impactView(impact, id) {
  const isKnown = (title) => impact.scenarios.some((scenario) => scenario.measures[title].means);
  const others = Object.keys(impact.reach).filter((title) => title !== "Score" && isKnown(title));
  return [
    facts(Object.entries(impact.facts)),
    ...impact.warnings.map((warning) => notice(warning, "warn")),
    impact.slices.length > 0 && panel("Groups that lose inside a scenario", impact.slices.map((slice) => sliceView(slice, impact.worst))),
    impact.scenarios.length > 0 && scoresView(impact, id),
    impact.changed_fields.length > 0 && panel("Arguments and fields that changed", table(FIELD_COLUMNS, impact.changed_fields), { flush: true }),
    h("div", { class: "finding-pair" }, others.map((title) => measureView(title, impact))),
    impact.worst.length > 0 && h("h2", { class: "finding-heading" }, "The records that got worst"),
    ...impact.worst.map(worstView),
  ];
}

function sliceView({ scenario, name, verdict: word, reason, filter, matched, worst }, shown) {
  const records = h("a", { class: "end", href: url("/records", { filter }) }, `List its ${counted(matched, "record")}`);
  const pairLink = (id) => (shown.some((each) => id.startsWith(each.record)) ? h("a", { class: "mono", href: `#pair-${shortId(id)}` }, shortId(id)) : recordLink(id));
  return h(
    "div",
    { class: "finding-change" },
    h("div", { class: "row" }, verdict(word), h("span", { class: "prose" }, h("b", scenario), " with ", h("code", name)), records),
    h("p", { class: "prose" }, reason),
    worst.length > 0 && h("div", { class: "row" }, h("span", { class: "muted" }, "Worst pairs"), worst.map(pairLink)),
  );
}

function scoresView({ scenarios, reach, margin, key }, id) {
  const recordsLink = ({ name, records, listed_as: scenario }) =>
    scenario === null ? records : h("a", { href: url(`/experiments/${id}/records`, { scenario }), title: `List the records counted in ${name}` }, records);
  const columns = [
    nameColumn("Score"),
    { title: "Verdict", cell: (scenario) => verdict(scenario.verdict) },
    ...changeColumns("Score", reach.Score, score, (scenario) => ({ margin, tone: TONES[scenario.verdict] })),
    { title: "Records", class: "number", cell: recordsLink },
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
  const sides = answers.map(({ title, record: id, caption, spans }) => h("div", h("p", { class: "muted" }, h("b", title), " ", recordLink(id), caption && ` · ${caption}`), wordDiff(spans)));
  const content = [h("p", { class: "prose notice" }, question), h("div", { class: "finding-sides" }, sides)];
  const element = panel(scenario, content, { actions: [h("span", { class: "muted" }, reason), recordLink(record)] });
  return Object.assign(element, { id: `pair-${shortId(record)}` });
}
