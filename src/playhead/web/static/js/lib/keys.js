// Keyboard shortcuts, and the list of those in force.

import { h } from "./dom.js";
import { dialog, facts } from "./ui.js";

const bound = new Map();

/** Until `signal` fires. `key` is such as "j", "g r" or "mod+Enter"; only those with "mod" work while typing. */
export function shortcut(key, description, action, signal) {
  if (signal?.aborted) return;
  bound.set(key, { description, action });
  signal?.addEventListener("abort", () => bound.delete(key));
}

export function showShortcuts() {
  const modifier = navigator.platform.startsWith("Mac") ? "⌘" : "Ctrl+";
  const rows = [...bound].map(([key, { description }]) => [h("kbd", key.replace("mod+", modifier)), description]);
  dialog("Keyboard shortcuts", facts(rows));
}

let previous = "";
document.addEventListener("keydown", (event) => {
  const modified = event.ctrlKey || event.metaKey;
  if (event.defaultPrevented || event.altKey || document.querySelector("dialog[open]")) return;
  if (!modified && event.target.closest("input, textarea, select")) return;
  const key = modified ? `mod+${event.key}` : event.key;
  const found = bound.get(`${previous} ${key}`) ?? bound.get(key);
  previous = found ? "" : key;
  if (!found) return;
  event.preventDefault();
  found.action();
});
