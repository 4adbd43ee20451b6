// A box for the filter language, which suggests fields and then their values.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { term } from "./format.js";
import { shortcut } from "./keys.js";

const TERMS = /(?:"[^"]*"?|[^\s"])+/g;
const PARTS = /^((?:not:)*)(?:([a-z_]+):)?(.*)$/is;
const METADATA = /^metadata\.([^\s:<>=!"]*)(?::(.*))?$/is;
const EXAMPLES = {
  status: [":429", ":4xx", ":5xx"],
  score: ["<0.5", "<1", ">=0.9"],
  cost: [">0.01", ">0.1"],
  latency: [">2s", ">10s"],
  tokens: [">10k", ">100k"],
  since: [":1h", ":today", ":7d"],
  until: [":1h", ":yesterday"],
  day: [":today", ":yesterday"],
};

let fields = null;

/** `onSubmit` gets the filter. If it fails, its advice is shown under the box, as `fault` is at first. */
export function filterBox({ value = "", onSubmit, signal, fault }) {
  let [options, active, asking] = [[], -1, new AbortController()];
  const list = h("ul", { id: "filter-options", role: "listbox", "aria-label": "Suggestions", hidden: true });
  const advice = h("div", { id: "filter-advice", class: "notice bad", role: "alert" });
  const input = h("input", {
    value,
    class: "mono",
    role: "combobox",
    placeholder: 'Filter: model:gpt-5* score<0.5 since:2h "a phrase"',
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    "aria-label": "Filter",
    "aria-autocomplete": "list",
    "aria-expanded": "false",
    "aria-controls": list.id,
    "aria-describedby": advice.id,
    oninput: suggest,
    onclick: suggest,
    onblur: close,
    onkeydown,
  });

  function advise(message) {
    fill(advice, message).hidden = !message;
    input.ariaInvalid = String(Boolean(message));
  }

  function offer(found) {
    options = found;
    const item = (option, at) =>
      h("li", { id: `filter-option-${at}`, role: "option", onclick: () => accept(option) },
        h("span", { class: "mono clip" }, option.text), h("span", { class: "muted clip" }, option.hint));
    fill(list, options.map(item)).hidden = !options.length;
    input.ariaExpanded = String(!list.hidden);
    activate(-1);
  }

  function activate(place) {
    active = place;
    for (const [at, item] of [...list.children].entries()) item.ariaSelected = String(at === active);
    input.setAttribute("aria-activedescendant", list.children[active]?.id ?? "");
    list.children[active]?.scrollIntoView({ block: "nearest" });
  }

  function close() {
    asking.abort();
    offer([]);
  }

  async function suggest() {
    asking.abort();
    activate(-1);
    const mine = (asking = new AbortController()).signal;
    // A filter can be typed without suggestions, and submitting it reports a server that is down.
    const found = await suggestions(termAtCaret(input).typed, mine).catch(() => []);
    if (!mine.aborted) offer(found);
  }

  function accept({ text, isWhole }) {
    const { start, end } = termAtCaret(input);
    const spaced = isWhole && input.value[end] === " " ? end + 1 : end;
    input.setRangeText(isWhole ? `${text} ` : text, start, spaced, "end");
    close();
    if (!isWhole) suggest();
  }

  function onkeydown(event) {
    if (event.isComposing) return;
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step && list.hidden) suggest();
    else if (step) activate((Math.max(active, step < 0 ? 0 : -1) + step + options.length) % options.length);
    else if (event.key === "Escape") list.hidden ? input.blur() : close();
    else if (["Enter", "Tab"].includes(event.key) && active >= 0) accept(options[active]);
    else if (event.key === "Enter") submit();
    else return;
    event.preventDefault();
  }

  async function submit() {
    close();
    try {
      await onSubmit(input.value.trim());
      advise(null);
    } catch (error) {
      if (!signal.aborted) advise(error.message);
    }
  }

  // A press on the list must not take the focus, which would close it before the click.
  list.addEventListener("mousedown", (event) => event.preventDefault());
  shortcut("/", "Filter", () => {
    input.focus();
    input.setSelectionRange(input.value.length, input.value.length);
  }, signal);
  advise(fault);
  return h("div", { class: "filter-box", role: "search" }, h("div", input, h("kbd", { "aria-hidden": "true" }, "/"), list), advice);
}

/** Where the term lies, and the part of it that is before the caret. */
function termAtCaret({ value, selectionStart: caret }) {
  const found = [...value.matchAll(TERMS)].find(({ 0: text, index }) => index < caret && caret <= index + text.length);
  const start = found?.index ?? caret;
  return { start, end: start + (found?.[0].length ?? 0), typed: value.slice(start, caret) };
}

async function suggestions(typed, signal) {
  fields ??= await get("/api/filter/fields", {}, signal);
  const [, negation, name, rest] = typed.match(PARTS);
  const field = fields.find((each) => each.name === (name ?? rest.split(/[<>]/)[0]).toLowerCase());
  const whole = (text) => ({ text: negation + text, isWhole: true });
  const recent = (field, start) => get("/api/filter/values", { field, typed: start.replace(/^"|["*]$/g, "") }, signal);
  const [keyed, key, start] = (!name && rest.match(METADATA)) || [];
  if (keyed && start === undefined) {
    const keys = await recent("metadata", key);
    return keys.map((each) => ({ text: `${negation}metadata.${/[\s:<>=!"]/.test(each) ? `"${each.replaceAll('"', '""')}"` : each}:` }));
  }
  if (keyed) return (await recent(`metadata.${key}`, start)).map((value) => whole(term(`metadata.${key}`, value)));
  if (field?.name in EXAMPLES) {
    const examples = EXAMPLES[field.name].map((example) => ({ ...whole(field.name + example), hint: field.description }));
    return examples.filter(({ text }) => typed.endsWith(":") || text.startsWith(typed));
  }
  if (!name) {
    const fitting = fields.filter((each) => each.name.startsWith(rest.toLowerCase()));
    return fitting.map((each) => ({ text: `${negation}${each.name}${each.name === "metadata" ? "." : ":"}`, hint: each.description }));
  }
  if (!field || field.name === "metadata") return [];
  const values = await recent(field.name, rest);
  return values.map((value) => whole(term(field.name, value)));
}
