// Signing in, where the server needs a token.

import { get, post } from "./api.js";
import { fill, h } from "./dom.js";
import { setTitle } from "./router.js";
import { button, field, notice, panel } from "./ui.js";

/** Whether the pages may be shown. If not, the sign-in takes their place, and keeps the URL that was asked for. */
export async function signedIn() {
  const session = await get("/api/session").catch(() => ({}));
  if (session.required && !session.role) {
    setTitle("Sign in");
    fill(document.getElementById("page"), signInForm()).querySelector("input").focus();
    return false;
  }
  if (session.role) {
    const signOut = () => post("/api/session", {}, undefined, "DELETE").then(() => location.reload());
    const title = `Signed in as ${session.name} (${session.role})`;
    document.querySelector(".top-end").append(button("Sign out", signOut, { class: "quiet", title }));
  }
  return true;
}

function signInForm() {
  const token = h("input", { type: "password", autocomplete: "current-password", required: true });
  const fault = h("div", { hidden: true });
  const onsubmit = (event) => {
    event.preventDefault();
    post("/api/session", { token: token.value }).then(
      () => location.reload(),
      (error) => (fill(fault, notice(error.message, "bad")).hidden = false),
    );
  };
  const advice = h("p", { class: "muted" }, "Whoever runs this server makes one with ", h("code", "playhead tokens create"), ".");
  const submit = h("div", h("button", { class: "primary" }, "Sign in"));
  return h("form", { class: "sign-in", onsubmit }, panel("Sign in to Playhead", [field("Token", token), advice, fault, submit]));
}
