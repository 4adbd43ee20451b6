"""Bedrock's APIs, checked against botocore's service model and against what the official SDKs read."""

import json
import random
import struct
import zlib
from decimal import Decimal
from urllib.parse import quote, urlsplit

import anthropic
import boto3
import botocore.session
import pytest
import yaml
from botocore.config import Config
from botocore.eventstream import EventStreamBuffer
from botocore.exceptions import ClientError
from botocore.validate import validate_parameters
from msgspec.structs import replace

import playhead
from playhead.conversation import Other, Reasoning
from playhead.errors import Untranslatable
from playhead.gateway.response_buffer import TerminalDetector
from playhead.pricing.book import PriceBook
from playhead.pricing.cost import price_call
from playhead.wire import APIS, api_for
from playhead.wire.editing import Remove, locate_request
from playhead.wire.frames import CONTENT_TYPE, write_chunk_frame, write_event_frame, write_exception_frame
from playhead.wire.masking.mask import mask
from playhead.wire.parse import read_exchange
from playhead.wire.translate.requests import translate_request

from support.edited_requests import AGENT
from support.replies import anthropic_reply, chat_reply
from support.shared import SHARED, needs
from support.spooling import exchange, spool

CONVERSE, INVOKE = APIS["bedrock-converse"], APIS["bedrock-invoke"]
CHAT, ANTHROPIC = APIS["openai-chat"], APIS["anthropic-messages"]
CLAUDE, NOVA = "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "us.amazon.nova-micro-v1:0"
ARN = "arn:aws:bedrock:us-east-1:123456789012:"
SERVICE = botocore.session.get_session().get_service_model("bedrock-runtime")
HELLO = [{"role": "user", "content": [{"text": "Hello"}]}]
USAGE = {"inputTokens": 1000, "outputTokens": 100, "totalTokens": 1100}
STREAMED = {"content-type": CONTENT_TYPE}
CACHE_POINT = {"cachePoint": {"type": "default"}}
CALL = {"toolUse": {"toolUseId": "tooluse_0123456789abcdef", "name": "stock", "input": {"item": "desk"}}}
TOOLS = {"tools": [{"toolSpec": {"name": "stock", "inputSchema": {"json": {"type": "object"}}}}]}


def converse_reply(*blocks, stop="end_turn", **more):
    message = {"role": "assistant", "content": list(blocks) or [{"text": "Hi"}]}
    return {"output": {"message": message}, "stopReason": stop, "usage": USAGE, "metrics": {"latencyMs": 1}} | more


def delta(index, **value):
    return write_event_frame("contentBlockDelta", {"contentBlockIndex": index, "delta": value})


def start(index, **value):
    return write_event_frame("contentBlockStart", {"contentBlockIndex": index, "start": value})


def converse_stream(*frames):
    ending = [
        write_event_frame("messageStop", {"stopReason": "end_turn"}),
        write_event_frame("metadata", {"usage": USAGE}),
    ]
    return [write_event_frame("messageStart", {"role": "assistant"}), *frames, *ending]


def invoke_stream(*texts):
    message = anthropic_reply("") | {"content": [], "stop_reason": None, "model": "claude-sonnet-4-5-20250929"}
    events = [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *[{"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": it}} for it in texts],
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 7}},
        {"type": "message_stop"},
    ]
    return list(map(write_chunk_frame, events))


def read_with_botocore(stream):
    buffer = EventStreamBuffer()
    buffer.add_data(stream)
    return [(each.headers.get(":event-type"), json.loads(each.payload)) for each in buffer]


def assert_valid(body):
    validate_parameters(body | {"modelId": "m"}, SERVICE.shape_for("ConverseRequest"))


@pytest.fixture
def bedrock(project, provider, monkeypatch):
    """A gateway with a route to each API, and boto3's client for it."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    routes = {"to-chat": "openai", "to-claude": "anthropic", "to-nova": "bedrock", "to-bedrock-claude": "bedrock"}
    models = {"to-nova": NOVA, "to-bedrock-claude": CLAUDE}
    project.configure(
        f'[providers.bedrock]\napi = "bedrock"\nbase_url = "{provider.url}"\napi_key_env = "TEST_KEY"\n'
        + "".join(f'[routes.{name}]\ntargets = ["{to}/{models.get(name, "m")}"]\n' for name, to in routes.items())
    )
    with project.gateway() as gateway:
        config = Config(signature_version=botocore.UNSIGNED, retries={"total_max_attempts": 1})
        gateway.sdk = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=gateway.url, config=config)
        yield gateway
        gateway.sdk.close()


def test_real_replies_are_read_as_botocore_reads_them():
    files = needs(sorted((SHARED / "traffic" / "bedrock").glob("*.yaml")), "../shared/traffic/bedrock")
    calls = [each for file in files for each in yaml.load(file.read_bytes(), yaml.CSafeLoader)["interactions"]]
    answered = [each for each in calls if each["response"]["status"]["code"] == 200]
    assert answered
    for call in answered:
        path, response = urlsplit(call["request"]["uri"]).path, call["response"]
        assert api_for(path) is CONVERSE
        if whole := response.get("parsed_body"):
            body, usage, blocks = json.dumps(whole).encode(), whole["usage"], whole["output"]["message"]["content"]
        else:
            events = read_with_botocore(body := response["body"]["string"])
            usage, blocks = dict(events)["metadata"]["usage"], [each.get("delta", {}) for _, each in events]
        answer = CONVERSE.read_response(body, 200)
        assert answer.text == "".join(block.get("text", "") for block in blocks)
        assert (answer.whole, answer.error, answer.usage.estimated) == (True, None, False)
        assert answer.usage.input_tokens + answer.usage.output_tokens == usage["totalTokens"]
        assert answer.usage.output_tokens == usage["outputTokens"]


def examples(shape):
    """Values of a shape that together use every member of every union in it."""
    if shape.type_name == "list":
        return [[each] for each in examples(shape.member)]
    if shape.type_name != "structure":
        return (
            getattr(shape, "enum", None)
            or [{"string": "AAAA", "blob": "AAAA", "boolean": True}.get(shape.type_name, 1)]
        )[:1]
    if shape.is_document_type:
        return [{"a": 1}]
    members = {name: examples(member) for name, member in shape.members.items()}
    if shape.is_tagged_union:
        return [{name: value} for name, values in members.items() for value in values]
    first = {name: members[name][0] for name in shape.required_members}
    return [first, *[first | {name: value} for name, values in members.items() for value in values]]


@pytest.mark.parametrize("kind", SERVICE.shape_for("ContentBlock").members)
def test_every_block_of_the_service_model_is_read_located_and_carried_or_refused(kind):
    for value in examples(SERVICE.shape_for("ContentBlock").members[kind]):
        body = {"messages": [*HELLO, {"role": "user", "content": [{"text": "See"}, {kind: value}]}]}
        parts = CONVERSE.read_request("", body).messages[1].parts[1:]
        request = locate_request(CONVERSE, json.dumps(body).encode())
        assert len(request.messages[1].children) - 1 == len(parts) == (kind != "cachePoint")
        if parts and isinstance(parts[0], Other):
            assert kind in ("searchResult", "toolAddition", "toolRemoval") or "type" in value
            assert parts[0].value == {kind: value}
            with pytest.raises(Untranslatable, match=kind):
                translate_request(CONVERSE, "", body, CHAT, "m")


def test_a_stream_is_read_as_the_whole_reply_that_it_spells_out():
    hosted = {"toolUseId": "s1", "name": "nova_code_interpreter", "type": "server_tool_use"}
    result = {"toolUseId": "s1", "type": "nova_code_interpreter_result", "status": "success"}
    stream = converse_stream(
        *[delta(0, reasoningContent=each) for each in ({"text": "Let me "}, {"text": "see."}, {"signature": "sig"})],
        delta(1, reasoningContent={"redactedContent": "AAAA"}),
        *(start(2, toolUse=hosted), delta(2, toolUse={"input": '{"code": "1"}'})),
        *(start(3, toolResult=result), delta(3, toolResult=[{"json": {"out": 1}}])),
        *(delta(4, text="One"), delta(4, citation={"title": "t"}), delta(4, text=" desk.")),
        start(5, image={"format": "png"}),
        *[delta(5, image={"source": {"bytes": each}}) for each in ("YQ==", "Yg==")],
        start(6, toolUse={"toolUseId": "tooluse_0123456789abcdef", "name": "stock"}),
        *(delta(6, toolUse={"input": '{"item":'}), delta(6, toolUse={"input": '"desk"}'})),
        start(7, toolUse={"toolUseId": "t2", "name": "now"}),
    )
    whole = converse_reply(
        {"reasoningContent": {"reasoningText": {"text": "Let me see.", "signature": "sig"}}},
        {"reasoningContent": {"redactedContent": "AAAA"}},
        {"toolUse": hosted | {"input": {"code": "1"}}},
        {"toolResult": result | {"content": [{"json": {"out": 1}}]}},
        {"citationsContent": {"content": [{"text": "One desk."}], "citations": [{"title": "t"}]}},
        {"image": {"format": "png", "source": {"bytes": "YWI="}}},
        CALL,
        {"toolUse": {"toolUseId": "t2", "name": "now", "input": {}}},
    )
    streamed, read = (CONVERSE.read_response(each, 200) for each in (b"".join(stream), json.dumps(whole).encode()))
    assert (streamed.parts, streamed.usage, streamed.stop) == (read.parts, read.usage, "tool_calls")
    assert [call.name for call in read.as_response().tool_calls] == ["stock", "now"]
    assert (read.parts[0], read.text) == (Reasoning("Let me see.", "sig"), "One desk.")


@pytest.mark.parametrize(
    ("api", "frames"), [(CONVERSE, converse_stream(delta(0, text="Hi"))), (INVOKE, invoke_stream("Hi"))]
)
def test_a_stream_ends_only_at_its_last_event_and_any_damage_is_an_error(api, frames):
    stream, chance = b"".join(frames), random.Random(1)
    end = len(stream) - (len(frames[-1]) if api is CONVERSE else 0)
    for size in range(1, len(stream) + 1):
        answer = api.read_response(stream[:size], 200)
        assert (answer.terminated, answer.error, answer.streamed) == (size >= end, None, True)
    for step in (1, 7, 200, 5000):
        detector = TerminalDetector(api)
        found = [at for at in range(0, len(stream), step) if detector.find(stream[at : at + step]) is not None]
        assert found == [(end - 1) // step * step]
    for at in chance.sample(range(12, len(stream)), 200):
        damaged = stream[:at] + bytes([stream[at] ^ 1 << chance.randrange(8)]) + stream[at + 1 :]
        assert api.read_response(damaged, 200).error.code == "unreadable_reply"


def test_headers_of_every_type_are_passed_over():
    sizes = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
    headers = b"".join(b"\1" + bytes([97 + kind, kind]) + b"\7" * size for kind, size in sizes.items())
    headers += b"\1z\6\0\2ab\r:message-type\7\0\5error\x0b:error-code\7\0\4Oops\x0e:error-message\7\0\3No."
    frame = struct.pack(">II", len(headers) + 16, len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers
    error = CONVERSE.read_response(frame + struct.pack(">I", zlib.crc32(frame)), 200).error
    assert (error.code, error.message) == ("Oops", "No.")


@pytest.mark.parametrize("api", [CONVERSE, INVOKE], ids=lambda api: api.name)
@pytest.mark.parametrize("pieces", [("It is s3cr3t-t0ken-4711.",), ("It is s3cr", "3t-t0k", "en-4711.")])
def test_a_credential_in_a_stream_is_masked_and_the_checksums_still_hold(api, pieces):
    frames = invoke_stream(*pieces) if api is INVOKE else converse_stream(*[delta(0, text=each) for each in pieces])
    request, stream = {"messages": [{"role": "user", "content": [{"text": "s3cr3t-t0ken-4711"}]}]}, b"".join(frames)
    headers = (("authorization", "Bearer s3cr3t-t0ken-4711"),)
    masked = mask(exchange(request, stream, api=api.name, request_headers=headers))
    assert masked.response_masked
    assert (len(masked.response), len(read_with_botocore(masked.response))) == (len(stream), len(frames))
    assert api.read_response(masked.response, 200).text == f"It is {'*' * 17}."
    assert mask(exchange(request, stream, api=api.name)).response == stream


@pytest.mark.parametrize(
    ("model", "usd"),
    [
        (NOVA, "0.000049"),
        (f"{ARN}inference-profile/{NOVA}", "0.000049"),
        (CLAUDE, "0.00495"),
        ("arn:aws:bedrock:us-east-1::foundation-model/" + CLAUDE.removeprefix("us."), "0.00495"),
        (CLAUDE.replace("us.", "global."), "0.0045"),
        (f"{ARN}application-inference-profile/mi1dadi0g15f", None),
    ],
)
def test_a_model_is_named_and_priced_by_its_id_its_profile_or_its_arn(model, usd):
    base = {"provider": "bedrock", "base_url": "https://bedrock-runtime.us-east-1.amazonaws.com"}
    base |= {"started_us": 1_790_000_000_000_000}
    counts = {"input_tokens": 1000, "output_tokens": 100}
    served = "claude-sonnet-4-5-20250929" if "claude" in model else "unknown"
    calls = [
        exchange(
            {"messages": HELLO},
            converse_reply(),
            api=CONVERSE.name,
            path=f"/model/{quote(model, safe=safe)}/converse",
            **base,
        )
        for safe in ("", ":/")
    ]
    if "claude" in model:
        reply = anthropic_reply("Hi") | {"model": served, "usage": counts}
        calls.append(exchange({"messages": []}, reply, api=INVOKE.name, path=f"/model/{quote(model)}/invoke", **base))
    for call in calls:
        assert read_exchange(call).record.execution.resolved_model == model
        assert price(call) == (usd and Decimal(usd))


def price(call):
    return price_call(PriceBook(), call, read_exchange(call))[1].usd


def test_an_hours_cache_costs_more_and_a_tier_with_no_listed_price_has_no_cost():
    def cost(**more):
        path = f"/model/{CLAUDE.replace('us.', 'global.')}/converse"
        return price(exchange({}, converse_reply(**more), api=CONVERSE.name, provider="bedrock", path=path))

    usage = USAGE | {"cacheWriteInputTokens": 1000, "totalTokens": 2100}
    assert cost(usage=usage, serviceTier={"type": "default"}) == Decimal("0.00825")
    assert cost(usage=usage | {"cacheDetails": [{"ttl": "1h", "inputTokens": 1000}]}) == Decimal("0.0105")
    assert cost(serviceTier={"type": "priority"}) is cost(performanceConfig={"latency": "optimized"}) is None
    call = exchange({}, anthropic_reply("Hi"), api=INVOKE.name, provider="bedrock", path=f"/model/{CLAUDE}/invoke")
    assert price(call)
    assert price(replace(call, response_headers=(("x-amzn-bedrock-service-tier", "flex"),))) is None


@pytest.mark.parametrize(
    ("model", "api"),
    [
        (CLAUDE, INVOKE),
        (f"{ARN}inference-profile/{CLAUDE}", INVOKE),
        (f"{ARN}application-inference-profile/abc", INVOKE),
        ("gpt-4.1", INVOKE),
        ("amazon.titan-embed-text-v2:0", None),
        (f"{ARN}inference-profile/us.meta.llama3-3-70b-instruct-v1:0", None),
    ],
)
def test_invoke_is_read_as_anthropics_unless_the_model_is_another_makers(model, api):
    assert api_for(f"/model/{quote(model, safe='')}/invoke") is api


@pytest.mark.parametrize(
    ("status", "name", "message", "classes"),
    [
        (
            429,
            "ThrottlingException",
            "Too many requests.",
            ("retry_with_backoff", "replay_with_small_fixture_and_backoff"),
        ),
        (
            403,
            "UnrecognizedClientException",
            "The security token included in the request is invalid.",
            ("do_not_retry", "do_not_replay_fix_key_source"),
        ),
        (
            429,
            "ThrottlingException",
            "Too many tokens per day, please wait.",
            ("do_not_retry", "do_not_replay_account_state"),
        ),
        (
            424,
            "ModelErrorException",
            "Model produced invalid sequence as part of ToolUse.",
            ("do_not_retry", "inspect_before_replay"),
        ),
        (
            200,
            "throttlingException",
            "Too many tokens.",
            ("retry_with_backoff", "replay_with_small_fixture_and_backoff"),
        ),
        (200, "internalServerException", "Failed.", ("retry_if_idempotent", "replay_if_idempotent")),
    ],
)
@pytest.mark.slow_after_first
def test_an_error_has_the_name_that_boto3_raises_and_a_class(status, name, message, classes, bedrock, provider):
    if status == 200:
        provider.streams([delta(0, text="Hi"), write_exception_frame(name, message)], STREAMED)
    else:
        headers = {"x-amzn-ErrorType": f"{name}:http://internal.amazon.com/coral/", "x-amzn-RequestId": "r-1"}
        provider.replies({"message": message}, status, headers)
    with pytest.raises(ClientError) as raised:
        list(bedrock.sdk.converse_stream(modelId=NOVA, messages=HELLO)["stream"])
    record = bedrock.record()
    assert (record["outcome"], record["error_message"]) == ("error", message)
    assert record["error_code"] == raised.value.response["Error"]["Code"] == name
    assert (record["retry_class"], record["replay_class"]) == classes
    assert record["request_id"] == (None if status == 200 else "r-1")


def test_boto3_reads_a_translated_reply_a_stream_and_an_error(bedrock, provider):
    call = {"id": "call_1", "type": "function", "function": {"name": "stock", "arguments": '{"item": "desk"}'}}
    message = {"role": "assistant", "content": "Looking.", "tool_calls": [call]}
    provider.replies(chat_reply("") | {"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]})
    asked = {"modelId": "to-chat", "messages": HELLO, "toolConfig": TOOLS, "inferenceConfig": {"maxTokens": 9}}
    reply = bedrock.sdk.converse(**asked, system=[{"text": "Be brief."}, CACHE_POINT])
    used = {"toolUse": CALL["toolUse"] | {"toolUseId": "call_1"}}
    assert (reply["output"]["message"]["content"], reply["stopReason"]) == ([{"text": "Looking."}, used], "tool_use")
    assert [each["content"] for each in provider.requests[0].json["messages"]] == ["Be brief.", "Hello"]
    assert bedrock.record()["execution"]["dropped"] == ["cachePoint"]

    events = list(bedrock.sdk.converse_stream(**asked)["stream"])
    deltas = [each["contentBlockDelta"]["delta"] for each in events if "contentBlockDelta" in each]
    assert "".join(each.get("text", "") for each in deltas) == "Looking."
    assert json.loads("".join(each["toolUse"]["input"] for each in deltas if "toolUse" in each)) == {"item": "desk"}
    assert events[-1]["metadata"]["usage"] == reply["usage"]

    provider.replies({"error": {"message": "Slow down.", "code": "rate_limit_exceeded"}}, 429)
    with pytest.raises(bedrock.sdk.exceptions.ThrottlingException, match="Slow down"):
        bedrock.sdk.converse(**asked)


def test_signed_thinking_goes_back_to_claude_through_a_converse_caller(bedrock, provider):
    thinking = {"type": "thinking", "thinking": "I will look.", "signature": "signed"}
    blocks = [thinking, {"type": "tool_use", "id": "toolu_1", "name": "stock", "input": {}}]
    provider.replies(anthropic_reply("", stop="tool_use") | {"content": blocks})
    fields = {"thinking": {"type": "enabled", "budget_tokens": 2000}}
    asked = {"modelId": "to-claude", "toolConfig": TOOLS, "additionalModelRequestFields": fields}
    said = bedrock.sdk.converse(**asked, messages=HELLO)["output"]["message"]
    result = {"toolResult": {"toolUseId": said["content"][1]["toolUse"]["toolUseId"], "content": [{"json": {"n": 4}}]}}
    history = [*HELLO, said, {"role": "user", "content": [result]}]
    bedrock.sdk.converse(**asked, messages=history)
    sent = provider.requests[-1].json
    assert (sent["messages"][1]["content"], sent["thinking"]) == (blocks, fields["thinking"])

    provider.replies(converse_reply())
    bedrock.sdk.converse(**asked | {"modelId": "to-nova"}, messages=history)
    own = [{"toolUse": {"toolUseId": "toolu_1", "name": "stock", "input": {}}}]
    assert provider.requests[-1].json["messages"][1]["content"] == own


def test_a_request_for_claude_keeps_its_body_on_bedrock_and_becomes_converse_for_another_model(bedrock, provider):
    thinking = {"type": "thinking", "thinking": "I will look.", "signature": "signed"}
    blocks = [thinking, {"type": "tool_use", "id": "toolu_1", "name": "stock", "input": {}}]
    provider.replies(anthropic_reply("", stop="tool_use") | {"content": blocks})
    hello = {"role": "user", "content": [{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}]}
    asked = {"max_tokens": 4000, "messages": [hello], "thinking": {"type": "enabled", "budget_tokens": 2000}}
    with anthropic.Anthropic(base_url=bedrock.url, api_key="made-up", max_retries=0) as client:
        said = client.messages.create(model="to-bedrock-claude", service_tier="auto", **asked).content
        assert provider.requests[0].path == f"/model/{quote(CLAUDE)}/invoke"
        assert provider.requests[0].json == asked | {"anthropic_version": "bedrock-2023-05-31"}
        assert bedrock.record()["execution"]["dropped"] == ["service_tier"]
        result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": said[1].id, "content": "4"}]}
        history = [hello, {"role": "assistant", "content": [each.to_dict() for each in said]}, result]
        client.messages.create(model="to-bedrock-claude", **asked | {"messages": history})
        assert provider.requests[1].json["messages"][1]["content"] == blocks

    provider.replies(converse_reply())
    reply = bedrock.sdk.invoke_model(modelId="to-nova", body=json.dumps({"max_tokens": 9, "messages": [hello]}))
    assert json.load(reply["body"])["content"] == [{"type": "text", "text": "Hi"}]
    assert provider.requests[-1].path == f"/model/{quote(NOVA)}/converse"


def test_anthropics_bedrock_client_streams_through_the_gateway(bedrock, provider):
    provider.streams(invoke_stream("Four ", "desks."), STREAMED)
    with anthropic.AnthropicBedrock(base_url=bedrock.url, api_key="made-up", aws_region="us-east-1") as client:
        asked = {"max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
        with client.messages.stream(model=CLAUDE, **asked) as stream:
            assert stream.get_final_text() == "Four desks."
        record = bedrock.record()
        assert (record["api"], record["outcome"], record["response"]["text"]) == (INVOKE.name, "ok", "Four desks.")
        assert (record["execution"]["stream"], record["usage"]["output_tokens"]) == (True, 7)
        provider.says("From elsewhere.")
        with client.messages.stream(model="to-chat", **asked) as stream:
            assert stream.get_final_text() == "From elsewhere."


@pytest.mark.parametrize("model", [CLAUDE, NOVA])
def test_a_request_written_for_converse_is_valid_by_the_service_model(model):
    pdf = {"type": "file", "file": {"filename": "q3_report.v2.pdf", "file_data": "data:application/pdf;base64,AAAA"}}
    form = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "object", "properties": {}}}}
    opening = [{"role": "assistant", "content": "Welcome."}, {"role": "user", "content": [pdf, pdf]}]
    more = {"messages": opening + AGENT["messages"][2:], "response_format": form, "stop": ["END", " "], "seed": 1}
    body, _, dropped = translate_request(CHAT, "", AGENT | more | {"temperature": 1.5}, CONVERSE, model)
    assert_valid(body)
    assert [each["role"] for each in body["messages"]] == ["user", "assistant"] * 4 + ["user"]
    names = [each["document"]["name"] for each in body["messages"][2]["content"] if "document" in each]
    assert names == ["q3 report v2 pdf", "q3 report v2 pdf (2)"]
    assert body["inferenceConfig"] == {"maxTokens": 9, "temperature": 1, "stopSequences": ["END"]}
    assert body["toolConfig"]["toolChoice"] == {"tool": {"name": "stock"}}
    assert "seed" in dropped
    assert translate_request(CONVERSE, "", body, CHAT, "m").body["response_format"]["json_schema"]["name"] == "n"

    without_tools = translate_request(CHAT, "", AGENT | {"tool_choice": "none"}, CONVERSE, model).body
    assert_valid(without_tools)
    assert [each["toolSpec"]["name"] for each in without_tools["toolConfig"]["tools"]] == ["no_tool"]


def test_llama_gets_tool_blocks_apart_from_text_and_no_model_gets_an_empty_result():
    messages = [*AGENT["messages"][:6], AGENT["messages"][6] | {"content": ""}, {"role": "user", "content": "Well?"}]
    body = translate_request(CHAT, "", AGENT | {"messages": messages}, CONVERSE, "meta.llama3-3-70b-instruct-v1:0").body
    kinds = [{kind for block in each["content"] for kind in block} for each in body["messages"][3:]]
    assert kinds == [{"toolUse"}, {"toolResult"}, {"text"}, {"text"}]
    assert body["messages"][4]["content"][1]["toolResult"]["content"] == [{"text": "..."}]


def test_forget_finds_a_key_that_a_stream_gave_in_pieces(project):
    key = "Zx81" * 20
    frames = invoke_stream("It is ", key[:30], key[30:])
    spool(exchange({"messages": []}, b"".join(frames), api=INVOKE.name), exchange())
    project.cli("forget", key, "--yes")
    assert [each["api"] for each in project.ls()] == ["openai-chat"]


@pytest.mark.parametrize("field", ["guardrailConfig", "promptVariables"])
def test_a_translation_never_leaves_out_a_guardrail_or_a_stored_prompt(field):
    with pytest.raises(Untranslatable, match=field):
        translate_request(CONVERSE, "", {"messages": HELLO, field: {"a": "b"}}, CHAT, "m")


def test_edits_reach_parameters_guarded_text_and_json_and_take_cache_points_along():
    guarded = {"guardContent": {"text": {"text": "Thirty days."}}}
    result = {"toolResult": {"toolUseId": CALL["toolUse"]["toolUseId"], "content": [{"json": {"days": 30, "n": 4}}]}}
    messages = [[{"text": "Policy"}, CACHE_POINT, guarded], [CALL], [result, CACHE_POINT]]
    messages = [{"role": role, "content": it} for role, it in zip(["user", "assistant", "user"], messages, strict=True)]
    body = {"messages": messages, "toolConfig": {"tools": [*TOOLS["tools"], CACHE_POINT]}}
    request = locate_request(CONVERSE, json.dumps(body).encode())
    edits = [Remove(request.texts[0]), Remove(request.tools[0]), Remove(request.texts[-1].fields[0])]
    edited = request.apply(edits + request.find_replacements("Thirty", "Ninety"))
    edited = edited.with_params({"max_tokens": 5, "stop": "END", "top_p": 0.5, "top_k": 3}).value
    assert_valid(edited)
    assert edited["messages"][0]["content"] == [{"guardContent": {"text": {"text": "Ninety days."}}}]
    assert edited["messages"][2]["content"][0]["toolResult"]["content"] == [{"json": {"n": 4}}]
    assert edited["inferenceConfig"] == {"maxTokens": 5, "stopSequences": ["END"], "topP": 0.5}
    assert edited["additionalModelRequestFields"] == {"top_k": 3}


def test_a_thread_is_linked_its_tool_errors_are_found_and_a_fork_sends_its_own_calls(bedrock, provider, project):
    def turn(n, **more):
        id = f"tooluse_{n:020d}"
        thinking = {"reasoningContent": {"reasoningText": {"text": "I will look.", "signature": f"signed-{n}"}}}
        result = {"toolResult": {"toolUseId": id, "content": [{"text": "No such desk."}], "status": "error"}}
        call = [thinking, {"toolUse": CALL["toolUse"] | {"toolUseId": id}}]
        return [{"role": "assistant", "content": call}, {"role": "user", "content": [result]}]

    calls = [converse_reply(*turn(n)[0]["content"], stop="tool_use") for n in (1, 2, 3)]
    replies = iter([calls[0], converse_reply(), *calls[1:], converse_reply({"text": "None."})])
    provider.answer = lambda request: request.reply(next(replies))
    for messages in (HELLO, HELLO + turn(1)):
        bedrock.sdk.converse(modelId=CLAUDE, messages=messages, toolConfig=TOOLS, requestMetadata={"team": "shop"})
    assert len(project.ls("tool_error:stock", "metadata.team:shop")) == 1

    [fork] = playhead.fork("thread:last", check="contains:None").forks

    assert fork.passed
    assert provider.requests[-1].json["messages"] == HELLO + turn(2) + turn(3)
