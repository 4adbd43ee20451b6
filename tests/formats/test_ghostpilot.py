import base64
import json
import shutil

import pytest

import playhead

SESSION = "20260314-093000"
START = 1773480600
JPEG = b"\xff\xd8\xff\xe0"
STATUS = "📸 识图中…\n"
CONFIG = {"TEXT_MODEL": "gpt-4o-mini", "VISION_MODEL": "gpt-4o", "PROXY_PASSWORD": "hunter2-of-the-config"}


def ask(content, q_type="technical", kind="text", **more):
    return {"role": "user", "content": content, "q_type": q_type, "kind": kind, **more}


def look(content):
    return ask(content, "algorithm", "vision")


def shot(number=1, path=None):
    return {"role": "screenshot", "path": path or f"screenshots\\{number}.jpg"}


def say(content, **more):
    usage = {"tokens_in": 100, "tokens_out": 20, "cost_usd": 0.00003, "model": "gpt-4o-mini"}
    return {"role": "assistant", "content": content, **usage, **more}


def see(content):
    return say(STATUS + content, tokens_in=0, tokens_out=0, cost_usd=None, model="")


def recording(project, *rows, name=SESSION, start=START, meta=True):
    lines = [row if isinstance(row, str) else json.dumps({"t": start + n, **row}) for n, row in enumerate(rows)]
    folder = project.write(f"recordings/{name}/llm.jsonl", "\n".join(lines) + "\n").parent
    (folder / "transcript.jsonl").write_text(json.dumps({"t": start, "type": "final", "text": "Hello"}) + "\n")
    if meta:
        facts = {"started_at": start, "config": CONFIG, "ended_at": start + 60, "duration_sec": 60}
        (folder / "meta.json").write_text(json.dumps(facts, indent=2))
    (folder / "screenshots").mkdir(exist_ok=True)
    for number in range(1, 5):
        (folder / f"screenshots/{number}.jpg").write_bytes(JPEG + b"%d" % number)
    return folder


def prompts(project):
    project.write("theirs/algorithm.md", "Write code.\n")
    return project.write("theirs/technical.md", "\ufeffBe exact.\r\n").parent


def readings():
    with playhead.open_store() as store:
        return [store.reading(record.id) for record in sorted(store.find(), key=lambda each: each.created_at)]


def turns():
    """Each question with its answer, and the number of its screenshot."""
    found = []
    for conversation, answer, _ in readings():
        images = [part.data for part in conversation.messages[-1].parts if hasattr(part, "data")]
        found.append((conversation.last_question, answer.text, *[int(base64.b64decode(each)[4:]) for each in images]))
    return found


def test_a_recording_is_a_session_and_its_zip_adds_nothing(project):
    folder = recording(project, ask("What is TCP?"), say("A protocol."), shot(), look(""), see("Use a heap."))
    result = playhead.import_records(folder)
    assert (result.imported, result.skipped) == (2, 0)
    text, vision = (reading.record for reading in readings())
    assert (text.session, text.scenario, text.prompt.name) == (SESSION, "technical", "technical")
    assert (text.usage.input_tokens, text.usage.output_tokens, text.timing.latency_ms) == (100, 20, 1000)
    assert text.cost.usd > 0
    assert "GhostPilot put the cost at $0.00003." in text.notes
    assert (text.prompt.template_hash, text.source.rebuilt) == (None, True)
    assert "the system prompt" in text.source.lacks
    assert (vision.execution.resolved_model, vision.execution.served_model) == ("gpt-4o", None)
    assert vision.usage.estimated
    assert turns() == [("What is TCP?", "A protocol."), ("", "Use a heap.", 1)]
    again = playhead.import_records(shutil.make_archive(SESSION, "zip", folder))
    assert (again.imported, again.already_there, again.skipped) == (0, 2, 0)
    assert "hunter2" not in repr(readings())


def test_each_zip_or_folder_in_a_folder_is_a_session(project):
    zipped = recording(project, shot(2), look("A"), see("a"))
    (zipped / "transcript.jsonl").write_text("")
    shutil.make_archive(str(zipped), "zip", zipped)
    shutil.rmtree(zipped)
    recording(project, shot(3), look("B"), see("b"), name="crashed", start=START + 100, meta=False)
    assert playhead.import_records("recordings").skipped == 0
    first, crashed = (reading.record for reading in readings())
    assert (first.session, crashed.session, crashed.execution.resolved_model) == (SESSION, "crashed", None)
    assert turns() == [("A", "a", 2), ("B", "b", 3)]


@pytest.mark.parametrize(
    ("rows", "expected", "skipped_lines"),
    [
        ([say("x"), ask("A"), ask("B"), '{"t": 1, "ro', say("b"), "7", ask("C")], [("B", "b")], [1, 2, 4, 6, 7]),
        ([ask("A"), shot(1), look("B"), see("b"), say("a")], [("A", "a"), ("B", "b", 1)], []),
        ([ask("A"), look("B"), shot(1), say("a"), see("b")], [("A", "a"), ("B", "b", 1)], []),
        ([shot(1), look("A"), shot(2), look("B"), shot(3), see("b"), look("C"), see("c")],
         [("B", "b", 2), ("C", "c", 3)], [2]),
        ([look("A"), shot(1), look("B"), shot(2), see("b"), look("C"), shot(3), see("c")],
         [("B", "b", 2), ("C", "c", 3)], [1]),
        ([ask("A"), see("stray"), say(""), ask(""), say("b")], [("A", ""), ("", "b")], [2]),
        ([ask("A"), ask("B"), ask("C"), say("Half\n[⏹ stopped]\n[⚠️ [Errno 8] down]c [1]")], [("C", "c [1]")], [1, 2]),
        ([ask("A", t=START - 600), shot(1), look("B"), say("b")], [("B", "b", 1)], [1]),
    ],
    ids=["strays", "crossed", "interleaved", "image first", "image last", "empty", "leftovers", "long failed"],
)  # fmt: skip
def test_answers_and_screenshots_go_to_their_own_questions(project, rows, expected, skipped_lines):
    result = playhead.import_records(recording(project, *rows))
    assert turns() == expected
    assert sorted(skip.line for skip in result.skips) == skipped_lines


def test_only_images_inside_the_recording_are_read(project):
    outside = project.write("recordings/outside.jpg", "private")
    paths = ["../outside.jpg", "..\\outside.jpg", str(outside), "C:\\a.jpg", "meta.json", "gone.jpg", "a\0.jpg"]
    rows = [row for path in paths for row in (shot(path=path), look("Q"), see("a"))]
    result = playhead.import_records(recording(project, *rows))
    assert turns() == [("Q", "a")] * len(paths)
    assert [skip.line for skip in result.skips] == list(range(1, len(rows), 3))
    assert all("the screenshot" in reading.record.source.lacks for reading in readings())


@pytest.mark.slow
def test_prompts_supplies_system_prompts_from_its_own_folder_only(project):
    project.write("private.md", "Private.")
    project.write("theirs/behavioral.md", "Answer as {{ STAR.\nUser:\nHi")
    kinds = ["Technical", "behavioral", "../private", "other"]
    folder = recording(project, *[row for kind in kinds for row in (ask("Q", kind), say("a"))])
    assert "other.md" in project.cli("import", folder, "--prompts", prompts(project)).stderr
    found = readings()
    assert [each.conversation.system for each in found] == ["Be exact.", "Answer as {{ STAR.\nUser:\nHi", "", ""]
    assert ["the system prompt" in each.record.source.lacks for each in found] == [False, False, True, True]
    assert "never change" not in project.cli("import", folder, "--prompts", "theirs").stderr


def test_prompts_given_too_late_add_no_record_and_say_what_to_do(project):
    folder = recording(project, ask("A"), say("a"), ask("B"), say("b"))
    playhead.import_records(folder)
    told = project.cli("import", folder, "--prompts", prompts(project)).stderr
    assert " ".join(told.split()).count(f"playhead impact session:{SESSION} --prompt-file") == 1
    assert len(readings()) == 2


def edited_questions(provider):
    sent = [request.json["messages"] for request in provider.requests]
    return {json.dumps(messages[1]) for messages in sent if messages[0] == {"role": "system", "content": "Be brief."}}


@pytest.mark.slow
@pytest.mark.parametrize(("with_prompts", "model"), [(False, None), (True, "openai/other")])
def test_impact_replays_a_whole_recording_through_an_edited_prompt(project, provider, with_prompts, model):
    rows = [row for number in range(43) for row in (ask(f"Q{number}"), say("a"))]
    folder = recording(project, *rows, shot(), look("V"), see("v"), ask("Untyped", ""), say("u"))
    playhead.import_records(folder, prompts=prompts(project) if with_prompts else None)
    project.write("new.md", "Be brief.")
    result = project.json(
        "impact", f"session:{SESSION}", "--prompt-file", "new.md", *(["--model", model] * bool(model))
    )
    assert sum(scenario["records"] for scenario in result["scenarios"]) == 45
    assert len(edited_questions(provider)) == 45
    assert sum("data:image/jpeg" in question for question in edited_questions(provider)) == 1
    assert any(request.json["model"] == "other" for request in provider.requests) == bool(model)
    assert any(b"Be exact." in request.body for request in provider.requests) == with_prompts


@pytest.mark.slow
def test_a_file_named_for_one_prompt_replaces_only_that(project, provider):
    playhead.import_records(recording(project, ask("A"), say("a"), shot(), look("B"), see("b")))
    result = playhead.impact(f"session:{SESSION}", prompt_file=project.write("technical.md", "Be brief."))
    assert (result.unaffected, len(edited_questions(provider))) == (("algorithm",), 1)


@pytest.mark.slow
def test_model_stands_in_on_both_sides_where_the_recorded_one_cannot_be_reached(project, provider):
    rows = ask("A"), say("a", model="somebodys-model"), shot(), look("B"), see("b")
    playhead.import_records(recording(project, *rows, meta=False))
    new = project.write("new.md", "Be brief.")
    assert "--model" in project.cli("impact", f"session:{SESSION}", "--prompt-file", new, expect=2).stderr
    result = playhead.impact(f"session:{SESSION}", prompt_file=new, model="openai/other")
    assert len(edited_questions(provider)) == 2
    assert {request.json["model"] for request in provider.requests} == {"other"}
    assert any("both sides" in note for note in result.notes)


@pytest.mark.slow
@pytest.mark.parametrize("with_prompts", [False, True])
def test_a_turn_is_replayed_explained_and_promoted(project, provider, with_prompts):
    folder = recording(project, shot(), look("Sort it"), see("Hello"))
    playhead.import_records(folder, prompts=prompts(project) if with_prompts else None)
    id = readings()[0].record.id
    project.cli("replay", id, "--prompt-file", project.write("new.md", "Be brief."))
    assert len(edited_questions(provider)) == 1
    assert "ghostpilot" in project.cli("explain", id, "--check", "contains:heap").output
    assert playhead.promote(id).written == 1
    provider.requests.clear()
    project.cli("test")
    assert b"Sort it" in provider.requests[0].body
