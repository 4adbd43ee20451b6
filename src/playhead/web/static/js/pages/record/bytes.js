// What crossed the wire: each body with its headers.

import { get } from "../../lib/api.js";
import { excerptView, fold } from "../../lib/conversation.js";
import { h } from "../../lib/dom.js";
import { counted, shortId, size } from "../../lib/format.js";
import { facts, panel } from "../../lib/ui.js";

const TITLES = { request: "Request to the provider", response: "Response", asked: "The caller's own request" };

export async function bytesTab({ record }, _, signal) {
  const bodies = await get(`/api/records/${record.id}/bodies`, {}, signal);
  return h("div", { class: "stack" }, bodies.map((body) => bodyPanel(record, body)));
}

function bodyPanel(record, body) {
  const lines = { request: record.execution.base_url + record.execution.path, response: record.status && `Status ${record.status}` };
  const download = { href: body.href, download: `${shortId(record.id)}-${body.name}.txt`, "aria-label": `Download: ${TITLES[body.name]}` };
  const content = [
    lines[body.name] && h("code", { class: "prose" }, lines[body.name]),
    body.headers.length > 0 && fold(counted(body.headers.length, "header"), () => h("div", { class: "mono" }, facts(body.headers))),
    body.size ? h("div", { class: "body-preview", tabindex: 0 }, excerptView(body.preview, { code: true })) : h("p", { class: "muted" }, "No body"),
  ];
  return panel(TITLES[body.name], content, { actions: [h("span", { class: "muted" }, size(body.size)), h("a", download, "Download")] });
}
