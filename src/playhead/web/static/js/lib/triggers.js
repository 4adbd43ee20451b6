// The passages that an explanation found at fault.

import { url } from "./api.js";
import { h } from "./dom.js";
import { counted } from "./format.js";
import { badge, recordLink, scrollable } from "./ui.js";

export function triggerQuote({ text, where, record, is_missing, other_calls_filter: filter, other_calls: others }) {
  const elsewhere = others ? `In ${counted(others, "other call")} this week` : "In no other call this week";
  const about = h(
    "div",
    { class: "row" },
    is_missing && badge("missing", "warn"),
    h("span", { class: "prose muted trigger-where" }, where, record && [" · brought in by ", recordLink(record)]),
    others !== null && h("a", { class: "end", href: others > 0 && filter && url("/records", { filter }) }, elsewhere),
  );
  return h("div", { class: "trigger" }, scrollable(h("blockquote", { class: "prose" }, text)), about);
}

export function workbenchLink(record, finding, triggers, tone = "") {
  const them = triggers.length > 1 ? "them" : "it";
  const label = `Open the workbench ${triggers.every((each) => each.is_missing) ? "with" : "without"} ${them}`;
  return h("a", { class: `button writes ${tone}`, href: url(`/records/${record}/workbench`, { without: finding }) }, label);
}
