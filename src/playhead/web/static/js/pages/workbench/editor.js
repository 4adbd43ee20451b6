// The prompt's text: edited in memory, and written to its file only when asked.

import { post } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { shortcut } from "../../lib/keys.js";
import { badge, button, copy, dialog, notice, panel, toast, wordDiff } from "../../lib/ui.js";

const NO_FILE = "This prompt is not from the registry, so there is no file to save. Copy it into your application.";

/** Stands for a file's hash while the text comes from an older version, so that saving it asks first. */
const OLDER = "older";

/** `text()` is undefined while the prompt is the recorded one. `stored` is what `state()` last gave, or only a `text`. */
export function promptEditor(recipe, stored, { onChange, undoable, settings, cautions, onSave, signal }) {
  if (recipe.prompt === null) return { text: () => undefined, state: () => undefined, isEdited: () => false, showPlan() {} };
  let { file } = recipe;
  const isRecorded = (text) => (file ? text.trim() === recipe.prompt.trim() : text === recipe.prompt);
  const hasMovedOn = () => Boolean(file?.hash) && !isRecorded(file.text);
  const startsOlder = hasMovedOn() && (stored?.hash === undefined || stored.hash === OLDER);
  // A draft keeps the hash that it started from, or a reload would let it overwrite a newer file.
  let hash = typeof stored?.text === "string" && stored.hash !== undefined ? stored.hash : startsOlder ? OLDER : file?.hash;
  const start = () => (file?.hash && hash !== OLDER ? file.text : recipe.prompt);
  const isEdited = () => area.value !== start();

  const area = h("textarea", { class: "workbench-prompt", "aria-label": "Prompt", spellcheck: "false", oninput: changed });
  area.value = stored?.text ?? start();
  const mark = badge("edited", "accent");
  const warning = h("div", { hidden: true });
  const revert = button("Revert", () => undoable("Your edit to the prompt was reverted.", () => setText(start())), { class: "quiet" });
  const other = button("", () => undoable("The prompt was replaced.", switchVersion), { class: "quiet" });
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
  }

  function setText(text) {
    area.value = text;
    area.focus();
    changed();
  }

  async function write(typed, { text, file: over }) {
    recipe.file = file = await post("/api/prompts/save", { name: file.name, text, hash: over.hash });
    hash = file.hash;
    // What was typed while the server was saving stays.
    if (area.value === typed) onSave(() => (area.value = file.text));
    changed();
    const more = cautions();
    toast([`Saved ${file.path}.`, ...more].join(" "), more.length ? "warn" : "good");
  }

  async function save() {
    const typed = area.value;
    const proposal = await post(`/api/records/${recipe.answer.id}/workbench/prompt`, { text: typed, ...settings() }, signal);
    if (proposal.file.hash !== hash || proposal.warnings.length) return askFirst(typed, proposal);
    return write(typed, proposal).catch((error) => (error.status === 409 ? save() : Promise.reject(error)));
  }

  function askFirst(typed, proposal) {
    const isConflict = proposal.file.hash !== hash;
    recipe.file = file = proposal.file;
    draw();
    const content = [
      proposal.warnings.map((each) => notice(each, "warn")),
      h("p", `Nothing was saved, and your text is still in the editor. Saving would change ${file.path} like this:`),
      h("div", { class: "code mono workbench-conflict", role: "region", "aria-label": "Changes to the file", tabindex: 0 }, wordDiff(proposal.words)),
    ];
    const [title, label] = isConflict ? ["The file has changed on disk", "Overwrite the file"] : ["Check this before you save", "Save anyway"];
    dialog(title, content, { label, submit: () => write(typed, proposal) });
  }

  function showPlan({ reused_label: label }) {
    const advice = `Another text also has the version ${label}. Change the label, so that records tell them apart.`;
    fill(warning, label && notice(advice, "warn")).hidden = !label;
  }

  draw();
  if (file) shortcut("mod+s", "Save the prompt", () => saver.click(), signal);
  const content = [area, h("div", { class: "row" }, note, other), warning];
  const element = panel(file?.path ?? "System prompt", content, { actions: [mark, revert, saver] });
  const state = () => (isEdited() || hasMovedOn() ? { text: isEdited() ? area.value : null, hash } : undefined);
  return { element, text: () => (isRecorded(area.value) ? undefined : area.value), state, isEdited, showPlan };
}
