// Messages, as the API's views give them. What a view leaves out is fetched when it is asked for.

import { get, getFile } from "./api.js";
import { h } from "./dom.js";
import { counted, size } from "./format.js";
import { badge, button } from "./ui.js";

const LARGE_IMAGE = 2e6;

export const conversationView = (messages) => h("div", { class: "conversation" }, messages.map(messageView));

export function messageView(message) {
  const label = typeof message.place === "string" ? message.place.replace("-", " ") : message.role;
  const name = message.name && h("div", { class: "prose" }, h("span", { class: "muted" }, "Name: "), h("b", message.name));
  const parts = message.parts.length ? partsView(message) : h("span", { class: "muted" }, "No content");
  return h("article", { class: `message ${label.split(" ")[0]}` }, h("h3", label), h("div", { class: "parts" }, name, parts));
}

/** Fields of a body, each under its path. */
export function fieldsView({ parts, next }) {
  const field = (part) => (part.kind === "other" ? [h("code", { class: "prose" }, part.name), excerptView(part.content, { code: true })] : mediaView(part));
  return [parts.map((part) => h("div", field(part))), next && moreButton("Show more fields", next, fieldsView)];
}

/** A stretch of text that can be continued. Each is a block of its own, so that earlier ones are not laid out again. */
export function excerptView(excerpt, { code = false } = {}) {
  const stretch = ({ text, left, next, marks }) => [
    h(code ? "pre" : "div", { class: !code && "prose" }, marks ? highlighted(text, marks) : text),
    next && moreButton(`Show more (${counted(left, "character")} left)`, next, stretch),
  ];
  return h("div", { class: code && "code" }, stretch(excerpt));
}

function highlighted(text, marks) {
  const points = [...text];
  const edges = [0, ...marks.flat(), points.length];
  const pieces = edges.slice(1).map((end, at) => points.slice(edges[at], end).join(""));
  return pieces.map((piece, at) => (at % 2 ? h("mark", piece) : piece));
}

/** A button that gives way to `draw(reply)` of an address. */
export function moreButton(label, address, draw) {
  const load = async () => {
    const drawn = h("div", { class: "continued", tabindex: -1 }, draw(await get(address)));
    element.replaceWith(drawn);
    drawn.focus({ preventScroll: true });
  };
  const element = button(label, load, { class: "quiet more" });
  return element;
}

/** Content that is not built until it is first opened, unless it starts `open`. */
export function fold(summary, draw, open = false) {
  if (open) return h("details", { class: "fold", open }, h("summary", summary), draw());
  const element = h("details", { class: "fold" }, h("summary", summary));
  element.addEventListener("toggle", () => element.append(draw()), { once: true });
  return element;
}

function partsView({ parts, next }) {
  const views = parts.map((part) => h("div", { class: part.in_result && "in-result" }, partView(part)));
  return [views, next && moreButton("Show more parts", next, partsView)];
}

function partView(part) {
  const content = (code) => excerptView(part.content, { code });
  switch (part.kind) {
    case "text":
      return content(part.in_result);
    case "reasoning":
      return part.content.text ? fold("Reasoning", content, Boolean(part.content.marks)) : h("span", { class: "muted" }, "Reasoning, not disclosed");
    case "refusal":
      return [badge("refusal", "warn"), content()];
    case "tool_call":
      return [toolHeading("Calls", part), part.content.text ? content(true) : h("span", { class: "muted" }, "No arguments were sent.")];
    case "tool_result":
      return toolHeading(part.name ? "Result of" : "Result", part);
    case "other":
      return fold(h("code", part.name), () => content(true), Boolean(part.content.marks));
    default:
      return mediaView(part);
  }
}

function toolHeading(verb, { name, call_id, is_error }) {
  const id = call_id && h("code", { class: "muted clip grow" }, call_id);
  return h("div", { class: "row tool-heading" }, h("span", { class: "muted" }, verb), name && h("b", { class: "mono" }, name), is_error && badge("error", "bad"), id);
}

function imageView(path, alt) {
  const place = h("span");
  // A data URL needs no clean-up, and can still be opened or saved once it is drawn.
  const reader = Object.assign(new FileReader(), { onload: () => place.replaceWith(h("img", { src: reader.result, alt })) });
  getFile(path).then(({ blob }) => reader.readAsDataURL(blob), (error) => (place.textContent = error.message));
  return place;
}

function mediaView({ kind, name, media, content }) {
  const about = [name, media.media_type, media.href && size(media.size)].filter(Boolean).join(" · ");
  // A recorded URL is only ever followed by a click: loading it would tell its host who is reading.
  const isLink = !content.next && /^https?:\/\//i.test(content.text);
  const caption = h(
    "div",
    { class: "row" },
    badge(kind),
    media.marked && h("mark", "At fault"),
    about && h("span", { class: "muted prose" }, about),
    media.damaged && badge("not valid base64", "warn"),
    media.href && h("a", { href: media.href, download: true }, "Download"),
    isLink && h("a", { href: content.text, rel: "noreferrer", target: "_blank" }, "Open at its host"),
  );
  const image = () => imageView(media.href, name ?? "An image from this message");
  const picture = media.drawable && (media.size > LARGE_IMAGE ? fold("Show the image", image) : image());
  return h("figure", caption, content.text && excerptView(content, { code: true }), picture);
}
