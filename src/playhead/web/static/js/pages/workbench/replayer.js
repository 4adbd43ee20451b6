// Which records to replay, what that would take, and the buttons that start and stop it.

import { post, stream } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { counted, money } from "../../lib/format.js";
import { shortcut } from "../../lib/keys.js";
import { remember } from "../../lib/router.js";
import { choices, notice, panel } from "../../lib/ui.js";

const PAUSE_MS = 250;
const SCOPES = {
  record: { label: "This record", unit: "times", n: 1 },
  session: { label: "Its session", unit: "calls at most", n: 100 },
  sample: { label: "A sample", unit: "records", n: 10 },
};

export function replayer({ recipe, query, draft, results, onPlan, signal }) {
  const path = `/api/records/${recipe.answer.id}/workbench`;
  const offered = Object.keys(SCOPES).filter((each) => each !== "session" || recipe.session);
  let scope = offered.includes(query.scope) ? query.scope : "record";
  let [timer, planning, running, shown] = [];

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
  const estimate = h("span", { class: "grow muted", role: "status" }, "Estimating…");
  const refusals = h("div", { class: "stack", hidden: true });
  const go = h("button", { class: "primary workbench-go", type: "button", onclick: () => (running ? running.abort() : replay()) }, "Replay");

  const request = () => ({ ...draft(), scope, n: Number(n.value || SCOPES[scope].n), force: force.checked });

  function replan() {
    clearTimeout(timer);
    timer = setTimeout(plan, PAUSE_MS);
  }

  async function plan() {
    clearTimeout(timer);
    if (signal.aborted) return null;
    const refused = (error) => ({ replays: 0, refusals: [{ reason: error.message, records: 1 }] });
    const asked = (planning = post(`${path}/plan`, request(), signal).catch(refused));
    const answer = await asked;
    if (asked === planning) show(answer);
    return answer;
  }

  function show(next) {
    shown = next;
    const cost = next.cost_usd === null ? "price unknown" : `about ${money(next.cost_usd)}`;
    const sizes = `${counted(next.replays, "replay")} · ${counted(next.calls ?? 0, "call")}, at most ${next.max_calls} · ${cost}`;
    fill(estimate, next.replays ? sizes : "Nothing can be replayed.");
    cap.placeholder = next.max_cost_usd ?? "none";
    const about = ({ records }) => (scope === "record" ? "" : `${counted(records, "record")} left out. `);
    const notices = next.refusals.map((refusal) => notice(about(refusal) + refusal.reason, "warn"));
    fill(refusals, notices).hidden = !notices.length;
    forcing.hidden = !force.checked && !next.refusals.some((refusal) => refusal.forcible);
    onPlan(next);
  }

  async function replay() {
    if (running) return;
    running = new AbortController();
    fill(go, "Stop");
    const [body, seen] = [request(), shown];
    const { replays, max_calls, max_cost_usd } = await plan();
    // More replays than were on show must be seen before they are paid for.
    if (replays && replays <= (seen?.replays || 1)) await follow({ ...body, max_calls, max_cost_usd: cap.value || max_cost_usd });
    running = null;
    fill(go, "Replay");
  }

  async function follow(body) {
    results.begin();
    try {
      for await (const event of stream(`${path}/replay`, body, AbortSignal.any([signal, running.signal]))) results.take(event);
    } catch (error) {
      results.take({ type: "ended", stopped: error.name === "AbortError" ? "Stopped. Calls under way were ended." : error.message });
    }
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
  shortcut("mod+Enter", "Replay", replay, signal);
  const element = panel(null, [
    h("div", { class: "row" }, scopes, h("label", { class: "row" }, n, unit)),
    h("div", { class: "row" }, estimate, h("label", { class: "row muted" }, "Cap $", cap), go),
    refusals,
    forcing,
  ]);
  return { element, plan, replan };
}
