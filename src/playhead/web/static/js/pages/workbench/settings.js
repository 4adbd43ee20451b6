// The model and the parameters. An empty field leaves the recorded value, which it shows.

import { parse } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { field, panel } from "../../lib/ui.js";

const PREFIX = "set.";

/** As on the command line, what is not JSON is text. */
function valueOf(text) {
  try {
    return parse(text);
  } catch {
    return text;
  }
}

/** The entries of a query that are this form's fields. */
export const fieldsIn = (query) => Object.fromEntries(Object.entries(query).filter(([key]) => key === "model" || key.startsWith(PREFIX)));

/** The fields that give this model and these parameters. */
export function fieldsOf({ model, params }) {
  const typed = (value) => (typeof value === "string" && value && valueOf(value.trim()) === value ? value : JSON.stringify(value));
  return { ...(model && { model }), ...Object.fromEntries(Object.entries(params).map(([name, value]) => [PREFIX + name, typed(value)])) };
}

/** `query` holds the fields to start from, as `fields()` gives them. */
export function settingsForm(recipe, query, onChange) {
  const inputs = new Map();

  function input(key, placeholder, list) {
    return h("input", { class: "mono", value: query[key], placeholder, list, oninput: onChange, spellcheck: "false", autocomplete: "off" });
  }

  function parameter(name) {
    inputs.set(name, input(PREFIX + name, Object.hasOwn(recipe.params, name) ? JSON.stringify(recipe.params[name]) : "not set"));
    return field(name, inputs.get(name));
  }

  function add({ key, target }) {
    const name = target.value.trim();
    if (key !== "Enter" || !name) return;
    if (!inputs.has(name)) adder.before(parameter(name));
    target.value = "";
    inputs.get(name).focus();
  }

  const model = input("model", recipe.answer.model, "workbench-models");
  const linked = Object.keys(query).filter((key) => key.startsWith(PREFIX));
  const names = new Set(["temperature", ...Object.keys(recipe.params), ...linked.map((key) => key.slice(PREFIX.length))]);
  const adder = field("Another parameter", h("input", { placeholder: "Name, then Enter", onkeydown: add }));
  const element = panel("Model and parameters", [
    field("Model or route", model),
    h("datalist", { id: "workbench-models" }, recipe.models.map((value) => h("option", { value }))),
    h("div", { class: "workbench-params" }, [...names].map(parameter), adder),
    h("p", { class: "muted" }, "An empty field changes nothing, and ", h("code", "null"), " removes a parameter."),
  ]);

  function values() {
    const given = [...inputs].map(([name, each]) => [name, each.value.trim()]).filter(([, text]) => text);
    return { model: model.value.trim() || undefined, params: Object.fromEntries(given.map(([name, text]) => [name, valueOf(text)])) };
  }

  function fields() {
    const all = [["model", model], ...[...inputs].map(([name, each]) => [PREFIX + name, each])];
    return Object.fromEntries(all.map(([key, each]) => [key, each.value.trim()]).filter(([, text]) => text));
  }

  return { element, values, fields };
}
