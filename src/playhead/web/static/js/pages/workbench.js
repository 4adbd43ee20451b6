// Edit a call's prompt, model or parameters in memory, replay it, and compare.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { shortId, term } from "../lib/format.js";
import { startImpact } from "../lib/launch.js";
import { setTitle } from "../lib/router.js";
import { badge, button, recordLink } from "../lib/ui.js";
import { promptEditor } from "./workbench/editor.js";
import { replayer } from "./workbench/replayer.js";
import { resultsView } from "./workbench/results.js";
import { settingsForm } from "./workbench/settings.js";

export default async function workbench({ params: [id], query, signal }) {
  const recipe = await get(`/api/records/${encodeURIComponent(id)}/workbench`, {}, signal);
  setTitle(`Workbench ${shortId(recipe.answer.id)}`);

  const onChange = () => controls.replan();
  const editor = promptEditor(recipe, onChange, signal);
  const settings = settingsForm(recipe, query, onChange);
  const results = resultsView(recipe, signal);
  const draft = () => ({ prompt: editor.text(), ...settings.values() });
  const controls = replayer({ recipe, query, draft, results, onPlan: editor.showPlan, signal });

  async function checkImpact() {
    const { prompt, model, params } = draft();
    const { file, scenario } = recipe;
    // Calls under older versions would water down what the edit does to this one.
    const filter = file ? `${term("prompt", file.name)} ${term("version", recipe.answer.version)}` : term("scenario", scenario);
    const isWhole = file || !recipe.prompt;
    const change = isWhole ? { promptText: prompt || undefined, promptName: file?.name } : { edits: (await controls.plan()).edits };
    await startImpact({ filter, model, params, ...change });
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
      h("div", { class: "stack" }, editor.element, settings.element),
      h("div", { class: "stack" }, controls.element, results.element),
    ),
  );
}
