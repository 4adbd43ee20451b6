// The prompt's text: edited in memory, kept as a draft across reloads, and saved only when asked.

import { post } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { shortcut } from "../../lib/keys.js";
import { guard } from "../../lib/router.js";
import { badge, button, copy, dialog, notice, panel, toast, wordDiff } from "../../lib/ui.js";

const NO_FILE = "This prompt is not from the registry, so there is no file to save. Copy it into your application.";

/** Stands for a file's hash while the text comes from an older version, so that saving it asks first. */
const OLDER = "older";

/** `text()` is undefined while the prompt is the recorded one. */
export function promptEditor(recipe, onChange, signal) {
  if (recipe.prompt === null) return { text: () => undefined, showPlan() {} };
  let { file } = recipe;
  const key = `playhead-draft:${recipe.answer.id}`;
  const stored = JSON.parse(sessionStorage.getItem(key));
  const isRecorded = (text) => (file ? text.trim() === recipe.prompt.trim() : text === recipe.prompt);
  const hasMovedOn = () => Boolean(file?.hash) && !isRecorded(file.text);
  const startsOlder = hasMovedOn() && (!stored || stored.hash === OLDER);
  // A draft keeps the hash that it started from, or a reload would let it overwrite a newer file.
  let hash = typeof stored?.text === "string" ? stored.hash : startsOlder ? OLDER : file?.hash;
  const start = () => (file?.hash && hash !== OLDER ? file.text : recipe.prompt);
  const isEdited = () => area.value !== start();

  const area = h("textarea", { class: "workbench-prompt", "aria-label": "Prompt", spellcheck: "false", oninput: changed });
  area.value = stored?.text ?? start();
  const mark = badge("edited", "accent");
  const warning = h("div", { hidden: true });
  const revert = button("Revert", () => setText(start()), { class: "quiet" });
  const other = button("", switchVersion, { class: "quiet" });
  const saver = file ? button("Save", save) : button("Copy", () => copy(area.value, "Prompt"));
  const note = h("span", { class: "muted grow" });

  function draw() {
    mark.hidden = revert.hidden = !isEdited();
    fill(other, hash === OLDER ? "Start from today's file" : `Start from the recorded version, ${recipe.answer.version}`).hidden = !hasMovedOn();
    const source = hash === OLDER ? `The recorded version, ${recipe.answer.version}. The file has changed since.` : "Today's file. It changes only when you save.";
    fill(note, !file ? NO_FILE : file.hash ? source : "The file is gone. Save writes it again.");
  }

  function switchVersion() {
    hash = hash === OLDER ? file.hash : OLDER;
    setText(start());
  }

  function changed() {
    if (!isEdited() && hash !== OLDER) hash = file?.hash;
    draw();
    onChange();
    if (isEdited() || hasMovedOn()) sessionStorage.setItem(key, JSON.stringify({ text: isEdited() ? area.value : null, hash }));
    else sessionStorage.removeItem(key);
  }

  function setText(text) {
    area.value = text;
    area.focus();
    changed();
  }

  async function write(over) {
    file = await post("/api/prompts/save", { name: file.name, text: area.value, hash: over }, signal);
    hash = file.hash;
    changed();
    toast(`Saved ${file.path}.`, "good");
  }

  async function save() {
    const now = await post("/api/prompts/compare", { name: file.name, text: area.value }, signal);
    if (now.file.hash !== hash) return showConflict(now);
    return write(hash).catch((error) => (error.status === 409 ? save() : Promise.reject(error)));
  }

  function showConflict(now) {
    file = now.file;
    draw();
    const said = h("p", `Nothing was saved, and your text is still in the editor. Overwriting would change ${file.path} like this:`);
    const content = [said, h("div", { class: "code mono workbench-conflict", tabindex: 0 }, wordDiff(now.words))];
    dialog("The file has changed on disk", content, { label: "Overwrite the file", submit: () => write(now.file.hash) });
  }

  function showPlan({ reused_label: label }) {
    const advice = `Another text also has the version ${label}. Change the label, so that records tell them apart.`;
    fill(warning, label && notice(advice, "warn")).hidden = !label;
  }

  draw();
  guard(isEdited, "Leave the workbench? Your edits to the prompt are not saved.");
  if (file) shortcut("mod+s", "Save the prompt", () => saver.click(), signal);
  const content = [area, h("div", { class: "row" }, note, other), warning];
  const element = panel(file?.path ?? "System prompt", content, { actions: [mark, revert, saver] });
  return { element, text: () => (isRecorded(area.value) ? undefined : area.value), showPlan };
}
