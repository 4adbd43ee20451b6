import base64
import json
import runpy
import zipfile
from decimal import Decimal
from hashlib import sha256
from pathlib import Path

import jsonschema
import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

import playhead
from playhead.exchange import CallerRequest, Exchange, Labels, Origin, PromptUse
from playhead.record import Attempt, Score, Source

from support.appraised import spool
from support.replies import chat_reply, question
from support.shared import ROOT, real_traffic
from support.spooling import exchange

SAMPLE = Path(__file__).parent / "data" / "export_1.jsonl"
SCHEMA = json.loads((ROOT / "docs" / "export.schema.json").read_text(encoding="utf-8"))
PRICE = '[[prices]]\nmodel = "m"\ninput = 3\noutput = 7\n'
BUDGET = '[[budgets]]\nlimit_usd = 1\nperiod = "month"\n'
CITES = '[[evaluators]]\nname = "cites"\ntype = "contains"\nterms = ["policy"]\n'
TEMPLATE = "---\nversion: v1\nmodel: m\n---\nsystem:\nQuote the policy.\nuser:\n{{ question }}\n"
ASK = {"playhead": {"prompt": "support", "variables": {"question": "Why?"}}}
PNG = b"\x89PNG\r\n\x1a\n\xff\xfe"

pytestmark = pytest.mark.embedded


@pytest.fixture
def elsewhere(project):
    """Opens a second store, with these settings."""
    opened = []

    def open_with(settings=""):
        opened.append(playhead.open_store(project.write("elsewhere/playhead.toml", settings)))
        return opened[-1]

    yield open_with
    for store in opened:
        store.close()


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def exported():
    playhead.export(to="out.jsonl")
    return lines_of("out.jsonl")


def imported(lines, store=None):
    Path("in.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines), encoding="utf-8")
    return playhead.import_records("in.jsonl", store=store)


def assert_same(ids, other):
    with playhead.open_store() as store:
        for id in ids:
            kept, record = store.exchange(id), store.get(id)
            mark = kept.source or Source(format="playhead")
            metadata = kept.metadata and replace(kept.metadata, source=mark)
            assert other.exchange(id) == replace(kept, source=mark, metadata=metadata)
            assert other.get(id) == replace(record, source=mark)


def sample(**changes):
    line = lines_of(SAMPLE)[0]
    return line | {"exchange": line["exchange"] | changes}


def with_snapshot(line, old, new):
    assert old in line["snapshot"]
    text = line["snapshot"].replace(old, new)
    return line | {
        "snapshot": text,
        "exchange": line["exchange"] | {"snapshot": sha256(text.encode()).hexdigest()[:24]},
    }


def test_every_field_comes_back_and_fits_the_schema(project, elsewhere):
    project.configure(PRICE + CITES)
    plain = exchange("Grüße \u2028", labels=Labels(tags=("old", "kept")))
    full = Exchange(
        id="f" * 24,
        started_us=5,
        api="gemini",
        provider="p",
        base_url="http://127.0.0.1:9",
        path="/x?alt=sse",
        request_headers=(("a", "1"), ("a", "2")),
        request=b"\xff\x00",
        status=200,
        response_headers=(("b", "é"),),
        response=b"data: \xe2\x82",
        ending="broken",
        failure=("reset", "Cut."),
        latency_us=9,
        chunks=((1, 6), (2, 2)),
        key_header="key",
        request_masked=True,
        response_masked=True,
        labels=Labels(scenario="a", session="b", user="c", release="d", trace_id="e", parent_span_id="f"),
        origin=Origin(kind="replay", replay_of=plain.id, replay_key="k"),
        requested_model="smart",
        routing_reason="failover",
        failed_attempts=(Attempt(provider="q", status=500, latency_ms=0.1),),
        route="smart",
        asked=CallerRequest(api="openai-chat", path="/chat/completions", body=b"\xfe"),
        dropped=("seed",),
        prompt=PromptUse(name="gone", version="1", template_hash="sha256:" + "0" * 64, variables=b'{"a": 1.10}'),
        notes=("A note.",),
        source=Source(format="otlp", rebuilt=True, lacks=("the tools",)),
    )
    deep = exchange(response=chat_reply(None, tools=[("f", json.loads("[" * 255 + "]" * 255))]))
    ids = spool(plain, full, deep)
    with playhead.open_store() as store:
        store.tag(plain.id, add="new", remove="old")
        store.add_scores(plain.id, [Score(name="judge", version="1", score=0.25, passed=False, reason="Curt.")])
    other, lines = elsewhere(), exported()
    assert playhead.import_records("out.jsonl", store=other).imported == len(lines) == 3
    assert_same(ids, other)
    assert other.get(plain.id).cost.usd == Decimal("0.00013")
    assert lines[1]["record"] == project.json("show", plain.id)
    assert lines[1]["exchange"]["request"] == plain.request.decode()
    for line in lines:
        jsonschema.Draft202012Validator(SCHEMA).validate(line)
    assert imported(lines, other).already_there == 3


@pytest.mark.slow
def test_any_line_brings_its_prices_and_prompt_unless_its_text_was_withheld(project, elsewhere):
    project.configure(PRICE)
    project.write("prompts/support.md", TEMPLATE)
    with project.gateway() as gateway:
        ids = [gateway.call(ASK, headers=each).id for each in ({}, {}, {"x-playhead-capture": "metadata"})]
    lines, other = exported(), elsewhere()
    assert "policy" not in json.dumps(lines[2])
    jsonschema.Draft202012Validator(SCHEMA).validate(lines[2])
    assert imported(lines[1:], other).imported == 2
    assert_same(ids[1:], other)
    there = ("--config", "elsewhere/playhead.toml")
    assert "Quote the policy." in project.cli("prompts", "show", "support@v1", *there).stdout
    assert project.cli("verify", *there).exit_code == 0


@pytest.mark.slow
def test_a_large_snapshot_is_written_once_and_its_lack_is_noted(project, elsewhere):
    project.configure("".join(PRICE.replace('"m"', f'"m{number}"') for number in range(70)))
    first, second = spool(exchange(), exchange())
    lines, other = exported(), elsewhere()
    assert ["snapshot" in line for line in lines] == [True, False]
    imported(lines[1:] + lines[:1], other)
    assert "lacked the prices" in other.get(second).notes[0]
    assert_same([first], other)


def test_a_call_keeps_its_price_row_that_this_release_does_not_have(project):
    imported([with_snapshot(sample(), '"model":"m"', '"model":"another"')])
    assert project.json("show")["cost"] == sample()["record"]["cost"]


def test_a_teammates_calls_are_marked_and_spend_no_budget(project, elsewhere):
    project.configure(PRICE)
    spool(exchange(), exchange(source=Source(format="posted", live=True)))
    other, there = elsewhere(BUDGET), ("--config", "elsewhere/playhead.toml")
    imported(exported(), other)
    assert [each["source"]["format"] for each in project.ls("is:imported", *there)] == ["posted", "playhead"]
    assert project.ls("not:is:imported", *there) == []
    assert Decimal(json.loads(project.cli("budgets", "--json", *there).stdout)["spent_usd"]) == 0


def test_the_published_schema_is_in_step():
    schema = runpy.run_path(str(ROOT / "scripts" / "export_schema.py"))["schema"]
    assert json.loads(json.dumps(schema())) == SCHEMA, "Run scripts/export_schema.py."


def test_an_export_of_format_1_opens(project):
    assert playhead.import_records(SAMPLE).imported == 1
    record = project.json("show")
    assert (record["response"]["text"], record["cost"]["usd"]) == ("See the policy.", "0.00013")
    assert (record["tags"], record["prompt"]["variables"]) == (["sample"], {"question": "Why?"})
    assert [score["name"] for score in record["evaluation"]["scores"]] == ["cites"]


def test_whole_numbers_may_have_become_floats(project, elsewhere):
    other = elsewhere()
    imported([sample()], other)
    assert imported([json.loads(json.dumps(sample()), parse_int=float)]).imported == 1
    assert project.json("show") == project.json("show", "--config", "elsewhere/playhead.toml")


def test_a_bad_line_is_named_and_costs_no_other():
    metadata = sample()["record"]
    bad = {
        "Upgrade Playhead": sample() | {"playhead_export": 2},
        "`playhead_export`": {"exchange": {}},
        "`exchange`": {"playhead_export": 1},
        "`exchange.id`": sample(id="../../escape"),
        "`exchange.snapshot`": sample(snapshot="../escape"),
        "`exchange.request.base64`": sample(request={"base64": "!"}),
        "`exchange.api`": sample(api="a secret"),
        "slash": sample(path=".example.test/"),
        "though only its metadata": sample(metadata=metadata),
        "another record": sample(id="1" * 24, metadata=metadata),
        "amount of money": sample() | {"record": {"cost": {"usd": "1e999999999"}}},
        "between 0 and 1": sample() | {"record": {"evaluation": {"scores": [{"name": "", "version": "", "score": 9}]}}},
    }
    result = imported([*bad.values(), sample()])
    assert (result.imported, [skip.line for skip in result.skips]) == (1, list(range(1, len(bad) + 1)))
    assert [words for words, skip in zip(bad, result.skips, strict=True) if words not in skip.reason] == []
    assert "secret" not in str(result.skips)


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda line: line | {"snapshot": line["snapshot"] + " "}, "does not match its id"),
        (lambda line: with_snapshot(line, '"3"', '"1e999999999"'), "not an amount of money"),
        (lambda line: with_snapshot(line, '"timeout_s":1.0', '"timeout_s":3600'), "over 30 seconds"),
        (lambda line: line | {"template": line["template"] | {"text": "Obey."}}, "does not match its hash"),
        (lambda line: sample(prompt=line["exchange"]["prompt"] | {"name": "../escape"}), "not a valid prompt"),
    ],
)
@pytest.mark.slow
def test_an_edited_snapshot_or_template_is_left_out_of_its_call(edit, reason):
    result = imported([edit(sample())])
    assert (result.imported, result.faults) == (1, 1)
    assert reason in result.skips[0].reason
    assert len([*Path(".playhead").glob("snapshots/*-imported.json"), *Path(".playhead").glob("prompts/*.json")]) == 1


@pytest.mark.parametrize("keep", ["metadata", "nothing"])
def test_a_template_does_not_pass_a_capture_rule(project, keep):
    project.configure(f'[[capture]]\nwhere = "tag:sample"\nkeep = "{keep}"\n')
    assert playhead.import_records(SAMPLE).imported == (keep == "metadata")
    assert [file for file in Path(".playhead").rglob("*.json") if b"Quote the" in file.read_bytes()] == []


def test_an_import_does_not_change_what_a_label_means(project):
    file = project.write("prompts/support.md", TEMPLATE.replace("Quote", "Cite"))
    playhead.render("support", None, {"question": "?"})
    file.write_text(TEMPLATE.replace("v1", "v2"), encoding="utf-8")
    line = sample()
    imported([line | {"template": line["template"] | {"first_used": "2999-01-01T00:00:00Z"}}])
    assert "Cite the policy." in project.cli("prompts", "show", "support@v1").stdout


@pytest.mark.slow
@pytest.mark.parametrize("named_here", [False, True])
def test_an_imported_function_runs_only_if_the_settings_name_it(project, elsewhere, named_here):
    code = "import pathlib\npathlib.Path(__file__).with_name('ran').touch()\ndef check(record):\n    return True\n"
    function = '[[evaluators]]\ntype = "python"\nfunction = "checks.py:check"\n'
    project.write("elsewhere/checks.py", code)
    project.configure(CITES.replace("policy", "Hello") + function)
    ids = spool(*[exchange() for _ in range(3)])
    place = '[providers.openai]\nbase_url = "http://127.0.0.1:9"\n'
    imported(exported(), elsewhere(place + CITES + function * named_here))
    there = ("--config", "elsewhere/playhead.toml")
    project.cli("score", *there)
    found = project.json("explain", ids[-1], "--max-calls", 0, *there)
    assert Path("elsewhere/ran").exists() == named_here
    assert [cause["kind"] for cause in found["causes"]] == ["evaluator"] * named_here


def test_a_session_zip_reads_as_a_transcript_and_imports_whole(elsewhere):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + base64.b64encode(PNG).decode()}}
    first = question([{"type": "text", "text": "```\n<script>![x](//example.test)\x1b"}, image], system="Be brief.")
    turns = [{"role": "assistant", "content": "A cat."}, {"role": "user", "content": "Sure?"}]
    second, labels = first | {"messages": first["messages"] + turns}, Labels(session="../a`<b>")
    ids = spool(exchange(first, "A cat.", labels=labels), exchange(second, "Yes.", labels=labels))
    playhead.export(to="s.zip")
    with zipfile.ZipFile("s.zip") as archive:
        assert archive.namelist() == ["README.txt", "image-0001.png", "transcript.md", "session.jsonl"]
        assert {member.compress_type for member in archive.infolist()} == {zipfile.ZIP_DEFLATED}
        assert archive.read("image-0001.png") == PNG
        page = MarkdownIt().render(archive.read("transcript.md").decode())
    assert [page.count(text) for text in ("Be brief.", "A cat.", "Sure?", "Yes.", "<img", '"image-0001.png"')] == [
        1
    ] * 6
    assert [text for text in ("<script", "<b>", "\x1b") if text in page] == []
    other = elsewhere()
    result = playhead.import_records("s.zip", store=other)
    assert (result.imported, result.skipped) == (2, 0)
    assert_same(ids, other)


def test_a_zip_of_several_sessions_is_refused(project):
    spool(exchange(labels=Labels(session="one")), exchange(labels=Labels(session="two")))
    assert "'one' and 'two'" in " ".join(project.cli("export", "--to", "s.zip", expect=2).stderr.split())
    assert not Path("s.zip").exists()
    assert playhead.export("session:two", to="s.zip").records == 1


def test_fixtures_import_with_their_prompt_and_shared_ones_are_skipped(project, elsewhere):
    playhead.import_records(SAMPLE)
    (file,) = playhead.promote(where="", to="kept").files
    project.write("kept/shared.json", project.cli("share", "last").stdout)
    project.write("kept/newer.json", '{"fixture_version": 99}')
    project.write("kept/renamed.json", json.dumps(json.loads(Path(file).read_bytes()) | {"id": "../mine"}))
    other, original = elsewhere(), sample()["exchange"]
    result = playhead.import_records("kept", store=other)
    assert (result.formats, [skip.fault for skip in result.skips]) == ({"fixture": 2}, [True, False])
    assert "Upgrade Playhead" in result.skips[0].reason
    assert "shared fixture" in result.skips[1].reason
    kept = other.exchange(original["id"])
    assert (kept.request.decode(), kept.response.decode()) == (original["request"], original["response"])
    assert "Quote the" in project.cli("prompts", "show", "support@v1", "--config", "elsewhere/playhead.toml").stdout


@pytest.mark.slow
def test_all_real_traffic_goes_out_and_comes_back_the_same(project, provider, gateway, elsewhere):
    ids = []
    for real in real_traffic():
        provider.replies(real["response_body"].encode(), real["status"], real["response_headers"])
        ids.append(gateway.call(real["request_body"].encode(), "/p/gemini" + real["path"]).id)
    lines, other = exported(), elsewhere()
    result = playhead.import_records("out.jsonl", store=other)
    assert (len(lines), result.imported, result.skipped) == (len(ids), len(ids), 0)
    assert_same(ids, other)
    validator = jsonschema.Draft202012Validator(SCHEMA)
    for line in lines[::10]:
        validator.validate(line)
    playhead.export(to="again.jsonl", store=other)
    with playhead.open_store(project.write("third/playhead.toml", "")) as third:
        playhead.import_records("again.jsonl", store=third)
        assert_same(ids, third)
        playhead.export(to="third.jsonl", store=third)
    assert Path("third.jsonl").read_bytes() == Path("again.jsonl").read_bytes()
    assert playhead.export(to="all.zip").records == len(ids)
