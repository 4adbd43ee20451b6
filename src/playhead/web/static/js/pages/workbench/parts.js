// The request's turns, messages, tools and their parts. Each can be edited or removed, and is drawn only once opened.

import { fill, h } from "../../lib/dom.js";
import { count, counted } from "../../lib/format.js";
import { badge, button, notice, panel } from "../../lib/ui.js";

const ROWS_AT_ONCE = 100;
const PREVIEW = 160;
const BEFORE_MATCH = 20;

/** `request` holds the parts, and the `texts` and `removed` to start from. `kept` is what `values()` last gave. */
export function partsEditor(request, kept, { onChange, undoable }) {
  const { parts } = request;
  const start = kept ?? request;
  const texts = new Map(Object.entries(start.texts).map(([number, text]) => [Number(number), text]));
  const removed = new Set(start.removed);
  const values = () => ({ texts: Object.fromEntries(texts), removed: [...removed] });
  const textOf = (number) => texts.get(number) ?? parts[number].text;
  const isChanged = (number) => texts.has(number) || removed.has(number);
  const ancestors = (number) => (parts[number].parent === null ? [] : [parts[number].parent, ...ancestors(parts[number].parent)]);

  const list = h("div", { class: "workbench-parts" });
  const search = h("input", { type: "search", "aria-label": "Find in the request", placeholder: "Find in the request", oninput: () => drawList() });
  const mark = badge("", "accent");
  const revert = button("Revert all", () => undoable("Your changes to the request were reverted.", revertAll), { class: "quiet" });
  let redraws = [];

  function revertAll() {
    texts.clear();
    removed.clear();
    drawList();
    search.focus();
    changed();
  }

  function changed() {
    drawState();
    onChange();
  }

  function drawState() {
    const changes = new Set([...texts.keys(), ...removed]).size;
    fill(mark, `${counted(changes, "part")} changed`).hidden = revert.hidden = !changes;
    for (const redraw of redraws) redraw();
  }

  function drawList(limit = ROWS_AT_ONCE) {
    const sought = search.value && new RegExp(search.value.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
    const found = [...parts.keys()].filter((number) => !sought || sought.test(parts[number].where) || sought.test(textOf(number) ?? ""));
    const shown = found.filter((number, place) => place < limit || isChanged(number));
    const more = shown.length < found.length && button(`Show more of ${count(found.length)} parts`, () => drawList(limit * 4), { class: "quiet" });
    redraws = [];
    fill(list, shown.map((number) => row(number, sought)), more, !found.length && h("p", { class: "muted" }, "The request does not hold this text."));
    drawState();
  }

  function row(number, sought) {
    const { where, text } = parts[number];
    const state = badge("", "accent");
    const preview = h("span", { class: "grow clip muted" });
    const toggle = h("button", { type: "button", class: "quiet", onclick: () => (removed.delete(number) || removed.add(number)) && changed() });
    const title = [h("b", { class: "clip" }, where), state, preview];
    const content = text === null ? h("div", { class: "workbench-part-title" }, title) : h("details", h("summary", { class: "workbench-part-title" }, title));
    const element = h("div", { class: "workbench-part", style: { "--depth": sought ? 0 : ancestors(number).length } }, content, toggle);
    content.addEventListener("toggle", () => content.append(textEditor(number, sought)), { once: true });
    redraws.push(() => {
      const isInRemoved = ancestors(number).some((each) => removed.has(each));
      const now = textOf(number) ?? "";
      const from = Math.max((sought ? now.search(sought) : firstDifference(text ?? "", now)) - BEFORE_MATCH, 0);
      fill(preview, from > 0 && "…", now.slice(from, from + PREVIEW));
      fill(state, removed.has(number) ? "removed" : "edited").hidden = !isChanged(number);
      fill(toggle, removed.has(number) ? "Put back" : "Remove").ariaLabel = `${toggle.textContent} ${where}`;
      toggle.hidden = isInRemoved;
      element.classList.toggle("removed", isInRemoved || removed.has(number));
    });
    return element;
  }

  function textEditor(number, sought) {
    const { where, text } = parts[number];
    const area = h("textarea", { "aria-label": `Text of ${where}`, spellcheck: "false", dir: "auto", oninput: edited });
    const undo = button("Revert", () => undoable(`Your edit to ${where} was reverted.`, revertText), { class: "quiet", hidden: !texts.has(number) });
    area.value = text;
    // As the box spells it, whose line ends may differ from the record's.
    const recorded = area.value;
    area.value = textOf(number);

    function revertText() {
      area.value = text;
      area.focus();
      edited();
    }

    function edited() {
      if ((undo.hidden = area.value === recorded)) texts.delete(number);
      else texts.set(number, area.value);
      changed();
    }

    const match = sought && sought.exec(area.value);
    const at = match ? match.index : firstDifference(recorded, area.value);
    if (match || at) requestAnimationFrame(() => reveal(area, at, at + (match ? match[0].length : 0)));
    return h("div", area, h("div", { class: "row" }, h("span", { class: "muted grow" }, counted(text.length, "character")), undo));
  }

  drawList();
  const said = request.note && notice(request.note, "accent");
  const element = parts.length > 0 && panel("Request", [said, search, list], { actions: [mark, revert] });
  return { element, values };
}

function firstDifference(old, now) {
  let at = 0;
  while (old !== now && old[at] === now[at]) at++;
  return at;
}

/** A browser scrolls to the caret when the box takes the focus, but not to a selection. */
function reveal(area, start, end) {
  area.setSelectionRange(start, start);
  area.focus();
  area.setSelectionRange(start, end);
}
