// One experiment: its progress while it runs, and what it found.

import { get, isConnected, post, url } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, counted, money, shortId } from "../lib/format.js";
import { resumeImpact, startExplain } from "../lib/launch.js";
import { navigate, setTitle } from "../lib/router.js";
import { button, copy, facts, folded, moment, notice, panel } from "../lib/ui.js";
import { explanationActions, explanationView } from "./finding/explanation.js";
import { impactActions, impactView } from "./finding/impact.js";
import { isUnknown, redraw, status, watch } from "./finding/status.js";

/** A run that was cut short may be resumed elsewhere. */
const PAUSES_MS = { running: 500, interrupted: 4000 };

export default async function finding({ params, signal }) {
  const first = await get(`/api/findings/${encodeURIComponent(params[0])}`, {}, signal);
  const { id, kind } = first.finding;
  const title = `${kind === "explain" ? "Explain" : "Impact"} ${shortId(id)}`;
  setTitle(title);
  const [header, result] = [h("header", { class: "stack" }), h("div", { class: "stack" })];
  const progress = progressBar(id);
  const draw = (view) => {
    redraw(header, headerView(title, view));
    progress.show(view);
    redraw(result, view.explain ? explanationView(view.explain) : [...impactView(view.impact, id), triedView(view.request)]);
  };
  const load = () =>
    get(`/api/findings/${id}`, {}, signal).catch((error) => {
      // It has been erased, which the page says when it is opened again.
      if (error.status === 404) navigate(location.pathname, { replace: true });
      throw error;
    });
  watch(first, { load, draw, signal, pause: (view) => PAUSES_MS[view.finding.status] });
  return h("div", { class: "stack finding" }, header, progress.element, result);
}

function headerView(title, { finding, explain, request, can_resume, command }) {
  const running = finding.status === "running";
  const isCutShort = ["interrupted", "failed"].includes(finding.status);
  const again = explain
    ? button("Explain again", () => startExplain(explain.result.thread ?? explain.result.record, { ...request, says: "", checks: explain.result.checks, max_calls: finding.max_calls }), { class: "writes" })
    : can_resume && button("Resume", () => resumeImpact(request), { class: "primary writes" });
  const trials = h("a", { href: url("/records", { filter: `finding:${finding.id}` }) }, counted(finding.calls, "call"));
  const spent = !running && [trials, finding.cost_usd !== null && h("span", money(finding.cost_usd))];
  const actions = !running && h("div", { class: "row end" }, isCutShort && again, explain ? explanationActions(explain) : impactActions(finding.id));
  const trail = h("span", h("a", { href: "/experiments" }, "Experiments"), ` / ${title}`);
  return [
    h("div", { class: "row finding-trail" }, trail, status(finding), moment(finding.created_at), spent, actions),
    h("h1", isUnknown(finding) ? "Playhead stopped answering during this experiment." : running ? "Experimenting…" : finding.summary),
    explain && h("p", { class: "muted prose" }, finding.tried),
    command && commandView(command, can_resume),
    finding.status === "interrupted" && !again && !command && notice("These pages do not have the request that started this run. To resume it, start it again in the same way."),
  ];
}

function commandView(command, canResume) {
  const about = canResume ? "This command resumes the run too" : "This run has options that a page cannot send. This command resumes it";
  const actions = button("Copy command", () => copy(command, "Command"));
  return panel("Resume at a terminal", [h("p", { class: "muted" }, `${about}, in the folder where it was started.`), folded(command, { code: true })], { actions });
}

/** A finding holds no typed text, but the store keeps that of a run that a page or a command started. */
function triedView(request) {
  if (!request) return null;
  const edits = request.edits.map(([old, text]) => h("div", { class: "finding-lines mono" }, h("del", { class: "prose" }, `- ${old}`), text && h("ins", { class: "prose" }, `+ ${text}`)));
  const params = Object.entries(request.params).map(([name, value]) => [name, h("code", JSON.stringify(value))]);
  const content = [request.prompt_text && folded(request.prompt_text, { code: true }), ...edits, params.length > 0 && facts(params)].filter(Boolean);
  return content.length > 0 && panel("What was tried", content);
}

/** Made once, so that Stop keeps the focus while the figures change. */
function progressBar(id) {
  const [bar, figures] = [h("progress", { class: "grow", "aria-label": "Calls made, of the cap" }), h("span", { class: "number" })];
  const remark = h("p", { class: "muted", role: "status" });
  const cancel = button("Stop", () => post(`/api/findings/${id}/cancel`), { class: "writes" });
  const element = h("div", { class: "panel finding-progress" }, h("div", { class: "row" }, bar, figures, cancel), remark);
  const show = ({ finding, stopping }) => {
    element.hidden = finding.status !== "running" || !isConnected();
    [bar.max, bar.value, cancel.hidden] = [finding.max_calls || 1, finding.calls, stopping];
    fill(figures, `${count(finding.calls)} of at most ${counted(finding.max_calls, "call")} · ${money(finding.cost_usd)}`);
    fill(remark, stopping ? "Stopping once the calls under way end, or in a second." : finding.waiting ?? "It ends as soon as it has an answer, and carries on if you close this page.");
  };
  return { element, show };
}
