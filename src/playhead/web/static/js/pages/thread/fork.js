// Fork a run from one of its steps. A page never runs a program, so tools are answered from recorded results.

import { get, post, url } from "../../lib/api.js";
import { checksField } from "../../lib/checks.js";
import { fill, h } from "../../lib/dom.js";
import { count, counted, money, NOT_MEASURED } from "../../lib/format.js";
import { capFields, keepEstimate, numberField, terms } from "../../lib/launch.js";
import { listRuns, refreshRunning, runEvents, stopRun } from "../../lib/running.js";
import { refOf, threadPath } from "../../lib/threads.js";
import { badge, button, dialog, field, folded, moment, notice, notMeasured, panel, recordLink } from "../../lib/ui.js";

const SHOWN_AT_FIRST = 3;

/** The server keeps each round of forks, so they carry on without this page and are here when it is opened again. */
export function forkPanel(ref, signal, numberOf, checks) {
  const element = h("div", { class: "stack forks" });

  function showEarlier(runs, most) {
    element.append(...runs.slice(0, most).map((run) => roundView(run)));
    if (runs.length <= most) return;
    const more = button(`Show ${counted(runs.length - most, "earlier round")} of forks`, () => (more.remove(), showEarlier(runs.slice(most), Infinity)), { class: "quiet" });
    element.append(more);
  }

  listRuns("fork", ref, signal).then(
    (runs) => showEarlier(runs, SHOWN_AT_FIRST),
    (error) => signal.aborted || element.append(notice(`Earlier forks cannot be listed. ${error.message}`, "warn")),
  );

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
      checksField(checks),
      h("div", { class: "launch-numbers" }, numberField("Forks", { name: "n", value: 1, min: 1, max: 100, required: true }), capFields({ value: 300, min: 1 })),
      estimate,
    ];
    const submit = async (values) => {
      const run = await post(url("/api/thread/fork", { background: true, listed_under: ref }), request(values));
      refreshRunning();
      element.prepend(roundView(run, { isNew: true }));
    };
    const box = dialog(`Fork from step ${number}`, fields, { submit, label: "Fork", draft: [content.step.row.id, "fork"], isReused: true });
    keepEstimate(box.querySelector("form"), estimate, async (values, asking) => notice(estimateText(await post("/api/thread/fork/estimate", request(values), asking)), "accent"));
  }

  function roundView({ id, started_at, about }, { isNew = false } = {}) {
    const [list, state] = [h("div", { class: "stack" }), h("div", { class: "stack", role: "status" })];
    const stop = button("Stop", () => stopRun(id), { class: "writes", hidden: !isNew });
    const changes = about.changes.length ? `, with ${about.changes.join(" and ")}` : "";
    const round = panel(`Forks from step ${numberOf(about.step) ?? "?"}${changes}`, [state, list], { actions: [h("span", { class: "muted" }, moment(started_at)), stop] });
    if (isNew) setTimeout(() => (stop.focus(), round.scrollIntoView({ block: "center" })));
    const progress = () => `${count(list.children.length)} of ${counted(about.n, "fork")} ended`;

    async function follow() {
      let unmeasured = false;
      fill(state, `${progress()}…`);
      for await (const event of runEvents(id, signal, () => (stop.hidden = false))) {
        if (event.error) throw new Error(event.error);
        if (event.fork) list.append(forkView(event, about.ref));
        unmeasured ||= event.unmeasured;
        if (event.result) return fill(state, resultView(event.result), unmeasured && notice(NOT_MEASURED, "warn"));
        fill(state, `${progress()}…`);
      }
      fill(state, notice(`Playhead stopped before this was done. ${progress()}.`, "warn"));
    }

    follow().catch((error) => fill(state, notice(error.message, "bad"))).finally(() => {
      if (document.activeElement === stop) (list.querySelector("a") ?? document.getElementById("page")).focus({ preventScroll: true });
      stop.remove();
    });
    return round;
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

function resultView({ forks, passed, unknown, calls, cost_usd, stopped, original_passed }) {
  const original = original_passed === null ? "" : ` The recorded run ${original_passed ? "passed" : "failed"}.`;
  const counts = forks.length ? `${count(passed)} of ${counted(forks.length, "fork")} passed${unknown ? `, with ${count(unknown)} unknown` : ""}.` : "No fork got to its end.";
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
