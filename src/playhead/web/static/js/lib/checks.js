// Checks as a form shows them: one a line.

import { h } from "./dom.js";
import { field } from "./ui.js";

/** A check may quote several lines of an answer, and would match nothing if it lost their ends. */
export const writeChecks = (checks) => checks.map((check) => check.replaceAll("\n", "␊").replaceAll("\r", "␍")).join("\n");

export const readChecks = (text) => text.split("\n").map((line) => line.trim().replaceAll("␊", "\n").replaceAll("␍", "\r")).filter(Boolean);

/** Most people give one check, so Enter sends a form as it does in any other field. Shift+Enter starts a line. */
function submitOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || !event.target.form) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

export function checksField(checks = [], { label = "What a good answer does", ...properties } = {}) {
  const usual = { name: "checks", class: "checks", rows: 1, spellcheck: "false", placeholder: "The evaluators, or a check such as contains:refund", onkeydown: submitOnEnter };
  return field(label, h("textarea", { ...usual, ...properties }, writeChecks(checks)));
}
