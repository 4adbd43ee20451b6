// Edit a call's prompt, messages, tools, model or parameters in memory, replay it, and compare.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { shortId, term } from "../lib/format.js";
import { startImpact } from "../lib/launch.js";
import { setTitle } from "../lib/router.js";
import { badge, button, recordLink } from "../lib/ui.js";
import { promptEditor } from "./workbench/editor.js";
import { partsEditor } from "./workbench/parts.js";
import { replayer } from "./workbench/replayer.js";
import { resultsView } from "./workbench/results.js";
import { settingsForm } from "./workbench/settings.js";

export default async function workbench({ params: [id], query, signal }) {
  const recipe = await get(`/api/records/${encodeURIComponent(id)}/workbench`, {}, signal);
  const request = await get(`/api/records/${recipe.answer.id}/workbench/request`, { without: query.without }, signal);
  setTitle(`Workbench ${shortId(recipe.answer.id)}`);

  const onChange = () => controls.replan();
  const editor = promptEditor(recipe, onChange, signal);
  const parts = partsEditor(request, `playhead-parts:${recipe.answer.id}:${query.without ?? ""}`, onChange);
  const settings = settingsForm(recipe, query, onChange);
  const results = resultsView(recipe, signal);
  const draft = () => ({ prompt: editor.text(), ...parts.values(), ...settings.values() });
  const controls = replayer({ recipe, query, draft, results, onPlan: editor.showPlan, signal });

  async function checkImpact() {
    const { prompt, model, params } = draft();
    const { file, scenario } = recipe;
    // Calls under older versions would water down what the edit does to this one.
    const filter = file ? `${term("prompt", file.name)} ${term("version", recipe.answer.version)}` : term("scenario", scenario);
    const { edits, beyond_edits: beyond, refusals, replays } = await controls.plan();
    if (!replays && !refusals.some((each) => each.forcible)) throw new Error(refusals[0].reason);
    if (beyond.length) throw new Error(`Impact only replaces text, so it cannot make your change to ${beyond[0]}. Replay a sample here instead.`);
    const whole = prompt && (file || !recipe.prompt) && { promptText: prompt, promptName: file?.name };
    await startImpact({ filter, model, params, edits, ...whole });
  }

  return h(
    "div",
    { class: "stack workbench" },
    h(
      "div",
      { class: "row" },
      h("h1", "Workbench"),
      recordLink(recipe.answer.id),
      badge(recipe.scenario),
      h("span", { class: "grow clip muted" }, recipe.question),
      button("Check impact…", checkImpact),
    ),
    h(
      "div",
      { class: "workbench-columns" },
      h("div", { class: "stack" }, query.without ? [parts.element, editor.element] : [editor.element, parts.element], settings.element),
      h("div", { class: "stack workbench-results" }, controls.element, results.element),
    ),
  );
}
