// The charts, under one crosshair.

import { fill, h } from "../../lib/dom.js";
import { counted } from "../../lib/format.js";
import { navigate } from "../../lib/router.js";
import { metricsOf, tracesOf } from "./metrics.js";
import { ceiling, picture, share, timeAxis, valueAxis } from "./plot.js";
import { steer } from "./steering.js";
import { swatch } from "./tables.js";
import { describeMark, span } from "./view.js";

const KEYS = "Left and right arrows choose a period, up and down a line, and Enter lists its records.";

/** `zoom` gets the ends of a range that was dragged over. */
export function charts(view, zoom) {
  const grid = h("div", { class: "charts" });
  const cover = (first, last) => {
    grid.classList.toggle("pointed", first !== null);
    grid.style.setProperty("--from", share(first / view.periods));
    grid.style.setProperty("--width", share((last + 1 - first) / view.periods));
  };
  return fill(grid, metricsOf(view).map((metric) => chart(metric, view, cover, zoom)));
}

function chart(metric, view, cover, zoom) {
  const { total } = view.whole;
  const value = metric.value(total);
  const link = (text, ...terms) => h("a", { href: view.records(terms) }, text);
  const figure = metric.describe?.(total) ?? metric.format(value);
  const heading = h(
    "div",
    { class: "chart-heading" },
    h("h2", metric.title),
    h("strong", metric.isCount ? link(figure) : figure),
    h("span", { class: "muted" }, metric.aside(total, link) || ""),
  );
  const content = value === null ? h("p", { class: "chart-missing muted" }, metric.missing) : plot(metric, view, cover, zoom);
  return h("section", { class: "panel chart" }, heading, content);
}

function plot(metric, view, cover, zoom) {
  const traces = tracesOf(metric, view);
  const top = ceiling(traces, metric.least);
  const tip = h("div", { class: "chart-tip", role: "status", hidden: true });
  const dot = h("div", { class: "chart-dot", hidden: true });
  const area = h(
    "div",
    { class: "chart-area", tabindex: 0, role: "application", "aria-label": `${metric.title} over time. ${KEYS}` },
    h("div", { class: "chart-band" }),
    picture(traces, { periods: view.periods, top, bars: metric.bars }),
    dot,
    tip,
  );
  steer(area, traces, {
    top,
    bars: metric.bars,
    cover,
    zoom: (first, last) => zoom(view.stamp(first), view.stamp(last + 1)),
    point(at) {
      tip.hidden = dot.hidden = !at;
      cover(at?.period ?? null, at?.period);
      if (!at) return;
      const x = (at.period + 0.5) / view.periods;
      const box = area.getBoundingClientRect();
      fill(tip, reading(metric, view, traces, at)).classList.toggle("leftwards", box.left + x * box.width > innerWidth / 2);
      area.style.setProperty("--x", share(x));
      area.style.setProperty("--y", share(at.trace.levels[at.period] / top));
      area.style.setProperty("--colour", at.trace.colour);
    },
    open({ period, trace }) {
      navigate(view.records([trace.filter, metric.behind?.(trace.points[period])[0]], period, period + 1));
    },
  });
  const axes = h("div", { "aria-hidden": "true" }, valueAxis(top, metric.format), timeAxis(view));
  const style = { "--label": Math.max(...[top, top / 2].map((level) => metric.format(level).length)) };
  return h("div", { class: "chart-plot", style }, axes, area, view.marks.map((mark) => markLink(mark, view)));
}

function reading(metric, view, traces, { period, trace: chosen }) {
  const row = (trace) =>
    h(
      "div",
      { class: `chart-reading ${trace === chosen ? "" : "muted"}` },
      swatch(trace),
      h("span", { class: "grow clip" }, trace.label),
      h("span", { class: "number" }, metric.describe?.(trace.points[period]) ?? metric.format(trace.values[period])),
    );
  const marks = view.marks.filter((mark) => Math.floor(view.periodOf(mark.at)) === period);
  const { calls, errors } = chosen.points[period];
  const opens = metric.behind?.(chosen.points[period])[1];
  return [
    h("strong", span(view.timeOf(period), view.timeOf(period + 1))),
    traces.filter((trace) => trace.points[period]).map(row),
    h("div", { class: "chart-behind muted" }, counted(calls, "call"), errors > 0 && `, ${counted(errors, "error")}`, view.isSplit && ` in ${chosen.label}`),
    opens && h("div", { class: "muted" }, `Opens ${opens}`),
    marks.slice(0, 3).map((mark) => h("div", { class: "chart-change" }, describeMark(mark))),
  ];
}

/** The keyboard reaches the same links in the table of changes. */
function markLink(mark, view) {
  const style = { left: share(view.periodOf(mark.at) / view.periods) };
  return h("a", { class: "chart-mark", href: mark.record && `/records/${mark.record}`, title: describeMark(mark), tabindex: -1, style });
}
