"""One answer as a provider of each API streams it, and what an application on each official SDK reads of a stream."""

import contextlib
import json

import anthropic
import boto3
import botocore.config
import botocore.exceptions
import openai
from google import genai

from playhead.wire.frames import CONTENT_TYPE, write_chunk_frame, write_event_frame, write_exception_frame

from support.callers import ANTHROPIC, CHAT, GEMINI, RESPONSES, route_to_each_api
from support.replies import DONE, anthropic_reply, chat_chunk, event, responses_reply, typed_event

CONVERSE, INVOKE, INTERACTIONS = "bedrock-converse", "bedrock-invoke", "gemini-interactions"
CALLERS = (CHAT, RESPONSES, ANTHROPIC, GEMINI, CONVERSE, INTERACTIONS, INVOKE)
SOURCES = (CHAT, RESPONSES, ANTHROPIC, GEMINI, CONVERSE, INTERACTIONS)
STREAM_ERRORS = (openai.APIError, anthropic.APIError, genai.errors.APIError, botocore.exceptions.ClientError)
HI = [{"role": "user", "content": "Hi"}]
THINKING = {"type": "enabled", "budget_tokens": 1024}


def route_to_each_source(project):
    route_to_each_api(
        project,
        f'[providers.bedrock]\napi = "bedrock"\nbase_url = "{project.upstream}"\napi_key_env = "TEST_KEY"\n'
        f'[providers.contents]\napi = "gemini"\ngemini_api = "generate-content"\nbase_url = "{project.upstream}"\n'
        f'[providers.steps]\napi = "gemini"\ngemini_api = "interactions"\nbase_url = "{project.upstream}"\n'
        f'[routes.{INTERACTIONS}]\ntargets = ["steps/m"]\ncooldown_s = 0\n'
        f'[routes.{CONVERSE}]\ntargets = ["bedrock/amazon.nova-pro-v1:0"]\ncooldown_s = 0\n',
        gemini="contents",
    )


def headers_of(api):
    return {"content-type": CONTENT_TYPE} if api in (CONVERSE, INVOKE) else {}


def steps_of(api):
    """Five runs of bytes: the thought "Hm", the text "Hel", the text "lo", the start of a tool call, and the rest."""
    return [b"".join(step) for step in _STEPS[api]()]


def error_of(api):
    error = {"type": "overloaded_error", "code": 503, "message": "Said so"}
    if api in (CONVERSE, INVOKE):
        return write_exception_frame("serviceUnavailableException", "Said so")
    if api == INTERACTIONS:
        return event({"event_type": "error", "error": error}, "error")
    return event({"error": error}) if api in (CHAT, GEMINI) else typed_event({"type": "error", "error": error})


def call_chunk(arguments, index=0, name=None):
    head = {"id": f"call_{index}", "type": "function"} if name else {}
    return chat_chunk({"tool_calls": [{"index": index, **head, "function": {"name": name, "arguments": arguments}}]})


def _chat_steps():
    usage = {"prompt_tokens": 20, "completion_tokens": 10}
    return [
        [chat_chunk({"role": "assistant"}), chat_chunk({"reasoning_content": "Hm"})],
        [chat_chunk({"content": "Hel"})],
        [chat_chunk({"content": "lo"})],
        [call_chunk("", name="look"), call_chunk('{"at":')],
        [call_chunk('"it"}'), chat_chunk(finish="tool_calls"), event({"choices": [], "usage": usage}), DONE],
    ]


def _responses_steps():
    def at(index, name, **fields):
        return typed_event({"type": f"response.{name}", "output_index": index, **fields})

    whole = responses_reply("Hello")
    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}], "encrypted_content": "c2ln"}
    call = {"type": "function_call", "call_id": "call_0", "name": "look", "arguments": '{"at":"it"}'}
    return [
        [
            at(0, "created", response=whole | {"output": [], "usage": None}),
            at(0, "reasoning_summary_text.delta", delta="Hm"),
        ],
        [at(0, "output_item.done", item=thought), at(1, "output_text.delta", delta="Hel")],
        [at(1, "output_text.delta", delta="lo")],
        [
            at(2, "output_item.added", item=call | {"arguments": ""}),
            at(2, "function_call_arguments.delta", delta='{"at":'),
        ],
        [
            at(2, "function_call_arguments.delta", delta='"it"}'),
            at(2, "output_item.done", item=call),
            at(0, "completed", response=whole | {"output": [thought, *whole["output"], call]}),
        ],
    ]


def _anthropic_steps(write=typed_event):
    def start(index, **block):
        return write({"type": "content_block_start", "index": index, "content_block": block})

    def add(index, kind, **fields):
        return write({"type": "content_block_delta", "index": index, "delta": {"type": f"{kind}_delta", **fields}})

    def stop(index):
        return write({"type": "content_block_stop", "index": index})

    begun = write({"type": "message_start", "message": anthropic_reply("", stop=None) | {"content": []}})
    ending = write({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 10}})
    call = start(2, type="tool_use", id="call_0", name="look", input={})
    return [
        [begun, start(0, type="thinking", thinking=""), add(0, "thinking", thinking="Hm")],
        [add(0, "signature", signature="c2ln"), stop(0), start(1, type="text", text=""), add(1, "text", text="Hel")],
        [add(1, "text", text="lo")],
        [stop(1), call, add(2, "input_json", partial_json='{"at":')],
        [add(2, "input_json", partial_json='"it"}'), stop(2), ending, write({"type": "message_stop"})],
    ]


def _gemini_steps():
    call = {"functionCall": {"id": "call_0", "name": "look", "args": {"at": "it"}}, "thoughtSignature": "c2ln"}
    parts = [{"text": "Hm", "thought": True}, {"text": "Hel"}, {"text": "lo"}, call]
    last = {
        "candidates": [{"finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 20, "candidatesTokenCount": 10},
    }
    return [*([event({"candidates": [{"content": {"parts": [part]}}]})] for part in parts), [event(last)]]


def _converse_steps():
    def at(index, name, **fields):
        return write_event_frame(f"contentBlock{name}", {"contentBlockIndex": index, **fields})

    call = at(2, "Start", start={"toolUse": {"toolUseId": "call_0", "name": "look"}})
    return [
        [
            write_event_frame("messageStart", {"role": "assistant"}),
            at(0, "Delta", delta={"reasoningContent": {"text": "Hm"}}),
        ],
        [
            at(0, "Delta", delta={"reasoningContent": {"signature": "c2ln"}}),
            at(0, "Stop"),
            at(1, "Delta", delta={"text": "Hel"}),
        ],
        [at(1, "Delta", delta={"text": "lo"})],
        [at(1, "Stop"), call, at(2, "Delta", delta={"toolUse": {"input": '{"at":'}})],
        [
            at(2, "Delta", delta={"toolUse": {"input": '"it"}'}}),
            at(2, "Stop"),
            write_event_frame("messageStop", {"stopReason": "tool_use"}),
            write_event_frame("metadata", {"usage": {"inputTokens": 20, "outputTokens": 10}}),
        ],
    ]


def _interactions_steps():
    def write(kind, **fields):
        return event({"event_type": kind, **fields}, kind)

    def add(index, **delta):
        return write("step.delta", index=index, delta=delta)

    def start(index, **step):
        return write("step.start", index=index, step=step)

    usage = {"total_input_tokens": 20, "total_output_tokens": 10}
    call = start(2, type="function_call", id="call_0", name="look", arguments={})
    return [
        [start(0, type="thought"), add(0, type="thought_summary", content={"type": "text", "text": "Hm"})],
        [
            add(0, type="thought_signature", signature="c2ln"),
            start(1, type="model_output"),
            add(1, type="text", text="Hel"),
        ],
        [add(1, type="text", text="lo")],
        [write("step.stop", index=1), call, add(2, type="arguments_delta", arguments='{"at":')],
        [
            add(2, type="arguments_delta", arguments='"it"}'),
            write("step.stop", index=2),
            write("interaction.completed", interaction={"id": "i1", "status": "requires_action", "usage": usage}),
            DONE,
        ],
    ]


_STEPS = {
    INTERACTIONS: _interactions_steps,
    CHAT: _chat_steps,
    RESPONSES: _responses_steps,
    ANTHROPIC: _anthropic_steps,
    GEMINI: _gemini_steps,
    CONVERSE: _converse_steps,
    INVOKE: lambda: _anthropic_steps(write_chunk_frame),
}


def listen(api, url, model):
    """Yield each piece as the SDK gives it: a "thought", "text", "call", "arguments" or "usage", and its value."""
    return ((kind, value) for kind, value in _LISTENERS[api](url, model) if value)


def _listen_to_chat(url, model):
    request = {"model": model, "messages": HI, "stream_options": {"include_usage": True}}
    with openai.OpenAI(base_url=f"{url}/v1", api_key="k", max_retries=0) as client:
        for chunk in client.chat.completions.create(**request, stream=True):
            yield "usage", chunk.usage and (chunk.usage.prompt_tokens, chunk.usage.completion_tokens)
            for choice in chunk.choices:
                yield "thought", getattr(choice.delta, "reasoning_content", None)
                yield "text", choice.delta.content
                for call in choice.delta.tool_calls or ():
                    yield "call", call.function.name
                    yield "arguments", call.function.arguments


def _listen_to_responses(url, model):
    kinds = {"reasoning_summary_text": "thought", "output_text": "text", "function_call_arguments": "arguments"}
    with (
        openai.OpenAI(base_url=f"{url}/v1", api_key="k", max_retries=0) as client,
        client.responses.stream(model=model, input=HI, reasoning={"effort": "low"}) as events,
    ):
        for each in events:
            if each.type.endswith(".delta"):
                yield kinds[each.type.split(".")[1]], each.delta
            elif each.type == "response.output_item.added":
                yield "call", getattr(each.item, "name", None)
            elif each.type == "response.completed" and (usage := each.response.usage):
                yield "usage", (usage.input_tokens, usage.output_tokens)


def _listen_to_messages(client, model):
    fields = {"thinking": "thought", "text": "text", "partial_json": "arguments"}
    with client, client.messages.stream(model=model, messages=HI, max_tokens=2000, thinking=THINKING) as events:
        for each in events:
            if each.type == "content_block_delta":
                yield from ((kind, getattr(each.delta, field, None)) for field, kind in fields.items())
            elif each.type == "content_block_start":
                yield "call", getattr(each.content_block, "name", None)
        usage = events.get_final_message().usage
        yield "usage", (usage.input_tokens, usage.output_tokens)


def _listen_to_gemini(url, model):
    config = {"thinking_config": {"include_thoughts": True}, "automatic_function_calling": {"disable": True}}
    with genai.Client(api_key="k", http_options={"base_url": url}) as client:
        for chunk in client.models.generate_content_stream(model=model, contents="Hi", config=config):
            for part in chunk.candidates[0].content.parts:
                yield "thought" if part.thought else "text", part.text
                if call := part.function_call:
                    yield "call", call.name
                    yield "arguments", json.dumps(call.args, separators=(",", ":"))
            yield "usage", (usage := chunk.usage_metadata) and (usage.prompt_token_count, usage.candidates_token_count)


def _listen_to_converse(url, model):
    client = boto3.client(
        "bedrock-runtime",
        region_name="us-east-1",
        endpoint_url=url,
        aws_access_key_id="AKIDEXAMPLE",
        aws_secret_access_key="made-up",
        config=botocore.config.Config(retries={"total_max_attempts": 1}),
    )
    request = {"modelId": model, "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
    with contextlib.closing(client):
        for each in client.converse_stream(**request, additionalModelRequestFields={"thinking": THINKING})["stream"]:
            delta = each.get("contentBlockDelta", {}).get("delta", {})
            yield "thought", delta.get("reasoningContent", {}).get("text")
            yield "text", delta.get("text")
            yield "call", each.get("contentBlockStart", {}).get("start", {}).get("toolUse", {}).get("name")
            yield "arguments", delta.get("toolUse", {}).get("input")
            yield (
                "usage",
                (usage := each.get("metadata", {}).get("usage")) and (usage["inputTokens"], usage["outputTokens"]),
            )


def _listen_to_interactions(url, model):
    config = {"thinking_summaries": "auto"}
    with genai.Client(api_key="k", http_options={"base_url": url}) as client:
        for each in client.interactions.create(model=model, input="Hi", generation_config=config, stream=True):
            if each.event_type == "step.delta":
                yield "thought", each.delta.type == "thought_summary" and each.delta.content.text
                yield "text", each.delta.type == "text" and each.delta.text
                yield "arguments", each.delta.type == "arguments_delta" and each.delta.arguments
            elif each.event_type == "step.start":
                yield "call", getattr(each.step, "name", None)
            elif each.event_type == "interaction.completed":
                yield "usage", (each.interaction.usage.total_input_tokens, each.interaction.usage.total_output_tokens)
            elif each.event_type == "error":
                yield "error", each.error.message


_LISTENERS = {
    INTERACTIONS: _listen_to_interactions,
    CHAT: _listen_to_chat,
    RESPONSES: _listen_to_responses,
    ANTHROPIC: lambda url, model: _listen_to_messages(
        anthropic.Anthropic(base_url=url, api_key="k", max_retries=0), model
    ),
    GEMINI: _listen_to_gemini,
    CONVERSE: _listen_to_converse,
    INVOKE: lambda url, model: _listen_to_messages(
        anthropic.AnthropicBedrock(base_url=url, aws_region="us-east-1", api_key="k", max_retries=0), model
    ),
}
