// The API reference, drawn from the OpenAPI description.

import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { shortcut } from "../lib/keys.js";
import { remember, setTitle } from "../lib/router.js";
import { empty } from "../lib/ui.js";
import { operationView } from "./reference/operation.js";
import { prose } from "./reference/schema.js";

export default async ({ query, signal }) => {
  setTitle("API");
  const api = await get("/api/openapi.json", {}, signal);
  const operations = Object.entries(api.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => ({ ...operation, path, method: method.toUpperCase() })),
  );
  const views = new Map(operations.map((operation) => [operation, operationView(operation, api.components.schemas)]));
  const [contents, list] = [h("nav", { class: "wide-only", "aria-label": "Routes" }), h("div", { class: "stack" })];

  function show(search) {
    const words = search.toLowerCase().split(/\s+/);
    const text = (each) => [each.method, each.path, each.summary, each.description, each.tags].join(" ").toLowerCase();
    const found = operations.filter((each) => words.every((word) => text(each).includes(word)));
    const groups = [...Map.groupBy(found, (each) => each.tags[0])];
    const link = (each) => h("a", { class: "clip", href: `#${each.operationId}`, onclick: () => (views.get(each).open = true) }, each.summary);
    const section = ([tag, members]) => [h("h2", tag), h("div", { class: "panel" }, members.map((each) => views.get(each)))];
    fill(contents, groups.map(([tag, members]) => [h("h2", tag), members.map(link)]));
    fill(list, groups.length ? groups.map(section) : empty("No route matches", "Try fewer words."));
  }

  const oninput = () => {
    remember({ q: box.value });
    show(box.value);
  };
  const box = h("input", { type: "search", value: query.q, placeholder: "Filter routes", "aria-label": "Filter routes", oninput });
  shortcut("/", "Filter the routes", () => box.focus(), signal);
  show(box.value);

  const named = [...views.values()].find((view) => `#${view.id}` === location.hash);
  if (named) {
    named.open = true;
    requestAnimationFrame(() => named.scrollIntoView());
  }
  const heading = h("div", { class: "row" }, h("h1", { class: "grow" }, "JSON API"), h("a", { href: "/api/openapi.json" }, "openapi.json"), box);
  return h("div", { class: "reference" }, contents, h("div", { class: "stack" }, heading, prose(api.info.description), list));
};
