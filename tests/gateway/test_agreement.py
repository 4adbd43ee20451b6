"""However a reply is cut, stalled or varied, the record says what the caller's official SDK saw."""

import contextlib
import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import anthropic
import openai
import pytest
from google import genai

import playhead

from support import replies
from support.callers import route_to_each_api
from support.replies import DONE, chat_chunk, chat_reply, event, typed_event
from support.shared import real_traffic

CHAT_API, RESPONSES, ANTHROPIC, GEMINI = APIS = ("openai-chat", "openai-responses", "anthropic-messages", "gemini")
HI = [{"role": "user", "content": "Hi"}]
USAGE = event({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}})
OWN_STREAMS = {
    CHAT_API: [
        chat_chunk({"content": "Hel"}),
        chat_chunk({"content": "lo 한"}),
        chat_chunk(finish="stop"),
        USAGE,
        DONE,
    ],
    RESPONSES: replies.responses_stream("Hel", "lo 한"),
    ANTHROPIC: replies.anthropic_stream("Hel", "lo 한"),
    GEMINI: [*replies.gemini_stream("Hel", "lo 한"), event({"usageMetadata": {"promptTokenCount": 20}})],
}
OWN_DOCUMENTS = {
    CHAT_API: chat_reply("Hello"),
    RESPONSES: replies.responses_reply("Hello"),
    ANTHROPIC: replies.anthropic_reply("Hello"),
    GEMINI: replies.gemini_reply("Hello"),
}
ERRORS = {
    CHAT_API: event({"error": {"code": "server_error", "message": "Sorry"}}),
    RESPONSES: typed_event({"type": "error", "code": "server_error", "message": "Sorry"}),
    ANTHROPIC: typed_event({"type": "error", "error": {"type": "overloaded_error", "message": "Sorry"}}),
    GEMINI: event({"error": {"code": 503, "status": "UNAVAILABLE", "message": "Sorry"}}),
}
STALL_S = 0.3
"""The timeout of a call that is meant to stall. Every other call waits as long as it takes."""


class Case(NamedTuple):
    """What the provider sends, and how it goes on: `end` cleanly, `break` the connection, or `stall`."""

    api: str
    parts: list[bytes]
    then: str
    stream: bool = True


class Seen(NamedTuple):
    """What an application got. It is `finished` if it was told that the answer had ended, and of no failure."""

    text: str
    finished: bool
    raised: Exception | None


class Application:
    """The official SDKs, as an application uses them. A call's model is its case's name."""

    def __init__(self, stack, url, *, in_process=False):
        def options():
            own = {"http_client": playhead.http_client()} if in_process else {}
            return {"api_key": "caller-key", "max_retries": 0} | own

        self.openai = stack.enter_context(openai.OpenAI(base_url=f"{url}/v1", **options()))
        self.anthropic = stack.enter_context(anthropic.Anthropic(base_url=url, **options()))
        http = {"base_url": url} | ({"httpx_client": playhead.http_client()} if in_process else {})
        self.gemini = stack.enter_context(genai.Client(api_key="caller-key", http_options=http))

    def ask(self, api, model, *, stream=True, timeout=60):
        read = dict(zip(APIS, (self.chat, self.responses, self.messages, self.generate), strict=True))[api]
        texts, endings, raised = [], set(), None
        try:
            for text, ending in read(model, stream, timeout):
                texts.append(text or "")
                endings.add(ending or None)
        except Exception as error:
            raised = error
        return Seen("".join(texts), bool(endings - {None}) and "failed" not in endings, raised)

    def chat(self, model, stream, timeout):
        reply = self.openai.chat.completions.create(model=model, messages=HI, stream=stream, timeout=timeout)
        for chunk in reply if stream else [reply]:
            for choice in (chunk.choices or []) if stream else chunk.choices[:1]:
                if not stream or not int(choice.index or 0):
                    message = choice.delta if stream else choice.message
                    yield text_in(message and message.content), choice.finish_reason

    def responses(self, model, stream, timeout):
        reply = self.openai.responses.create(model=model, input="Hi", stream=stream, timeout=timeout)
        if not stream:
            yield reply.output_text, reply.status
        for each in reply if stream else ():
            if each.type == "response.output_text.delta":
                yield each.delta, None
            elif each.type in ("error", "response.failed"):
                yield "", "failed"
            elif each.type in ("response.completed", "response.incomplete"):
                yield "", each.type

    def messages(self, model, stream, timeout):
        reply = self.anthropic.messages.create(model=model, messages=HI, max_tokens=9, stream=stream, timeout=timeout)
        if not stream:
            yield "".join(block.text for block in reply.content if block.type == "text"), reply.stop_reason
        for each in reply if stream else ():
            if each.type == "content_block_start" and each.content_block.type == "text":
                yield each.content_block.text, None
            elif each.type == "content_block_delta" and each.delta.type == "text_delta":
                yield each.delta.text, None
            elif each.type == "message_delta":
                yield "", each.delta.stop_reason
            elif each.type == "message_stop":
                yield "", each.type

    def generate(self, model, stream, timeout):
        config = {"http_options": {"timeout": int(timeout * 1000)}, "automatic_function_calling": {"disable": True}}
        models, request = self.gemini.models, {"model": model, "contents": "Hi", "config": config}
        for chunk in models.generate_content_stream(**request) if stream else [models.generate_content(**request)]:
            yield "", chunk.prompt_feedback and chunk.prompt_feedback.block_reason
            for candidate in (chunk.candidates or [])[:1]:
                parts = (candidate.content and candidate.content.parts) or []
                yield "".join(part.text or "" for part in parts if not part.thought), candidate.finish_reason


def text_in(content):
    """Mistral gives a list of parts."""
    return "".join(part.get("text", "") for part in content) if isinstance(content, list) else content


def variations(api, events, at):
    """The ways in which a stream can go wrong, or merely differ, before its event number `at`."""
    before, after = events[:at], events[at:]
    for then in ("end", "break", "stall"):
        yield Case(api, before, then)
    yield Case(api, [*before, ERRORS[api]], "end")
    yield Case(api, [*before, ERRORS[api]], "break")
    if after:
        following = after[0]
        half = following[: max(len(following) // 2, following.find(b"data: ") + 8)].decode(errors="ignore").encode()
        yield Case(api, [*before, half], "end")
        yield Case(api, [*before, half], "break")
        yield Case(api, [*before, following.rstrip()], "break")
        yield Case(api, [*before, following.replace(b'{"', b'{"caf\xe9": 1, "', 1), *after[1:]], "end")
        yield Case(api, [*before, half + b"\n\n", *after[1:]], "end")
        yield Case(api, [part.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") for part in before] + after, "end")


def document_variations(api, body):
    for parts in ([], [body[: len(body) // 2]], [body]):
        for then in ("end", "break", "stall"):
            yield Case(api, parts, then, stream=False)
    yield Case(api, [body.replace(b'"', b'"caf\xe9": 1, "', 1)], "end", stream=False)
    yield Case(api, [b"<html>Sign in</html>"], "end", stream=False)


def own_cases(api):
    events = OWN_STREAMS[api]
    streams = [case for at in range(len(events) + 1) for case in variations(api, events, at)]
    return streams + list(document_variations(api, json.dumps(OWN_DOCUMENTS[api]).encode()))


def real_cases(api, count):
    """A seeded sample of every variation at every event of the real replies, half of it at their last events."""
    anywhere, near_the_end = [], []
    for real in real_traffic():
        body = real["response_body"].encode()
        # The record leaves reasoning in tags out of the text, and an SDK does not.
        if real["api"] != api or real["status"] != 200 or re.search(rb"<think>|<thought>|u003cth", body):
            continue
        if body.lstrip().startswith(b"{"):
            anywhere.append((body, None))
        elif not body.lstrip().startswith(b"["):
            events = re.findall(rb".+?(?:\r?\n\r?\n|\Z)", body, re.DOTALL)
            # A long stream costs the SDK far more time, and has no event of another kind.
            if len(events) < 150:
                anywhere += [(events, at) for at in range(len(events) + 1)]
                near_the_end += [(events, at) for at in range(len(events) + 1)][-4:]
    rng = random.Random(api)
    places = rng.choices(anywhere, k=count // 2) + rng.choices(near_the_end, k=count // 2)
    return [
        rng.choice(list(document_variations(api, reply) if at is None else variations(api, reply, at)))
        for reply, at in places
    ]


def disagreement(case, seen, record):
    outcome, text = record.outcome, record.response.text or ""
    if seen.raised and outcome == "ok":
        return f"the SDK raised {seen.raised!r}, and the record is ok"
    if not seen.raised and seen.finished and outcome != "ok":
        return f"the SDK finished, and the record is {outcome}"
    # The SDK swallows chat's [DONE], which makes a stream whole without a finish reason.
    if outcome == "ok" and not seen.finished and b"[DONE]" not in b"".join(case.parts):
        return "the SDK never saw the end, and the record is ok"
    # An SDK that raises may not have handed over all that it had.
    if text != seen.text if outcome == "ok" else not text.startswith(seen.text):
        return f"the SDK read {seen.text[-60:]!r}, and the record has {text[-60:]!r}"
    return None


def ask_each(cases, provider, url, **options):
    def answer(request):
        case = cases[int(re.search(rb"case-(\d+)", request.path.encode() + request.body)[1])]
        headers = {} if case.stream else {"content-type": "application/json"}
        request.stream(case.parts, headers, end=case.then == "end")
        if case.then == "stall":
            request.caller_left()

    def ask(number):
        case = cases[number]
        timeout = STALL_S if case.then == "stall" else 60
        return application.ask(case.api, f"case-{number}", stream=case.stream, timeout=timeout)

    provider.answer = answer
    stalled = [number for number, case in enumerate(cases) if case.then == "stall"]
    with contextlib.ExitStack() as stack:
        application = Application(stack, url, **options)
        seen = {number: ask(number) for number, case in enumerate(cases) if case.then != "stall"}
        with ThreadPoolExecutor(8) as pool:
            seen |= zip(stalled, pool.map(ask, stalled), strict=True)
    return seen


def disagreements(cases, seen):
    with playhead.open_store() as store:
        records = [store.get(summary.id) for summary in store.find(limit=len(cases) + 1)]
    by_number = {int(record.execution.requested_model.removeprefix("case-")): record for record in records}
    assert len(by_number) == len(records) >= len([case for case in cases if case.then != "stall"])
    found = [(cases[number], disagreement(cases[number], seen[number], record)) for number, record in by_number.items()]
    return [f"{what}: {case.then} after {b''.join(case.parts)[-200:]}" for case, what in found if what]


def assert_agreement(cases, project, provider, *, in_process=False):
    if in_process:
        seen = ask_each(cases, provider, provider.url, in_process=True)
    else:
        with project.gateway() as gateway:
            seen = ask_each(cases, provider, gateway.url)
    assert disagreements(cases, seen) == []


@pytest.mark.slow
def test_the_record_agrees_with_the_sdk_on_a_sample_of_faults(project, provider):
    cases = [case for api in APIS for case in own_cases(api) if case.then != "stall"]
    assert_agreement(random.Random(1).sample(cases, 40), project, provider)


@pytest.mark.slow
@pytest.mark.parametrize("in_process", [False, True])
def test_the_record_agrees_with_the_sdk_on_every_fault_at_every_event(project, provider, in_process):
    assert_agreement([case for api in APIS for case in own_cases(api)], project, provider, in_process=in_process)


@pytest.mark.slow
def test_playback_gives_the_sdk_what_the_provider_gave(project, provider):
    cases = [case for api in APIS for case in own_cases(api) if case.then != "stall"]
    with project.gateway() as gateway:
        live = ask_each(cases, provider, gateway.url)
    project.cli("promote", *[record["id"] for record in project.ls()], "--to", "fixtures")
    with project.serve("--playback", "fixtures") as gateway:
        played = ask_each(cases, provider, gateway.url)
    assert len(provider.requests) == len(cases)
    for number, case in enumerate(cases):
        assert (played[number].text, bool(played[number].raised)) == (live[number].text, bool(live[number].raised)), (
            case
        )


@pytest.mark.slow
def test_a_translated_answer_is_an_error_for_the_caller_unless_its_record_is_ok(project, provider):
    cases = [case for api in APIS for case in own_cases(api) if not case.stream and case.then != "stall"]
    route_to_each_api(project)
    with project.gateway() as gateway, contextlib.ExitStack() as stack:
        application = Application(stack, gateway.url)
        for case in cases:
            provider.streams(case.parts, {"content-type": "application/json"}, end=case.then == "end")
            for api in [api for api in APIS if api != case.api]:
                seen, record = application.ask(api, case.api), gateway.record()
                assert (record["outcome"] == "ok") == (seen.raised is None) == (seen.text == "Hello"), case


@pytest.mark.slow
def test_the_record_agrees_with_the_sdk_on_faults_in_real_replies(project, provider):
    assert_agreement([case for api in APIS for case in real_cases(api, 150)], project, provider)
