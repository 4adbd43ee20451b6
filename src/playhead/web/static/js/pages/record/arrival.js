// When a reply's bytes arrived, from the start of the call.

import { h, svg } from "../../lib/dom.js";
import { count, counted, duration, size } from "../../lib/format.js";
import { facts, panel } from "../../lib/ui.js";

const HEIGHT = 40;
const LOWEST_BAR = 3;

export function arrivalPanel({ chunks, end_ms, longest_pause_ms, slices }, timing) {
  const tallest = Math.max(...slices);
  const bar = (bytes, x) => {
    const height = Math.max((bytes / tallest) * HEIGHT, LOWEST_BAR);
    const title = svg("title", `${size(bytes)} at ${duration((x / slices.length) * end_ms)}`);
    return bytes > 0 && svg("rect", { x, y: HEIGHT - height, width: 0.8, height }, title);
  };
  const label = `${counted(chunks, "chunk")} over ${duration(end_ms)}`;
  const frame = { viewBox: `0 0 ${slices.length} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": label };
  const axis = h("figcaption", { class: "row muted" }, "0", h("span", { class: "end" }, duration(end_ms)));
  return panel("Chunks", [
    h("figure", { class: "arrival" }, svg("svg", frame, slices.map(bar)), axis),
    facts([
      ["Received", count(chunks)],
      ["First after", duration(timing.first_chunk_ms)],
      ["Longest gap", longest_pause_ms !== null && duration(longest_pause_ms)],
    ]),
  ]);
}
