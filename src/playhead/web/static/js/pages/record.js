// One record: what was said, the recipe that produced it, its bytes and what came of it.

import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { shortId } from "../lib/format.js";
import { shortcut } from "../lib/keys.js";
import { remember, setTitle } from "../lib/router.js";
import { triggerQuote, workbenchLink } from "../lib/triggers.js";
import { button, choices, empty, notice, panel } from "../lib/ui.js";
import { voteList, voteShortcuts } from "../lib/votes.js";
import { bytesTab } from "./record/bytes.js";
import { conversationTab } from "./record/conversation.js";
import { header, warnings } from "./record/header.js";
import { labels, sidebar } from "./record/recipe.js";
import { replaysTab } from "./record/replays.js";

const TABS = new Map([["", conversationTab], ["bytes", bytesTab], ["replays", replaysTab]]);

export default async function recordPage({ params: [id], query, signal }) {
  const view = await get(`/api/records/${encodeURIComponent(id)}/view`, { finding: query.finding }, signal);
  const { record } = view;
  setTitle(`Record ${shortId(record.id)}`);
  // `last`, or a prefix, would name another record by the time that a colleague opens the link.
  history.replaceState(null, "", `/records/${record.id}${location.search}`);
  remember({});

  voteShortcuts(() => record.id, signal);
  const labelBox = h("div", labels(record));
  const content = record.capture === "everything" ? await tabs(view, query, signal) : withheld();
  const columns = h("div", { class: "record-columns" }, content, sidebar(view, labelBox));
  // The page is not in the document until this function has returned.
  if (query.finding) setTimeout(() => content.querySelector("mark")?.scrollIntoView({ block: "center" }));
  return h("div", { class: "stack record" }, header(view, (changed) => fill(labelBox, labels(changed)), signal), warnings(view), voteList(record.id, view.votes), triggersPanel(view, content), columns);
}

function triggersPanel({ record, finding, triggers }, content) {
  let shown = -1;
  function showNext() {
    content.querySelector(".choices button").click();
    // A tab that is already built is drawn at once.
    const marks = content.querySelectorAll("mark");
    marks[(shown = (shown + 1) % marks.length)]?.scrollIntoView({ block: "center" });
  }
  const isMarked = triggers.some((trigger) => !trigger.is_missing);
  const actions = [isMarked && button("Show where", showNext, { class: "quiet" }), h("a", { href: `/experiments/${finding}` }, "The evidence")];
  return triggers.length > 0 && panel("At fault", [triggers.map(triggerQuote), h("div", workbenchLink(record.id, finding, triggers))], { actions });
}

const withheld = () =>
  panel(null, empty("The request and the answer were not kept", h("p", "Without them, this call cannot be replayed, explained or made into a fixture.")));

async function tabs(view, query, signal) {
  const content = h("div", { class: "tab-content" });
  const built = new Map();
  let current = TABS.has(query.tab) ? query.tab : "";

  async function show() {
    const tab = current;
    content.ariaBusy = "true";
    try {
      if (!built.has(tab)) built.set(tab, await TABS.get(tab)(view, query, signal));
      if (tab === current) fill(content, built.get(tab));
    } catch (error) {
      if (tab === current) fill(content, notice(error.message, "bad"));
    }
    content.ariaBusy = null;
  }

  const names = [["", "Conversation"], ["bytes", "Bytes"], ["replays", view.replays ? `Replays (${view.replays})` : "Replays"]];
  const switcher = choices("View", names, current, (tab) => {
    remember({ tab: (current = tab) });
    show();
  });
  names.forEach(([, name], place) => shortcut(`${place + 1}`, name, () => switcher.children[place].click(), signal));

  const toAnswer = () => {
    switcher.firstChild.click();
    content.querySelector(".message.answer")?.scrollIntoView();
  };
  shortcut("a", "Go to the answer", toAnswer, signal);
  const jump = h("button", { type: "button", class: "quiet end", onclick: toAnswer }, "Go to the answer", h("kbd", { "aria-hidden": "true" }, "a"));
  await show();
  return h("div", { class: "stack" }, h("div", { class: "row" }, switcher, jump), content);
}
