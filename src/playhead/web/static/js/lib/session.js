// Signing in, by the link that `playhead serve` prints or by a form, and following links that need the token.

import { getFile, holderOf, keepToken } from "./api.js";
import { fill, h } from "./dom.js";
import { setTitle } from "./router.js";
import { button, field, notice, panel, toast } from "./ui.js";

const DOWNLOAD_START_MS = 60_000;

/** The `name` and `role` of whoever is signed in. */
export const holder = {};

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
  Object.assign(holder, session);
  if (session.role) {
    const signOut = () => (keepToken(null), location.reload());
    const title = `Signed in as ${session.name} (${session.role})`;
    document.querySelector(".top-end").append(button("Sign out", signOut, { class: "quiet", title }));
  }
  document.addEventListener("click", downloadLink);
  return true;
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

function signInForm(firstFault) {
  const token = h("input", { type: "password", autocomplete: "current-password", required: true });
  const fault = h("div", { hidden: !firstFault }, firstFault ? notice(firstFault, "bad") : null);
  const onsubmit = async (event) => {
    event.preventDefault();
    const reason = await signIn(token.value);
    if (reason) fill(fault, notice(reason, "bad")).hidden = false;
    else location.reload();
  };
  const advice = h(
    "p",
    { class: "muted" },
    ["Open the link that ", h("code", "playhead serve"), " printed, or paste the contents of ", h("code", ".playhead/owner-token"), ". "],
    ["On someone else's server, ask for a token from ", h("code", "playhead tokens create"), "."],
  );
  const submit = h("div", h("button", { class: "primary" }, "Sign in"));
  return h("form", { class: "sign-in", onsubmit }, panel("Sign in to Playhead", [field("Token", token), advice, fault, submit]));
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
