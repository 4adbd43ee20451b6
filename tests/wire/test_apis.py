"""What every wire API must offer, and that no other package asks which one it has."""

import ast
from pathlib import Path
from typing import get_args

import pytest

import playhead
from playhead.conversation import Answer, Text, ToolCall
from playhead.record import Api, Usage
from playhead.settings import Family
from playhead.wire import APIS, DEFAULT_API, USUAL_API, WireApi, api_for
from playhead.wire.json_values import dump
from playhead.wire.translate.replies import translate_reply
from playhead.wire.translate.requests import translate_request

SOURCE = Path(playhead.__file__).parent
NAMES = {*APIS, *USUAL_API, *[api.path_at() for api in APIS.values()], *[api.public_path for api in APIS.values()]}
MODULES = {cls.__module__ for api in APIS.values() for cls in type(api).__mro__[:-3]}
MAY_NAME_AN_API = {
    "gateway/credentials/aws.py": "AWS names the service in each signature",
    "record.py": "the type of the stored `api` field",
    "settings/": "the built-in providers, which are named after their families",
    "exchange.py": "the built-in providers' further addresses",
    "experiments/target.py": "the built-in provider that a further address belongs to",
    "server/routing.py": "which built-in provider a bare path or an SDK's variable means",
    "server/codex.py": "the name that Codex gives its default provider",
    "server/guard/rules.py": "the built-in provider that a default address stands for",
    "pricing/bundled.py": "the price table's names for providers",
    "telemetry/spans.py": "OpenTelemetry's names for providers",
    "formats/rebuild.py": "other tools' names for providers",
    "formats/spans/": "the shapes in which tracers keep each SDK's messages",
    "fixtures/file_format.py": "the stored values of `key_style`",
    "client/factory.py": "the names of the SDKs' packages",
    "demo/returns_agent.py": "a sample application, which calls one API and imports nothing from Playhead",
    "prompts/render.py": "a public method for each SDK",
}
CHAT_APIS = [api for api in APIS.values() if not api.is_embedding]


def find_mentions(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value in NAMES:
            yield f"line {node.lineno}: {node.value}"
        elif isinstance(node, ast.ImportFrom) and node.module in MODULES:
            yield f"line {node.lineno}: {node.module}"


def test_no_module_outside_wire_names_an_api():
    files = {file.relative_to(SOURCE).as_posix(): file for file in SOURCE.rglob("*.py")}
    # Parsing every file would be slow.
    words = [word.encode() for word in NAMES | MODULES]
    suspects = [name for name, file in files.items() if any(map(file.read_bytes().__contains__, words))]
    found = {name: list(find_mentions(files[name])) for name in suspects if not name.startswith("wire/")}
    found = {name: mentions for name, mentions in found.items() if mentions}
    unexcused = {name: mentions for name, mentions in found.items() if not name.startswith(tuple(MAY_NAME_AN_API))}
    assert not unexcused, "Give WireApi an attribute or a method, and ask that."
    assert not [excused for excused in MAY_NAME_AN_API if not any(name.startswith(excused) for name in found)]


def test_the_stored_types_list_exactly_the_apis_in_the_table():
    assert set(get_args(Api)) == set(APIS)
    assert set(get_args(Family)) == set(USUAL_API)
    assert not any(api.is_embedding for api in USUAL_API.values())


@pytest.mark.parametrize("api", APIS.values(), ids=APIS)
def test_an_api_states_every_attribute_and_knows_its_own_paths(api):
    assert [name for name in WireApi.__annotations__ if not hasattr(api, name)] == []
    path, body = api.with_model(api.path_at(), {}, "some-model")
    streamed = api.with_stream(path, body)
    assert api_for(path) is api_for(streamed[0]) is api_for(api.public_path) is api
    assert api.model_of(path, body) == "some-model"
    assert api.read_request(*streamed).stream is not api.is_embedding
    assert api.without_stream(*streamed) == (path, body)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", CHAT_APIS, ids=lambda api: api.name)
def test_an_api_reads_back_the_request_and_the_reply_that_it_writes(api, stream):
    chat = {"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]}
    path, body = api.with_model(api.path_at(), translate_request(DEFAULT_API, "", chat, api, "m").body, "m")
    path, body = api.with_stream(path, body) if stream else (path, body)
    assert api.read_request(path, body).messages == DEFAULT_API.read_request("", chat).messages

    parts = (Text("Looking."), ToolCall(name="look", arguments={"at": "it"}, id="call_1"))
    usage = Usage(input_tokens=30, output_tokens=9, cache_read_tokens=10, reasoning_tokens=4)
    reply = translate_reply(Answer(parts=parts, usage=usage, whole=True), 200, DEFAULT_API, api, path, body)
    read = api.read_response(b"".join(reply.chunks), 200)
    assert (tuple(part for part in read.parts if part != Text("")), read.stop, read.streamed, read.whole) == (
        parts,
        "tool_calls",
        stream,
        True,
    )
    for count in ("input_tokens", "output_tokens", "cache_read_tokens"):
        assert getattr(read.usage, count) == getattr(usage, count)
    assert read.usage.reasoning_tokens == (None if api.name == "bedrock-converse" else 4)
    if stream:
        assert not api.read_response(b"".join(api.cut_stream(list(reply.chunks))), 200).whole


@pytest.mark.parametrize("api", [api for api in APIS.values() if api.is_embedding], ids=lambda api: api.name)
def test_an_embedding_api_reads_back_the_vectors_that_it_writes(api):
    reply = dump(api.write_vectors(Answer(usage=Usage(input_tokens=3)), [[1.0, 0.0], [0.5, 0.5]]))
    assert api.read_vectors(reply) == [[1.0, 0.0], [0.5, 0.5]]
    assert api.read_response(reply, 200).usage.input_tokens == 3
