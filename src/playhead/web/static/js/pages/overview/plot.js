// The picture in a chart. It is laid out in shares of its box, so that it fits any width with no script.

import { h, svg } from "../../lib/dom.js";
import { clock, date } from "./view.js";

const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];
const TICK_STEPS = [1, 2, 5, 15, 30].map((n) => n * MINUTE).concat([1, 2, 3, 6, 12].map((n) => n * HOUR));
const MAX_TICKS = 6;
const BAR_GAP = 0.12;

export const share = (fraction) => `${fraction * 100}%`;

/** A round number at or above the highest level, whose half is round too. */
export function ceiling(traces, least) {
  const highest = Math.max(least, ...traces.flatMap((trace) => trace.levels));
  const unit = 10 ** Math.floor(Math.log10(highest));
  return [1, 2, 4, 6, 8, 10].find((factor) => factor * unit >= highest * (1 - 1e-9)) * unit;
}

export function picture(traces, { periods, top, bars }) {
  const y = (level) => 1 - level / top;
  const shapes = traces.map((trace) =>
    bars
      ? svg("path", { class: "chart-bars", d: barsPath(trace, y), style: { fill: trace.colour } })
      : [
          svg("path", { class: "chart-line", d: linePath(trace, y), style: { stroke: trace.colour } }),
          svg("path", { class: "chart-line lone", d: lonePath(trace, y), style: { stroke: trace.colour } }),
        ],
  );
  return svg("svg", { viewBox: `0 0 ${periods} 1`, preserveAspectRatio: "none", "aria-hidden": "true" }, shapes);
}

export function valueAxis(top, format) {
  return [0, 0.5, 1].map((at) => h("div", { class: "chart-level", style: { bottom: share(at) } }, h("span", format(top * at))));
}

/** Ticks at round local times. */
export function timeAxis(view) {
  const [start, end] = [view.timeOf(0), view.timeOf(view.periods)];
  const least = (end - start) / MAX_TICKS;
  const step = TICK_STEPS.find((each) => each >= least) ?? Math.ceil(least / DAY) * DAY;
  const ticks = [];
  for (const tick = new Date(start.toDateString()); tick < end; tick.setMinutes(tick.getMinutes() + step / MINUTE)) {
    const at = view.periodOf(tick) / view.periods;
    const label = step >= DAY || clock(tick) === "00:00" ? date(tick) : clock(tick);
    if (at >= 0 && at < 0.97) ticks.push(h("span", { class: "chart-tick", style: { left: share(at) } }, label));
  }
  return ticks;
}

function barsPath({ values, levels }, y) {
  const bar = (value, at) => `M${at + BAR_GAP} ${y(levels[at])}h${1 - 2 * BAR_GAP}V${y(levels[at] - value)}H${at + BAR_GAP}Z`;
  return values.map((value, at) => (value ? bar(value, at) : "")).join("");
}

const isGap = (level) => level === null || level === undefined;

function linePath({ levels }, y) {
  return levels.map((level, at) => (isGap(level) ? "" : `${isGap(levels[at - 1]) ? "M" : "L"}${at + 0.5} ${y(level)}`)).join("");
}

/** A value between two gaps is a dot. */
function lonePath({ levels }, y) {
  const isLone = (at) => !isGap(levels[at]) && isGap(levels[at - 1]) && isGap(levels[at + 1]);
  return levels.map((level, at) => (isLone(at) ? `M${at + 0.5} ${y(level)}h0` : "")).join("");
}
