import { mayWrite } from "./lib/api.js";
import { h } from "./lib/dom.js";
import { watchDrafts } from "./lib/drafts.js";
import { shortcut, showShortcuts } from "./lib/keys.js";
import { navigate, start } from "./lib/router.js";
import { showRunning } from "./lib/running.js";
import { signedIn } from "./lib/session.js";
import { empty } from "./lib/ui.js";

function switchTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  // Choosing the system's own theme goes back to following it.
  root.dataset.theme = other === system ? "" : other;
  localStorage.setItem("playhead-theme", root.dataset.theme);
}

document.getElementById("theme").addEventListener("click", switchTheme);
document.getElementById("shortcuts").addEventListener("click", showShortcuts);
shortcut("g o", "Go to the overview", () => navigate("/"));
shortcut("g r", "Go to the records", () => navigate("/records"));
shortcut("g t", "Go to triage", () => navigate("/triage"));
shortcut("g e", "Go to the experiments", () => navigate("/experiments"));
shortcut("?", "Show these shortcuts", showShortcuts);

const notForReaders = ({ params: [id] }) =>
  empty("Your token may only read", h("p", "The workbench replays calls and saves prompts, which takes an admin's token."), h("a", { href: `/records/${encodeURIComponent(id)}` }, "Open the record"));

const routes = [
  [/^\/$/, "overview", () => import("./pages/overview.js")],
  [/^\/records$/, "records", () => import("./pages/records.js")],
  [/^\/records\/([^/]+)$/, "records", () => import("./pages/record.js")],
  [/^\/records\/([^/]+)\/workbench$/, "records", () => (mayWrite() ? import("./pages/workbench.js") : { default: notForReaders })],
  [/^\/(thread|session|trace)s\/(.+)$/, "records", () => import("./pages/thread.js")],
  [/^\/diff$/, "records", () => import("./pages/thread-diff.js")],
  [/^\/triage$/, "triage", () => import("./pages/triage.js")],
  [/^\/experiments$/, "experiments", () => import("./pages/experiments.js")],
  [/^\/experiments\/([^/]+)\/records$/, "experiments", () => import("./pages/finding/records.js")],
  [/^\/experiments\/([^/]+)$/, "experiments", () => import("./pages/finding.js")],
  [/^\/reference$/, "reference", () => import("./pages/reference.js")],
];

// What sticks to the top of the window stays below the notices, and so does what is scrolled to.
const notices = document.getElementById("notices");
new ResizeObserver(() => document.documentElement.style.setProperty("--notices", `${notices.offsetHeight}px`)).observe(notices);

const isSignedIn = await signedIn();
watchDrafts(isSignedIn);
if (isSignedIn) {
  start(routes);
  showRunning();
}
