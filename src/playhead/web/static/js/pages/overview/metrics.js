// What each chart shows. `behind(point)` gives the filter for the calls that account for its value, and says how many they are.
// `aside(total, link)` stands beside the title, where `link(text, ...terms)` leads to the calls that a figure counted.

import { FAILED, about, count, counted, duration, money, percent, score, totalCost } from "../../lib/format.js";

const UNPRICED = "not:cost>=0";

const METRICS = [
  {
    title: "Calls",
    bars: true,
    value: (point) => point.calls,
    format: count,
    isCount: true,
    least: 2,
    aside: (total) => total.input_tokens && `${about(count(total.input_tokens + total.output_tokens), total.estimated_calls)} tokens`,
  },
  {
    title: "Score",
    value: (point) => point.score,
    format: score,
    least: 1,
    aside: (total, link) => total.scored_calls > 0 && ["mean of ", link(counted(total.scored_calls, "call"), "score>=0")],
    behind: (point) => ["score>=0", counted(point.scored_calls, "scored call")],
    missing: "No call here has a score. Add an evaluator to playhead.toml.",
  },
  {
    title: "Error rate",
    value: (point) => point.error_rate,
    format: percent,
    least: 0.02,
    colour: "var(--bad)",
    aside: (total, link) => (total.errors > 0 ? link(counted(total.errors, "error"), FAILED) : "0 errors"),
    behind: (point) => point.errors > 0 && [FAILED, counted(point.errors, "error")],
  },
  {
    title: "Thumbs down",
    value: (point) => point.down_rate,
    format: percent,
    least: 0.02,
    colour: "var(--bad)",
    isShown: (total) => total.rated_calls > 0,
    aside: (total, link) => [link(counted(total.down_calls, "call"), "feedback:down"), " · ", link(`${count(total.rated_calls)} rated`, "feedback:*")],
    behind: (point) => point.down_calls > 0 && ["feedback:down", `${counted(point.down_calls, "call")} with a thumb down`],
  },
  {
    title: "Latency p95",
    label: "p95",
    value: (point) => point.latency_p95_ms,
    format: duration,
    least: 2,
    also: { label: "p50", value: (point) => point.latency_p50_ms, colour: "var(--series-2)" },
    aside: (total) => `p50 ${duration(total.latency_p50_ms)}`,
    missing: "No call here was timed.",
  },
  {
    title: "Cost",
    bars: true,
    value: (point) => point.cost_usd && Number(point.cost_usd),
    format: money,
    describe: totalCost,
    least: 1e-6,
    aside: ({ unpriced_calls: unpriced, estimated_calls: estimated }, link) => [
      unpriced > 0 && link(`${counted(unpriced, "call")} unpriced`, UNPRICED),
      estimated > 0 && [unpriced > 0 && ", ", link(`${counted(estimated, "call")} estimated`, "is:estimated")],
    ],
    behind: (point) => point.unpriced_calls > 0 && ["cost>=0", "the calls with a price"],
    missing: "No call here has a price. Add your models' prices to playhead.toml.",
  },
];

/** With no measure of quality, a score is only the share of the checks of form that passed. */
const FORM = { title: "Form checks", format: percent, colour: "var(--muted)", aside: () => "quality is not measured" };

export function metricsOf(view) {
  const partly = view.unmeasured.length > 0 && { aside: () => `quality is not measured in ${view.unmeasured.map((group) => group.label).join(", ")}` };
  const shown = METRICS.filter((metric) => metric.isShown?.(view.whole.total) ?? true);
  return shown.map((metric) => (metric.title === "Score" ? { ...metric, ...(view.isMeasured ? partly : FORM) } : metric));
}

/** The lines of one chart. Each has, for each period, its value or null, and the level at which it is drawn. */
export function tracesOf(metric, view) {
  const whole = { ...view.whole, label: metric.label ?? metric.title, colour: metric.colour ?? "var(--series-1)" };
  const lines = view.isSplit ? view.groups : [whole, metric.also && { ...whole, ...metric.also }].filter(Boolean);
  const stacked = Array(view.periods).fill(0);
  return lines.map((line) => {
    const values = line.points.map((point) => point && (line.value ?? metric.value)(point));
    const levels = metric.bars ? values.map((value, period) => (stacked[period] += value ?? 0)) : values;
    return { ...line, values, levels };
  });
}
