// The records that an impact run counted in one scenario.

import { get } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { counted, shortId } from "../../lib/format.js";
import { setTitle, withQuery } from "../../lib/router.js";
import { notice } from "../../lib/ui.js";
import { recordTable } from "../records/table.js";

export default async function countedRecords({ params: [id], query: { scenario, offset }, signal }) {
  const { rows, missing, total, next } = await get(`/api/findings/${encodeURIComponent(id)}/rows`, { scenario, offset }, signal);
  setTitle(`Records of impact ${shortId(id)}`);
  const table = recordTable();
  table.show(rows);
  return h("div", { class: "stack" },
    h("p", h("a", { href: "/experiments" }, "Experiments"), " / ", h("a", { href: `/experiments/${encodeURIComponent(id)}` }, `Impact ${shortId(id)}`)),
    h("h1", { class: "prose" }, `${counted(total, "record")} counted in ${scenario}`),
    missing > 0 && notice(`The store no longer has ${counted(missing, "record")} of this page.`, "warn"),
    rows.length > 0 && table.element,
    h("div", { class: "row" },
      offset && h("a", { class: "button", href: withQuery({ offset: "" }) }, "First"),
      next && h("a", { class: "button", rel: "next", href: withQuery({ offset: next }) }, "Next")));
}
