// Thumbs and comments. A vote that is given anywhere on a page is shown everywhere on it.

import { get, mayWrite, post } from "./api.js";
import { fill, h, svg } from "./dom.js";
import { readDraft } from "./drafts.js";
import { count, counted, shortId } from "./format.js";
import { shortcut } from "./keys.js";
import { holder } from "./session.js";
import { refOf } from "./threads.js";
import { dialog, field, folded, moment, toast } from "./ui.js";

const LONGEST_COMMENT = 10_000;
const FOLD_AT = 500;
const THUMB = "M2 7.5h2.5V14H2zM4.5 7.5 7.5 2c1.5 0 2 1 1.8 2L9 6.5h3.8c.9 0 1.4 .8 1.2 1.6l-1.1 4.7c-.2 .7-.8 1.2-1.5 1.2H4.5";
const BUBBLE = "M2 3h12v8H7.5l-3 3v-3H2z";

const drawers = new WeakMap();
// Requests go one after another, so that quick keys are applied in the order in which they were pressed.
let queue = Promise.resolve();

// The owner has the same name here as in `playhead feedback`, and so one vote.
const voter = () => (holder.name && holder.name !== "owner" ? holder.name : "reviewer");
const load = (id) => get(`/api/records/${id}/feedback`, { by: voter() });
const icon = (name) => svg("svg", { class: `vote-icon ${name}`, viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: name === "comment" ? BUBBLE : THUMB }));
const report = (error) => toast(error.message, "bad");

/** Draws a call's `tally` wherever the page shows its votes. */
export function showVotes(id, tally) {
  for (const element of document.querySelectorAll(`[data-votes="${id}"]`)) drawers.get(element)(tally);
}

export const refreshVotes = async (id) => showVotes(id, (await load(id)).tally);

function following(element, id, tally, draw) {
  let shown;
  element.dataset.votes = id;
  drawers.set(element, (latest) => shown !== (shown = JSON.stringify(latest)) && draw(latest));
  drawers.get(element)(tally);
  return element;
}

function inTurn(work) {
  const done = queue.then(work);
  queue = done.catch(() => {});
  return done;
}

async function save(id, value, comment) {
  await post("/api/feedback", { id, value, comment, by: voter() });
  await refreshVotes(id);
}

/** A changed vote keeps its comment. */
const vote = (id, value) => inTurn(async () => save(id, value, (await load(id)).own?.comment)).catch(report);

const takeBack = (id) => inTurn(() => save(id, "clear")).catch(report);

/** The dialog opens at once, so that the next keys are typed into it and not taken for shortcuts. */
function askForComment(id) {
  const text = h("textarea", { name: "comment", rows: 3, dir: "auto", maxlength: LONGEST_COMMENT, autofocus: true, placeholder: "Enter saves, and Shift+Enter starts a new line" });
  const option = (value) => h("label", { class: "row" }, h("input", { type: "radio", name: "value", value, checked: value === "down" }), `Thumb ${value}`);
  const options = h("div", { class: "row vote-options", role: "radiogroup", "aria-label": "Vote" }, option("up"), option("down"));
  // Named by its thread, so that the draft stays though only the call's metadata was kept.
  const draft = [refOf("thread", id), "comment"];
  const typed = { ...readDraft(...draft)?.typed };
  let isChosen = "value" in typed;
  options.addEventListener("click", () => (isChosen = true));
  const filled = inTurn(async () => {
    const { own } = await load(id);
    if (own && !isChosen) options.querySelector(`[value="${own.value}"]`).checked = true;
    if (!own?.comment || "comment" in typed) return;
    const early = text.value;
    text.value = [own.comment, early].filter(Boolean).join(" ");
    if (early) text.dispatchEvent(new Event("input", { bubbles: true }));
  });
  const submit = async () => {
    await filled;
    await inTurn(() => save(id, options.querySelector(":checked").value, text.value.trim()));
  };
  filled.catch(report);
  text.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    text.form.querySelector(".primary").click();
  });
  dialog(`Comment on ${shortId(id)}`, [field("Comment", text), options], { submit, label: "Save", draft });
}

/** The keys for the call whose id `chosen()` gives. */
export function voteShortcuts(chosen, signal) {
  if (!mayWrite()) return;
  const onChosen = (act) => () => (chosen() ? act(chosen()) : toast("Choose a call first, with j or k."));
  shortcut("u", "Give a thumb up", onChosen((id) => vote(id, "up")), signal);
  shortcut("d", "Give a thumb down", onChosen((id) => vote(id, "down")), signal);
  shortcut("c", "Write a comment", onChosen(askForComment), signal);
  shortcut("z", "Take back your vote", onChosen(takeBack), signal);
}

/** Buttons that give a vote, and count those given. `inList` keeps them out of the order of Tab. */
export function thumbs(id, tally, { inList = false } = {}) {
  const control = (name, label, onclick) =>
    h("button", { type: "button", class: `quiet ${name}`, title: label, "aria-label": label, tabindex: inList && -1, disabled: !mayWrite(), onclick }, icon(name), h("span"));
  const buttons = Object.fromEntries(["up", "down"].map((value) => [value, control(value, `Thumb ${value}`, () => vote(id, value))]));
  const comment = control("comment", "Comment", () => askForComment(id));
  return following(h("span", { class: "thumbs", role: "group", "aria-label": "Feedback" }, buttons.up, buttons.down, comment), id, tally, (latest) => {
    for (const [value, button] of Object.entries(buttons)) {
      button.classList.toggle("given", latest[value] > 0);
      button.ariaLabel = latest[value] ? `Thumb ${value}, ${counted(latest[value], "vote")}` : `Thumb ${value}`;
      fill(button.lastChild, latest[value] > 0 && count(latest[value]));
    }
    comment.classList.toggle("given", Boolean(latest.comment));
    // Someone who may only read sees the votes that were given.
    if (!mayWrite()) for (const each of [buttons.up, buttons.down, comment]) each.hidden = !each.classList.contains("given");
    comment.title = latest.comment ?? "Comment";
  });
}

/** Who voted, and what they wrote. It is hidden while there is no vote. */
export function voteList(id, tally) {
  const element = h("ul", { class: "votes", "aria-label": "Votes", hidden: true });
  let asked = 0;
  return following(element, id, tally, async ({ up, down }) => {
    const turn = ++asked;
    const latest = up + down > 0 ? (await load(id).catch((error) => void report(error)))?.latest : [];
    if (turn !== asked || !latest) return;
    const earlier = up + down - latest.length;
    fill(element, latest.map(voteView), earlier > 0 && h("li", { class: "muted" }, `and ${counted(earlier, "earlier vote")}`)).hidden = !latest.length;
  });
}

function voteView({ record, value, comment, by, created_at }) {
  const undo = by === voter() && h("button", { type: "button", class: "quiet end writes", onclick: () => takeBack(record) }, "Take back");
  const who = h("div", { class: "row muted" }, h("b", { class: value }, icon(value), `Thumb ${value}`), h("bdi", { class: "clip" }, by ?? "the call's user"), moment(created_at), undo);
  return h("li", who, comment && folded(comment, { limit: FOLD_AT }));
}
