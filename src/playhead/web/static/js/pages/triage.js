// The kinds of failure among the calls that match a filter.

import { get, stream, url } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { filterBox } from "../lib/filter-box.js";
import { counted, money, withZone } from "../lib/format.js";
import { shortcut } from "../lib/keys.js";
import { capFields } from "../lib/launch.js";
import { guard, navigate, setTitle, withQuery } from "../lib/router.js";
import { button, dialog, empty, moment, notice, panel } from "../lib/ui.js";
import { refreshVotes } from "../lib/votes.js";
import { groupView, withCode } from "./triage/group.js";

const PERIODS = [["Last day", "since:1d"], ["Last week", "since:7d"], ["Any time", ""]];
const PERIOD = /(?:^|\s)since:\S+/gi;

// Back from a group's calls finds the same groups at once. The browser's history holds only the key, and no recorded text.
let last = null;

export default async function triagePage({ query: { filter = "", check = "" }, signal }) {
  setTitle(filter ? `Triage: ${filter}` : "Triage");
  const [work, result] = [h("div", { hidden: true }), h("div", { class: "stack" })];
  let testing = null;
  guard(() => Boolean(testing), "Leaving this page stops the experiments. Leave it?");
  const checkBox = h("input", { class: "mono triage-check", value: check, "aria-label": "Check", placeholder: "Optional check: not:contains:sorry", autocapitalize: "off", spellcheck: "false" });
  const onSubmit = async (typed) => {
    // Asked first, so that a bad filter stays in the box, above the groups as they were.
    await get("/api/rows", { filter: typed, limit: 1 }, signal);
    const target = url("/triage", { filter: withZone(typed), check: checkBox.value.trim() });
    navigate(target, { replace: target === location.pathname + location.search });
  };
  const box = filterBox({ value: filter, onSubmit, signal });
  const submit = () => onSubmit(box.querySelector("input").value.trim());
  const find = button("Find groups", submit);
  checkBox.addEventListener("keydown", (event) => event.key === "Enter" && find.click());

  /** Shows the progress of some events above the groups, and keeps their result. */
  async function follow(events, cancel) {
    const bar = h("progress", { class: "grow", "aria-label": "Progress" });
    const doing = h("span", { role: "status" }, "Looking for what the failed calls share…");
    fill(work, panel(null, h("div", { class: "row" }, doing, bar, cancel && button("Cancel", cancel)))).hidden = false;
    for await (const { error, result: view, estimate, progress } of events) {
      if (error) throw new Error(error.message);
      if (estimate) fill(doing, estimateText(estimate));
      if (progress) [bar.max, bar.value] = [progress[1] || 1, progress[0]];
      if (!view || signal.aborted) continue;
      last = { view, at: Date.now() };
      history.replaceState({ triage: last.at }, "");
      work.hidden = true;
      return draw();
    }
    throw new Error("The search ended early. Choose Find groups to try again.");
  }

  const draw = () => fill(result, resultView(last, askToTest, signal));
  const report = (error) => fill(work, error.name === "AbortError" ? notice("The experiments were stopped.") : notice(error.message, "bad"));

  function askToTest() {
    if (testing) return;
    const about = "Replays calls of the five largest groups, with and without what they share, to see whether that is the cause. It stops if you leave this page.";
    const start = ({ max_calls, max_cost }) => {
      const request = { filter, checks: check ? [check] : [], max_calls: Number(max_calls), max_cost: max_cost || null };
      testing = new AbortController();
      const events = stream("/api/triage/explain", request, AbortSignal.any([signal, testing.signal]));
      follow(events, () => testing.abort()).catch(report).finally(() => (testing = null));
    };
    dialog("Test the groups", [h("p", { class: "muted" }, about), h("div", { class: "launch-numbers" }, capFields({ value: 500, min: 1 }))], { submit: start, label: "Start" });
  }

  function move(step) {
    const groups = [...result.querySelectorAll(".group")];
    const at = groups.findIndex((group) => group.contains(document.activeElement));
    const group = groups[at < 0 ? 0 : at + step];
    group?.querySelector(".group-actions a").focus({ preventScroll: true });
    group?.scrollIntoView({ block: "nearest" });
  }

  const press = (name) => () => (document.activeElement.closest(".group") ?? result).querySelector(`[data-action="${name}"]`)?.click();
  shortcut("j", "Next group (Enter reviews its calls)", () => move(1), signal);
  shortcut("k", "Previous group", () => move(-1), signal);
  shortcut("e", "Test this group by experiment", press("test"), signal);
  shortcut("o", "Open a case for this group", press("case"), signal);
  if (last && history.state?.triage === last.at) {
    draw();
    for (const { id } of last.view.groups.flatMap((group) => group.examples)) refreshVotes(id).catch(() => {});
  } else follow(stream(url("/api/triage/events", { filter, check }), undefined, signal)).catch(report);

  const periods = h("nav", { class: "row end quick-filters", "aria-label": "Period" }, PERIODS.map((each) => periodLink(filter, ...each)));
  return h("div", { class: "stack" }, h("div", { class: "row" }, h("h1", "Triage"), periods), h("div", { class: "row triage-form" }, box, checkBox, find), work, result);
}

function periodLink(filter, label, term) {
  const isOn = (filter.match(PERIOD) ?? []).join("").trim() === term;
  return h("a", { class: "button quiet", href: withQuery({ filter: `${filter.replace(PERIOD, "")} ${term}`.trim() }), "aria-current": isOn && "true" }, label);
}

const priced = (calls, usd) => `${counted(calls, "call")}, ${usd === null ? "at an unknown cost" : `for ${money(usd)}`}`;

function estimateText({ groups, calls, cost_usd, cut_short }) {
  return `Testing ${counted(groups, "group")} in about ${priced(calls, cost_usd)}.${cut_short ? " The cap will cut it short." : ""}`;
}

function resultView({ view: { triage, groups }, at }, askToTest, signal) {
  const notes = triage.notes.map((note) => notice(withCode(note), "warn"));
  const listed = (label, filter) => h("a", { href: url("/records", { filter: `${triage.filter} ${filter}`.trim(), review: 1 }) }, label);
  if (!groups.length) {
    const next = triage.records ? listed("Review these calls, and mark the bad ones", "is:final") : h("a", { href: triage.filter ? "/triage" : "/" }, triage.filter ? "Clear the filter" : "How to send the first call");
    return [panel(null, empty("No groups", h("p", triage.summary), next)), notes];
  }
  const isOpen = triage.groups.some(({ cause }) => cause?.verdict !== "confirmed");
  const rest = triage.ungrouped > 0 && `${counted(triage.ungrouped, "failed call")} ${triage.ungrouped === 1 ? "is" : "are"} in no group. `;
  return [
    h("div", { class: "row" },
      h("div", h("p", { class: "triage-summary" }, triage.summary), isOpen && h("p", { class: "muted" }, triage.caveat)),
      button("Test the groups", askToTest, { class: "primary end", title: "Find each group's cause by experiment" })),
    notes,
    triage.groups.map((group, place) => groupView({ ...group, ...groups[place] }, place + 1, triage.checks, signal)),
    h("p", { class: "muted" }, rest, "Grouped at ", moment(new Date(at).toISOString()), triage.calls ? `, and tested in ${priced(triage.calls, triage.cost_usd)}.` : ", with no call to a model."),
  ];
}
