// Intervals on an axis that the rows of a table share.

import { svg } from "../../lib/dom.js";

const PADDING = 13;

/** `ticks` go from the axis's low end to its high end, and `spell` labels each. */
export function axis(ticks, spell) {
  const [least, most] = [ticks[0], ticks.at(-1)];
  const share = (value) => PADDING + ((100 - 2 * PADDING) * (value - least)) / (most - least);
  const at = (value) => `${share(value)}%`;
  const labels = () =>
    svg("svg", { class: "interval-axis", "aria-hidden": "true" }, ticks.map((tick) => svg("text", { x: at(tick), y: 13 }, spell(tick))));

  /** `bounds` holds the low end, the estimate and the high end. `margin` shades that much on each side of zero. */
  const plot = (bounds, { label, tone = "", margin }) =>
    svg(
      "svg",
      { class: `interval ${tone}`, role: "img", "aria-label": label },
      margin && svg("rect", { x: at(-margin), width: `${share(margin) - share(-margin)}%`, height: "100%" }),
      ticks.map((tick) => svg("line", { class: tick ? "tick" : "tick zero", x1: at(tick), x2: at(tick), y2: "100%" })),
      bounds && svg("line", { class: "range", x1: at(bounds[0]), x2: at(bounds[2]), y1: "50%", y2: "50%" }),
      bounds && svg("circle", { cx: at(bounds[1]), cy: "50%", r: 4.5 }),
    );
  return { labels, plot };
}
