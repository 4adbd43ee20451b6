import base64
import gzip
import json
from datetime import UTC, datetime

import brotli
import pytest
from msgspec.structs import replace

import playhead
from playhead.record import Source

from support.replies import chat_reply, chat_stream, question

URL = "https://api.openai.com/v1/chat/completions"
ASKED = json.dumps(question("Café?"), ensure_ascii=False).encode()
SAID = json.dumps(chat_reply("Thé"), ensure_ascii=False).encode()
STREAMING = {"postData": {"text": json.dumps(question(stream=True))}}


def named(**headers):
    return [{"name": name.replace("_", "-"), "value": value} for name, value in headers.items()]


def b64(data):
    return base64.b64encode(data).decode()


def entry(request=None, response=None, **more):
    return {
        "startedDateTime": "2026-03-14T10:30:00.250+01:00",
        "time": 812.5,
        "request": {"method": "POST", "url": URL, "headers": [], "postData": {"text": ASKED.decode()}}
        | (request or {}),
        "response": {"status": 200, "headers": [], "content": {"text": SAID.decode()}} | (response or {}),
    } | more


def bring(project, *entries, creator="WebInspector"):
    log = {"version": "1.2", "creator": {"name": creator, "version": "1"}, "entries": entries}
    return playhead.import_records(project.write("in.har", json.dumps({"log": log}, indent=2)))


def kept():
    """Each record with its exchange, oldest first."""
    with playhead.open_store() as store:
        return [(store.get(each.id), store.exchange(each.id)) for each in store.find()][::-1]


def test_every_tool_s_way_to_keep_a_body_gives_the_bytes_that_were_sent(project):
    zipped, as_gzip = gzip.compress(SAID), named(Content_Encoding="gzip")
    halves = zipped[:20], zipped[20:]
    replies = [
        {"headers": named(content_encoding="br")},
        {"content": {"text": b64(SAID), "encoding": "base64"}, "headers": as_gzip},
        {
            "content": {"text": b64(brotli.compress(SAID)), "encoding": "base64"},
            "headers": named(content_encoding="br"),
        },
        {"content": {"text": json.dumps([b64(half) for half in halves]), "encoding": "base64"}, "headers": as_gzip},
        {"content": {"text": json.dumps([half.hex() for half in halves]), "_isBinary": True}, "headers": as_gzip},
        {"content": {"text": f'["{zipped.hex()}"]'}, "headers": as_gzip},
    ]
    encoded = entry({"postData": {"text": b64(ASKED), "encoding": "base64"}})

    assert bring(project, encoded, *[entry(None, reply) for reply in replies]).imported == 7
    assert {(exchange.request, exchange.response) for _, exchange in kept()} == {(ASKED, SAID)}


def test_a_stream_that_mitmproxy_read_as_latin_1_is_put_right(project):
    stream = b"".join(chat_stream("Thé ", "茶"))
    content = {"mimeType": "text/event-stream", "text": stream.decode("latin-1")}

    bring(project, entry(STREAMING, {"content": content}), creator="mitmproxy")

    assert kept()[0][1].response == stream


def test_a_browser_s_entry_keeps_its_time_and_labels_and_loses_its_credentials(project):
    secret = "0123456789abcdef-secret"
    headers = named(**{":path": f"/v1/chat/completions?key={secret}"}, Cookie=f"id={secret}", X_Playhead_User="ann")
    listed = named(key=secret)

    bring(project, entry({"url": f"{URL}?key={secret}", "headers": headers, "cookies": listed, "queryString": listed}))

    [(record, exchange)] = kept()
    assert record.created_at == datetime(2026, 3, 14, 9, 30, 0, 250_000, UTC)
    assert (record.timing.latency_ms, record.user, exchange.key_header) == (812.5, "ann", "key")
    assert [name for name, _ in exchange.request_headers] == ["cookie"]
    assert secret not in f"{record}{exchange}"


def test_what_the_tool_left_out_is_not_blamed_on_the_provider(project):
    cut = {"text": b"".join(chat_stream("One")[:1]).decode()}
    cases = [
        entry(STREAMING, {"content": {"size": 900}}),
        entry({"postData": None}),
        entry(None, {"status": 0, "content": {}, "_error": "net::ERR_CONNECTION_REFUSED"}),
        entry(STREAMING, {"content": cut, "_error": "net::ERR_ABORTED"}),
    ]

    bring(project, *[case | {"startedDateTime": f"2026-03-14T09:30:0{n}Z"} for n, case in enumerate(cases)])

    records = [record for record, _ in kept()]
    assert [(record.outcome, record.status, record.source.lacks) for record in records] == [
        ("ok", 200, ("the reply's body",)),
        ("ok", 200, ("the request's body",)),
        ("error", None, ()),
        ("cancelled", 200, ()),
    ]
    assert (records[0].cost.usd, records[0].notes, records[1].notes) == (None, (), ())
    with pytest.raises(playhead.PlayheadError, match="nothing to send"):
        playhead.replay(records[1].id)
    assert "ERR_CONNECTION_REFUSED" in records[2].error_message


@pytest.mark.parametrize("indent", [None, 1])
def test_a_long_archive_that_is_cut_short_or_holds_a_stray_byte_keeps_its_other_entries(project, indent):
    page = entry({"method": "GET"}, {"content": {"text": "é\n" * 200_000}}, cached=False)
    entries = [entry(), page, entry(comment="STRAY"), page, entry(), entry(comment="CUT")]
    data = json.dumps({"log": {"entries": entries}}, indent=indent).encode()
    (project.path / "in.har").write_bytes(data.replace(b"STRAY", b"\xff").partition(b"CUT")[0])

    done = playhead.import_records("in.har")

    lines = [data.partition(mark)[0].count(b"\n") + 1 for mark in (b"STRAY", b"CUT")]
    assert (done.imported, done.skipped, [skip.line for skip in done.skips if skip.fault]) == (2, 4, lines)


def test_other_traffic_is_no_fault_and_a_bad_entry_costs_no_other(project):
    done = bring(
        project,
        entry({"method": "OPTIONS"}),
        entry({"method": "GET", "url": "data:image/png;base64,AAAA"}),
        entry({"url": "https://survey.example/responses", "postData": {"text": "stars=5"}}),
        entry(None, {"content": {"text": "not base64!", "encoding": "base64"}}),
        entry(startedDateTime="01/02/2026"),
        entry({"postData": {}}, {"content": {}}),
        entry({"method": "POST."}),
        None,
        entry(time="812.5"),
    )

    assert (done.imported, done.skipped, done.faults) == (1, 8, 5)
    for skip, words in zip(done.skips, ["base64", "month", "neither", "method", "no request"], strict=False):
        assert words in skip.reason
    assert kept()[0][0].timing.latency_ms == 812.5


@pytest.fixture
def exported(project, provider):
    """The archive of a labelled stream and of a call whose bodies are not UTF-8."""
    with project.gateway() as gateway:
        provider.answer = lambda request: request.stream(chat_stream("Thé", " vert"))
        labels = {"x-playhead-session": "s1", "x-playhead-scenario": "tea", "x-playhead-tags": "a"}
        first = gateway.call(question(stream=True), "/v1/chat/completions?beta=true", labels)
        provider.answer = lambda request: request.reply(b"\xff\x00\xfe", 502)
        gateway.call(b'{"model": "\xe9"}')
    with playhead.open_store() as store:
        store.tag(first.id, add=["later"])
    playhead.export(to=project.path / "out.har")
    return project.path / "out.har"


def test_an_export_is_a_valid_archive(exported, provider):
    log = json.loads(exported.read_bytes())["log"]

    assert (log["version"], log["creator"].keys()) == ("1.2", {"name", "version"})
    both = {"httpVersion", "cookies", "headers", "headersSize", "bodySize"}
    for each in log["entries"]:
        assert datetime.fromisoformat(each["startedDateTime"]).tzinfo
        assert each["time"] == pytest.approx(sum(each["timings"][part] for part in ("send", "wait", "receive")))
        assert each["request"].keys() == both | {"method", "url", "queryString", "postData"}
        assert each["response"].keys() == both | {"status", "statusText", "content", "redirectURL"}
    stream, binary = log["entries"]
    assert stream["request"]["url"] == f"{provider.url}/v1/chat/completions?beta=true"
    assert stream["request"]["queryString"] == named(beta="true")
    assert stream["response"]["content"]["text"].encode() == b"".join(chat_stream("Thé", " vert"))
    assert binary["response"]["content"] == {
        "size": 3,
        "mimeType": "application/json",
        "text": b64(b"\xff\x00\xfe"),
        "encoding": "base64",
    }


def test_an_export_adds_nothing_to_its_own_store_and_is_whole_in_another(project, exported):
    before = kept()
    again = playhead.import_records(exported)
    project.configure('[store]\npath = "other"\n')

    assert (again.imported, again.already_there) == (0, 2)
    assert playhead.import_records(exported).imported == 2
    assert kept() == [tuple(replace(each, source=Source(format="playhead")) for each in pair) for pair in before]


@pytest.mark.slow
def test_an_edited_export_cannot_lead_a_key_to_another_host(project, exported):
    archive = json.loads(exported.read_bytes())
    archive["log"]["entries"][0]["_playhead"]["exchange"]["path"] = "@elsewhere.example/chat/completions"
    project.configure('[store]\npath = "other"\n')

    done = playhead.import_records(project.write("edited.har", json.dumps(archive)))

    assert (done.imported, done.faults) == (1, 1)


def test_the_export_of_a_rebuilt_call_says_so(project):
    request = {"method": "POST", "uri": URL, "parsed_body": question()}
    cassette = {"interactions": [{"request": request, "response": {"status": 200, "parsed_body": chat_reply("Hi")}}]}
    playhead.import_records(project.write("tape.json", json.dumps(cassette)))

    playhead.export(to="out.har")

    [only] = json.loads((project.path / "out.har").read_bytes())["log"]["entries"]
    assert "rebuilt" in only["comment"]
    assert "How long it took is unknown" in only["comment"]
