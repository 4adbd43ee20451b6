// Open incidents, and the latest of the others.

import { get } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { badge, moment, panel, recordLink, table } from "../../lib/ui.js";

const REFRESH_MS = 15000;
const MOST_PAST = 3;

function evidence({ finding, why }) {
  if (finding) return h("a", { href: `/experiments/${finding}` }, "Finding");
  return why?.records.length > 0 && recordLink(why.records[0]);
}

function story({ what, why, notices }) {
  const fault = notices.find((notice) => notice.fault)?.fault;
  const more = [why ? why.summary : "It is being diagnosed.", fault && `Not delivered: ${fault}`];
  return [h("div", what), h("div", { class: "muted" }, more.filter(Boolean).join(" "))];
}

const COLUMNS = [
  { title: "Alert", class: "unbroken", cell: ({ alert, state }) => [badge(state, state === "open" ? "bad" : ""), " ", alert] },
  { title: "When", class: "unbroken wide-only", cell: (incident) => moment(incident.opened_at) },
  { title: "What and why", class: "prose", cell: story },
  { title: "Evidence", class: "number", cell: evidence },
];

/** It keeps itself up to date, and is hidden while there is no incident. */
export function alertsPanel(signal) {
  const place = h("div", { hidden: true });
  let shown = "[]";

  async function refresh() {
    // The overview reports a server that does not answer.
    const { incidents } = await get("/api/incidents", {}, signal).catch(() => ({}));
    if (incidents && JSON.stringify(incidents) !== shown) {
      shown = JSON.stringify(incidents);
      const { open = [], past = [] } = Object.groupBy(incidents, ({ state }) => (state === "open" ? "open" : "past"));
      fill(place, panel("Alerts", table(COLUMNS, [...open, ...past.slice(0, MOST_PAST)]), { flush: true })).hidden = false;
    }
    if (!signal.aborted) setTimeout(refresh, REFRESH_MS);
  }

  refresh();
  return place;
}
