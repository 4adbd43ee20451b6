// A thread, a session or a trace: a waterfall of its steps, beside what each of them added.

import { get, mayWrite, url } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { FAILED, about, count, counted, duration, score, shortId, term, totalCost } from "../lib/format.js";
import { shortcut } from "../lib/keys.js";
import { startExplain } from "../lib/launch.js";
import { promote } from "../lib/record-actions.js";
import { navigate, remember, setTitle, withQuery } from "../lib/router.js";
import { refOf, stepPath, threadTitle } from "../lib/threads.js";
import { button, dialog, field, moment, notice, notMeasured, panel, toast } from "../lib/ui.js";
import { voteShortcuts } from "../lib/votes.js";
import { findingLines, watch } from "./finding/status.js";
import { forkPanel } from "./thread/fork.js";
import { stepList } from "./thread/steps.js";
import { waterfall } from "./thread/waterfall.js";

const PERIOD_MS = 1500;
const REST_PER_WORK = 5;

export default async function threadPage({ params: [by, name], query, signal }) {
  let [ref, work, current] = [refOf(by, name), 0, 0];
  async function load() {
    const started = performance.now();
    const found = await get("/api/thread", { ref }, signal);
    work = performance.now() - started;
    return { ...found, tree: found.steps, steps: found.steps.toSorted((one, other) => one.number - other.number) };
  }
  let thread = await load();
  // The first load may have waited for the indexer, which says nothing of the later ones.
  [ref, work] = [thread.ref, 0];
  // `last`, or a prefix, would name another thread by the time that a colleague opens the link.
  if (by === "thread") history.replaceState(null, "", `/threads/${ref.slice(by.length + 1)}${location.search}`);
  remember({});
  setTitle(threadTitle(ref));
  const loadFindings = () => get("/api/thread/findings", { ref }, signal);
  const explained = await loadFindings();
  const readFinding = async (id) => id && (await get(`/api/findings/${encodeURIComponent(id)}`, {}, signal)).explain?.result;
  // A link can outlast its finding.
  const blame = (await readFinding(query.finding).catch((error) => (error.status === 404 ? null : Promise.reject(error)))) || (await readFinding(explained.current));
  const blamed = thread.steps.find((step) => step.row.id === blame?.step?.record);
  const renumbered = blamed && blamed.number !== blame.step.number && ` Its step ${blame.step.number} is step ${blamed.number} on this page.`;
  async function loadOthers() {
    const latest = await loadFindings();
    // An experiment that ends while the page is open marks its step at once.
    if (latest.current !== explained.current && !signal.aborted && !document.querySelector("dialog[open]")) navigate(withQuery({ finding: "" }), { replace: true });
    return others(latest);
  }
  const others = ({ findings }) => findings.filter(({ id }) => id !== blame?.id);
  const forks = forkPanel(ref, signal, (id) => thread.steps.find((step) => step.row.id === id)?.number, blame?.checks);
  const fork = (number) => forks.ask(number).catch((error) => toast(error.message, "bad"));
  const bars = waterfall(blame?.step);
  const steps = stepList({ ref, blame, fork, signal, onCut: bars.markCut });
  const [actions, totals] = [h("div", { class: "row end" }), h("dl", { class: "thread-totals" })];

  function mark(number) {
    current = number;
    bars.mark(number);
    steps.mark(number);
    remember({ step: number, turn: null });
  }

  async function choose(number) {
    if (!(number >= 1 && number <= thread.steps.length)) return;
    mark(number);
    const card = await steps.load(number);
    if (signal.aborted || !card || current !== number) return;
    card.querySelector(".record-link").focus({ preventScroll: true });
    card.scrollIntoView();
  }

  function onclick(event) {
    const [link, card] = [event.target.closest("[data-step]"), event.target.closest("[data-number]")];
    if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
      event.preventDefault();
      choose(Number(link.dataset.step));
    } else if (card) mark(Number(card.dataset.number));
  }

  /** The address follows the reader, so that Back and a reload find the same place. */
  function followScroll() {
    const inView = steps.inView();
    if (inView.length && !inView.includes(current) && steps.isLoaded(current)) mark(inView[0]);
  }

  function draw(latest) {
    const isSame = latest.steps.length === thread.steps.length && actions.hasChildNodes();
    thread = latest;
    fill(totals, totalsView(thread, by));
    if (!isSame) fill(actions, actionsView(thread, by, blame?.checks, () => choose(thread.steps.length)));
    bars.show(thread);
    steps.show(thread);
  }

  const view = h("div", { class: "thread stack", onclick },
    h("div", { class: "row" }, h("h1", threadTitle(ref)), actions),
    panel(null, totals),
    blame && notice([blame.summary, renumbered, " ", h("a", { href: `/experiments/${blame.id}` }, "The evidence")], "warn"),
    others(explained).length > 0 && panel("Experiments on this run", findingLines(others(explained), loadOthers, signal)),
    forks.element,
    h("div", { class: "thread-columns" }, bars.element, steps.element));
  watch(thread, { load, draw, signal, pause: () => Math.max(PERIOD_MS, work * REST_PER_WORK) });

  const asked = query.step ?? query.turn ?? (query.finding && blame?.step?.record);
  const first = thread.steps.find((step) => step.row.id === asked)?.number ?? Number(asked);
  await steps.load(first >= 1 && first <= thread.steps.length ? first : 1);
  const isFailure = (step) => step.row.outcome !== "ok";
  const nextFailure = () => thread.steps.find((step) => step.number > current && isFailure(step)) ?? thread.steps.find(isFailure);
  shortcut("j", "Next step (Enter opens its record)", () => choose(current + 1), signal);
  shortcut("k", "Previous step", () => choose(current - 1), signal);
  shortcut("a", "Go to the final answer", () => choose(thread.final), signal);
  shortcut("x", "Next step that failed", () => choose(nextFailure()?.number), signal);
  if (mayWrite()) {
    shortcut("f", "Fork from this step", () => fork(current || 1), signal);
    shortcut("e", "Explain the final answer", () => startExplain(ref, { checks: blame?.checks }), signal);
  }
  voteShortcuts(() => thread.steps[(current || thread.final) - 1]?.row.id, signal);
  let resting;
  addEventListener("scroll", () => (clearTimeout(resting), (resting = setTimeout(() => signal.aborted || followScroll(), 150))), { signal });
  // The browser's own guess would be in pixels, of steps that have not loaded yet.
  history.scrollRestoration = "manual";
  // The view is not in the document until this function has returned.
  setTimeout(() => choose(first));
  return view;
}

function actionsView({ ref, steps, replay_from }, by, checks, toLast) {
  return [
    steps.length > 1 && button("Last step", toLast),
    button("Compare", () => compare(ref), { title: "Find where another run parted from this one" }),
    h("a", { class: "button", href: url("/api/thread/export.zip", { ref }), title: "A zip that a teammate can import or play back" }, "Download"),
    replay_from !== null && [
      button("Promote", () => promote(ref, checks), { class: "writes", title: "Write this run as one test" }),
      by === "session" && h("a", { class: "button writes", href: `/records/${replay_from}/workbench?scope=session` }, "Replay the session"),
      button("Explain", () => startExplain(ref, { checks }), { class: "primary writes", title: "Find the step at fault" }),
    ],
  ];
}

function compare(ref) {
  const submit = async ({ other }) => {
    const found = await get("/api/thread", { ref: other });
    navigate(url("/diff", { old: ref, new: found.ref }));
  };
  const other = h("input", { name: "other", class: "mono", required: true, placeholder: "A record's id, session:S or trace:T" });
  dialog("Compare with another run", field("The other run", other), { submit, label: "Compare", draft: [ref, "compare"] });
}

/** The votes on all steps. Each count leads to the first step that has such a vote. */
function votesFigure(steps) {
  const links = ["up", "down"].flatMap((value) => {
    const voted = steps.filter(({ row }) => row.votes[value] > 0);
    const total = voted.reduce((sum, { row }) => sum + row.votes[value], 0);
    return total ? [h("a", { class: value === "down" && "at-fault", href: `?step=${voted[0].number}`, "data-step": voted[0].number }, `${count(total)} ${value}`)] : [];
  });
  return links.length > 0 && ["Feedback", links.map((link, at) => [at > 0 && " · ", link])];
}

function totalsView({ ref, totals, started_at, duration_ms, unmeasured, fork_of, steps }, by) {
  const listed = (...terms) => url("/records", { filter: [term(by, ref.slice(by.length + 1)), ...terms].join(" ") });
  const figures = [
    ["Started", moment(started_at)],
    ["Took", duration(duration_ms)],
    ["Steps", h("a", { href: listed(), title: "List the records" }, count(totals.calls))],
    ["Errors", totals.errors > 0 ? h("a", { class: "at-fault", href: listed(FAILED), title: "List the errors" }, count(totals.errors)) : "0"],
    ["Tokens in / out", [totals.input_tokens, totals.output_tokens].map((tokens) => about(count(tokens), totals.estimated_calls)).join(" / ")],
    ["Cost", h("span", { title: totals.unpriced_calls > 0 && `${counted(totals.unpriced_calls, "call")} with no known price` }, totalCost(totals))],
    ["Mean score", unmeasured ? notMeasured() : score(totals.score)],
    votesFigure(steps),
    fork_of && ["Fork of", [h("a", { href: stepPath(fork_of) }, shortId(fork_of)), " · ", h("a", { href: url("/diff", { old: refOf("thread", fork_of), new: ref }) }, "Compare")]],
  ];
  return figures.filter(Boolean).map(([label, value]) => h("div", h("dt", label), h("dd", {}, value)));
}
