"""Bedrock's real traffic, held against botocore's own reading of it, and the files that binary streams come in."""

import base64
import json
from urllib.parse import unquote, urlsplit

import botocore.exceptions
import pytest
import yaml

import playhead
from playhead.wire.frames import CONTENT_TYPE, write_chunk_frame, write_event_frame

from support.bedrock import ASK, VARIABLES, Bedrock, boto
from support.shared import SHARED, needs

URL = "https://bedrock-runtime.eu-west-1.amazonaws.com/model/us.amazon.nova-micro-v1%3A0/converse-stream"
REQUEST = json.dumps({"messages": ASK["messages"]})
PASTED = "sk-proj-" + "aB3dE6gH9j" * 5


def make_stream(*deltas):
    frames = [
        write_event_frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": text}}) for text in deltas
    ]
    usage = {"inputTokens": 9, "outputTokens": 3, "totalTokens": 12}
    ending = write_event_frame("messageStop", {"stopReason": "end_turn"}) + write_event_frame(
        "metadata", {"usage": usage}
    )
    return write_event_frame("messageStart", {"role": "assistant"}) + b"".join(frames) + ending


def read_with_botocore(client, request):
    """The text, tool calls and tokens in the reply to a cassette's request, or the status of its error."""
    model, verb = urlsplit(request["uri"]).path.removeprefix("/model/").rsplit("/", 1)
    asked = json.loads(request["body"], object_hook=with_blobs) | {"modelId": unquote(model)}
    try:
        reply = getattr(client, verb.replace("-", "_"))(**asked)
    except botocore.exceptions.ClientError as error:
        return error.response["ResponseMetadata"]["HTTPStatusCode"]
    blocks = dict(enumerate(reply["output"]["message"]["content"])) if "output" in reply else {}
    for event in reply.get("stream", ()):
        reply |= event.get("metadata", {})
        if start := event.get("contentBlockStart"):
            blocks[start["contentBlockIndex"]] = start["start"]
        elif delta := event.get("contentBlockDelta"):
            block = blocks.setdefault(delta["contentBlockIndex"], {})
            block["text"] = block.get("text", "") + delta["delta"].get("text", "")
            if "toolUse" in delta["delta"]:
                block["json"] = block.get("json", "") + delta["delta"]["toolUse"]["input"]
    calls = [
        (use["name"], json.loads(block["json"]) if "json" in block else use.get("input", {}))
        for block in blocks.values()
        if (use := block.get("toolUse")) and use.get("type") != "server_tool_use"
    ]
    usage = reply["usage"]
    read = sum(usage.get(name, 0) for name in ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens"))
    return "".join(block.get("text", "") for block in blocks.values()), calls, read, usage["outputTokens"]


def with_blobs(value):
    return value | {name: base64.b64decode(value[name]) for name in ("redactedContent", "bytes") if name in value}


def summarize(project, listed):
    record = project.json("show", listed["id"])
    if record["outcome"] != "ok":
        return record["status"]
    reply, usage = record["response"], record["usage"]
    calls = [(call["name"], call["arguments"]) for call in reply["tool_calls"]]
    return reply["text"] or "", calls, usage["input_tokens"], usage["output_tokens"]


@pytest.mark.slow
def test_real_calls_import_relay_and_play_back_as_botocore_reads_them(project, provider, monkeypatch):
    files = needs(sorted(SHARED.glob("traffic/bedrock/*.yaml")), "../shared/traffic/bedrock")
    calls = [call for file in files for call in yaml.safe_load(file.read_bytes())["interactions"]]
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    provider.answer = bedrock = Bedrock()

    def read_all(url=None):
        client, readings = boto(url), []
        for call in calls:
            reply = call["response"]
            body = reply.get("parsed_body") or reply["body"]["string"]
            headers = {"content-type": reply["headers"]["content-type"][0]}
            bedrock.answer = lambda request, answer=(body, reply["status"]["code"], headers): request.reply(*answer)
            readings.append(read_with_botocore(client, call["request"]))
        return readings

    expected = read_all(provider.url)
    project.cli("import", *files)
    imported = project.ls()
    assert sorted(repr(summarize(project, each)) for each in imported) == sorted(map(repr, expected))
    assert len(project.ls("provider:bedrock")) == len(calls)

    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", provider.url)
    with playhead.recording(session="relayed"):
        assert read_all() == expected
    relayed = project.ls("session:relayed")[::-1]
    assert [summarize(project, each) for each in relayed] == expected

    for folder, records in [("imported", imported), ("relayed", relayed)]:
        for record in records:
            project.cli("promote", record["id"], "--to", folder)
        with playhead.recording(playback=folder):
            assert read_all() == expected
    assert len(provider.requests) == 2 * len(calls)


def as_har(content):
    request = {"method": "POST", "url": URL, "postData": {"text": REQUEST}}
    request["headers"] = [{"name": "X-Amz-Security-Token", "value": VARIABLES["AWS_SESSION_TOKEN"]}]
    entry = {"request": request, "response": {"status": 200, "content": content}}
    entry["response"]["headers"] = [{"name": "Content-Type", "value": CONTENT_TYPE}]
    return json.dumps({"log": {"entries": [entry]}})


def as_ruby(body):
    return f"""---
http_interactions:
- request:
    method: post
    uri: {URL.replace("%3A", ":")}
    body:
      encoding: UTF-8
      string: '{REQUEST}'
  response:
    status:
      code: 200
    body:
      encoding: ASCII-8BIT
      {body}
  recorded_at: Tue, 01 Dec 2026 10:00:00 GMT
"""


STREAM = make_stream("Grüße, ", "世界")
ENCODED = base64.b64encode(STREAM).decode()
FILES = {
    "base64.har": as_har({"text": ENCODED, "encoding": "base64"}),
    "latin-1.har": as_har({"text": STREAM.decode("latin-1")}),
    "binary.yml": as_ruby(f"string: !binary |-\n        {ENCODED}"),
    "base64.yml": as_ruby(f"base64_string: |\n        {ENCODED}"),
    "escaped.yml": as_ruby('string: "' + "".join(f"\\x{byte:02X}" for byte in STREAM) + '"'),
}


@pytest.mark.parametrize("name", FILES)
def test_a_binary_stream_imports_exactly(project, name):
    project.cli("import", project.write(name, FILES[name]))
    (record,) = project.ls()
    assert summarize(project, record) == ("Grüße, 世界", [], 9, 3)
    project.cli("export", "--to", "all.jsonl")
    exported = (project.path / "all.jsonl").read_text(encoding="utf-8")
    assert ENCODED in exported
    assert VARIABLES["AWS_SESSION_TOKEN"] not in exported


def test_a_stream_whose_bytes_a_recorder_lost_is_a_missing_reply_and_no_error(project):
    project.cli("import", project.write("lossy.har", as_har({"text": STREAM.decode(errors="replace")})))
    (record,) = project.ls()
    assert record["outcome"] != "error"
    assert any("reply" in each for each in project.json("show", "last")["source"]["lacks"])


def test_a_fixtures_frames_can_be_read_and_edited_and_hold_no_pasted_secret(project):
    stream = make_stream("Use ", PASTED[:20], PASTED[20:])
    content = {"text": base64.b64encode(stream).decode(), "encoding": "base64"}
    project.cli("import", project.write("calls.har", as_har(content)))
    project.cli("promote", "last", "--to", "fixtures")
    (file,) = project.path.glob("fixtures/**/*.json")
    project.write(file, file.read_text(encoding="utf-8").replace('{"text": "Use "}', '{"text": "Never use "}'))
    with playhead.recording(playback="fixtures"):
        events = list(boto().converse_stream(**ASK)["stream"])
    text = "".join(event["contentBlockDelta"]["delta"]["text"] for event in events if "contentBlockDelta" in event)
    assert text == "Never use " + "*" * len(PASTED)


def test_any_stream_survives_its_fixture_form():
    import msgspec

    from playhead.fixtures.body_format import decode_body, encode_body, format_json

    chunk = write_chunk_frame({"type": "ping"})
    assert '{"type": "ping"}' in format_json(encode_body(chunk))
    for stream in [chunk + STREAM, STREAM[:-5], STREAM[:70] + b"\xff" + STREAM[71:], STREAM[:5]]:
        assert decode_body(msgspec.Raw(format_json(encode_body(stream)).encode())) == stream
