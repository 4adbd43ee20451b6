// Every view has a URL. A page is a function of `{params, query, signal}` that gives an element; `signal` fires as it is left.

import { onReconnect, url } from "./api.js";
import { fill, h } from "./dom.js";
import { withZone } from "./format.js";
import { empty } from "./ui.js";

const main = document.getElementById("page");
let routes = [];
let visit = new AbortController();
let shown = null;

/** `table` holds `[pattern, section, load]`, where `load` imports the page's module. */
export function start(table) {
  routes = table;
  addEventListener("popstate", () => (closeDialogs(), here() !== shown && show()));
  document.addEventListener("click", followLink);
  show();
}

export function navigate(target, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", target);
  show().then(() => replace || scrollTo(0, 0));
}

/** This page's URL with some of its query changed. An empty value is removed. */
export function withQuery(changes) {
  return url(location.pathname, { ...Object.fromEntries(new URLSearchParams(location.search)), ...changes });
}

/** Put a change that the page has already drawn into its URL. */
export function remember(changes) {
  history.replaceState(null, "", withQuery(changes));
  shown = here();
}

export function setTitle(title) {
  document.title = `${title} · Playhead`;
}

const here = () => location.pathname + location.search;

function closeDialogs() {
  for (const box of document.querySelectorAll("dialog[open]")) box.close();
}

/** A browser remembers a script that failed to load, so only a reload tries it again. */
function failure(error, signal) {
  const isScript = error instanceof TypeError && /module/i.test(error.message);
  if (!isScript && error.status !== 0) return empty("This page cannot be shown", error.message);
  onReconnect(() => (isScript ? location.reload() : show()), signal);
  const again = h("button", { type: "button", onclick: () => location.reload() }, "Try again");
  return empty("Playhead is not answering", h("p", "This page loads when “playhead serve” is back."), again);
}

async function show() {
  closeDialogs();
  visit.abort();
  const { signal } = (visit = new AbortController());
  shown = here();
  main.setAttribute("aria-busy", "true");
  const view = await render(signal).catch((error) => failure(error, signal));
  if (signal.aborted) return;
  fill(main, view).removeAttribute("aria-busy");
  (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
}

async function render(signal) {
  const [pattern, section, load] = routes.find(([each]) => each.test(location.pathname)) ?? [];
  for (const link of document.querySelectorAll(".top nav a")) link.ariaCurrent = link.dataset.section === section ? "page" : null;
  if (!load) return empty("There is no such page", "Choose one above.");
  const params = location.pathname.match(pattern).slice(1).map(decodeURIComponent);
  const query = Object.fromEntries(new URLSearchParams(location.search));
  // With its zone in it, the URL finds the same calls for a colleague elsewhere.
  const filter = query.filter && withZone(query.filter);
  if (filter !== query.filter) remember({ filter: (query.filter = filter) });
  return (await load()).default({ params, query, signal });
}

function followLink(event) {
  if (event.defaultPrevented || event.button || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
  const control = event.target.closest("a[href], button, input, select, summary, [data-href]");
  const target = control?.getAttribute("href") ?? control?.dataset.href;
  if (!target?.startsWith("/") || target.startsWith("/api/") || (control.dataset.href && !getSelection().isCollapsed)) return;
  event.preventDefault();
  navigate(target);
}
