// What each step added. Steps load a page at a time, as they come near the window.

import { get } from "../../lib/api.js";
import { conversationView, excerptView, fold, messageView } from "../../lib/conversation.js";
import { fill, h } from "../../lib/dom.js";
import { about, counted, duration, money, score, shortId } from "../../lib/format.js";
import { badge, button, moment, notice, outcome } from "../../lib/ui.js";
import { showVotes, thumbs, voteList } from "../../lib/votes.js";
import { KINDS } from "./waterfall.js";

const PAGE_STEPS = 20;
const NEAR = "1200px";

const stepLink = (number, word = "step") => h("a", { href: `?step=${number}`, "data-step": number }, `${word} ${number}`);

export function stepList({ ref, blame, fork, signal, onCut }) {
  const element = h("div", { class: "stack" });
  const pages = [];
  let [thread, chosen] = [null, 0];
  const observer = new IntersectionObserver((entries) => entries.forEach((each) => each.isIntersecting && pages.find((page) => page.element === each.target).load()), { rootMargin: NEAR });
  signal.addEventListener("abort", () => observer.disconnect());
  const find = (number) => element.querySelector(`[data-number="${number}"]`);

  function addPage() {
    const first = pages.length * PAGE_STEPS + 1;
    const page = { element: h("div", { class: "step-page stack" }), loading: null, cards: new Map() };
    page.steps = () => thread.steps.slice(first - 1, first - 1 + PAGE_STEPS);
    // A step gains its tools' results when the next one arrives, which may be on the next page.
    page.state = () => JSON.stringify([page.steps(), thread.steps.filter(({ parent }) => parent >= first && parent < first + PAGE_STEPS).length, thread.final >= first && thread.final < first + PAGE_STEPS && thread.final]);
    page.load = () => (page.loading ??= page.draw());
    page.draw = async () => {
      const state = (page.drawn = page.state());
      try {
        const contents = await get("/api/thread/steps", { ref, first, count: PAGE_STEPS, finding: blame?.id }, signal);
        if (state !== page.drawn) return;
        const known = contents.filter(({ step }) => step.number <= thread.steps.length);
        onCut(known);
        // A card that has not changed keeps its element, and so its focus and whatever was unfolded.
        const keys = known.map((content) => JSON.stringify([content, content.step.number === thread.final], (name, value) => (name === "votes" ? null : value)));
        page.cards = new Map(known.map((content, at) => [keys[at], page.cards.get(keys[at]) ?? stepView(content, { final: thread.final, blame, fork })]));
        const cards = [...page.cards.values()];
        for (const old of [...page.element.children]) if (!cards.includes(old)) old.remove();
        cards.forEach((card, at) => page.element.children[at] === card || page.element.insertBefore(card, page.element.children[at] ?? null));
        for (const { step } of known) showVotes(step.row.id, step.row.votes);
        find(chosen)?.classList.add("chosen");
      } catch (error) {
        fill(page.element, notice(error.message, "bad"), h("div", button("Try again", page.draw)));
      }
    };
    pages.push(page);
    element.append(page.element);
    observer.observe(page.element);
  }

  function show(latest) {
    thread = latest;
    const needed = Math.ceil(thread.steps.length / PAGE_STEPS);
    for (const page of pages.splice(needed)) observer.unobserve(page.element), page.element.remove();
    for (const page of pages) if (page.loading && page.drawn !== page.state()) page.loading = page.draw();
    while (pages.length < needed) addPage();
  }

  /** Gives the step's card. The page above it loads too, since it would push the card out of view if it came later. */
  async function load(number) {
    const at = Math.floor((number - 1) / PAGE_STEPS);
    await Promise.all(pages.slice(Math.max(at - 1, 0), at + 1).map((page) => page.load()));
    return find(number);
  }

  function mark(number) {
    find(chosen)?.classList.remove("chosen");
    find((chosen = number))?.classList.add("chosen");
  }

  function inView() {
    const top = parseFloat(getComputedStyle(document.documentElement).getPropertyValue("--top")) * 2;
    const isInView = (box) => box.bottom > top && box.top < innerHeight;
    return [...element.querySelectorAll(".step")].filter((card) => isInView(card.getBoundingClientRect())).map((card) => Number(card.dataset.number));
  }

  return { element, show, load, mark, inView, isLoaded: (number) => !number || Boolean(find(number)) };
}

/** Without `fork`, the card stands alone, away from its thread's page. */
export function stepView(content, { final, blame, fork, link = stepLink } = {}) {
  const { step, calls, spans } = content;
  const { row, number } = step;
  const blamed = blame?.step?.record === row.id && blame.step.part;
  const header = h("header",
    h("h2", link(number, "Step")),
    blamed && badge(blamed === "answer" ? "answer at fault" : "tool result at fault", "bad"),
    KINDS[step.kind] && badge(KINDS[step.kind], "accent"),
    number === final && row.outcome === "ok" && badge(calls.length > 0 ? "final step" : "final answer", "accent"),
    row.outcome !== "ok" && outcome(row),
    content.cut && badge(content.cut, "warn"),
    h("span", { class: "muted" }, moment(row.created_at)),
    step.number > 1 && h("span", { class: "muted" }, step.idle_ms === null ? "in parallel" : `after ${duration(step.idle_ms)}`),
    h("span", { class: "clip muted" }, row.model),
    row.prompt && badge(row.prompt),
    h("div", { class: "row end muted" },
      row.score !== null && h("span", `score ${score(row.score)}`),
      h("span", { title: "Latency" }, duration(row.latency_ms)),
      row.cost_usd !== null && h("span", { title: "Cost" }, about(money(row.cost_usd), row.estimated)),
      h("a", { class: "mono record-link", href: `/records/${row.id}`, title: "Open the record" }, shortId(row.id)),
      thumbs(row.id, row.votes),
      fork && step.is_whole && button("Fork", () => fork(number), { class: "writes", "aria-label": `Fork from step ${number}` })));
  const said = remarks(content, link);
  const messages = [...content.messages, content.answer].filter(Boolean);
  const body = h("div", { class: "body stack" },
    said.length > 0 && h("p", { class: "remarks muted" }, said.map((remark) => [remark, " "])),
    content.missing && notice(content.missing, "warn"),
    messages.length > 0 && conversationView(messages),
    calls.map(callView),
    spans.map(spanView),
    row.error && h("div", { class: "notice bad" }, row.error),
    voteList(row.id, row.votes));
  return h("section", { "data-number": number, class: `panel step ${blamed ? "blamed" : ""}`, "aria-label": `Step ${number}` }, header, body);
}

function callView({ call, result }) {
  const missing = h("p", { class: "muted" }, "No later step holds this call's result.");
  return h("div", { class: "step-call" }, messageView(call), result ? messageView(result) : missing);
}

function spanView({ kind, name, duration_ms, failed, input, output, error }) {
  const summary = [`${kind} span `, h("b", { class: "mono" }, name), ` · ${duration(duration_ms)} `, failed && badge("error", "bad")];
  const block = (title, excerpt) => excerpt && h("div", { class: "field" }, h("span", title), excerptView(excerpt, { code: true }));
  const content = () => h("div", { class: "finding-pair" }, block("Input", input), block("Output", output), block("Error", error), !input && !output && h("p", { class: "muted" }, "Its input and output were not kept."));
  return h("div", { class: "step-span" }, fold(summary, content, failed || Boolean(output?.marks)));
}

function remarks({ step, dropped, system_changed, left_out }, link) {
  if (!step.is_whole) return ["Only its metadata was kept."];
  const parent = step.parent && link(step.parent);
  const standing = parent && {
    continues: step.parent !== step.number - 1 && ["Continues ", parent, "."],
    handoff: ["Takes over from ", parent, "."],
    retry: ["Tries ", parent, " again."],
    regenerates: ["Asks again what ", parent, " asked."],
    subagent: ["Works on a tool call of ", parent, "."],
    summary: ["Summarises the history up to ", parent, "."],
    guardrail: ["Runs beside ", parent, "."],
  }[step.kind];
  return [
    standing,
    step.consumed_by && ["Its answer goes to ", link(step.consumed_by), "."],
    dropped > 0 && `It drops or changes ${counted(dropped, "message")} of the history.`,
    system_changed && "The system prompt changed.",
    left_out > 0 && `Its record has ${counted(left_out, "more message")} before these.`,
  ].filter(Boolean);
}
