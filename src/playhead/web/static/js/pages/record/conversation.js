// The conversation, with the middle of a long history fetched only when it is asked for.

import { url } from "../../lib/api.js";
import { excerptView, fold, messageView, moreButton } from "../../lib/conversation.js";
import { h } from "../../lib/dom.js";
import { count, counted } from "../../lib/format.js";
import { panel } from "../../lib/ui.js";

const MESSAGES_AT_ONCE = 100;

export function conversationTab({ record, opening, marked, latest, answer, has_vectors, tool_names, values }) {
  const offer = () => fold(tool_names.join(", "), () => excerptView(values.tools, { code: true }), Boolean(values.tools.marks));
  const later = [...marked, ...latest];
  const messages = h(
    "div",
    { class: "conversation" },
    values.tools && h("div", { class: "message" }, h("h3", "Tools"), offer()),
    opening.map(messageView),
    later.map((message, at) => [gap(record.id, at ? later[at - 1].place + 1 : opening.length, message.place), messageView(message)]),
    messageView(answer),
    has_vectors && h("p", { class: "muted vectors" }, "The vectors are under Bytes."),
  );
  return panel(null, messages, { flush: true });
}

/** The messages from `start` to before `end`, which open from the latest backwards. */
function gap(id, start, end) {
  if (start >= end) return null;
  const limit = Math.min(end - start, MESSAGES_AT_ONCE);
  const label = `Show ${limit < end - start ? `${count(limit)} of ` : ""}${counted(end - start, "earlier message")}`;
  const address = url(`/api/records/${id}/messages`, { start: end - limit, limit });
  return h("div", { class: "history-gap" }, moreButton(label, address, (messages) => [gap(id, start, end - limit), messages.map(messageView)]));
}
