// Edit a call's prompt, messages, tools, model or parameters in memory, replay it, and compare.

import { get } from "../lib/api.js";
import { checksField, readChecks, writeChecks } from "../lib/checks.js";
import { askOtherTabs, keepDraft, onErased, readDraft } from "../lib/drafts.js";
import { fill, h } from "../lib/dom.js";
import { shortId, term } from "../lib/format.js";
import { startImpact } from "../lib/launch.js";
import { navigate, remember, setTitle, withQuery } from "../lib/router.js";
import { listRuns } from "../lib/running.js";
import { badge, button, notice, recordLink } from "../lib/ui.js";
import { promptEditor } from "./workbench/editor.js";
import { partsEditor } from "./workbench/parts.js";
import { replayer } from "./workbench/replayer.js";
import { runsView } from "./workbench/runs.js";
import { fieldsIn, fieldsOf, settingsForm } from "./workbench/settings.js";

/** Equal for two drafts that send the same. */
function identify({ prompt, texts, removed, model, params, checks }) {
  const named = Object.keys(params).sort().map((name) => [name, params[name]]);
  return JSON.stringify([prompt ?? null, texts, removed.toSorted(), model ?? null, named, checks]);
}

/** Those that an explanation was held to, so that its fix is too. A link can outlast its finding. */
async function loadChecks(finding, signal) {
  const found = finding && (await get(`/api/findings/${encodeURIComponent(finding)}`, {}, signal).catch((error) => (error.status === 404 ? null : Promise.reject(error))));
  return found?.explain?.result.checks ?? [];
}

export default async function workbench({ params: [id], query, signal }) {
  const recipe = await get(`/api/records/${encodeURIComponent(id)}/workbench`, {}, signal);
  const [record, variant] = [recipe.answer.id, query.without ?? ""];
  const [request, kept, suggested] = await Promise.all([
    get(`/api/records/${record}/workbench/request`, { without: query.without }, signal),
    listRuns("replay", record, signal),
    loadChecks(query.without ?? query.finding, signal),
  ]);
  setTitle(`Workbench ${shortId(record)}`);

  // `undo` is the state before the last revert. `saved` pairs a draft with itself as saving wrote it.
  let [editor, parts, settings, undo, saved, editing, isTouched] = [];
  const editors = h("div", { class: "stack" });
  const criteria = h("div");
  const checks = () => readChecks(criteria.querySelector("textarea").value);
  const undoBar = h("div", { class: "workbench-undo", role: "status" });
  const draft = () => ({ prompt: editor.text(), ...parts.values(), ...settings.values(), checks: checks() });
  const state = () => ({ prompt: editor.state(), parts: parts.values(), fields: settings.fields(), checks: writeChecks(checks()) === writeChecks(suggested) ? undefined : checks(), saved });

  function isCurrent(tried) {
    const [then, now] = [identify(tried), identify(draft())];
    return then === now || (then === saved?.[0] && now === saved[1]);
  }

  function mount(from) {
    editing?.abort();
    editing = new AbortController();
    ({ saved, undo } = from);
    const hooks = { onChange, undoable, settings: () => settings.values(), cautions, onSave, signal: AbortSignal.any([signal, editing.signal]) };
    editor = promptEditor(recipe, from.prompt, hooks);
    parts = partsEditor(request, from.parts, hooks);
    settings = settingsForm(recipe, from.fields ?? {}, onChange);
    fill(criteria, checksField(from.checks ?? suggested, { oninput: onChange }));
    fill(editors, query.without ? [parts.element, editor.element] : [editor.element, parts.element], settings.element);
  }

  function onChange() {
    [undo, isTouched] = [null, true];
    controls.replan();
    settle();
  }

  function settle() {
    runs.match();
    const fields = settings.fields();
    const dropped = Object.keys(fieldsIn(Object.fromEntries(new URLSearchParams(location.search)))).map((key) => [key, ""]);
    const changes = { ...Object.fromEntries(dropped), ...fields };
    if (!signal.aborted && withQuery(changes) !== withQuery({})) remember(changes);
    fill(undoBar, undo && notice(h("div", { class: "row" }, h("span", { class: "grow" }, undo.said), button("Undo", () => replaceWith(undo.state))), "accent")).hidden = !undo;
    store();
  }

  function store() {
    const now = state();
    const hasParts = JSON.stringify(now.parts) !== JSON.stringify({ texts: request.texts, removed: request.removed });
    const isEmpty = !(now.prompt || hasParts || now.checks || undo || Object.keys(now.fields).length);
    const isOnlyHere = (editor.isEdited() || hasParts) && !runs.holdsEdit();
    if (!signal.aborted) keepDraft(record, variant, isEmpty ? null : { ...now, undo, isOnlyHere });
  }

  function replaceWith(next) {
    mount(next);
    onChange();
    editors.querySelector("textarea, input").focus({ preventScroll: true });
  }

  function undoable(said, change) {
    const before = state();
    change();
    undo = { said, state: before };
    settle();
  }

  function onSave(change) {
    const now = identify(draft());
    const tried = now === saved?.[1] ? saved[0] : now;
    change();
    saved = [tried, identify(draft())];
  }

  function cautions() {
    const { texts, removed } = parts.values();
    const hasParts = removed.length > 0 || Object.keys(texts).length > 0;
    return [!runs.hasTried() && "It has not been replayed as it stands.", hasParts && "Your changes under Request are not in the file."].filter(Boolean);
  }

  function restore({ prompt, texts, removed, checks, ...rest }) {
    const next = { prompt: { text: prompt ?? recipe.prompt }, parts: { texts, removed }, fields: fieldsOf(rest), checks };
    undoable("The editor now holds the edit that was replayed.", () => replaceWith(next));
  }

  const [mine, linked] = [readDraft(record, variant), fieldsIn(query)];
  const withLinked = (from) => (Object.keys(linked).length ? { ...from, fields: linked } : from);
  mount(withLinked(mine ?? {}));
  const runs = runsView({ recipe, runs: kept, isCurrent, restore, signal });
  const controls = replayer({ recipe, query, draft, criteria, runs, onPlan: (plan) => editor.showPlan(plan), signal });
  runs.onChange(store);
  settle();
  if (!mine) askOtherTabs(record, variant, (theirs) => isTouched || (mount(withLinked(theirs)), onChange()), signal);
  onErased(record, () => navigate(`/records/${record}`, { replace: true }), signal);

  async function measureImpact() {
    const { prompt, model, params } = draft();
    const { file, scenario } = recipe;
    // Calls under older versions would water down what the edit does to this one.
    const filter = file ? `${term("prompt", file.name)} ${term("version", recipe.answer.version)}` : term("scenario", scenario);
    const { edits, beyond_edits: beyond, refusals, replays } = await controls.plan();
    if (!replays && !refusals.some((each) => each.forcible)) throw new Error(refusals[0].reason);
    if (beyond.length) throw new Error(`Impact only replaces text, so it cannot make your change to ${beyond[0]}. Replay a sample here instead.`);
    const whole = prompt && (file || !recipe.prompt) && { promptText: prompt, promptName: file?.name };
    await startImpact({ filter, model, params, edits, checks: checks(), ...whole });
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
      button("Measure impact", measureImpact, { class: "writes" }),
    ),
    h(
      "div",
      { class: "workbench-columns" },
      editors,
      h("div", { class: "stack workbench-results" }, controls.element, runs.element),
    ),
    undoBar,
  );
}
