// Edits that wait in this tab. They hold recorded text, so they go with the sign-in, with their record, and with the tab.

import { get, onReconnect, TOKEN_KEY } from "./api.js";

const PREFIX = "playhead-draft:";
const SIGN_OUT_KEY = "playhead-last-sign-out";
const CHECK_MS = 5000;
const IDS_AT_ONCE = 100;

const tabs = new BroadcastChannel("playhead-drafts");
const erasures = new EventTarget();
/** Drafts that the tab's storage had no room for. */
const overflow = new Map();
/** Each draft notes this, because a tab that is closed or at another site hears nothing of a sign-out. */
const lastSignOut = localStorage.getItem(SIGN_OUT_KEY);
const isSignedOut = () => !localStorage.getItem(TOKEN_KEY) || localStorage.getItem(SIGN_OUT_KEY) !== lastSignOut;

const keyOf = (record, variant) => `${PREFIX}${encodeURIComponent(record)}:${variant}`;
const recordOf = (key) => key.split(":")[1];
const keys = () => [...Object.keys(sessionStorage).filter((key) => key.startsWith(PREFIX)), ...overflow.keys()];
const read = (key) => overflow.get(key) ?? JSON.parse(sessionStorage.getItem(key));

function drop(key) {
  overflow.delete(key);
  sessionStorage.removeItem(key);
}

export const readDraft = (record, variant) => read(keyOf(record, variant));
/** Names the draft of a dialog that is about no one record. */
export const pageDraft = (variant) => ["", `${variant}${location.pathname}`];
export const onErased = (record, action, signal) => erasures.addEventListener(record, action, { signal });

/** Drops the drafts of every tab. */
export function dropDrafts() {
  localStorage.setItem(SIGN_OUT_KEY, Date.now());
  keys().forEach(drop);
}

/** Null removes it. While a draft `isOnlyHere`, closing the tab asks first. */
export function keepDraft(record, variant, draft) {
  const key = keyOf(record, variant);
  drop(key);
  if (!draft || isSignedOut()) return;
  try {
    sessionStorage.setItem(key, JSON.stringify({ ...draft, lastSignOut }));
  } catch {
    overflow.set(key, draft);
  }
}

/**
 * Fills a form with what was last typed into it, and keeps what is typed from now on. `record` may name a run, or be empty.
 * A field that now opens with another text, such as newer tags or a fresh selection, keeps that text.
 */
export function keepTyped(form, record, variant) {
  const { typed = {}, defaults = {} } = readDraft(record, variant) ?? {};
  for (const [name, value] of Object.entries(typed)) {
    const control = form.elements[name];
    if (control && (!control.defaultValue || control.defaultValue === defaults[name])) control.value = value;
  }
  form.addEventListener("input", ({ target: { name, value, defaultValue } }) => {
    [typed[name], defaults[name]] = [value, defaultValue];
    keepDraft(record, variant, { typed, defaults });
  });
}

/** Calls `take(draft)` for each other tab that has this draft. */
export function askOtherTabs(record, variant, take, signal) {
  const key = keyOf(record, variant);
  tabs.addEventListener("message", ({ data }) => data.key === key && data.draft && take(data.draft), { signal });
  tabs.postMessage({ key });
}

export function watchDrafts(isSignedIn) {
  keys().filter((key) => isSignedOut() || read(key).lastSignOut !== lastSignOut).forEach(drop);
  if (!isSignedIn) return;
  const leave = () => isSignedOut() && (keys().forEach(drop), location.reload());
  addEventListener("storage", leave);
  addEventListener("pageshow", (event) => event.persisted && leave());
  addEventListener("beforeunload", (event) => keys().some((key) => read(key).isOnlyHere) && event.preventDefault());
  tabs.addEventListener("message", ({ data: { key, draft } }) => !draft && read(key) && tabs.postMessage({ key, draft: read(key) }));
  onReconnect(dropErased);
  const check = () => dropErased().then(() => setTimeout(check, CHECK_MS));
  check();
}

async function dropErased() {
  for (const records = [...new Set(keys().map(recordOf).filter(Boolean))]; records.length; ) {
    for (const record of await get("/api/workbench/erased", { ids: records.splice(0, IDS_AT_ONCE).join() }).catch(() => [])) {
      keys().filter((key) => recordOf(key) === record).forEach(drop);
      erasures.dispatchEvent(new Event(record));
    }
  }
}
