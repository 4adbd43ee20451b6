"""However a recording is packed or saved, it gives the same records, and what is wrong in it costs only itself."""

import bz2
import gzip
import io
import json
import lzma
import subprocess
import tarfile
import zipfile

import pytest
import yaml
import zstandard

import playhead

from support.project import PLAYHEAD

SECRET = "sk-live-5d1f0c77a2b94e08"


def interaction(number):
    request = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": f"Où est la commande {number}?"}]}
    message = {"role": "assistant", "content": f"Answer {number}"}
    response = {"model": "gpt-4o-mini", "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
    return {
        "request": {
            "method": "POST",
            "uri": "http://127.0.0.1:9/v1/chat/completions",
            "headers": {"Authorization": [f"Bearer {SECRET}"], "X-Playhead-User": [f"user{number}"]},
            "body": json.dumps(request, ensure_ascii=False),
        },
        "response": {"status": {"code": 200}, "headers": {}, "body": {"string": json.dumps(response)}},
    }


def cassette(*numbers):
    return {"interactions": [interaction(number) for number in numbers], "version": 1}


YAML = yaml.safe_dump(cassette(1, 2, 3), allow_unicode=True)
JSON = json.dumps(cassette(1, 2, 3), indent=2, ensure_ascii=False)
LINES = [json.dumps(cassette(number), ensure_ascii=False) for number in (1, 2, 3)]


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(name, content):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo(name)
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


@pytest.fixture
def take(project):
    def take(content, name="recording"):
        (project.path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return playhead.import_records(name)

    return take


def answers():
    with playhead.open_store() as store:
        return sorted(record.response.text for record in store.find())


def test_every_way_of_saving_or_packing_gives_the_same_records(take):
    assert take(YAML).imported == 3
    data = YAML.encode()
    forms = {
        "json": JSON,
        "one line": json.dumps(cassette(1, 2, 3)),
        "lines": "\n\n".join(LINES),
        "array": json.dumps([cassette(1), cassette(2, 3)], indent=1),
        "joined": json.dumps(cassette(1), indent=1) + "\n\ufeff" + json.dumps(cassette(2, 3), indent=1),
        "windows json": JSON.replace("\n", "\r\n").encode("utf-8-sig"),
        "windows yaml": YAML.replace("\n", "\r\n").encode("utf-8-sig"),
        "powershell": "\r\n".join(LINES).encode("utf-16"),
        "gzip": gzip.compress(data),
        "bzip2": bz2.compress(data),
        "xz": lzma.compress(data),
        "zstd": zstandard.compress(data),
        "zip": zipped({"a\\b.yaml": data, "__MACOSX/._b.yaml": b"\0\5"}),
        "zip in zip": zipped({"inner": zipped({"b": gzip.compress(data)})}),
        "tar": tarred("a/b.yaml", data),
    }
    found = {
        name: (result.imported, result.already_there, result.skips) for name in forms for result in [take(forms[name])]
    }
    assert found == dict.fromkeys(forms, (0, 3, ()))


def line_of(text, words):
    return text[: text.index(words)].count("\n") + 1


@pytest.mark.parametrize("broken", [0, 1, 2])
def test_a_broken_line_is_named_and_costs_no_other(take, broken):
    result = take("\n".join(line[:50] if number == broken else line for number, line in enumerate(LINES)))
    assert (result.imported, [(skip.file, skip.line) for skip in result.skips]) == (2, [("recording", broken + 1)])


def test_a_line_in_another_encoding_is_refused_and_not_misread(take):
    result = take(b"\n".join([LINES[0].encode(), LINES[1].encode("cp1252"), LINES[2].encode()]))
    assert answers() == ["Answer 1", "Answer 3"]
    assert (result.skips[0].line, "UTF-8" in result.skips[0].reason) == (2, True)


@pytest.mark.parametrize("write", [yaml.safe_dump, lambda value: json.dumps(value, indent=2)])
def test_a_bad_entry_of_a_document_is_given_its_line(take, write):
    document = cassette(1, 2, 3)
    document["interactions"][1] = "nonsense"
    result = take(text := write(document))
    assert (result.imported, [skip.line for skip in result.skips]) == (2, [line_of(text, "nonsense")])


@pytest.mark.parametrize("damage", ["!!python/object/apply:os.mkdir [ran]", "[unclosed"])
def test_yaml_runs_no_code_and_a_broken_item_costs_no_other(take, project, damage):
    result = take(text := YAML.replace("user2", damage))
    assert answers() == ["Answer 1", "Answer 3"]
    assert result.faults == 1 and result.skips[0].line - line_of(text, damage) in (0, 1)
    assert not (project.path / "ran").exists()


def aliases():
    levels = [f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]" for level in range(1, 30)]
    return "\n".join(["interactions: []", "a0: &a0 x", *levels])


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (aliases, "aliases expand"),
        (lambda: "interactions: &a [*a]", "refers to itself"),
        (lambda: "interactions: " + "[" * 100_000, "nest"),
        (lambda: '{"interactions": ' + "[" * 100_000, "nest"),
        pytest.param(lambda: gzip.compress(b" " * 2**20) * 200, "expands", marks=pytest.mark.slow),
        (lambda: gzip.compress(gzip.compress(gzip.compress(gzip.compress(gzip.compress(b"{}"))))), "packed more than"),
        (lambda: zipped({"a.yaml": YAML})[:-30], "damaged"),
        (lambda: JSON[:-40], "cut short"),
    ],
)
def test_a_file_past_a_limit_is_refused_with_the_reason(take, make, reason):
    result = take(make())
    assert (result.imported, result.faults) == (0, 1)
    assert reason in result.skips[0].reason


def test_an_archive_writes_nothing_outside_and_no_credential_is_kept(take, project):
    assert take(zipped({"../outside.yaml": YAML})).imported == 3
    assert not (project.path.parent / "outside.yaml").exists()
    with playhead.open_store() as store:
        assert SECRET not in repr([store.exchange(record.id) for record in store.find()])


def test_capture_rules_apply(take, project):
    rule = '[[capture]]\nwhere = "user:{}"\nkeep = "{}"\n'
    project.configure(rule.format("user1", "nothing") + rule.format("user2", "metadata"))
    assert take(YAML).withheld == 1
    assert {record["user"]: record["capture"] for record in project.ls()} == {
        "user2": "metadata",
        "user3": "everything",
    }


def test_a_recorded_callers_wish_to_keep_less_holds(take):
    document = cassette(1, 2)
    document["interactions"][0]["request"]["headers"]["X-Playhead-Capture"] = ["nothing"]
    assert (take(json.dumps(document)).withheld, answers()) == (1, ["Answer 2"])


@pytest.mark.slow
def test_a_forgotten_call_does_not_come_back(take):
    take(YAML)
    playhead.forget("user:user2")
    assert take(YAML).imported == 0
    assert answers() == ["Answer 1", "Answer 3"]


def test_the_command_sums_up_a_folder(project):
    project.write("in/deep/calls.jsonl", "\n".join([*LINES, "{oops"]))
    project.write("in/notes\x1b[31m.txt", "Hello")
    project.write("in/.git/calls.yaml", "interactions: [")
    done = project.cli("import", "in", expect=1)
    assert "Imported 3 calls" in done.stdout and "Skipped: 2, of which 1 could not be read" in done.stdout
    assert "calls.jsonl:4: it is not valid JSON" in done.stderr and "\x1b" not in done.stderr
    assert project.json("import", "in", expect=1)["already_there"] == 3


def test_only_data_files_in_a_folder_can_be_broken(project):
    for name in ("README.md", "pyproject.toml", "calls.json"):
        project.write(f"repo/{name}", "[oops]\n")
    assert [skip.file[5:] for skip in playhead.import_records("repo").skips if skip.fault] == ["calls.json"]
    assert playhead.import_records("repo/README.md").faults == 1


def test_the_command_refuses_when_there_is_nothing_to_import(project):
    project.write("notes.json", '{"a": 1}')
    project.write("calls.yaml", YAML)
    assert "vcrpy cassettes" in project.cli("import", "notes.json", expect=2).stderr
    assert "Check the path" in project.cli("import", "calls.yaml", "missing.har", expect=2).stderr
    assert project.ls() == []


@pytest.mark.slow
@pytest.mark.parametrize("data", [YAML.encode(), zipped({"a.yaml": YAML})], ids=["plain", "zip"])
def test_standard_input(project, data):
    subprocess.run([*PLAYHEAD, "import", "-"], input=data, check=True)
    assert len(answers()) == 3
