// One route: what it takes and gives, as a curl command, and for a GET a form to try it.

import { parse, request, url } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { badge, button, copy, field, folded, notice } from "../../lib/ui.js";
import { fieldView, objectsIn, prose } from "./schema.js";

const EXAMPLES = { record_id: "last" };
const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function operationView(operation, schemas) {
  const { operationId: id, method, path, parameters = [], responses } = operation;
  const body = operation.requestBody?.content["application/json"].schema;
  const section = (title, content) => content.length > 0 && h("div", h("h3", title), content);
  const replies = Object.entries(responses).flatMap(([status, { content = {} }]) =>
    Object.entries(content).map(([type, { schema = {} }]) => fieldView(`${status} ${type}`, schema, schemas)),
  );
  const line = [badge(method, method === "GET" ? "accent" : "warn"), h("code", path), h("span", { class: "muted clip grow" }, operation.summary)];
  return h(
    "details",
    { id, class: "operation" },
    h("summary", line),
    h(
      "div",
      { class: "stack" },
      prose(operation.description),
      section("Parameters", parameters.map(({ name, schema, required }) => fieldView(name, schema, schemas, { required }))),
      section("Body", body ? [fieldView("application/json", body, schemas, { open: true })] : []),
      section("Replies", replies),
      example(operation, body ? objectsIn(body, schemas)[0]?.required : []),
    ),
  );
}

function example({ method, path, parameters = [] }, required = []) {
  const [command, result] = [h("pre", { class: "code" }), h("div", { class: "stack tried", "aria-live": "polite" })];
  const inputs = parameters.map(({ name, schema }) => h("input", { name, value: EXAMPLES[name], placeholder: schema.default }));

  function target() {
    const values = Object.fromEntries(inputs.map((input) => [input.name, input.value]));
    const query = parameters.filter((each) => each.in === "query").map(({ name }) => [name, values[name]]);
    return url(path.replace(/\{(\w+)\}/g, (_, name) => encodeURIComponent(values[name] || name.toUpperCase())), Object.fromEntries(query));
  }

  function showCommand() {
    const body = JSON.stringify(Object.fromEntries(required.map((name) => [name, "..."])));
    const writing = method === "GET" ? "" : ` -X ${method} -H 'content-type: application/json' -d ${quoted(body)}`;
    fill(command, `curl ${quoted(location.origin + target())} -H "x-playhead-token: $(cat .playhead/owner-token)"${writing}`);
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (method === "GET") fill(result, await tried(target()).catch((error) => notice(error.message, "bad")));
  }

  showCommand();
  const controls = [method === "GET" && h("button", { class: "primary" }, "Send"), button("Copy", () => copy(command.textContent, "Command"))];
  const row = h("div", { class: "row" }, inputs.map((input) => field(input.name, input)), controls);
  return h("form", { class: "stack", oninput: showCommand, onsubmit }, row, command, result);
}

async function tried(target) {
  const reply = await request(target);
  const text = await reply.text();
  const shown = reply.headers.get("content-type") === "application/json" ? JSON.stringify(parse(text), null, 2) : text;
  return [h("div", badge(reply.status, reply.ok ? "good" : "bad")), folded(shown, { code: true })];
}
