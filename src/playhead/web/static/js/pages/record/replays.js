// A record's replays and findings, and how one replay differs from its original.

import { get, url } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { count, duration, money, score, shortId, signed } from "../../lib/format.js";
import { remember } from "../../lib/router.js";
import { badge, button, empty, facts, moment, notice, notMeasured, outcome, panel, recordLink, table, wordDiff } from "../../lib/ui.js";

const FINDING_COLUMNS = [
  { title: "Experiment", class: "unbroken", cell: ({ id, kind }) => h("a", { href: `/experiments/${id}` }, `${kind} ${shortId(id)}`) },
  { title: "Time", class: "unbroken", cell: (finding) => moment(finding.created_at) },
  { title: "Verdict", cell: (finding) => badge(finding.verdict) },
  { title: "Summary", class: "prose", cell: (finding) => finding.summary },
];

export async function replaysTab({ record, replays: total }, query, signal) {
  const { replays, findings } = await get(`/api/records/${record.id}/related`, {}, signal);
  const first = query.compare ?? (record.replay_of ? record.id : replays[0]?.id);
  if (!first && !findings.length) {
    const next = h("a", { class: "writes", href: `/records/${record.id}/workbench` }, "Replay it in the workbench");
    return panel(null, empty("No replays yet", record.capture === "everything" ? next : "Only its metadata was kept."));
  }

  const compared = h("div");
  let chosen;
  async function compare(id) {
    const old = id === record.id ? record.replay_of : record.id;
    chosen = id;
    const drawn = await get(`/api/records/${old}/difference/${encodeURIComponent(id)}`, {}, signal).then(differenceView, (error) => notice(error.message, "bad"));
    if (chosen === id) fill(compared, panel(["From ", recordLink(old), " to ", recordLink(id)], drawn));
  }
  const choose = async (id) => {
    remember({ compare: id });
    await compare(id);
    compared.scrollIntoView({ block: "nearest" });
  };
  if (first) await compare(first);

  const all = total > replays.length && h("a", { href: url("/records", { filter: `replay_of:${record.id}` }) }, `All ${count(total)}`);
  return h(
    "div",
    { class: "stack" },
    findings.length > 0 && panel("Findings", table(FINDING_COLUMNS, findings, ({ id }) => `/experiments/${id}`), { flush: true }),
    first && compared,
    replays.length > 0 && panel("Replays", replayTable(replays, choose), { flush: true, actions: all }),
  );
}

function replayTable(replays, choose) {
  const compareButton = ({ id }) => button("Compare", () => choose(id), { "aria-label": `Compare ${shortId(id)}` });
  const columns = [
    { title: "Replay", cell: (replay) => recordLink(replay.id) },
    { title: "Time", class: "unbroken", cell: (replay) => moment(replay.created_at) },
    { title: "Outcome", cell: outcome },
    { title: "Model", cell: (replay) => replay.execution.resolved_model },
    { title: "Score", class: "number", cell: ({ evaluation }) => (evaluation.unmeasured ? notMeasured() : score(evaluation.reliability_score)) },
    { title: "Latency", class: "number wide-only", cell: (replay) => duration(replay.timing.latency_ms) },
    { title: "Difference", class: "number", cell: compareButton },
  ];
  return table(columns, replays, ({ id }) => `/records/${id}`);
}

function differenceView({ comparison, changes, template, answer, whole, unmeasured }) {
  const scores = [comparison.original_reliability_score, comparison.replayed_reliability_score].map((value, side) => [side > 0 && " → ", unmeasured[side] ? notMeasured() : score(value)]);
  const others = changes.filter(({ path }) => !(template.length > 0 && path === "prompt.template_hash"));
  const change = (each) => h("div", { class: "mono" }, each.path, " ", each.old && h("del", each.old), " ", each.new && h("ins", each.new));
  return [
    facts([
      ["Answer", answer.length > 0 && [wordDiff(answer), comparison.content_exact_match && badge("same text")]],
      ["Prompt", template.length > 0 && wordDiff(template)],
      ["Changed", others.length > 0 && others.map(change)],
      ["Score", [scores, " ", comparison.flagged_as_degraded && badge("degraded", "bad")]],
      ["Latency", signed(comparison.latency_delta_ms, duration)],
      ["Cost", signed(comparison.cost_delta_usd, money)],
      ["Hints", comparison.hints.length > 0 && comparison.hints.map((hint) => h("p", hint))],
    ]),
    !whole && h("p", { class: "muted" }, "This is the start of a long difference. ", h("code", "playhead diff"), " gives all of it."),
  ];
}
