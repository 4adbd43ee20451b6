// A series as the page shows it: its lines with names and colours, its times, and the links to its records.

import { url } from "../../lib/api.js";

export const SPLITS = { scenario: "Scenario", model: "Model", version: "Prompt version" };

const NAMELESS = { model: "No model", version: "No registry prompt" };
const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const DATE = { month: "short", day: "numeric" };

export function viewOf(series, query) {
  const by = query.by || "scenario";
  const [start, step] = [Date.parse(series.since), series.step_s * 1000];
  const groups = series.lines.map((line, index) => ({
    ...line,
    unmeasured: series.unmeasured[index],
    label: line.groups > 1 ? `${line.groups} others` : (line.name ?? NAMELESS[by]),
    colour: `var(--series-${index + 1})`,
  }));
  const timeOf = (period) => new Date(start + period * step);
  const stamp = (period) => timeOf(period).toISOString().replace(":00.000", "");
  const periods = series.whole.points.length;
  const narrowed = (...terms) => [query.filter, ...terms].filter(Boolean).join(" ");
  return {
    by,
    groups,
    periods,
    step,
    timeOf,
    stamp,
    narrowed,
    isSplit: Boolean(query.by),
    whole: series.whole,
    unmeasured: groups.filter((group) => group.unmeasured),
    isMeasured: !series.unmeasured.includes(true) || groups.some((group) => group.total.scored_calls > 0 && !group.unmeasured),
    marks: series.marks,
    periodOf: (moment) => (new Date(moment) - start) / step,
    /** The records of the periods from `first` up to `end`. */
    records: (terms, first = 0, end = periods) =>
      url("/records", { filter: narrowed(...terms, `since:${stamp(first)}`, `until:${stamp(end)}`) }),
  };
}

export const clock = (moment) => moment.toLocaleTimeString("en-US", CLOCK);
export const date = (moment) => moment.toLocaleDateString("en-US", DATE);

export function span(from, to) {
  return `${date(from)}, ${clock(from)} – ${date(from) === date(to) ? "" : `${date(to)}, `}${clock(to)}`;
}

export const describeMark = (mark) => `The ${mark.what} of ${mark.of} changed from ${mark.before} to ${mark.after}`;
