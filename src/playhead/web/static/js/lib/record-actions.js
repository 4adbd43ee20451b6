// What can be done with a record, apart from sending it again.

import { get, post } from "./api.js";
import { checksField, readChecks, writeChecks } from "./checks.js";
import { fill, h } from "./dom.js";
import { shortId } from "./format.js";
import { refOf } from "./threads.js";
import { button, copy, dialog, field, notice } from "./ui.js";

/** `onChange` gets the record once its tags have changed. */
export function recordActions(record, onChange) {
  const path = `/api/records/${record.id}`;
  const retagged = (tags) => onChange?.((record = { ...record, tags }));
  return h(
    "div",
    { class: "row", role: "group", "aria-label": "Record actions" },
    button("Tag", () => editTags(record.id, record.tags, retagged), { class: "writes" }),
    record.capture === "everything" && [
      button("Promote", () => promote(record.id), { class: "writes", title: "Write this call as a fixture" }),
      button("Open a case", () => openCase(record.id), { class: "writes", title: "Keep this answer until it is fixed" }),
      button("Share", () => share(record.id), { class: "writes", title: "The call's shape and failure, with none of its text" }),
      button("Copy as curl", () => copyCurl(path)),
    ],
  );
}

const input = (name, properties) => h("input", { name, autocomplete: "off", spellcheck: "false", ...properties });
const FIXTURE_CHECKS = { label: "Checks, one a line", placeholder: "contains:policy\nnot:regex:(?i)sorry", onkeydown: undefined };

function editTags(id, tags, done) {
  const submit = async (values) => {
    const wanted = values.tags.split(",").map((tag) => tag.trim()).filter(Boolean);
    const change = { add: wanted.filter((tag) => !tags.includes(tag)), remove: tags.filter((tag) => !wanted.includes(tag)) };
    done((await post(`/api/records/${id}/tags`, change)).tags);
  };
  const box = input("tags", { value: tags.map((tag) => `${tag}, `).join(""), placeholder: "golden, refund" });
  dialog("Tags", field("Tags, with commas between them", box), { submit, label: "Save tags", draft: [refOf("thread", id), "tags"] });
  box.setSelectionRange(box.value.length, box.value.length);
}

/** `ref` names a record, or a run as `thread:ID`, `session:S` or `trace:T`. */
export function promote(ref, suggested) {
  const isRun = ref.includes(":");
  const [checks, earlier, announced] = [checksField(suggested, FIXTURE_CHECKS), h("div", { hidden: true }), new Set()];
  const box = checks.querySelector("textarea");

  /** Puts the checks of an earlier promotion in the box, once. Gives whether that added any. */
  async function showEarlier(folder) {
    const kept = (await get("/api/promoted", { ref, folder }))?.checks ?? [];
    const added = kept.filter((check) => !announced.has(check) && !readChecks(box.value).includes(check));
    kept.forEach((check) => announced.add(check));
    if (added.length) box.value = writeChecks([...added, ...readChecks(box.value)]);
    fill(earlier, notice("This is a fixture already. The checks below replace its own, and an empty box keeps them.")).hidden = !kept.length;
    return added.length > 0;
  }

  const submit = async ({ folder, checks }) => {
    const given = readChecks(checks);
    if (given.length && (await showEarlier(folder))) throw new Error("The fixture's own checks have been added above. Remove any that you no longer want, and write it again.");
    const done = await post(isRun ? "/api/thread/promote" : `/api/records/${ref}/promote`, { ...(isRun && { ref }), folder, checks: given });
    showFiles(done.written ? "Fixture written" : "The fixture was there already", done, "playhead test");
  };
  const about = h("p", { class: "muted" }, isRun ? "One test holds the whole run. A check applies to its final answer, unless it starts with any:." : "A fixture holds the whole request and answer, to play back offline and to test live.");
  const folder = field("Subfolder of the fixtures folder (optional)", input("folder"));
  dialog("Promote to a fixture", [about, folder, earlier, checks], { submit, label: "Write fixture", draft: [ref, "promote"] });
  // Writing asks again, and reports a failure.
  showEarlier("").catch(() => {});
}

async function share(id) {
  const text = `${JSON.stringify(await post(`/api/records/${id}/share`), null, 2)}\n`;
  const file = { class: "button", href: `data:application/json,${encodeURIComponent(text)}`, download: "playhead-incident.json" };
  dialog("Share this call", [
    h("p", { class: "muted" }, "This file holds the call's shape and failure, with none of its text. Private names have aliases. Read it before you send it."),
    h("pre", { class: "code shared-fixture", tabindex: 0, role: "region", "aria-label": "The file" }, text),
    h("div", { class: "row" }, h("a", file, "Download"), button("Copy", () => copy(text, "Shareable fixture"))),
  ]);
}

/** `ref` names a record or a thread. The rest fills the form. */
export function openCase(ref, { story = "", checks = [], finding } = {}) {
  const submit = async ({ name, story, checks }) => {
    const done = await post(`/api/records/${encodeURIComponent(ref)}/case`, { name, story, finding, checks: readChecks(checks) });
    showFiles(`${done.is_new ? "Opened" : "Added to"} ${done.case.name}`, done, `playhead case close ${done.case.name}`);
  };
  const fields = [
    field("Name", input("name", { required: true, value: `case-${shortId(ref.split(":").at(-1))}` })),
    field("What happened", h("textarea", { name: "story", rows: 3 }, story)),
    checksField(checks, FIXTURE_CHECKS),
  ];
  dialog("Open a case", fields, { submit, label: "Open case", draft: [ref, "case"] }).querySelector("input").select();
}

function showFiles(title, { files, warnings }, command) {
  dialog(title, [
    h("pre", { class: "code" }, files.join("\n")),
    warnings.map((warning) => notice(warning, "warn")),
    h("p", { class: "muted" }, "To check it live, run ", h("code", command), "."),
  ]);
}

async function copyCurl(path) {
  const { command, body_file: file, masked } = await get(`${path}/curl`);
  if (!file && !masked) return copy(command, "Command");
  dialog("Copy as curl", [
    masked && notice("A credential in this request was masked, and is sent masked.", "warn"),
    file && h("p", "This body cannot be pasted into a terminal. Download it, and run the command in the same folder."),
    h(
      "div",
      { class: "row" },
      file && h("a", { class: "button", href: `${path}/request`, download: file }, `Download ${file}`),
      button("Copy command", () => copy(command, "Command")),
    ),
  ]);
}
