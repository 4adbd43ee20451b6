// The facts beside the conversation: scores, recipe, usage, cost and labels.

import { url } from "../../lib/api.js";
import { excerptView } from "../../lib/conversation.js";
import { h } from "../../lib/dom.js";
import { count, duration, money, NOT_MEASURED, score, term } from "../../lib/format.js";
import { refOf, threadPath } from "../../lib/threads.js";
import { badge, facts, panel } from "../../lib/ui.js";
import { arrivalPanel } from "./arrival.js";

const ORIGINS = { settings: "your settings", imported: "an imported list", bundled: "the bundled table" };
const PRICED_BY_THE_THOUSAND = ["web_search", "file_search", "request"];

const spaced = (name) => name.replaceAll("_", " ");
const joined = (separator, ...pieces) => pieces.filter(Boolean).join(separator);
const shortHash = (hash) => hash.replace(/^sha256:(.{8}).*/, "$1");
// Providers routinely answer with a dated name of the model that was asked for, which is no cause for alarm.
const isDated = (served, asked) => served.replace(/-\d{4}[\d-]*$/, "") === asked;
const lines = (items) => items.length > 0 && items.map((item) => h("div", {}, item));
const filterLink = (field, value) => value && h("a", { href: url("/records", { filter: term(field, value) }) }, value);

export function sidebar(view, labelBox) {
  const { record, arrival } = view;
  return h(
    "aside",
    { class: "record-facts", "aria-label": "About this call" },
    record.evaluation.scores.length > 0 && panel("Scores", [record.evaluation.unmeasured && h("p", { class: "muted" }, NOT_MEASURED), record.evaluation.scores.map(scoreView)]),
    panel("Recipe", recipe(view)),
    panel("Labels", labelBox),
    panel("Usage and cost", facts([...usage(record.usage), ...cost(record)])),
    arrival && (record.execution.stream || arrival.chunks > 1) && arrivalPanel(arrival, record.timing),
  );
}

export function labels(record) {
  const group = (kind, id) => id && h("a", { href: threadPath(refOf(kind, id)), title: `The ${kind}'s steps` }, id);
  return facts([
    ["Scenario", filterLink("scenario", record.scenario)],
    ["Session", group("session", record.session)],
    ["Trace", group("trace", record.trace_id)],
    ["User", filterLink("user", record.user)],
    ["Release", filterLink("release", record.release)],
    ["Tags", record.tags.length > 0 && h("div", { class: "row" }, record.tags.map((tag) => filterLink("tag", tag)))],
    ["Source", filterLink("source", record.source?.format)],
    ["Request id", record.request_id],
  ]);
}

function scoreView({ name, version, score: value, passed, reason, checks_only_form }) {
  const shown = checks_only_form ? badge("passed") : value !== null && badge(score(value), passed ? "good" : "");
  const verdict = value === null ? badge("no score") : passed === false ? badge(`failed ${score(value)}`, "bad") : shown;
  const title = h("span", { class: "grow clip" }, name, " ", h("code", { class: "muted", title: `Version ${version}` }, shortHash(version)));
  return h("div", { class: "score" }, h("div", { class: "row" }, title, verdict), reason && h("p", { class: "muted prose" }, reason));
}

function recipe({ record: { prompt, execution, api }, values, finish_reason }) {
  const { requested_model: requested, resolved_model: resolved, served_model: served } = execution;
  const promptFilter = prompt.name && `${term("prompt", prompt.name)} ${term("version", prompt.version)}`;
  const block = (title, excerpt) => excerpt && h("div", { class: "field" }, h("span", title), excerptView(excerpt, { code: true }));
  return [
    facts([
      ["Prompt", prompt.name && [filterLink("prompt", prompt.name), " · ", h("a", { href: url("/records", { filter: promptFilter }) }, prompt.version)]],
      ["Template", prompt.template_hash && h("code", { title: prompt.template_hash }, shortHash(prompt.template_hash))],
      ["Requested", filterLink("model", requested)],
      ["Resolved", resolved && resolved !== requested && [filterLink("model", resolved), " ", badge("routed", "accent")]],
      ["Served", served && [filterLink("model", served), " ", served !== resolved && badge("differs", isDated(served, resolved) ? "" : "warn")]],
      ["Provider", [filterLink("provider", execution.provider), h("span", { class: "muted" }, ` · ${joined(", ", api, execution.stream && "streamed")}`)]],
      ["Route", joined(": ", execution.route, spaced(execution.routing_reason))],
      ["Attempts", lines(execution.attempts.map(attemptView))],
      ["Translated", execution.translated_from && `from ${execution.translated_from}`],
      ["Dropped", lines(execution.dropped)],
      ["Finish", finish_reason],
    ]),
    block("Variables", values.variables),
    block("Parameters", values.params),
  ];
}

function attemptView({ provider, model, status, error_code, error_message, latency_ms }) {
  const result = h("span", { class: error_code || !status || status >= 300 ? "failing" : "muted" }, joined(" ", status ?? "no reply", error_code));
  return [joined("/", provider, model), " ", result, h("span", { class: "muted unbroken" }, ` in ${duration(latency_ms)}`), error_message && h("span", { class: "muted" }, `: ${error_message}`)];
}

function usage(tokens) {
  const side = (total, shares) => {
    const within = joined(", ", ...Object.entries(shares).map(([name, number]) => number && `${count(number)} ${name}`));
    return total === null ? "unknown" : [`${count(total)} tokens `, within && h("span", { class: "muted" }, `(${within}) `), tokens.estimated && badge("estimated")];
  };
  return [
    ["Input", side(tokens.input_tokens, { "from cache": tokens.cache_read_tokens, "to cache": tokens.cache_write_tokens })],
    ["Output", side(tokens.output_tokens, { reasoning: tokens.reasoning_tokens })],
  ];
}

function cost({ cost: charged, outcome }) {
  const row = charged.price_row;
  const unknown = outcome === "ok" && !row ? "unknown: this model had no price" : "unknown";
  const amount = ["Cost", charged.usd === null ? unknown : h("span", { title: `$${charged.usd}` }, money(charged.usd))];
  if (charged.stated) return [amount, ["Source", "The provider's reply"]];
  if (!row) return [amount];
  const missing = charged.usd === null ? "unknown" : "billed apart, and not included";
  const extra = ({ name, model, usd }) => `${joined(" by ", name, model)}: ${usd === null ? missing : money(usd)}`;
  const rate = ([name, usd]) => [`$${usd} ${spaced(name)} `, h("span", { class: "muted" }, PRICED_BY_THE_THOUSAND.includes(name) ? "per thousand" : "per million")];
  const terms = [
    Number(row.multiplier) !== 1 && `times ${row.multiplier}`,
    row.account_group && `account group ${row.account_group}`,
    row.service_tier && `${row.service_tier} tier`,
    row.above_tokens && `above ${count(row.above_tokens)} tokens`,
  ];
  return [
    amount,
    ["Price row", `${joined("/", row.provider, row.model)} in ${ORIGINS[row.origin]}`],
    ["Rates", lines(Object.entries(row.rates).map(rate))],
    ["Other charges", lines((charged.extras ?? []).map(extra))],
    ["Terms", joined(", ", ...terms)],
    ["Source", lines([row.source, row.version].filter(Boolean))],
    ["Effective", charged.model_price_effective_date],
    ["Checked", charged.pricing_checked_date],
    ["Snapshot", charged.pricing_snapshot_id && h("code", charged.pricing_snapshot_id)],
  ];
}
