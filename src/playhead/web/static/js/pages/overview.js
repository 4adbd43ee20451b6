// Calls, errors, latency, cost and score over time.

import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { filterBox } from "../lib/filter-box.js";
import { NOT_MEASURED, count } from "../lib/format.js";
import { navigate, setTitle, withQuery } from "../lib/router.js";
import { choices, empty, notice } from "../lib/ui.js";
import { alertsPanel } from "./overview/alerts.js";
import { charts } from "./overview/charts.js";
import { changesPanel, groupsPanel, legend } from "./overview/tables.js";
import { SPLITS, viewOf } from "./overview/view.js";
import { welcome } from "./overview/welcome.js";

const RANGES = [["1h", "1h"], ["24h", "24h"], ["7d", "7d"], ["30d", "30d"], ["all", "All"]];
const REFRESH_MS = 5000;
const WAITING_MS = 1000;

export default async function overview({ query, signal }) {
  setTitle("Overview");
  const { filter, by, range, since, until, exact } = query;
  const [page, ranges, body] = [h("div", { class: "stack" }), h("div"), h("div", { class: "stack" })];
  const fault = h("div", { hidden: true });
  const alerts = alertsPanel(signal);
  const controls = h(
    "div",
    { class: "row overview-controls" },
    h("h1", "Overview"),
    h("div", { class: "grow" }, filterBox({ value: filter ?? "", onSubmit: (text) => change({ filter: text, exact: "" }), signal })),
    choices("Split by", Object.entries({ "": "Total", ...SPLITS }), by ?? "", (value) => change({ by: value })),
    ranges,
  );
  let shown = null;

  function draw(series) {
    if (!series.recorded) return shown || fill(page, fault, welcome());
    if (!page.contains(controls)) fill(page, controls, fault, alerts, body);
    if (!shown?.recorded || shown.range !== series.range) {
      fill(ranges, choices("Time range", RANGES, series.range, (value) => change({ range: value, since: "", until: "" })));
    }
    const pruned = series.lacks_pruned && notice("Some calls have been pruned. With this filter, the figures cover only those that remain.", "warn");
    if (!series.whole.total.calls) return fill(body, pruned, sampled(series), empty("No calls here", "Choose a longer range, or a looser filter."));
    const view = viewOf(series, query);
    const zoom = (from, to) => change({ range: "", since: from, until: to });
    fill(body, pruned, sampled(series), !view.isMeasured && h("p", { class: "muted" }, NOT_MEASURED), legend(view), charts(view, zoom), groupsPanel(view), changesPanel(view));
  }

  async function refresh() {
    const started = performance.now();
    try {
      const series = await get("/api/overview", { filter, by, range, since, until, exact }, signal);
      fault.hidden = true;
      if (JSON.stringify(series) !== JSON.stringify(shown) && !isInUse(body)) {
        draw(series);
        shown = series;
      }
    } catch (error) {
      if (!page.contains(fault)) fill(page, controls, fault, body);
      fill(fault, notice(error.message, "bad")).hidden = false;
      if (error.status === 400) return;
    }
    // A filter that has to read the records is asked less often.
    const pause = shown?.recorded === false ? WAITING_MS : Math.max(REFRESH_MS, 10 * (performance.now() - started));
    if (!signal.aborted) setTimeout(refreshWhenSeen, pause);
  }

  function refreshWhenSeen() {
    if (document.hidden) document.addEventListener("visibilitychange", refresh, { once: true, signal });
    else if (!signal.aborted) refresh();
  }

  await refresh();
  return page;
}

function sampled({ sampled_one_in: oneIn }) {
  const text = `These figures are estimates, from a random sample of 1 in ${count(oneIn)} of the matching calls. Rare errors and costly calls may be missed, and changes of recipe are not marked. `;
  return oneIn > 1 && notice([text, h("a", { href: withQuery({ exact: "true" }) }, "Count every call")], "warn");
}

const change = (changes) => navigate(withQuery(changes));

/** Drawing again would take away what the reader is in the middle of. */
const isInUse = (body) => body.querySelector(":focus-visible, :active, .chart-tip:not([hidden])") !== null;
