// The kinds of failure among the calls that match a filter.

import { get, mayWrite, onReconnect, post, stream, url } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { pageDraft } from "../lib/drafts.js";
import { filterBox } from "../lib/filter-box.js";
import { counted, money, withZone } from "../lib/format.js";
import { shortcut } from "../lib/keys.js";
import { capFields } from "../lib/launch.js";
import { navigate, setTitle, withQuery } from "../lib/router.js";
import { listRuns, refreshRunning, runEvents, stopRun } from "../lib/running.js";
import { button, dialog, empty, moment, notice, panel } from "../lib/ui.js";
import { refreshVotes } from "../lib/votes.js";
import { failedLink, groupView, withCode } from "./triage/group.js";

const PERIODS = [["Last day", "since:1d"], ["Last week", "since:7d"], ["Any time", ""]];
const MOST_TESTS = 5;
const PERIOD = /(?:^|\s)since:\S+/gi;

// Back from a group's calls finds the same groups at once. The browser's history holds only the key, and no recorded text.
let last = null;

export default async function triagePage({ query: { filter = "", check = "", test: askedTest }, signal }) {
  setTitle(filter ? `Triage: ${filter}` : "Triage");
  const [search, work, result] = [h("div", { hidden: true }), h("div", { hidden: true }), h("div", { class: "stack" })];
  const checks = check ? [check] : [];
  // The groups that are shown, and the tests of this filter's groups that have ended, newest first.
  let [shown, tests, isTesting] = [null, [], false];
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

  function draw() {
    if (shown && !signal.aborted) fill(result, resultView(withVerdicts(shown, askedTest ? [] : tests), tests, !isTesting && askToTest, signal));
  }

  function keep(found) {
    last = shown = found;
    history.replaceState({ ...history.state, triage: last.at }, "");
  }

  async function findGroups() {
    try {
      const view = await follow(stream(url("/api/triage/events", { filter, check }), undefined, signal), search);
      if (!view) throw new Error("The search ended early. Choose Find groups to try again.");
      if (signal.aborted) return;
      keep({ view, at: Date.now() });
      draw();
    } catch (error) {
      fill(search, notice(error.message, "bad"));
      if (error.status === 0) onReconnect(() => shown || findGroups(), signal);
    }
  }

  /** Gives a test's result, and shows its progress for as long as it runs. */
  async function readTest({ id, started_at }, isLatest) {
    const box = isLatest ? work : h("div");
    let wasRunning = false;
    const whileRunning = () => wasRunning || ((wasRunning = isTesting = true), (box.hidden = false), draw());
    const view = await follow(runEvents(id, signal, whileRunning), box, () => stopRun(id)).catch((error) => {
      fill(box, notice(`The last test of the groups failed. ${error.message}`, "bad")).hidden = false;
      return false;
    });
    if (signal.aborted) return;
    const remark = view === undefined ? "The last test of the groups was stopped before it had a result." : view && wasRunning && view.triage.stop_code === "stopped" && "The experiments were stopped.";
    if (remark) fill(box, notice(remark)).hidden = false;
    if (wasRunning) isTesting = false;
    if (view) {
      const test = { id, view, at: Date.parse(started_at) };
      tests = [...tests, test].sort((one, other) => other.at - one.at);
      if (id === askedTest) shown = { ...test, isEarlier: true };
      else if (wasRunning && !askedTest) keep(test);
    }
    draw();
  }

  async function readTests() {
    const runs = await listRuns("triage", [filter, ...checks].join("\n"), signal);
    if (askedTest && !runs.some(({ id }) => id === askedTest)) fill(result, panel(null, empty("This test is no longer kept", h("a", { href: withQuery({ test: "" }) }, "Find the groups as they are now"))));
    await Promise.all(runs.filter(({ id }, at) => at < MOST_TESTS || id === askedTest).map((run, at) => readTest(run, at === 0)));
  }

  function askToTest() {
    const about = "Replays calls of the five largest groups, with and without what they share, to see whether that is the cause. It carries on if you leave this page.";
    const start = async ({ max_calls, max_cost }) => {
      const run = await post("/api/triage/explain?background=true", { filter, checks, max_calls: Number(max_calls), max_cost: max_cost || null });
      refreshRunning();
      if (askedTest) navigate(withQuery({ test: "" }));
      else readTest(run, true);
    };
    dialog("Test the groups", [h("p", { class: "muted" }, about), h("div", { class: "launch-numbers" }, capFields({ value: 500, min: 1 }))], { submit: start, label: "Start", draft: pageDraft("test") });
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
  if (mayWrite()) {
    shortcut("e", "Test this group by experiment", press("test"), signal);
    shortcut("o", "Open a case for this group", press("case"), signal);
  }
  readTests().catch((error) => (fill(work, notice(`Earlier tests cannot be listed. ${error.message}`, "warn")).hidden = false));
  if (last && history.state?.triage === last.at) {
    shown = last;
    draw();
    for (const { id } of last.view.groups.flatMap((group) => group.examples)) refreshVotes(id).catch(() => {});
  } else if (!askedTest) findGroups();

  const periods = h("nav", { class: "row end quick-filters", "aria-label": "Period" }, PERIODS.map((each) => periodLink(filter, ...each)));
  return h("div", { class: "stack" }, h("div", { class: "row" }, h("h1", "Triage"), periods), h("div", { class: "row triage-form" }, box, checkBox, find), search, work, result);
}

/** Shows the progress of some events in a box, and gives their result. With `stop`, the box is left for the caller to reveal. */
async function follow(events, box, stop) {
  const bar = h("progress", { class: "grow", "aria-label": "Progress" });
  const doing = h("span", { role: "status" }, "Looking for what the failed calls share…");
  fill(box, panel(null, h("div", { class: "row" }, doing, bar, stop && button("Stop", stop, { class: "writes" })))).hidden = Boolean(stop);
  let found;
  for await (const { error, result, estimate, progress } of events) {
    if (error) throw new Error(error.message);
    if (estimate) fill(doing, estimateText(estimate));
    if (progress) [bar.max, bar.value] = [progress[1] || 1, progress[0]];
    found ??= result;
  }
  box.hidden = true;
  return found;
}

/** Gives each group the latest verdict on the very same filter. One that was cut off before its turn overturns none. */
function withVerdicts(shown, tests) {
  const causeOf = ({ filter, cause }) => {
    const known = tests.flatMap(({ view, at }) => view.triage.groups.filter((each) => each.filter === filter && each.cause).map((each) => ({ ...each.cause, tested_at: new Date(at).toISOString() })));
    return known.find(({ verdict }) => verdict !== "untested") ?? known[0] ?? cause;
  };
  const { triage } = shown.view;
  return { ...shown, view: { ...shown.view, triage: { ...triage, groups: triage.groups.map((group) => ({ ...group, cause: causeOf(group) })) } } };
}

function testsView(tests) {
  const line = ({ id, at, view: { triage } }) =>
    h("p", h("a", { href: withQuery({ test: id }) }, "Test of ", moment(new Date(at).toISOString())), `: ${counted(triage.groups.length, "group")}, tested in ${priced(triage.calls, triage.cost_usd)}.`);
  return tests.length > 0 && panel("Tests of these groups", tests.map(line));
}

function periodLink(filter, label, term) {
  const isOn = (filter.match(PERIOD) ?? []).join("").trim() === term;
  return h("a", { class: "button quiet", href: withQuery({ test: "", filter: `${filter.replace(PERIOD, "")} ${term}`.trim() }), "aria-current": isOn && "true" }, label);
}

const priced = (calls, usd) => `${counted(calls, "call")}, ${usd === null ? "at an unknown cost" : `for ${money(usd)}`}`;

function estimateText({ groups, calls, cost_usd, cut_short }) {
  return `Testing ${counted(groups, "group")} in about ${priced(calls, cost_usd)}.${cut_short ? " The cap will cut it short." : ""}`;
}

function resultView({ view: { triage, groups, failed, ungrouped }, at, isEarlier }, tests, askToTest, signal) {
  const earlier = isEarlier && notice(["These are the groups as they were at ", moment(new Date(at).toISOString()), ". ", h("a", { href: withQuery({ test: "" }) }, "Find them as they are now")], "warn");
  const notes = [earlier, triage.notes.map((note) => notice(withCode(note), "warn"))];
  const listed = (label, filter) => h("a", { href: url("/records", { filter: `${triage.filter} ${filter}`.trim(), review: 1 }) }, label);
  const links = (lists) => lists.map((each, place) => [place > 0 && ", ", failedLink(each)]);
  const counts = triage.records > 0 && h("p", h("a", { href: url("/records", { filter: triage.filter }) }, `${counted(triage.records, "call")} in all`), failed.length > 0 && [": ", links(failed)]);
  if (!groups.length) {
    const next = triage.records ? listed("Review these calls, and mark the bad ones", "is:final") : h("a", { href: triage.filter ? "/triage" : "/" }, triage.filter ? "Clear the filter" : "How to send the first call");
    return [panel(null, empty("No groups", h("p", triage.summary), counts, next)), notes, testsView(tests)];
  }
  const isOpen = triage.groups.some(({ cause }) => cause?.verdict !== "confirmed");
  const rest = triage.ungrouped > 0 && [`${counted(triage.ungrouped, "failed call")} ${triage.ungrouped === 1 ? "is" : "are"} in no group`, ungrouped.length > 0 && [": ", links(ungrouped)], ". "];
  return [
    h("div", { class: "row" },
      h("div", h("p", { class: "triage-summary" }, triage.summary), counts, isOpen && h("p", { class: "muted" }, triage.caveat)),
      askToTest && button("Test the groups", askToTest, { class: "primary end writes", title: "Find each group's cause by experiment" })),
    notes,
    triage.groups.map((group, place) => groupView({ ...group, ...groups[place] }, place + 1, triage.checks, signal)),
    h("p", { class: "muted" }, rest, "Grouped at ", moment(new Date(at).toISOString()), ", with no call to a model."),
    testsView(tests),
  ];
}
