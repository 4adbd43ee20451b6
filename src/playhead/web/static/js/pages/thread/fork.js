// Fork a run from one of its steps. A page never runs a program, so tools are answered from recorded results.

import { get, post, stream, url } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { count, counted, money, NOT_MEASURED } from "../../lib/format.js";
import { capFields, checkField, keepEstimate, numberField, terms } from "../../lib/launch.js";
import { refOf, threadPath } from "../../lib/threads.js";
import { badge, button, dialog, field, folded, notice, notMeasured, panel, recordLink } from "../../lib/ui.js";

/** The rounds of forks of each thread, newest first. They outlive the page, so that Back finds them again. */
const rounds = new Map();

export function forkPanel(ref, signal) {
  if (!rounds.has(ref)) rounds.set(ref, h("div", { class: "stack forks" }));
  const element = rounds.get(ref);

  async function ask(number) {
    const [content] = await get("/api/thread/steps", { ref, first: number, count: 1 }, signal);
    const request = (values) => ({ ref: content.fork_ref, step: content.step.row.id, ...changeOf(values, content), n: Number(values.n), ...terms(values) });
    const estimate = h("div", { class: "launch-estimate", role: "status" });
    const fields = [
      h("p", { class: "muted fork-form" }, "Earlier steps are played back at no cost, and later ones are live. Tools are answered from recorded results, so none of them runs. With no change, the step is simply asked again."),
      field("Another answer", h("textarea", { name: "answer", rows: 2, dir: "auto", placeholder: "Unchanged" })),
      content.calls.map(({ call }, at) => field(`Another result of ${call.parts[0].name}`, h("textarea", { name: `result-${at}`, rows: 2, placeholder: resultText(content.calls[at]) }))),
      h("div", { class: "launch-numbers" },
        field("In the prompt, replace", h("textarea", { name: "old", rows: 2, dir: "auto", placeholder: "Text of the live requests" })),
        field("With", h("textarea", { name: "new", rows: 2, dir: "auto" }))),
      field("Another model", h("input", { name: "model", class: "mono", placeholder: "Unchanged, or a route or PROVIDER/MODEL" })),
      checkField(),
      h("div", { class: "launch-numbers" }, numberField("Forks", { name: "n", value: 1, min: 1, max: 100, required: true }), capFields({ value: 300, min: 1 })),
      estimate,
    ];
    const submit = async (values) => {
      await post("/api/thread/fork/estimate", request(values), signal);
      run(request(values), number);
    };
    const box = dialog(`Fork from step ${number}`, fields, { submit, label: "Fork" });
    keepEstimate(box.querySelector("form"), estimate, async (values, asking) => notice(estimateText(await post("/api/thread/fork/estimate", request(values), asking)), "accent"));
  }

  async function run(request, number) {
    const [stopper, list, state] = [new AbortController(), h("div", { class: "stack" }), h("div", { class: "stack", role: "status" })];
    const stop = button("Stop", () => stopper.abort());
    const round = panel(`Forks from step ${number}${describe(request)}`, [state, list], { actions: stop });
    element.prepend(round);
    setTimeout(() => (stop.focus(), round.scrollIntoView({ block: "center" })));
    const progress = () => `${count(list.children.length)} of ${counted(request.n, "fork")} ended`;
    fill(state, `${progress()}…`);
    let unmeasured = false;
    try {
      for await (const event of stream("/api/thread/fork", request, AbortSignal.any([signal, stopper.signal]))) {
        if (event.error) throw new Error(event.error);
        if (event.fork) list.append(forkView(event, request.ref));
        unmeasured ||= event.unmeasured;
        fill(state, event.result ? [resultView(event.result), unmeasured && notice(NOT_MEASURED, "warn")] : `${progress()}…`);
      }
    } catch (error) {
      fill(state, error.name === "AbortError" ? `Stopped. ${progress()}.` : notice(error.message, "bad"));
    }
    if (document.activeElement === stop) list.querySelector("a")?.focus({ preventScroll: true });
    stop.remove();
  }

  return { element, ask };
}

const resultText = ({ result }) => result?.parts.map((part) => part.content.text).join(" ").replace(/\s+/g, " ").trim().slice(0, 200) || "Unchanged";

function changeOf(values, { calls }) {
  const results = calls.map(({ call: { parts: [part] } }, at) => [part.call_id || part.name, values[`result-${at}`]]);
  return {
    answer: values.answer || null,
    tool_results: Object.fromEntries(results.filter(([, text]) => text)),
    edits: values.old || values.new ? [[values.old, values.new]] : [],
    model: values.model.trim() || null,
  };
}

function describe({ answer, tool_results, edits, model }) {
  const changes = [answer && "another answer", Object.keys(tool_results).length > 0 && "another tool result", edits.length > 0 && "an edit", model];
  return changes.some(Boolean) ? `, with ${changes.filter(Boolean).join(" and ")}` : "";
}

function resultView({ forks, passed, unknown, calls, cost_usd, stopped, original_passed }) {
  const original = original_passed === null ? "" : ` The recorded run ${original_passed ? "passed" : "failed"}.`;
  const counts = `${count(passed)} of ${counted(forks.length, "fork")} passed${unknown ? `, with ${count(unknown)} unknown` : ""}.`;
  return [`${counts}${original} It took ${counted(calls, "call")}${cost_usd === null ? "" : `, for ${money(cost_usd)}`}.`, stopped && notice(stopped, "warn")];
}

function estimateText({ calls, cost_usd, max_calls, cut_short }) {
  return `About ${counted(calls, "call")}, ${cost_usd === null ? "at an unknown cost" : `for about ${money(cost_usd)}`}. ${cut_short ? "The cap would stop it before the end." : `It stops at ${counted(max_calls, "call")}.`}`;
}

function forkView({ fork: { passed, answer, reason, records, final, borrowed }, unmeasured }, ref) {
  const last = records.includes(final) ? final : records.at(-1);
  const result = unmeasured ? notMeasured() : passed === null ? badge("unknown", "warn") : badge(passed ? "passed" : "failed", passed ? "good" : "bad");
  const links = last && [
    h("a", { class: "end", href: url("/diff", { old: ref, new: refOf("thread", last) }) }, "Compare with the original"),
    h("a", { href: threadPath(refOf("thread", last)) }, "Open"),
  ];
  return h("div", { class: "fork-result" }, h("div", { class: "row" }, result, reason && h("span", { class: "muted prose" }, reason), links),
    borrowed.length > 0 && h("p", { class: "muted" }, "Tool results came from other runs of this user: ", borrowed.map((id) => [recordLink(id), " "])),
    answer && folded(answer, { limit: 600 }));
}
