// Two runs side by side, and where they parted.

import { get, url } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, duration, money, UNKNOWN } from "../lib/format.js";
import { setTitle } from "../lib/router.js";
import { stepPath, threadPath, threadTitle } from "../lib/threads.js";
import { badge, facts, notice, panel, table, wordDiff } from "../lib/ui.js";
import { stepView } from "./thread/steps.js";

const PARTS = { input: "input", answer: "answer", tool_result: "tool result" };

export default async function threadDiff({ query, signal }) {
  setTitle("Two runs");
  const found = await get("/api/thread/diff", { old: query.old, new: query.new }, signal);
  const { a, b, parted, recipes, answer, costs_usd, durations_ms } = found;
  /** A fork's steps may be in several threads, so each is opened by its record. */
  function pathOf(ref, number) {
    const id = found.records[ref === a ? 0 : 1][number - 1];
    return ref.startsWith("thread:") ? stepPath(id) : threadPath(ref, { step: number });
  }
  const linkIn = (ref) => (number, word = "step") => h("a", { href: pathOf(ref, number) }, `${word} ${number}`);
  const name = (ref) => h("a", { href: threadPath(ref) }, threadTitle(ref));
  const card = (ref, content) => h("div", { class: "stack" }, h("h2", name(ref)), content ? stepView(content, { link: linkIn(ref) }) : notice("This run took no such step."));
  const cards = parted && [a, b].map((ref, at) => card(ref, found.parted_steps[at]));
  const change = (each) => h("div", h("code", each.path), wordDiff(each.words));
  const differing = found.steps.filter((pair) => !pair.a || !pair.b || pair.differs.length > 0);
  const side = (ref, key) => ({ title: threadTitle(ref), cell: (pair) => (pair[key] ? linkIn(ref)(pair[key], "Step") : UNKNOWN) });
  const what = { title: "What differs", cell: (pair) => (pair.a && pair.b ? pair.differs.map((part) => [badge(PARTS[part], "warn"), " "]) : badge("only in one run")) };
  const same = found.steps.length - differing.length;

  return h("div", { class: "stack" },
    h("div", { class: "row" }, h("h1", headline(parted)), h("a", { class: "button end", href: url("/diff", { old: b, new: a }) }, "Swap")),
    panel(null, facts([
      ["Runs", [name(a), " → ", name(b)]],
      ["First difference", parted && wordDiff(parted.words)],
      ["Final answer", [wordDiff(answer), answer.every((span) => span.kind === "same") && badge("same text")]],
      ...recipes.map((recipe) => [`Recipe at step ${recipe.a}`, recipe.changes.map(change)]),
      ["Cost", costs_usd.map((usd) => money(usd)).join(" → ")],
      ["Took", durations_ms.map((ms) => duration(ms)).join(" → ")],
    ])),
    cards && h("div", { class: "thread-pair" }, cards),
    differing.length > 0 && panel("The steps that differ", table([side(a, "a"), side(b, "b"), what], differing), { flush: true, actions: h("span", { class: "muted" }, `${counted(same, "step")} alike`) }));
}

function headline(parted) {
  if (!parted) return "Both runs were told the same and did the same";
  if (parted.part === "step") return `The runs part at step ${parted.a ?? parted.b}, which only the ${parted.a ? "first" : "second"} took`;
  return `The runs part at the ${PARTS[parted.part]} of step ${parted.a}`;
}
