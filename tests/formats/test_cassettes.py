import base64
import gzip
import json
import zlib
from datetime import UTC, datetime
from decimal import Decimal

import brotli
import pytest
import yaml
import zstandard
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import playhead

from support.project import KEY
from support.replies import anthropic_reply, chat_reply, chat_stream, gemini_reply, question
from support.shared import SHARED, needs

URL = "https://api.openai.com/v1/chat/completions"
ASKED = json.dumps(question("Café?", model="gpt-4o-mini"), ensure_ascii=False).encode()
SAID = json.dumps(chat_reply("Thé", model="gpt-4o-mini"), ensure_ascii=False).encode()
DATE = {"Date": ["Tue, 13 May 2025 19:07:32 GMT"]}
OK = {"code": 200, "message": "OK"}


def interaction(request=None, response=None, *, uri=URL):
    return {
        "request": {"method": "POST", "uri": uri, "headers": {}, "body": ASKED.decode()} | (request or {}),
        "response": {"status": OK, "headers": DATE, "body": {"string": SAID.decode()}} | (response or {}),
    }


def coded(body, coding=None):
    return {"body": {"string": body}, "headers": DATE | ({"Content-Encoding": [coding]} if coding else {})}


def bring(project, *interactions, name="tape.yaml"):
    text = yaml.safe_dump({"interactions": list(interactions), "version": 1}, sort_keys=False)
    return playhead.import_records(project.write(name, text))


def kept():
    """Each record with its exchange, oldest first."""
    with playhead.open_store() as store:
        return [(store.get(each.id), store.exchange(each.id)) for each in store.find()][::-1]


def test_every_layout_of_a_body_gives_the_bytes_that_were_sent(project):
    def encoded(body):
        return {"encoding": "utf-8", "string": "", "base64_string": base64.encodebytes(body).decode()}

    layouts = {
        "text": interaction(),
        "binary": interaction({"body": ASKED}, coded(SAID)),
        "gzip": interaction(None, coded(gzip.compress(SAID), "gzip")),
        "deflate": interaction(None, coded(zlib.compress(SAID), "Deflate")),
        "br": interaction(None, coded(brotli.compress(SAID), "br")),
        "zstd": interaction(None, coded(zstandard.compress(SAID), "zstd")),
        "stale gzip": interaction(None, coded(SAID, "gzip")),
        "stale br": interaction(None, coded(SAID.decode(), "br")),
        "wrong coding": interaction(None, coded(gzip.compress(SAID), "br")),
        "no header": interaction({"body": gzip.compress(ASKED)}, coded(gzip.compress(SAID))),
        "br, no header": interaction({"body": zlib.compress(ASKED)}, coded(brotli.compress(SAID))),
        "chunks": interaction({"body": [ASKED[:9].decode(), ASKED[9:]]}),
        "plain headers": interaction({"headers": {"Content-Length": 5, "X-None": None}}, {"headers": {"Date": "XXX"}}),
        "httpx": interaction()
        | {"response": {"status_code": 200, "headers": {"content-encoding": ["gzip"]}, "content": SAID.decode()}},
        "betamax": interaction({"body": encoded(ASKED)}, {"body": encoded(gzip.compress(SAID))}),
        "latin-1": interaction(None, {"body": {"encoding": "ISO-8859-1", "string": SAID.decode("latin-1")}}),
        "go-vcr": interaction({"uri": None, "url": URL}, {"status": "200 OK", "body": SAID.decode()}),
    }
    for name, layout in layouts.items():
        layout["request"]["headers"]["X-Playhead-Scenario"] = [name]

    assert bring(project, *layouts.values()).skips == ()

    found = {record.scenario: (each.request, each.response, record.source.rebuilt) for record, each in kept()}
    assert found == dict.fromkeys(layouts, (ASKED, SAID, False))


def test_a_call_is_dated_and_priced_as_its_provider_s(project):
    bring(project, interaction())

    [(record, _)] = kept()
    assert (record.execution.provider, record.response.text, record.outcome) == ("openai", "Thé", "ok")
    assert record.created_at == datetime(2025, 5, 13, 19, 7, 32, tzinfo=UTC)
    assert record.cost.usd == Decimal("0.000009")
    assert (record.source.format, record.source.lacks, record.timing.latency_ms) == ("vcrpy", (), None)


def test_the_same_call_from_another_library_or_file_is_the_same_record(project):
    one = interaction()
    ruby = interaction(None, {"headers": {}}) | {"recorded_at": DATE["Date"][0]}
    bring(project, one)
    files = [
        project.write("a.json", json.dumps({"version": 1, "interactions": [one]})),
        project.write("b.yaml", yaml.safe_dump({"requests": [one["request"]], "responses": [one["response"]]})),
        project.write("c.yml", yaml.safe_dump({"http_interactions": [ruby], "recorded_with": "VCR 6"})),
    ]

    done = playhead.import_records(*files)

    assert (done.imported, done.already_there, done.skipped) == (0, 3, 0)


def test_retries_are_records_of_their_own_and_keep_their_order(project):
    busy = interaction(None, {"status": {"code": 429}, "body": {"string": '{"error": {"message": "Later"}}'}})

    assert bring(project, busy, busy, interaction()).imported == 3
    assert bring(project, busy, busy, interaction(), name="again.yaml").imported == 0
    assert [record.status for record, _ in kept()] == [429, 429, 200]


def test_a_parsed_body_is_rebuilt_and_a_missing_time_is_owned_up_to(project):
    parsed = {"body": None, "headers": {}, "parsed_body": chat_reply("Thé") | {"created": 1_700_000_000}}
    as_dict = interaction({"body": json.loads(ASKED)}, {"headers": {}})

    assert bring(project, interaction({"body": None, "parsed_body": question()}, parsed), as_dict).rebuilt == 2

    (first, _), (second, exchange) = kept()
    assert (first.response.text, first.created_at.timestamp()) == ("Thé", 1_700_000_000)
    assert first.source.lacks == (
        "the exact bytes of the request and the reply",
        "the time of the call (it is dated by its reply)",
    )
    assert second.source.lacks == ("the exact bytes of the request", "the time of the call (it is dated by its file)")
    assert json.loads(exchange.request) == json.loads(ASKED)
    assert (
        playhead.import_records(project.write("sorted.yaml", yaml.safe_dump({"interactions": [as_dict]}))).imported == 0
    )


def test_a_stream_that_was_cut_is_interrupted(project):
    stream = b"".join(chat_stream("One", " two")[:-2])

    bring(project, interaction({"body": json.dumps(question(stream=True))}, coded(gzip.compress(stream)[:-8], "gzip")))

    [(record, _)] = kept()
    assert (record.outcome, record.response.text) == ("interrupted", "One two")


def test_a_bad_interaction_is_named_by_its_line_and_costs_no_other(project):
    project.configure("[server]\nmax_body_mb = 1\n")
    done = bring(
        project,
        interaction({"method": "GET"}, uri="https://api.openai.com/v1/models"),
        interaction({"body": '{"content": "Hi"}'}, uri="https://chat.example/api/messages"),
        interaction() | {"response": None},
        interaction(None, {"status": None}),
        interaction(uri="/v1/chat/completions"),
        interaction(None, coded(gzip.compress(bytes(2**21)), "gzip")),
        interaction(),
    )

    lines = (project.path / "tape.yaml").read_text(encoding="utf-8").split("\n")
    starts = [number for number, line in enumerate(lines, 1) if line == "- request:"]
    assert (done.imported, done.skipped, done.faults) == (1, 6, 4)
    assert sorted(skip.line for skip in done.skips) == starts[:6]
    for skip, words in zip(done.skips, ["no response", "no status", "URL", "max_body_mb"], strict=False):
        assert words in skip.reason


@pytest.mark.embedded
def test_no_credential_is_kept_and_none_shapes_the_id(project):
    def with_secrets(mark):
        key, cookie, query, password, tool = [f"{kind}-{mark}-0123456789abcdef" for kind in "kcqpt"]
        body = question(tools=[{"type": "mcp", "server_url": "https://tools.example", "authorization": tool}])
        headers = {"Authorization": [f"Bearer {key}"], "Cookie": f"id={cookie}"}
        echo = {"body": {"string": gzip.compress(json.dumps({"error": {"message": f"Bad {key}"}}).encode())}}
        reply = echo | {"status": {"code": 401}, "headers": DATE | {"Set-Cookie": [f"id={cookie}; Secure"]}}
        uri = f"https://me:{password}@models.example/v1/chat/completions?key={query}"
        return interaction({"headers": headers, "body": json.dumps(body)}, reply, uri=uri)

    assert bring(project, with_secrets("first")).imported == 1
    assert bring(project, with_secrets("other")).already_there == 1

    [(record, exchange)] = kept()
    on_disk = b"".join(file.read_bytes() for file in (project.path / ".playhead").rglob("*") if file.is_file())
    assert record.masked
    assert exchange.key_header == "authorization"
    assert "0123456789abcdef" not in f"{record}{exchange}{on_disk}"


def test_a_host_that_only_the_file_names_is_no_configured_provider(project):
    hosts = ["openrouter.ai/api", "openai.example", "api.anthropic.com.example", "eu.azure.example"]
    said = {"body": {"string": json.dumps(gemini_reply("Hi"))}}

    bring(
        project,
        *[interaction(uri=f"https://{host}/v1/chat/completions") for host in hosts],
        interaction(None, said, uri="https://gemini.example/v1beta/models/m:generateContent?alt=sse"),
    )

    assert [(each.provider, each.base_url) for _, each in kept()] == [
        ("openrouter", "https://openrouter.ai/api/v1"),
        ("openai-example", "https://openai.example/v1"),
        ("api-anthropic-com-example", "https://api.anthropic.com.example/v1"),
        ("eu-azure-example", "https://eu.azure.example/v1"),
        ("gemini-example", "https://gemini.example"),
    ]


@pytest.mark.slow
def test_a_key_is_replayed_only_to_its_own_provider(project, provider):
    keyed = {"headers": {"x-api-key": ["from-the-file-1234"], "Host": ["elsewhere.example"]}}
    said = {"body": {"string": json.dumps(anthropic_reply("Hi"))}}
    provider.replies(anthropic_reply("Hi"))
    with type(provider)() as stranger:
        bring(project, *[interaction(keyed, said, uri=f"{host.url}/v1/messages") for host in (stranger, provider)])
        (strange, _), (known, _) = kept()

        refused = project.cli("replay", strange.id, "--force", expect=2)
        project.cli("replay", known.id)

    [request] = provider.requests
    assert stranger.url in refused.stderr
    assert stranger.requests == []
    assert (request.headers["x-api-key"], request.body) == (KEY, ASKED)
    assert provider.url.endswith(request.headers["host"])


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["", "200", "é", URL]) | st.binary(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["string", "code", "a"]), inner),
    max_leaves=4,
)
FIELDS = st.dictionaries(st.sampled_from(["body", "parsed_body", "headers", "status", "uri"]), VALUES, max_size=2)


@pytest.mark.slow
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(FIELDS, FIELDS)
def test_any_value_in_any_field_is_imported_or_skipped(project, asked, said):
    done = bring(project, interaction(asked, said), interaction(uri=f"{URL}?sound"))

    assert done.imported + done.already_there + done.skipped == 2
    assert done.skipped <= 1


@pytest.mark.slow
def test_real_cassettes_come_in_whole_and_priced(project):
    files = needs(sorted((SHARED / "traffic" / "cassettes").glob("*.yaml")), "../shared/traffic/cassettes")
    calls = [each for file in files for each in yaml.safe_load(file.read_bytes())["interactions"]]

    done = playhead.import_records(*files)

    records = [record for record, _ in kept()]
    assert (done.imported, done.skipped) == (len(calls), 0)
    assert done.rebuilt == sum("parsed_body" in each["request"] for each in calls)
    assert sorted(record.status for record in records) == sorted(each["response"]["status"]["code"] for each in calls)
    for record in records:
        assert record.notes == ()
        if record.status == 200:
            assert record.outcome == "ok"
            assert record.response.text or record.response.tool_calls
            assert record.cost.usd > 0
        else:
            assert record.error_message


@pytest.mark.parametrize("start", ["<HOST>", "<HOST>/v1", "https://<HOST>:<PORT>/v1", "%3CHOST%3E", "{{ host }}"])
def test_a_url_may_begin_with_a_placeholder(project, start):
    assert bring(project, interaction(uri=f"{start}/chat/completions")).imported == 1
    ((record, exchange),) = kept()
    assert (record.execution.provider, exchange.path, exchange.request) == ("host", "/chat/completions", ASKED)
    assert record.source.lacks == ("the provider's address",)


def test_a_time_may_be_a_spreadsheets_serial_number(project):
    bring(project, interaction() | {"recorded_at": 46261.5})
    assert kept()[0][0].created_at == datetime(2026, 8, 27, 12, tzinfo=UTC)
