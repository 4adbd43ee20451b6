// Start an experiment: a dialog shows its cap, and its page then shows its progress.

import { post } from "./api.js";
import { checksField, readChecks } from "./checks.js";
import { fill, h } from "./dom.js";
import { pageDraft } from "./drafts.js";
import { counted, money, withZone } from "./format.js";
import { navigate } from "./router.js";
import { refreshRunning } from "./running.js";
import { isGroup } from "./threads.js";
import { dialog, field, notice } from "./ui.js";

const TYPING_PAUSE_MS = 300;

/** `recordId` may name a thread. The rest fills the form. */
export function startExplain(recordId, { says = "", checks, against, max_calls, max_cost } = {}) {
  const isThread = isGroup(recordId);
  const about = isThread
    ? "Forks this run to find the step that made its final answer fail, and the passage inside it. Tools are answered from recorded results, so none of them runs."
    : "Replays this request with parts of it changed or left out, to find what makes its answer pass or fail.";
  const words = h("textarea", { name: "says", rows: 2, dir: "auto", placeholder: "Optional: the wrong words, exactly as the answer has them" }, says);
  const caps = h("div", { class: "launch-numbers" }, capFields({ value: max_calls ?? (isThread ? 300 : 100), min: 0, max: 1000 }, max_cost));
  const submit = (values) => launch("explain", { record: recordId, against, says: values.says.trim() || undefined, ...terms(values) });
  dialog(isThread ? "Explain this run" : "Explain this answer", [h("p", { class: "muted" }, about), field("Why does it say …?", words), checksField(checks), caps], { submit, label: "Start", draft: [recordId, "explain"] });
}

/** With no change given, the new recipe is today's prompt files and routes. */
export function startImpact({ filter = "", promptText, promptName, edits, model, params, checks }) {
  const change = { prompt_text: promptText, prompt_name: promptName, edits, params };
  const request = (values) => ({ ...change, ...terms(values), filter: withZone(values.filter), model: values.model || null, sample: values.sample ? Number(values.sample) : null });
  const changes = [promptText && "the prompt in the editor", edits?.length && `${counted(edits.length, "edit")} to the text`, ...Object.keys(params ?? {})].filter(Boolean);
  const estimate = h("div", { class: "launch-estimate", role: "status" });
  const content = [
    h("p", { class: "muted" }, "Replays real traffic under its own recipe and the new one, and compares them by scenario."),
    changes.length > 0 && h("p", `The change: ${changes.join(", ")}.`),
    field("Records", h("input", { name: "filter", value: filter, class: "mono", placeholder: "All, or a filter such as scenario:refunds" })),
    field("New model", h("input", { name: "model", value: model, class: "mono", placeholder: "Unchanged, or a route or PROVIDER/MODEL" })),
    h("div", { class: "launch-numbers" }, numberField("Records a scenario", { name: "sample", min: 1, placeholder: "40, or a whole session" }), capFields({ value: 2000, min: 2 })),
    checksField(checks),
    estimate,
  ];
  const box = dialog("Measure the impact", content, { submit: (values) => launch("impact", request(values)), label: "Start", draft: pageDraft("impact") });
  keepEstimate(box.querySelector("form"), estimate, (values, signal) => estimateImpact(request(values), signal));
}

/** `request` is the one that started the run. */
export function resumeImpact(request) {
  const capped = ({ max_calls, max_cost }) => ({ ...request, max_calls: Number(max_calls), max_cost: max_cost || null });
  const estimate = h("div", { class: "launch-estimate", role: "status" });
  const about = h("p", { class: "muted" }, "Goes on with the same records, and keeps the replays that were made. The caps hold for what is spent from now on. If a prompt, route or evaluator has changed since, a new run starts.");
  const caps = h("div", { class: "launch-numbers" }, capFields({ value: request.max_calls, min: 2 }, request.max_cost));
  const box = dialog("Resume this run", [about, caps, estimate], { submit: (values) => launch("impact", capped(values)), label: "Resume", draft: pageDraft("resume") });
  keepEstimate(box.querySelector("form"), estimate, (values, signal) => estimateImpact(capped(values), signal));
}

async function estimateImpact(request, signal) {
  const found = await post("/api/impact/estimate", request, signal);
  return notice(estimateText(found), found.cut_short ? "warn" : "accent");
}

/** Keeps `estimate` filled with what `ask(values, signal)` gives, as the form changes. */
export function keepEstimate(form, estimate, ask) {
  let asking;
  const update = async () => {
    asking?.abort();
    const { signal } = (asking = new AbortController());
    fill(estimate, notice("Estimating, with no call to a model…"));
    await new Promise((resolve) => setTimeout(resolve, TYPING_PAUSE_MS));
    try {
      fill(estimate, await ask(Object.fromEntries(new FormData(form)), signal));
    } catch (error) {
      if (!signal.aborted) fill(estimate, notice(error.message, "warn"));
    }
  };
  form.addEventListener("input", update);
  form.closest("dialog")?.addEventListener("close", () => asking.abort());
  update();
}

async function launch(kind, request) {
  const { id } = await post(`/api/${kind}`, request);
  refreshRunning();
  const page = `/experiments/${id}`;
  navigate(page, { replace: page === location.pathname });
}

export const numberField = (label, properties) => field(label, h("input", { type: "number", ...properties }));

export const capFields = (calls, cost) => [
  numberField("Cap on calls", { name: "max_calls", required: true, ...calls }),
  numberField("Cap on cost, in US$", { name: "max_cost", value: cost, min: 0, step: "any", placeholder: "None" }),
];

export const terms = ({ max_calls, max_cost, checks }) => ({ max_calls: Number(max_calls), max_cost: max_cost || null, checks: readChecks(checks) });

function estimateText(estimate) {
  const priced = (calls, usd) => `${counted(calls, "call")}, ${usd === null ? "at an unknown cost" : `for about ${money(usd)}`}`;
  return [
    `${counted(estimate.records, "record")} of ${counted(estimate.scenarios, "scenario")} in ${priced(estimate.calls, estimate.cost_usd)}.`,
    `With repeats where a verdict is open, up to ${priced(estimate.most_calls, estimate.most_cost_usd)}.`,
    estimate.resumed > 0 && `It goes on from an earlier run's ${counted(estimate.resumed, "replay")}.`,
    estimate.cut_short && "The cap will cut it short.",
  ].filter(Boolean).join(" ");
}
