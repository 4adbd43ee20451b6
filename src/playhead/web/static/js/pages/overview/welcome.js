// What an empty store shows: how to send the first call.

import { h } from "../../lib/dom.js";
import { badge, button, choices, copy, panel } from "../../lib/ui.js";

const here = location.origin;
const EXAMPLES = {
  OpenAI: `from openai import OpenAI\n\nclient = OpenAI(base_url="${here}/v1")`,
  Anthropic: `from anthropic import Anthropic\n\nclient = Anthropic(base_url="${here}")`,
  Gemini: `from google import genai\n\nclient = genai.Client(http_options={"base_url": "${here}"})`,
  curl: [
    `curl ${here}/v1/chat/completions`,
    `-H "Authorization: Bearer $OPENAI_API_KEY" -H "Content-Type: application/json"`,
    `-d '{"model": "gpt-5-mini", "messages": [{"role": "user", "content": "Hello"}]}'`,
  ].join(" \\\n  "),
};

export function welcome() {
  const code = h("pre", { class: "code" }, EXAMPLES.OpenAI);
  const clients = Object.keys(EXAMPLES).map((name) => [name, name]);
  const chooser = choices("Client", clients, "OpenAI", (name) => (code.textContent = EXAMPLES[name]));
  const copier = button("Copy", () => copy(code.textContent, "Example"), { class: "end" });
  return h(
    "div",
    { class: "stack welcome" },
    h("div", { class: "row" }, h("h1", "Send your first call"), badge("Waiting for a call", "accent")),
    h("p", { class: "muted" }, "Point your client at this server and use it as you do now. The charts appear with the first call."),
    panel(null, [h("div", { class: "row" }, chooser, copier), code]),
    h("p", { class: "muted" }, "No key at hand? ", h("code", "playhead demo"), " shows these pages with simulated traffic."),
  );
}
