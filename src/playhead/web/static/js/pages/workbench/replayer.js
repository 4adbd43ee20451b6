// Which records to replay, what that would take, and the buttons that start and stop it.

import { onReconnect, post } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { counted, money } from "../../lib/format.js";
import { shortcut } from "../../lib/keys.js";
import { remember } from "../../lib/router.js";
import { choices, notice, panel, toast } from "../../lib/ui.js";

const PAUSE_MS = 250;
const SCOPES = {
  record: { label: "This record", unit: "times", n: 1 },
  session: { label: "Its session", unit: "calls at most", n: 100 },
  sample: { label: "A sample", unit: "records", n: 10 },
};

export function replayer({ recipe, query, draft, criteria, runs, onPlan, signal }) {
  const path = `/api/records/${recipe.answer.id}/workbench`;
  const offered = Object.keys(SCOPES).filter((each) => each !== "session" || recipe.session);
  let scope = offered.includes(query.scope) ? query.scope : "record";
  let [timer, planning, isStarting] = [];

  const number = (key, properties) => {
    const oninput = (event) => {
      remember({ [key]: event.target.value });
      replan();
    };
    return h("input", { type: "number", class: "workbench-number", value: query[key], oninput, ...properties });
  };
  const n = number("n", { min: 1, max: 100 });
  const cap = number("cap", { min: 0, step: "any", "aria-label": "Cap in US dollars" });
  const force = h("input", { type: "checkbox", onchange: replan });
  const forcing = h("label", { class: "row", hidden: true }, force, "Force: send it anyway");
  const unit = h("span", { class: "muted" });
  const estimate = h("span", { class: "workbench-estimate muted", role: "status" }, "Estimating…");
  const refusals = h("div", { class: "stack", hidden: true });
  // The second click of a double click must neither stop the run nor pay for another.
  const go = h("button", { class: "primary workbench-go", type: "button", onclick: (event) => event.detail > 1 || replay() }, "Replay");
  const stop = h("button", { type: "button", hidden: true, onclick: (event) => event.detail > 1 || runs.stop().catch(report) }, "Stop");

  const report = (error) => signal.aborted || toast(error.message, "bad");
  const request = () => ({ ...draft(), scope, n: Number(n.value || SCOPES[scope].n), force: force.checked });

  function replan() {
    clearTimeout(timer);
    timer = setTimeout(plan, PAUSE_MS);
  }

  async function plan() {
    clearTimeout(timer);
    if (signal.aborted) return null;
    const refused = (error) => ({ replays: 0, isFault: true, refusals: [{ reason: error.message, records: 1 }] });
    const asked = (planning = post(`${path}/plan`, request(), signal).catch(refused));
    const answer = await asked;
    if (asked === planning) show(answer);
    return answer;
  }

  function show(next) {
    const cost = next.cost_usd === null ? "price unknown" : `about ${money(next.cost_usd)}`;
    const sizes = `${counted(next.replays, "replay")} · ${counted(next.calls ?? 0, "call")}, at most ${next.max_calls} · ${cost}`;
    fill(estimate, next.replays ? sizes : next.isFault ? "There is no estimate." : "Nothing can be replayed.");
    cap.placeholder = next.max_cost_usd ?? "none";
    const about = ({ records }) => (scope === "record" || !next.replays ? "" : `${counted(records, "record")} left out. `);
    const notices = next.refusals.map((refusal) => notice(about(refusal) + refusal.reason, "warn"));
    fill(refusals, notices).hidden = !notices.length;
    forcing.hidden = !force.checked && !next.refusals.some((refusal) => refusal.forcible);
    onPlan(next);
  }

  async function replay() {
    if (isStarting || runs.isRunning() || !n.reportValidity() || !cap.reportValidity()) return;
    isStarting = true;
    drawButtons();
    try {
      const [body, typedCap] = [request(), cap.value];
      const { replays, max_calls, max_cost_usd, refusals: reasons } = await plan();
      if (!replays) throw new Error(`Nothing was replayed. ${reasons[0].reason}`);
      await runs.start({ ...body, max_calls, max_cost_usd: typedCap || max_cost_usd });
    } catch (error) {
      report(error);
    }
    isStarting = false;
    drawButtons();
  }

  function drawButtons() {
    const isBusy = isStarting || runs.isRunning();
    // Not `disabled`, which would drop the keyboard's focus.
    fill(go, isBusy ? "Replaying…" : "Replay").ariaDisabled = isBusy ? "true" : null;
    if (!runs.isRunning() && document.activeElement === stop) go.focus();
    stop.hidden = !runs.isRunning();
  }

  function drawScope() {
    n.placeholder = SCOPES[scope].n;
    fill(unit, SCOPES[scope].unit);
  }

  const scopes = choices("What to replay", offered.map((each) => [each, SCOPES[each].label]), scope, (chosen) => {
    [scope, n.value] = [chosen, ""];
    remember({ scope, n: "" });
    drawScope();
    plan();
  });

  drawScope();
  plan();
  runs.onChange(drawButtons);
  onReconnect(replan, signal);
  shortcut("mod+Enter", "Replay", replay, signal);
  const element = panel(null, [
    criteria,
    h("div", { class: "row" }, scopes, h("label", { class: "row workbench-count" }, n, unit)),
    // The notice of running work moves the page down by a row, so Stop must not stand above Replay.
    h("div", { class: "row" }, estimate, stop, h("label", { class: "row muted end" }, "Cap $", cap), go),
    refusals,
    forcing,
  ]);
  return { element, plan, replan };
}
