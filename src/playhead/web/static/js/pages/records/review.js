// Review a list: the chosen call is read below it, and gets a vote or a comment, without leaving the page.

import { get } from "../../lib/api.js";
import { conversationView } from "../../lib/conversation.js";
import { fill, h } from "../../lib/dom.js";
import { shortcut } from "../../lib/keys.js";
import { navigate, remember, withQuery } from "../../lib/router.js";
import { stepPath } from "../../lib/threads.js";
import { notice, recordLink, toast } from "../../lib/ui.js";
import { thumbs, voteList, voteShortcuts } from "../../lib/votes.js";

const key = (name) => h("kbd", { class: "wide-only", "aria-hidden": "true" }, name);

// The chosen record of each page that has been reviewed, and the page before each that the keys led to.
const [places, newerPages] = [new Map(), new Map()];
let isTurning = false;

const pageName = () => withQuery({ review: null });

/** `older()` gives the `before` of the list's next page, if it has one. */
export function review({ table, isOpen, older, signal }) {
  const [subject, body] = [h("div", { class: "row" }), h("div", { class: "review-body", tabindex: 0 })];
  const move = (step) => table.move(step) || turn(step);
  const control = (label, name, onclick) => h("button", { type: "button", onclick }, label, key(name));
  const toggle = control("Review", "v", () => open(element.hidden));
  const hint = h("span", { class: "muted wide-only" }, key("u"), " up ", key("d"), " down ", key("c"), " comment");
  const steering = h("div", { class: "row end" }, control("Previous", "k", () => move(-1)), control("Next", "j", () => move(1)), control("Close", "v", () => open(false)));
  const element = h("section", { class: "panel review", "aria-label": "Review", hidden: true }, h("header", subject, hint, steering), body);
  let reading = new AbortController();

  function turn(step) {
    const before = step > 0 ? older() : newerPages.get(pageName());
    if ((before ?? null) === null) return toast(step > 0 ? "This is the last record." : "This is the first record of the page.");
    const target = withQuery({ before, review: null });
    if (step > 0) {
      newerPages.set(target, new URLSearchParams(location.search).get("before") ?? "");
      places.delete(target);
    }
    isTurning = true;
    navigate(withQuery({ before }));
  }

  function open(wanted) {
    element.hidden = !wanted;
    remember({ review: wanted ? 1 : null });
    if (!table.move(0)) element.hidden = true;
    toggle.ariaExpanded = String(!element.hidden);
    read(table.chosen());
  }

  async function read(id) {
    reading.abort();
    if (element.hidden || !id) return;
    const asked = (reading = new AbortController()).signal;
    // The last call's text goes at once, so that no vote is given to one call for what another said.
    const name = [recordLink(id), h("a", { href: stepPath(id) }, "Thread")];
    fill(subject, name);
    fill(body);
    try {
      const { record, opening, latest, answer, cause, votes } = await get(`/api/records/${id}/view`, {}, AbortSignal.any([signal, asked]));
      const messages = [...opening, ...latest];
      const question = messages.findLast(({ role }) => role === "user");
      const shown = [...new Set([question, messages.at(-1), answer])].filter(Boolean);
      fill(subject, name, thumbs(id, votes));
      fill(body, voteList(id, votes), cause && notice(cause, "bad"), record.capture === "everything" ? conversationView(shown) : notice("The request and the answer were not kept."));
    } catch (error) {
      if (!asked.aborted) fill(body, notice(error.message, "bad"));
    }
  }

  table.element.addEventListener("choose", () => {
    places.set(pageName(), table.chosen());
    read(table.chosen());
  });
  table.element.addEventListener("click", (event) => {
    // While reviewing, a click on a row reads it here. Its links still lead away.
    if (element.hidden || event.target.closest("a, button")) return;
    event.preventDefault();
    event.target.closest("tbody tr")?.querySelector("a").focus();
  });
  shortcut("j", "Next record (Enter opens it)", () => move(1), signal);
  shortcut("k", "Previous record", () => move(-1), signal);
  shortcut("v", "Review: read each record below the list", () => toggle.click(), signal);
  voteShortcuts(table.chosen, signal);
  // The page is not in the document until its function has returned.
  if (isOpen || isTurning) {
    setTimeout(() => {
      if (signal.aborted) return;
      table.choose(places.get(pageName()));
      open(isOpen);
    });
  }
  isTurning = false;
  return { element, toggle };
}
