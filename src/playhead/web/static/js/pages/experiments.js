// The experiments that are running or have ended.

import { get, mayWrite, url } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, money } from "../lib/format.js";
import { shortcut } from "../lib/keys.js";
import { startImpact } from "../lib/launch.js";
import { setTitle, withQuery } from "../lib/router.js";
import { button, empty, moment, panel, table } from "../lib/ui.js";
import { redraw, status, watch } from "./finding/status.js";

const address = (finding) => `/experiments/${finding.id}`;

const findingCell = (finding) => [
  h("a", { href: address(finding) }, finding.status === "running" ? "Under way…" : finding.summary),
  h("p", { class: "muted prose" }, finding.tried),
];

const COLUMNS = [
  { title: "Started", class: "muted experiment-time", cell: (finding) => moment(finding.created_at) },
  { title: "Kind", cell: (finding) => finding.kind },
  { title: "Result", cell: status },
  { title: "Finding", class: "experiment-sentence", cell: findingCell },
  { title: "Calls", class: "number wide-only", cell: (finding) => h("a", { href: url("/records", { filter: `finding:${finding.id}` }) }, count(finding.calls)) },
  { title: "Cost", class: "number", cell: (finding) => money(finding.cost_usd) },
];

export default async function experiments({ query, signal }) {
  setTitle("Experiments");
  const load = () => get("/api/findings", { limit: query.limit }, signal);
  const list = h("div", { class: "stack" });
  const pause = ({ findings }) => (findings.some((finding) => finding.status === "running") ? 1000 : 4000);
  watch(await load(), { load, pause, signal, draw: (found) => redraw(list, listView(found)) });
  const measure = () => startImpact({});
  if (mayWrite()) shortcut("i", "Measure the impact of a change", measure, signal);
  const header = h("div", { class: "row" }, h("h1", "Experiments"), button("Measure impact", measure, { class: "end writes" }));
  return h("div", { class: "stack" }, header, list);
}

function listView({ findings, total }) {
  if (!total) {
    const advice = h("p", "Open a ", h("a", { href: "/records" }, "record"), " and choose Explain to learn why its answer went bad, or measure the impact of a change before you ship it.");
    return [panel(null, empty("No experiments yet", advice))];
  }
  const more = total > findings.length && h("a", { href: withQuery({ limit: findings.length * 4 }) }, `Show more of ${count(total)}`);
  return [panel(null, table(COLUMNS, findings, address), { flush: true }), more];
}
