// What stands around the charts: the legend, the groups and the changes of recipe.

import { h } from "../../lib/dom.js";
import { FAILED, about, count, duration, percent, score, totalCost } from "../../lib/format.js";
import { withQuery } from "../../lib/router.js";
import { moment, notMeasured, panel, recordLink, table } from "../../lib/ui.js";
import { SPLITS, span } from "./view.js";

export const swatch = (line) => h("span", { class: "swatch", style: { background: line.colour } });

export function legend(view) {
  const entry = (group) => {
    const href = group.filter && view.groups.length > 1 && withQuery({ filter: view.narrowed(group.filter) });
    return h("a", { href, title: href && `Show only ${group.label}` }, swatch(group), h("span", { class: "clip" }, group.label));
  };
  const period = span(view.timeOf(0), view.timeOf(view.periods));
  const hint = h("span", { class: "muted end wide-only" }, "Click a point for its records. Drag to zoom.");
  return h("div", { class: "row legend" }, h("span", { class: "muted" }, period), view.isSplit && view.groups.map(entry), hint);
}

export function groupsPanel(view) {
  const href = (group, ...terms) => group.filter !== null && view.records([group.filter, ...terms]);
  const name = (group) =>
    h("a", { class: "group-name", href: href(group) }, view.isSplit && swatch(group), h("span", { class: "clip" }, group.label));
  const errors = (group) => h("a", { class: "group-errors", href: group.total.errors > 0 && href(group, FAILED) }, percent(group.total.error_rate));
  const down = (group) => h("a", { class: "group-errors", href: group.total.down_calls > 0 && href(group, "feedback:down") }, percent(group.total.down_rate));
  const figure = (title, format, field) => ({ title, class: "number", cell: (group) => format(group.total[field]) });
  const tokens = (title, field) => ({ title, class: "number wide-only", cell: ({ total }) => about(count(total[field]), total.estimated_calls) });
  const columns = [
    { title: SPLITS[view.by], cell: name },
    { title: "Calls", class: "number", cell: (group) => h("a", { href: href(group) }, count(group.total.calls)) },
    { title: "Errors", class: "number", cell: errors },
    ...(view.whole.total.rated_calls > 0 ? [{ title: "Thumbs down", class: "number wide-only", cell: down }] : []),
    figure("p50", duration, "latency_p50_ms"),
    figure("p95", duration, "latency_p95_ms"),
    tokens("Tokens in", "input_tokens"),
    tokens("Tokens out", "output_tokens"),
    { title: "Cost", class: "number", cell: (group) => totalCost(group.total) },
    { title: "Score", class: "number", cell: (group) => (group.unmeasured ? notMeasured() : score(group.total.score)) },
  ];
  return panel(null, table(columns, view.groups, href), { flush: true });
}

export function changesPanel(view) {
  const columns = [
    { title: "When", class: "clip", cell: (mark) => moment(mark.at) },
    { title: "What", class: "prose", cell: (mark) => [h("span", { class: "muted" }, `${mark.what} of `), mark.of] },
    { title: "Change", class: "prose", cell: (mark) => [h("code", mark.before), " → ", h("code", mark.after)] },
    { title: "First record", class: "number", cell: (mark) => mark.record && recordLink(mark.record) },
  ];
  const changes = table(columns, view.marks.toReversed(), (mark) => mark.record && `/records/${mark.record}`);
  return view.marks.length > 0 && panel("Changes of recipe", changes, { flush: true });
}
