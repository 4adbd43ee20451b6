"""Gemini's Interactions API, through google-genai."""

import json
import time
from decimal import Decimal

import openai
import pytest
from google import genai

import playhead
from playhead.wire import APIS

from support.replies import chat_chunk, chat_reply, chat_stream, event

API, MODEL, PATH = APIS["gemini-interactions"], "gemini-3-flash-preview", "/v1beta/interactions"
TOOLS = [{"type": "function", "name": "search", "parameters": {"type": "object", "properties": {}}}]
ROUTE = '[routes.chat]\ntargets = ["openai/m"]\n'
STALE = "Returns are accepted for 90 days."
THOUGHT = {"type": "thought", "signature": "c2lnbmVk"}
CALL = {"type": "function_call", "id": "call_1", "name": "search", "arguments": {"query": "returns"}}
USAGE = {"total_input_tokens": 1000, "total_output_tokens": 100, "total_thought_tokens": 200, "total_tokens": 1300}


def said(text, kind="model_output"):
    return {"type": kind, "content": [{"type": "text", "text": text}]}


def typed(kind, **fields):
    return event(fields | {"event_type": kind}, kind)


def stream_of(reply):
    yield typed("interaction.created", interaction={"id": reply["id"], "status": "in_progress", "model": MODEL})
    for index, step in enumerate(reply["steps"]):
        head, deltas = {"type": step["type"]}, [{"type": "thought_signature", "signature": step.get("signature")}]
        if "arguments" in step:
            head, text = step | {"arguments": {}}, json.dumps(step["arguments"])
            deltas = [{"type": "arguments_delta", "arguments": part} for part in (text[:5], text[5:])]
        elif "content" in step:
            text = step["content"][0]["text"]
            deltas = [{"type": "text", "text": part} for part in (text[:2], text[2:])]
        yield typed("step.start", index=index, step=head)
        yield from (typed("step.delta", index=index, delta=delta) for delta in deltas)
        yield typed("step.stop", index=index)
    yield typed("interaction.completed", interaction={name: reply[name] for name in ("id", "status", "usage")})
    time.sleep(0.02)
    yield b"event: done\ndata: [DONE]\n\n"


@pytest.fixture
def google(provider):
    """It searches when it has tools and no result, and like Gemini it refuses a call with no signed thought."""

    def answer(request):
        body, text = request.json, request.body.decode()
        if "messages" in body:
            return (
                request.stream(chat_stream("From ", "chat")) if body.get("stream") else request.reply(chat_reply("X"))
            )
        if "function_call" in text and "signature" not in text:
            return request.reply({"error": {"code": "invalid_request", "message": "No signature."}}, 400)
        searches = "tools" in body and "function_result" not in text and "previous_interaction_id" not in body
        words = "Three months." if "90 days" in text or "previous_interaction_id" in body else "Hello"
        reply = {"id": f"v1_{len(provider.requests)}", "model": MODEL, "usage": USAGE}
        reply |= {"status": "requires_action" if searches else "completed"}
        reply |= {"steps": [THOUGHT, CALL if searches else said(words)]}
        return request.stream(stream_of(reply)) if body.get("stream") else request.reply(reply)

    provider.answer = answer
    return provider


def ask(stream=False, client=None, **body):
    """The interaction's id and its text."""
    with genai.Client(**(client or {"api_key": "none"})) as sdk:
        reply = sdk.interactions.create(**{"model": MODEL, "input": "Hi", "stream": stream} | body)
        if not stream:
            return reply.id, reply.output_text
        events = list(reply)
    deltas = [each.delta for each in events if each.event_type == "step.delta"]
    return events[-1].interaction.id, "".join(delta.text for delta in deltas if delta.type == "text")


def export(project):
    project.cli("export", "--to", "all.jsonl")
    return (project.path / "all.jsonl").read_text()


def converse(stream):
    id, _ = ask(stream, input="How long may I return a kettle?", tools=TOOLS)
    result = {"type": "function_result", "call_id": "call_1", "name": "search", "result": STALE}
    id, _ = ask(stream, input=[result], tools=TOOLS, previous_interaction_id=id)
    return ask(stream, input="Remind me.", tools=TOOLS, previous_interaction_id=id)[1]


@pytest.mark.slow
@pytest.mark.parametrize("stream", [False, True])
def test_a_conversation_is_recorded_threaded_edited_and_played_back(project, google, stream):
    with playhead.recording() as recording:
        assert converse(stream) == "Three months."
        first, _, last = sorted(recording.records(), key=lambda record: record.created_at)
    assert (first.api, first.outcome, first.response.tool_calls[0].arguments) == (API.name, "ok", CALL["arguments"])
    assert (last.usage.output_tokens, last.cost.usd) == (300, Decimal("0.0014"))
    assert len(project.ls(f"thread:{last.id}")) == 3
    shown = " ".join(project.cli("show", last.id).stdout.split())
    assert all(text in shown for text in ("return a kettle", STALE, "rebuilt from 2 stored calls"))

    project.cli("replay", last.id, "--edit", "90 days", "30 days", "--set", "max_tokens=50")
    sent = google.requests[-1].json
    assert sent["generation_config"] == {"max_output_tokens": 50}
    assert sent["input"][1:3] == [THOUGHT, CALL]
    assert sent["input"][3]["result"] == "Returns are accepted for 30 days."

    project.cli("replay", last.id, "--model", "openai/m")
    roles = [message["role"] for message in google.requests[-1].json["messages"]]
    assert roles == ["user", "assistant", "tool", "assistant", "user"]

    project.cli("promote", f"thread:{last.id}", "--to", "fixtures")
    count = len(google.requests)
    with playhead.recording(playback="fixtures"):
        assert converse(stream) == "Three months."
    assert len(google.requests) == count


def test_a_stream_is_relayed_and_kept_to_its_last_byte(project, gateway, google):
    reply = gateway.call({"model": MODEL, "input": "Hi", "stream": True}, PATH)
    assert reply.body.endswith(b"[DONE]\n\n")
    assert "[DONE]" in export(project)


def test_explain_finds_a_trigger_that_only_google_held(project, google):
    with playhead.recording() as recording:
        converse(False)
        last = max(recording.records(), key=lambda record: record.created_at)
    assert [trigger.text for trigger in playhead.explain(last.id, says="Three months").triggers] == [STALE]


def test_a_call_to_vertex_stays_in_its_api_and_project(project, google, monkeypatch):
    from google.oauth2.credentials import Credentials

    monkeypatch.setenv("NO_GCE_CHECK", "true")
    project.configure(f'[providers.vertex]\nbase_url = "{google.url}"\napi_key_env = "TEST_KEY"\n')
    client = {"vertexai": True, "project": "acme", "location": "global", "credentials": Credentials("made-up-token")}
    with playhead.recording() as recording:
        assert ask(client=client)[1] == "Hello"
        [record] = recording.records()
    project.cli("replay", record.id, "--model", "vertex/gemini-2.5-pro")
    project.cli("replay", record.id, "--model", "gemini/gemini-2.5-pro")
    own = "/v1beta1/projects/acme/locations/global/interactions"
    assert [request.path for request in google.requests] == [own, own, PATH]
    assert "acme" not in project.cli("share", record.id).stdout


@pytest.mark.parametrize("stream", [False, True])
def test_its_sdk_reads_an_answer_from_another_api(project, google, stream):
    form = {"type": "text", "mime_type": "application/json", "schema": {"type": "object"}}
    config = {"max_output_tokens": 40, "tool_choice": {"allowed_tools": {"mode": "any", "tools": ["search"]}}}
    project.configure(ROUTE)
    with playhead.recording():
        more = {"system_instruction": "Be brief.", "response_format": form, "generation_config": config}
        assert ask(stream, model="chat", tools=TOOLS, **more)[1] == ("From chat" if stream else "X")
    sent = google.requests[-1].json
    assert [message["content"] for message in sent["messages"]] == ["Be brief.", "Hi"]
    assert (sent["tool_choice"]["function"], sent["response_format"]["type"]) == ({"name": "search"}, "json_schema")


def test_its_sdk_reads_a_translated_tool_call_and_a_translated_error(project, provider):
    call = {"index": 0, "id": "c1", "type": "function", "function": {"name": "search", "arguments": '{"a":1}'}}
    project.configure(ROUTE)
    provider.streams([chat_chunk({"tool_calls": [call]}), chat_chunk(finish="tool_calls"), b"data: [DONE]\n\n"])
    with playhead.recording(), genai.Client(api_key="none") as sdk:
        _, start, delta, _, end = sdk.interactions.create(model="chat", input="Hi", tools=TOOLS, stream=True)
        provider.replies({"error": {"message": "No such thing."}}, 400)
        with pytest.raises(Exception, match="No such thing"):
            sdk.interactions.create(model="chat", input="Hi")
    assert (start.step.name, delta.delta.arguments, end.interaction.status) == ("search", '{"a":1}', "requires_action")


@pytest.mark.parametrize("stream", [False, True])
def test_a_chat_caller_gives_google_its_thought_back(project, google, stream):
    settings = f'[providers.new]\napi = "gemini"\nbase_url = "{google.url}"\ngemini_api = "interactions"\n'
    project.configure(f'{settings}[routes.new]\ntargets = ["new/{MODEL}"]\n')
    messages, tools = [{"role": "user", "content": "Hi"}], [{"type": "function", "function": {"name": "search"}}]
    with playhead.recording(), openai.OpenAI(api_key="none") as sdk:
        reply = sdk.chat.completions.create(model="new", messages=messages, tools=tools, stream=stream)
        holders = [choice.delta for it in reply for choice in it.choices] if stream else [reply.choices[0].message]
        calls = [call for holder in holders for call in holder.tool_calls or ()]
        function = {"name": "search", "arguments": "".join(call.function.arguments or "" for call in calls)}
        messages += [
            {"role": "assistant", "tool_calls": [{"id": calls[0].id, "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": calls[0].id, "content": STALE},
        ]
        reply = sdk.chat.completions.create(model="new", messages=messages, tools=tools)
    sent = google.requests[-1].json
    assert (reply.choices[0].message.content, sent["store"]) == ("Three months.", False)
    assert sent["input"][:3] == [said("Hi", "user_input"), THOUGHT, CALL]


def test_an_agent_is_not_run_again_unasked_and_its_tools_keep_their_secrets(project, gateway, google):
    secrets = [f"made-up-secret-{number}-abcdefgh" for number in range(4)]
    tools = [
        {"type": "mcp_server", "url": "https://mcp.test", "headers": {"Authorization": f"Bearer {secrets[0]}"}},
        {"type": "retrieval", "exa_ai_search_config": {"api_key": secrets[1]}},
    ]
    network = {"allowlist": [{"domain": "a.test", "transform": [{"Authorization": f"Bearer {secrets[2]}"}]}]}
    environment = {"type": "remote", "network": network, "env": {"GITHUB_TOKEN": {"value": secrets[3]}}}
    body = {"agent": "deep-research-preview", "input": "Hi"}
    gateway.call(body | {"tools": tools, "environment": environment}, PATH)
    with pytest.raises(playhead.ReplayRefused, match="agent"):
        playhead.replay(gateway.call(body, PATH).id)
    exported = export(project)
    assert "mcp.test" in exported
    assert [secret for secret in secrets if secret in exported] == []


def test_a_cassette_in_the_older_form_is_imported(project):
    turns = [{"role": "user", "content": "Hi"}, {"role": "model", "content": [{"type": "text", "text": "Yes?"}]}]
    usage = USAGE | {"grounding_tool_count": [{"type": "google_search", "count": 2}]}
    events = [
        typed("content.start", index=0, content={"type": "text"}),
        typed("content.delta", index=0, delta={"type": "text", "text": "Looking."}),
        typed("content.start", index=1, content={"type": "function_call"}),
        typed("content.delta", index=1, delta=CALL),
        typed("interaction.complete", interaction={"id": "a", "status": "requires_action", "usage": usage}),
    ]
    whole = {"id": "b", "status": "completed", "outputs": [{"type": "text", "text": "Looking."}, CALL], "usage": usage}
    request = {"method": "POST", "uri": f"https://generativelanguage.googleapis.com{PATH}", "headers": {}}
    request["body"] = json.dumps({"model": MODEL, "input": [*turns, {"role": "user", "content": "Search."}]})
    calls = [
        {"request": request, "response": {"status": {"code": 200}, "headers": {}, "body": {"string": body}}}
        for body in (b"".join(events).decode(), json.dumps(whole))
    ]
    project.cli("import", project.write("tape.json", json.dumps({"interactions": calls})))
    with playhead.open_store() as store:
        records = [store.get(each.id) for each in store.find()]
    read = [(each.response.text, each.response.tool_calls[0].name, each.cost.usd) for each in records]
    assert read == [("Looking.", "search", Decimal("0.0294"))] * 2


def test_failures_and_an_agents_own_calls_are_not_read_as_answers():
    failed = {"id": "a", "status": "failed", "errors": [{"code": "internal", "message": "Oops."}]}
    assert API.read_response(json.dumps(failed).encode(), 200).error.message == "Oops."
    cut = b"".join(list(stream_of({"id": "a", "status": "completed", "usage": USAGE, "steps": [said("Hello")]}))[:3])
    assert (API.read_response(cut, 200).text, API.read_response(cut, 200).whole) == ("He", False)
    steps = [said("Hi", "user_input"), CALL, {"type": "function_result", "call_id": "call_1"}, said("Done.")]
    answer = API.read_response(json.dumps({"status": "completed", "steps": steps}).encode(), 200)
    assert (answer.text, answer.stop) == ("Done.", "end")
