// The kinds of failure among the calls that match a filter.

import { get, stream, url } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { filterBox } from "../lib/filter-box.js";
import { counted, withZone } from "../lib/format.js";
import { shortcut } from "../lib/keys.js";
import { navigate, setTitle, withQuery } from "../lib/router.js";
import { button, empty, moment, notice, panel } from "../lib/ui.js";
import { refreshVotes } from "../lib/votes.js";
import { groupView, withCode } from "./triage/group.js";

const PERIODS = [["Last day", "since:1d"], ["Last week", "since:7d"], ["Any time", ""]];
const PERIOD = /(?:^|\s)since:\S+/gi;

// Back from a group's calls finds the same groups at once. The browser's history holds only the key, and no recorded text.
let last = null;

export default async function triagePage({ query: { filter = "", check = "" }, signal }) {
  setTitle(filter ? `Triage: ${filter}` : "Triage");
  const result = h("div", { class: "stack" });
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

  async function search() {
    const bar = h("progress", { class: "grow", "aria-label": "Progress of the search" });
    fill(result, panel(null, h("div", { class: "row" }, h("span", { role: "status" }, "Looking for what the failed calls share…"), bar)));
    for await (const event of stream(url("/api/triage/events", { filter, check }), undefined, signal)) {
      if (event.error) throw new Error(event.error.message);
      if (event.result) return event.result;
      [bar.max, bar.value] = [event.progress[1] || 1, event.progress[0]];
    }
    throw new Error("The search ended early. Choose Find groups to try again.");
  }

  async function show() {
    if (last && history.state?.triage === last.at) {
      for (const { id } of last.view.groups.flatMap((group) => group.examples)) refreshVotes(id).catch(() => {});
    } else {
      const view = await search();
      if (signal.aborted) return;
      last = { view, at: Date.now() };
      history.replaceState({ triage: last.at }, "");
    }
    fill(result, resultView(last, signal));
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
  show().catch((error) => signal.aborted || fill(result, notice(error.message, "bad")));

  const periods = h("nav", { class: "row end quick-filters", "aria-label": "Period" }, PERIODS.map((each) => periodLink(filter, ...each)));
  return h("div", { class: "stack" }, h("div", { class: "row" }, h("h1", "Triage"), periods), h("div", { class: "row triage-form" }, box, checkBox, find), result);
}

function periodLink(filter, label, term) {
  const isOn = (filter.match(PERIOD) ?? []).join("").trim() === term;
  return h("a", { class: "button quiet", href: withQuery({ filter: `${filter.replace(PERIOD, "")} ${term}`.trim() }), "aria-current": isOn && "true" }, label);
}

function resultView({ view: { triage, groups }, at }, signal) {
  const notes = triage.notes.map((note) => notice(withCode(note), "warn"));
  const listed = (label, filter) => h("a", { href: url("/records", { filter: `${triage.filter} ${filter}`.trim(), review: 1 }) }, label);
  if (!groups.length) {
    const next = triage.records ? listed("Review these calls, and mark the bad ones", "is:final") : h("a", { href: triage.filter ? "/triage" : "/" }, triage.filter ? "Clear the filter" : "How to send the first call");
    return [panel(null, empty("No groups", h("p", triage.summary), next)), notes];
  }
  const rest = triage.ungrouped > 0 && `${counted(triage.ungrouped, "failed call")} ${triage.ungrouped === 1 ? "is" : "are"} in no group. `;
  return [
    h("div", h("p", { class: "triage-summary" }, triage.summary), h("p", { class: "muted" }, triage.caveat)),
    notes,
    triage.groups.map((group, place) => groupView({ ...group, ...groups[place] }, place + 1, triage.checks, signal)),
    h("p", { class: "muted" }, rest, "Grouped at ", moment(new Date(at).toISOString()), ", with no call to a model."),
  ];
}
