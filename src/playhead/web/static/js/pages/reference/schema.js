// A JSON Schema as a list of fields, each of which unfolds when asked, since a schema may hold itself.

import { h } from "../../lib/dom.js";

const nameOf = (schema) => schema.$ref?.split("/").pop();
const membersOf = (schema) => schema.anyOf ?? schema.oneOf ?? (schema.items ? [schema.items] : []);

/** Text in which backticks mark code. */
export const prose = (text) =>
  text ? h("p", { class: "muted" }, text.split("`").map((part, index) => (index % 2 ? h("code", part) : part))) : null;

export function typeOf(schema) {
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (schema.prefixItems) return `[${schema.prefixItems.map(typeOf).join(", ")}]`;
  if (schema.type === "array") return `list of ${typeOf(schema.items ?? {})}`;
  return nameOf(schema) ?? (membersOf(schema).map(typeOf).join(" | ") || (schema.type ?? "any"));
}

/** The objects that a value may be, or hold. */
export function objectsIn(schema, schemas) {
  const own = schemas[nameOf(schema)] ?? schema;
  return own.properties ? [own] : membersOf(own).flatMap((member) => objectsIn(member, schemas));
}

export function fieldView(name, schema, schemas, { required = false, open = false } = {}) {
  const notes = [required && "required", "default" in schema && `default ${JSON.stringify(schema.default)}`].filter(Boolean);
  const line = [h("code", name), h("span", { class: "type" }, typeOf(schema)), h("span", { class: "muted" }, notes.join(", ")), prose(schema.description)];
  const objects = objectsIn(schema, schemas);
  if (!objects.length) return h("div", { class: "schema-field" }, line);
  const unfold = () => view.append(...objects.map((object) => objectView(object, schemas)));
  const view = h("details", { open }, h("summary", { class: "schema-field" }, line));
  view.addEventListener("toggle", unfold, { once: true });
  return view;
}

function objectView({ description, properties, required = [] }, schemas) {
  const fields = Object.entries(properties).map(([name, each]) => fieldView(name, each, schemas, { required: required.includes(name) }));
  return h("div", { class: "schema-fields" }, prose(description), fields);
}
