// The records that match a filter, a page at a time.

import { get, url } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { filterBox } from "../lib/filter-box.js";
import { FAILED, NOT_MEASURED, counted } from "../lib/format.js";
import { shortcut } from "../lib/keys.js";
import { startImpact } from "../lib/launch.js";
import { navigate, setTitle } from "../lib/router.js";
import { button, empty } from "../lib/ui.js";
import { follow } from "./records/live.js";
import { review } from "./records/review.js";
import { recordTable } from "./records/table.js";

const QUICK_FILTERS = [["Final answers", "is:final"], ["Errors", FAILED], ["Thumbs down", "feedback:down"], ["Low score", "score<0.5"], ["Slow", "latency>10s"], ["Replays", "is:replay"]];

export default async function records({ query: { filter = "", before, review: isReviewing }, signal }) {
  setTitle(filter ? `Records: ${filter}` : "Records");
  const load = () => get("/api/rows", { filter, before }, signal);
  const onSubmit = async (typed) => {
    // Asked first, so that a bad filter stays in the box, above the list as it was.
    await get("/api/rows", { filter: typed, limit: 1 }, signal);
    navigate(url("/records", { filter: typed }));
  };
  const heading = h("h1", "Records");
  let first;
  try {
    first = await load();
  } catch (error) {
    if (error.status !== 400) throw error;
    return h("div", { class: "stack" }, heading, filterBox({ value: filter, onSubmit, signal, fault: error.message }));
  }

  const table = recordTable();
  const nothing = nothingFound(filter, before);
  const impact = button("Measure impact", () => startImpact({ filter: meant }), { class: "writes" });
  const quickFilters = h("nav", { class: "row quick-filters", "aria-label": "Quick filters" }, QUICK_FILTERS.map((each) => quickFilter(filter, ...each)));
  const newest = before && h("a", { class: "button", href: url("/records", { filter }) }, "Newest");
  const older = h("a", { class: "button", rel: "next" }, "Older");
  const unmeasured = h("p", { class: "muted" }, NOT_MEASURED);
  const matches = h("span", { class: "muted match-count" });
  const advice = h("div", { class: "notice filter-hints" });
  let [shownIds, shownHints, meant] = [null, null, filter];
  // The list does not wait for its count, which is asked for again only when the rows change.
  const recount = async (rows, isWhole) => {
    const ids = rows.map((row) => row.id).join();
    if (ids === shownIds) return;
    shownIds = ids;
    const total = isWhole ? { count: rows.length } : await get("/api/count", { filter: meant }, signal).catch(() => null);
    if (ids === shownIds) fill(matches, total && `${total.is_capped ? "Over " : ""}${counted(total.count, "record")}`);
  };
  const show = ({ rows, next, hints }) => {
    meant = hints.find((hint) => hint.is_applied)?.filter ?? filter;
    if (shownHints !== (shownHints = JSON.stringify(hints))) fill(advice, hints.map(hintLine)).hidden = !hints.length;
    recount(rows, !next && !before);
    table.show(rows);
    table.element.hidden = impact.disabled = !rows.length;
    unmeasured.hidden = !rows.some((row) => row.unmeasured) || rows.some((row) => row.score === 1);
    nothing.hidden = rows.length > 0;
    older.hidden = !next;
    older.href = url("/records", { filter, before: next });
  };
  show(first);
  const reviewing = review({ table, isOpen: Boolean(isReviewing), older: () => new URL(older.href).searchParams.get("before"), signal });
  shortcut("n", "Older records", () => older.hidden || older.click(), signal);

  return h("div", { class: "stack" },
    h("div", { class: "row" }, heading, matches, !before && follow({ load, show, table, signal }), h("div", { class: "row end" }, quickFilters, reviewing.toggle, impact)),
    filterBox({ value: filter, onSubmit, signal }),
    advice,
    first.has_pruned && /(^|\s)until:/.test(filter) && h("p", { class: "muted" }, "Some calls have been pruned. The overview may count more calls than can be listed here."),
    unmeasured,
    h("section", { class: "panel" }, table.element, nothing),
    h("nav", { class: "row end", "aria-label": "Pages of records" }, newest, older),
    reviewing.element);
}

function hintLine({ reason, filter, is_applied }) {
  return h("p", `${reason} ${is_applied ? "Showing" : "Try"} `, h("a", { class: "mono", href: url("/records", { filter }) }, filter));
}

/** A link that adds its term to the filter, or takes it out. */
function quickFilter(filter, label, term) {
  const isOn = ` ${filter} `.includes(` ${term} `);
  const toggled = isOn ? ` ${filter} `.replace(` ${term} `, " ") : `${filter} ${term}`;
  return h("a", { class: "button quiet", href: url("/records", { filter: toggled.trim() }), title: term, "aria-current": isOn && "true" }, label);
}

function nothingFound(filter, before) {
  if (before) return empty("There are no older records");
  if (filter) {
    const hint = "Words match whole, unless they end in *. Replays are listed only with is:replay.";
    return empty("No record matches this filter", h("p", hint), h("a", { href: "/records" }, "Clear the filter"));
  }
  return empty("No calls yet",
    h("p", "Point your SDK at Playhead, and each call appears here as it ends."),
    h("pre", { class: "code" }, `OPENAI_BASE_URL=${location.origin}/v1`),
    h("a", { href: "/" }, "How to send the first call"));
}
