// The parts that every page is made of. A `tone` is "good", "bad", "warn" or "accent".

import { fill, h } from "./dom.js";
import { keepDraft, keepTyped } from "./drafts.js";
import { count, NOT_MEASURED, shortId, time } from "./format.js";

const FOLD_AT = 4000;
const OUTCOME_TONES = { ok: "good", error: "bad", interrupted: "bad", cancelled: "warn" };

export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);
export const notice = (content, tone = "") => h("div", { class: `notice ${tone}`, role: tone === "bad" && "alert" }, content);
export const empty = (title, ...content) => h("div", { class: "empty" }, h("h2", title), content);
export const field = (label, control) => h("label", { class: "field" }, h("span", label), control);
export const moment = (when) => h("time", { datetime: when, title: new Date(when).toISOString() }, time(when));
export const recordLink = (id) => h("a", { class: "mono", href: `/records/${id}` }, shortId(id));

/** Stands in for the score of an answer that passed only checks of its form. */
export const notMeasured = (text = "not measured") => h("span", { class: "muted", title: NOT_MEASURED }, text);

export function outcome(record) {
  const status = record.outcome === "error" && record.status >= 300 ? ` ${record.status}` : "";
  return badge(record.outcome + status, OUTCOME_TONES[record.outcome]);
}

/** A titled box. `flush` content, such as a table, reaches its edges. */
export function panel(title, content, { actions, flush = false } = {}) {
  const header = title && h("header", h("h2", title), actions && h("div", { class: "row end" }, actions));
  return h("section", { class: "panel" }, header, h("div", { class: !flush && "body stack" }, content));
}

/** Pairs of a name and a value. Those with no value are left out. */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => (value ?? "") !== "" && value !== false);
  return h("dl", { class: "facts" }, given.map(([name, value]) => [h("dt", name), h("dd", {}, value)]));
}

const overflows = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (target.scrollWidth > target.clientWidth || target.scrollHeight > target.clientHeight) target.tabIndex = 0;
    else target.removeAttribute("tabindex");
  }
});

/** A box that the Tab key stops at while there is something to scroll in it. */
export function scrollable(box) {
  overflows.observe(box);
  return box;
}

/** `columns` hold `{title, cell(row), class}`. With `href(row)` a click anywhere on a row follows it. */
export function table(columns, rows, href) {
  const head = h("tr", columns.map((column) => h("th", { class: column.class, scope: "col" }, column.title)));
  const body = rows.map((row) => tableRow(columns, row, href));
  return scrollable(h("div", { class: "table-frame" }, h("table", { class: "table" }, h("thead", head), h("tbody", body))));
}

export function tableRow(columns, row, href) {
  return h("tr", { "data-href": href?.(row) }, columns.map((column) => h("td", { class: column.class }, column.cell(row))));
}

/** A button that is disabled while its action runs, and reports the action's failure. */
export function button(label, action, properties = {}) {
  const element = h("button", { type: "button", ...properties }, label);
  element.addEventListener("click", () => whileBusy(element, action, (error) => toast(error.message, "bad")));
  return element;
}

/** One of a few values. `options` hold `[value, label]`. */
export function choices(label, options, chosen, choose) {
  const buttons = options.map(([value, text]) => {
    const onclick = (event) => {
      for (const each of buttons) each.ariaPressed = String(each === event.currentTarget);
      choose(value);
    };
    return h("button", { type: "button", "aria-pressed": String(value === chosen), onclick }, text);
  });
  return h("div", { class: "choices", role: "group", "aria-label": label }, buttons);
}

/** Recorded text. A long one is shown a part at a time. */
export function folded(text, { limit = FOLD_AT, code = false } = {}) {
  const box = h("div");
  const show = (length) => {
    const more = { class: "quiet", type: "button", onclick: () => show(length * 8) };
    const shown = h(code ? "pre" : "div", { class: code ? "code" : "prose" }, text.slice(0, length));
    fill(box, shown, text.length > length && h("button", more, `Show more of ${count(text.length)} characters`));
  };
  show(limit);
  return box;
}

/** A word diff. With `side` "old" or "new", only that side's words. */
export function wordDiff(spans, side) {
  const tags = { same: "span", removed: side !== "new" && "del", added: side !== "old" && "ins" };
  return h("div", { class: "prose" }, spans.map(({ kind, text }) => tags[kind] && h(tags[kind], text)));
}

/**
 * With `submit`, a form: it gets the fields' values, and the dialog stays open to show its failure.
 * With `draft`, a `[record, variant]`, the tab keeps what is typed until it is sent or Cancel is pressed, or longer if it `isReused`.
 */
export function dialog(title, content, { submit, label = "OK", draft, isReused = false } = {}) {
  const finish = () => (draft && !isReused && keepDraft(...draft, null), box.close());
  const fault = h("div", { hidden: true });
  const go = submit && h("button", { class: "primary" }, label);
  const close = h("button", { type: "button", onclick: finish }, submit ? "Cancel" : "Close");
  const onsubmit = (event) => {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(event.target));
    const act = async () => {
      // What has been sent cannot be called back, so Cancel would only hide it.
      close.disabled = true;
      try {
        await submit(values);
      } finally {
        close.disabled = false;
      }
      finish();
    };
    whileBusy(go, act, (error) => (fill(fault, notice(error.message, "bad")).hidden = false));
  };
  const form = h("form", { class: "stack", onsubmit }, h("h2", title), content, fault, h("div", { class: "row end" }, close, go));
  const box = h("dialog", { "aria-label": title, oncancel: (event) => close.disabled && event.preventDefault(), onclose: () => box.remove() }, form);
  if (draft) keepTyped(form, ...draft);
  document.body.append(box);
  box.showModal();
  return box;
}

export function toast(message, tone = "accent") {
  const element = notice(message, tone);
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), tone === "bad" ? 10_000 : 4000);
}

export async function copy(text, what) {
  // A page that is not on loopback or HTTPS has no clipboard, and a browser may deny it to any page.
  const isCopied = await navigator.clipboard?.writeText(text).then(() => true, () => false);
  if (isCopied) return toast(`${what} copied.`);
  const box = h("textarea", { readonly: true, rows: 12 }, text);
  dialog(what, field("This browser does not let the page copy. Copy the text from here.", box));
  box.select();
}

async function whileBusy(element, action, report) {
  if (element.ariaDisabled) return;
  // Not `disabled`, which drops the keyboard's focus, so that a dialog has nowhere to give it back to.
  element.ariaDisabled = "true";
  try {
    await action();
  } catch (error) {
    if (error.name !== "AbortError") report(error);
  }
  element.ariaDisabled = null;
}
