// One turn of a timeline: what it added, and how it stands to the turns before.

import { conversationView } from "../../lib/conversation.js";
import { h } from "../../lib/dom.js";
import { about, counted, duration, money, score, shortId } from "../../lib/format.js";
import { badge, moment, outcome } from "../../lib/ui.js";

const ROUNDING_MS = 2;

const turnLink = (number, word) => h("a", { href: `?turn=${number}`, "data-turn": number }, `${word} ${number}`);

export function turnView(turn, number) {
  const { row, gap_ms: gap } = turn;
  const header = h("header",
    h("h2", turnLink(number, "Turn")),
    h("span", { class: "muted" }, moment(row.created_at)),
    gap !== null && h("span", { class: "muted" }, gap < -ROUNDING_MS ? "in parallel" : `after ${duration(Math.max(gap, 0))}`),
    h("span", { class: "clip" }, row.model),
    row.prompt && badge(row.prompt),
    row.outcome !== "ok" && outcome(row),
    h("div", { class: "row end muted" },
      row.score !== null && h("span", `score ${score(row.score)}`),
      h("span", { title: "Latency" }, duration(row.latency_ms)),
      row.cost_usd !== null && h("span", { title: "Cost" }, about(money(row.cost_usd), row.estimated)),
      h("a", { class: "mono record-link", href: `/records/${row.id}`, title: "Open the record" }, shortId(row.id))));
  const said = remarks(turn, number);
  const messages = [...turn.messages, turn.answer].filter(Boolean);
  const body = h("div", { class: "body stack" },
    said.length > 0 && h("p", { class: "remarks muted" }, said.map((remark) => [remark, " "])),
    messages.length > 0 && conversationView(messages),
    row.error && h("div", { class: "notice bad" }, row.error));
  return h("section", { "data-number": number, class: "panel turn" }, header, body);
}

function remarks({ relation, back, dropped, system_changed, left_out, capture }, number) {
  if (capture !== "everything") return ["Only its metadata was kept."];
  const earlier = back && turnLink(number - back, "turn");
  const standing = {
    starts: number > 1 && "Sends none of the earlier messages.",
    joins: "Brings a history that the turns just before do not have. Its record has all of it.",
    continues: back > 1 && ["Continues ", earlier, "."],
    repeats: ["Sends the messages of ", earlier, " again."],
    trims: ["Continues ", earlier, `, with ${counted(dropped, "message")} of the history dropped or changed.`],
    branches: ["Begins as ", earlier, " did, then differs."],
  }[relation];
  const shortened = left_out > 0 && `Its record has ${counted(left_out, "more message")} before these.`;
  return [standing, system_changed && "The system prompt changed.", shortened].filter(Boolean);
}
