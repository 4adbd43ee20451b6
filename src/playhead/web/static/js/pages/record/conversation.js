// The conversation, with the middle of a long history fetched only when it is asked for.

import { url } from "../../lib/api.js";
import { excerptView, fieldsView, fold, messageView, moreButton } from "../../lib/conversation.js";
import { h } from "../../lib/dom.js";
import { count, counted } from "../../lib/format.js";
import { panel } from "../../lib/ui.js";

const MESSAGES_AT_ONCE = 100;

export function conversationTab(view) {
  const { record, opening, marked, latest, answer, choices, choice_count, has_vectors, tool_names, values } = view;
  const offer = () => fold(tool_names.join(", "), () => excerptView(values.tools, { code: true }), Boolean(values.tools.marks));
  const later = [...marked, ...latest];
  const messages = h(
    "div",
    { class: "conversation" },
    values.tools && h("div", { class: "message" }, h("h3", "Tools"), offer()),
    opening.map(messageView),
    later.map((message, at) => [gap(record.id, at ? later[at - 1].place + 1 : opening.length, message.place), messageView(message)]),
    messageView(answer),
    sourcesView(view.sources),
    choices.map(messageView),
    laterChoice(record.id, choices.length + 2, choice_count),
    h(
      "div",
      { class: "remainder" },
      restView("request", view.rest_of_request),
      restView("reply", view.rest_of_reply),
      h("p", { class: "muted" }, has_vectors && "The vectors are under Bytes. ", "Headers and bookkeeping, such as ids, counts and signatures, are under Bytes."),
    ),
  );
  return panel(null, messages, { flush: true });
}

function sourcesView({ queries = [], citations = [], more }) {
  const row = (title, ...content) => h("div", { class: "message sources" }, h("h3", title), h("div", { class: "parts" }, content));
  const sources = Map.groupBy(citations, ({ title, url }) => JSON.stringify([title, url]));
  return [
    queries.length > 0 && row("Searched", h("ul", queries.map((query) => h("li", { class: "prose" }, query)))),
    citations.length > 0 && row("Sources", h("ol", [...sources.values()].map(sourceView))),
    more && row("More", h("p", { class: "muted" }, `${count(more)} more searches and citations are in the answer's parts and the rest of the reply.`)),
  ];
}

/** One source, with each passage that the answer quotes from it. */
function sourceView(citations) {
  const [{ title, url: address }] = citations;
  const link = /^https?:\/\//i.test(address) && URL.parse(address);
  // The title is recorded text, so the host that the link leads to stands beside it.
  const name = link ? [h("a", { href: address, rel: "noreferrer", target: "_blank" }, title ?? address), title && h("span", { class: "muted" }, ` ${link.host}`)] : [title, address].filter(Boolean).join(" ");
  return h("li", { class: "prose" }, name || "A document in the request", citations.map(({ quote }) => quote && h("blockquote", { class: "muted" }, quote)));
}

function laterChoice(id, number, last) {
  const draw = (message) => [messageView(message), laterChoice(id, number + 1, last)];
  return number <= last && h("div", { class: "history-gap" }, moreButton(`Show choice ${number} of ${count(last)}`, `/api/records/${id}/messages/choice-${number}`, draw));
}

function restView(side, message) {
  const names = new Set(message.parts.filter(({ kind }) => kind === "other").map(({ name }) => name.replace(/(\[\d+\])+$/, "").split(".").at(-1)));
  const summary = `Also in the ${side}: ${[...names].join(", ")}${message.next ? " and more" : ""}`;
  return names.size > 0 && fold(summary, () => h("div", { class: "stack" }, fieldsView(message)));
}

/** The messages from `start` to before `end`, which open from the latest backwards. */
function gap(id, start, end) {
  if (start >= end) return null;
  const limit = Math.min(end - start, MESSAGES_AT_ONCE);
  const label = `Show ${limit < end - start ? `${count(limit)} of ` : ""}${counted(end - start, "earlier message")}`;
  const address = url(`/api/records/${id}/messages`, { start: end - limit, limit });
  return h("div", { class: "history-gap" }, moreButton(label, address, (messages) => [gap(id, start, end - limit), messages.map(messageView)]));
}
