"""An application on each official SDK, and a route to a provider of each API."""

import contextlib
import json
from dataclasses import dataclass, field

import anthropic
import openai
from google import genai

CHAT, RESPONSES, ANTHROPIC, GEMINI = CHAT_APIS = ("openai-chat", "openai-responses", "anthropic-messages", "gemini")
PAIRS = [(source, target) for source in CHAT_APIS for target in CHAT_APIS if source != target]
SDK_ERRORS = (openai.APIStatusError, anthropic.APIStatusError, genai.errors.APIError)


def route_to_each_api(project, more="", gemini="gemini"):
    """Routes named after the API that their one target speaks."""
    providers = [
        f'[providers.{name}]\napi = "openai"\nopenai_api = "{name}"\nbase_url = "{project.upstream}/v1"\n'
        for name in ("chat", "responses")
    ]
    routes = [
        f'[routes.{api}]\ntargets = ["{name}/m"]\ncooldown_s = 0\n'
        for api, name in zip(CHAT_APIS, ("chat", "responses", "anthropic", gemini), strict=True)
    ]
    project.configure("".join(providers + routes) + more)


@dataclass
class Heard:
    """What an application reads in a reply. `tokens` is input, cached, output and reasoning, as in a record."""

    text: str
    calls: list
    finish: str
    tokens: tuple | None
    turn: list = field(repr=False)
    """The reply as the application sends it back, with a result for each call."""


def parsed(arguments):
    with contextlib.suppress(ValueError):
        return json.loads(arguments)
    return arguments


class ChatCaller:
    def __init__(self, client):
        self.client = client

    def ask(self, model, history=(), *, stream=False):
        request = {"model": model, "messages": [{"role": "user", "content": "Hi"}, *history]}
        if stream:
            with self.client.chat.completions.stream(**request, stream_options={"include_usage": True}) as events:
                reply = events.until_done().current_completion_snapshot
        else:
            reply = self.client.chat.completions.create(**request)
        [choice], usage = reply.choices, reply.usage
        calls = [(call.id, call.function.name, call.function.arguments) for call in choice.message.tool_calls or ()]
        echoed = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": text}} for id, name, text in calls
        ]
        return Heard(
            text=(choice.message.content or "") + (choice.message.refusal or ""),
            calls=[(name, parsed(text)) for _, name, text in calls],
            finish=choice.finish_reason,
            tokens=usage
            and (
                usage.prompt_tokens,
                usage.prompt_tokens_details.cached_tokens,
                usage.completion_tokens,
                usage.completion_tokens_details.reasoning_tokens,
            ),
            turn=[
                {"role": "assistant", "content": choice.message.content, "tool_calls": echoed},
                *({"role": "tool", "tool_call_id": id, "content": "Done"} for id, _, _ in calls),
            ],
        )


class ResponsesCaller:
    def __init__(self, client):
        self.client = client

    def ask(self, model, history=(), *, stream=False):
        request = {"model": model, "input": [{"role": "user", "content": "Hi"}, *history]}
        request["reasoning"] = {"effort": "low"}
        if stream:
            with self.client.responses.stream(**request) as stream:
                events = list(stream)
            reply = events[-1].response
            assert [event.sequence_number for event in events] == list(range(len(events)))
            assert "".join(e.delta for e in events if e.type == "response.output_text.delta") == reply.output_text
        else:
            reply = self.client.responses.create(**request)
        calls, usage = [item for item in reply.output if item.type == "function_call"], reply.usage
        parts = [part for item in reply.output if item.type == "message" for part in item.content]
        return Heard(
            text="".join(part.refusal if part.type == "refusal" else part.text for part in parts),
            calls=[(call.name, parsed(call.arguments)) for call in calls],
            finish=reply.incomplete_details.reason if reply.incomplete_details else reply.status,
            tokens=usage
            and (
                usage.input_tokens,
                usage.input_tokens_details.cached_tokens,
                usage.output_tokens,
                usage.output_tokens_details.reasoning_tokens,
            ),
            turn=[
                *(item.model_dump(exclude_none=True, warnings=False) for item in reply.output),
                *({"type": "function_call_output", "call_id": call.call_id, "output": "Done"} for call in calls),
            ],
        )


class AnthropicCaller:
    def __init__(self, client):
        self.client = client

    def ask(self, model, history=(), *, stream=False):
        request = {"model": model, "max_tokens": 2000, "messages": [{"role": "user", "content": "Hi"}, *history]}
        request["thinking"] = {"type": "enabled", "budget_tokens": 1024}
        if stream:
            with self.client.messages.stream(**request) as events:
                reply = events.get_final_message()
        else:
            reply = self.client.messages.create(**request)
        calls, usage = [block for block in reply.content if block.type == "tool_use"], reply.usage
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": "Done"} for call in calls]
        return Heard(
            text="".join(block.text for block in reply.content if block.type == "text"),
            calls=[(call.name, call.input) for call in calls],
            finish=reply.stop_reason,
            tokens=(
                usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens,
                usage.cache_read_input_tokens,
                usage.output_tokens,
                usage.output_tokens_details.thinking_tokens if usage.output_tokens_details else 0,
            ),
            turn=[{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}],
        )


class GeminiCaller:
    def __init__(self, client):
        self.client = client

    def ask(self, model, history=(), *, stream=False):
        config = {"thinking_config": {"include_thoughts": True}, "automatic_function_calling": {"disable": True}}
        contents = [{"role": "user", "parts": [{"text": "Hi"}]}, *history]
        if stream:
            *chunks, reply = self.client.models.generate_content_stream(model=model, contents=contents, config=config)
            parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
            reply.candidates[0].content.parts[:0] = parts
        else:
            reply = self.client.models.generate_content(model=model, contents=contents, config=config)
        [candidate], usage, calls = reply.candidates, reply.usage_metadata, reply.function_calls or []
        results = [{"function_response": {"name": call.name, "response": {"output": "Done"}}} for call in calls]
        return Heard(
            text="".join(part.text for part in candidate.content.parts if part.text and not part.thought),
            calls=[(call.name, call.args) for call in calls],
            finish=candidate.finish_reason.value,
            tokens=usage
            and (
                usage.prompt_token_count,
                usage.cached_content_token_count or 0,
                usage.candidates_token_count + (usage.thoughts_token_count or 0),
                usage.thoughts_token_count or 0,
            ),
            turn=[candidate.content, {"role": "user", "parts": results}],
        )


@contextlib.contextmanager
def applications(url):
    """A caller for each API. `ask(model, history, stream=)` gives what it `Heard`."""
    with (
        openai.OpenAI(base_url=f"{url}/v1", api_key="caller-key", max_retries=0) as gpt,
        anthropic.Anthropic(base_url=url, api_key="caller-key", max_retries=0) as claude,
        genai.Client(api_key="caller-key", http_options={"base_url": url}) as gemini,
    ):
        callers = (ChatCaller(gpt), ResponsesCaller(gpt), AnthropicCaller(claude), GeminiCaller(gemini))
        yield dict(zip(CHAT_APIS, callers, strict=True))
