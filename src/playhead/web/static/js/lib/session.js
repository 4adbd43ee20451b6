// Signing in, by the link that `playhead serve` prints or by a form, the notices of a lost sign-in or server, and links that need the token.

import { getFile, holderOf, keepToken, onDisconnect, onReconnect, onSignedOut, TOKEN_KEY } from "./api.js";
import { fill, h } from "./dom.js";
import { dropDrafts } from "./drafts.js";
import { setTitle } from "./router.js";
import { badge, button, dialog, field, notice, panel, toast } from "./ui.js";

const POLLS = /^\/api\/(running$|workbench\/erased)/;
const DOWNLOAD_START_MS = 60_000;

/** The `name` and `role` of whoever is signed in. */
export const holder = {};

const account = h("div", { class: "row account" });
const [serverNotice, signInNotice] = ["server-notice", "sign-in-notice"].map((id) => document.getElementById(id));
let signedOut = null;

/** Whether the pages may be shown. If not, the sign-in takes their place, and keeps the URL that was asked for. */
export async function signedIn() {
  const offered = takeTokenFromAddress();
  const fault = offered && (await signIn(offered));
  const session = await holderOf().catch(() => ({}));
  if (session.required && !session.role) {
    setTitle("Sign in");
    fill(document.getElementById("page"), signInForm(fault)).querySelector("input").focus();
    return false;
  }
  document.querySelector(".top-end").append(account);
  showHolder(session);
  onSignedOut(waitForSignIn);
  onDisconnect(() => fill(serverNotice, "Playhead is not answering, so this page may be out of date. It goes on when “playhead serve” is back."));
  onReconnect(() => fill(serverNotice));
  addEventListener("storage", (event) => event.key === TOKEN_KEY && event.newValue && resume().catch(() => {}));
  document.addEventListener("click", downloadLink);
  return true;
}

function showHolder(session) {
  Object.assign(holder, session);
  if (!session.role) return;
  document.documentElement.dataset.role = session.role;
  const signOut = () => (keepToken(null), dropDrafts(), location.reload());
  const title = `Signed in as ${session.name} (${session.role})`;
  fill(account, session.role === "read" && badge("read only"), button("Sign out", signOut, { class: "quiet", title }));
}

/** A read waits for the next sign-in. A change is given up with the dialog, so that it is not made long after it was meant. */
function waitForSignIn(path, { method, signal }) {
  if (!signedOut) {
    signedOut = { ...Promise.withResolvers(), wasAsked: false, box: null };
    fill(signInNotice, h("span", { class: "grow" }, "You are signed out. This page keeps what you have on it."), button("Sign in", askToSignIn));
  }
  // The notice of running work looks by itself, and must not take the keyboard from someone who is typing.
  if (method === "POST" || (!signedOut.wasAsked && !POLLS.test(path))) askToSignIn();
  const { promise, box } = signedOut;
  return new Promise((resolve, reject) => {
    promise.then(() => resolve(true));
    if (method === "POST") box.addEventListener("close", () => resolve(false));
    signal?.addEventListener("abort", () => reject(signal.reason));
  });
}

function askToSignIn() {
  if (signedOut.box?.open) return;
  const submit = async ({ token }) => {
    const reason = await signIn(token);
    if (reason) throw new Error(reason);
    await resume();
  };
  const about = h("p", "Your sign-in no longer holds. Sign in, and this page goes on where it was.");
  signedOut.box = dialog("Sign in again", [about, field("Token", tokenBox()), tokenAdvice()], { submit, label: "Sign in" });
  signedOut.wasAsked = true;
}

async function resume() {
  const session = await holderOf();
  showHolder(session);
  if (!session.role || !signedOut) return;
  const { resolve, box } = signedOut;
  signedOut = null;
  resolve();
  box?.close();
  fill(signInNotice);
}

function takeTokenFromAddress() {
  const address = new URL(location);
  const token = address.searchParams.get("token");
  if (token === null) return null;
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
  return token;
}

/** Keeps a token that may read. Otherwise it gives the reason, and any earlier sign-in stays. */
async function signIn(text) {
  const token = text.match(/playhead_[0-9a-f]{40}/)?.[0];
  if (!token) return "This is not a whole token. A token is playhead_ and 40 letters and digits.";
  const holder = await holderOf(token).catch((error) => ({ fault: error.message }));
  if (!holder.role) return holder.fault ?? "Playhead does not know this token, or it was revoked. Ask for a new one.";
  if (holder.role === "gateway") return "This token may only call the gateway. Use one that may read.";
  keepToken(token);
  return null;
}

const tokenBox = () => h("input", { name: "token", type: "password", autocomplete: "current-password", required: true });

const tokenAdvice = () =>
  h("p", { class: "muted" },
    ["Open the link that ", h("code", "playhead serve"), " printed, or paste the contents of ", h("code", ".playhead/owner-token"), ". "],
    ["On someone else's server, ask for a token from ", h("code", "playhead tokens create"), "."]);

function signInForm(firstFault) {
  const token = tokenBox();
  const fault = h("div", { hidden: !firstFault }, firstFault ? notice(firstFault, "bad") : null);
  const onsubmit = async (event) => {
    event.preventDefault();
    const reason = await signIn(token.value);
    if (reason) fill(fault, notice(reason, "bad")).hidden = false;
    else location.reload();
  };
  const submit = h("div", h("button", { class: "primary" }, "Sign in"));
  return h("form", { class: "sign-in", onsubmit }, panel("Sign in to Playhead", [field("Token", token), tokenAdvice(), fault, submit]));
}

async function downloadLink(event) {
  const link = event.target.closest('a[href^="/api/"]');
  if (!link) return;
  event.preventDefault();
  try {
    const { name, blob } = await getFile(link.getAttribute("href"));
    // The copy has this page's origin, so it must have a type that no browser would run.
    const href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
    h("a", { href, download: link.download || name }).click();
    setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_START_MS);
  } catch (error) {
    toast(error.message, "bad");
  }
}
