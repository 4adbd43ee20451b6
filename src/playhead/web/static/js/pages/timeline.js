// A session or a trace, oldest turn first. Its pages load as they come near the window.

import { get, url } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { about, count, counted, duration, money, score, term } from "../lib/format.js";
import { shortcut } from "../lib/keys.js";
import { remember, setTitle } from "../lib/router.js";
import { button, moment, notice, notMeasured, panel } from "../lib/ui.js";
import { turnView } from "./timeline/turn.js";

const NEAR = "1200px";

export default async function timeline({ params: [by, name], query, signal }) {
  const title = `${by === "trace" ? "Trace" : "Session"} ${name}`;
  setTitle(title);
  const about = await get(`/api/timelines/${by}`, { name }, signal);
  const last = about.pages.at(-1);
  const total = last.first + last.count - 1;
  const pages = about.pages.map((page) => pageView(by, name, page, signal));
  let current = 0;

  async function choose(number) {
    if (!(number >= 1 && number <= total)) return;
    current = number;
    // The page above would push the turn out of view if it loaded after the scroll.
    const at = about.pages.findLastIndex(({ first }) => first <= number);
    await Promise.all(pages.slice(Math.max(at - 1, 0), at + 1).map((page) => page.load()));
    const turn = view.querySelector(`[data-number="${number}"]`);
    if (signal.aborted || !turn || current !== number) return;
    view.querySelector(".chosen")?.classList.remove("chosen");
    turn.classList.add("chosen");
    turn.querySelector(".record-link").focus({ preventScroll: true });
    turn.scrollIntoView();
    remember({ turn: number });
  }

  /** Once the chosen turn has been scrolled away, this starts from what is in view. */
  function move(step) {
    const inView = [...view.querySelectorAll(".turn")].filter(isInView).map((turn) => Number(turn.dataset.number));
    choose(inView.includes(current) ? current + step : inView[0]);
  }

  function onclick(event) {
    const link = event.target.closest("[data-turn]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    choose(Number(link.dataset.turn));
  }

  const actions = h("div", { class: "row end" },
    total > 1 && button("Last turn", () => choose(total)),
    h("a", { class: "button", href: url("/records", { filter: term(by, name) }) }, "List the records"),
    by === "session" && about.replay_from !== null && h("a", { class: "button primary", href: `/records/${about.replay_from}/workbench?scope=session` }, "Replay the session"));
  const view = h("div", { class: "timeline stack", onclick },
    h("div", { class: "row" }, h("h1", title), actions), panel(null, totalsView(about)), pages.map((page) => page.element));

  await pages[0].load();
  shortcut("j", "Next turn (Enter opens its record)", () => move(1), signal);
  shortcut("k", "Previous turn", () => move(-1), signal);
  // The view is not in the document until this function has returned.
  setTimeout(() => choose(Number(query.turn)));
  return view;
}

function isInView(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

function pageView(by, name, { first, count, through }, signal) {
  const element = h("div", { class: "timeline-page stack" });
  let loading = null;

  async function draw() {
    try {
      const turns = await get(`/api/timelines/${by}/turns`, { name, through, count }, signal);
      fill(element, turns.map((turn, at) => turnView(turn, first + at)));
    } catch (error) {
      fill(element, notice(error.message, "bad"), h("div", button("Try again", draw)));
    }
  }

  const load = () => (loading ??= draw());
  const observer = new IntersectionObserver((entries) => entries.at(-1).isIntersecting && load(), { rootMargin: NEAR });
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());
  return { element, load };
}

function totalsView({ totals, started_at, duration_ms, unmeasured }) {
  const unpriced = totals.cost_usd !== null && totals.unpriced_calls > 0 && ` + ${counted(totals.unpriced_calls, "unpriced call")}`;
  const figures = [
    ["Started", moment(started_at)],
    ["Took", duration(duration_ms)],
    ["Turns", count(totals.calls)],
    ["Errors", h("span", { class: totals.errors > 0 && "at-fault" }, count(totals.errors))],
    ["Tokens in / out", [totals.input_tokens, totals.output_tokens].map((tokens) => about(count(tokens), totals.estimated_calls)).join(" / ")],
    ["Cost", [about(money(totals.cost_usd), totals.estimated_calls), unpriced]],
    ["Mean score", unmeasured ? notMeasured() : score(totals.score)],
  ];
  return h("dl", { class: "timeline-totals" }, figures.map(([label, value]) => h("div", h("dt", label), h("dd", {}, value))));
}
