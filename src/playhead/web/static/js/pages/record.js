// One record: what was said, the recipe that produced it, its bytes and what came of it.

import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { shortId } from "../lib/format.js";
import { shortcut } from "../lib/keys.js";
import { remember, setTitle } from "../lib/router.js";
import { choices, empty, notice, panel } from "../lib/ui.js";
import { bytesTab } from "./record/bytes.js";
import { conversationTab } from "./record/conversation.js";
import { header, warnings } from "./record/header.js";
import { labels, sidebar } from "./record/recipe.js";
import { replaysTab } from "./record/replays.js";

const TABS = new Map([["", conversationTab], ["bytes", bytesTab], ["replays", replaysTab]]);

export default async function recordPage({ params: [id], query, signal }) {
  const view = await get(`/api/records/${encodeURIComponent(id)}/view`, {}, signal);
  const { record } = view;
  setTitle(`Record ${shortId(record.id)}`);
  // `last`, or a prefix, would name another record by the time that a colleague opens the link.
  history.replaceState(null, "", `/records/${record.id}${location.search}`);
  remember({});

  const labelBox = h("div", labels(record));
  const content = record.capture === "everything" ? await tabs(view, query, signal) : withheld();
  const columns = h("div", { class: "record-columns" }, content, sidebar(view, labelBox));
  return h("div", { class: "stack record" }, header(record, (changed) => fill(labelBox, labels(changed)), signal), warnings(view), columns);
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
