"""A record's page leaves nothing out in silence, and shows values as they were sent."""

import base64
import json
import re
from urllib.parse import urlsplit

import pytest
import yaml
from botocore.eventstream import EventStreamBuffer
from playwright.sync_api import expect

from playhead.wire.frames import write_chunk_frame, write_event_frame

from support.replies import (
    DONE,
    anthropic_reply,
    chat_chunk,
    chat_reply,
    event,
    gemini_reply,
    question,
    responses_reply,
    typed_event,
)
from support.shared import SHARED, needs, real_traffic
from support.spooling import exchange, spool

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
ARGUMENTS = '{"price": 1.10, "to": "a", "to": "b", "order": 9007199254740993}'
PIECES = (ARGUMENTS[:12], ARGUMENTS[12:])
NAMED_IN_THE_NOTE = re.compile(
    r"(^|[._])(id|type|object|role|status|model|p|format|obfuscation|signature|embedding|fingerprint|tier)$"
    r"|(Id|Time|Version|Signature|finishReason|stopReason|finish_reason|stop_reason|redactedContent|encrypted_content)$"
    r"|(^|\.)(usage|usageMetadata|usage_breakdown|x_groq|billing)\."
    r"|(content|content_block|reasoning_details)\.data$"  # Encrypted reasoning, which is a signature.
)
"""The paths of bookkeeping, which the page says is under Bytes."""


def squeezed(text):
    return re.sub(r"\s", "", text)


def list_texts(value, path=""):
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict):
        for key, member in value.items():
            yield from list_texts(member, f"{path}.{key}")
    elif isinstance(value, list):
        for element in value:
            yield from list_texts(element, path)


def read_documents(body):
    """A body's JSON, read without Playhead."""
    if body.startswith(b"\0"):
        (frames := EventStreamBuffer()).add_data(body)
        return [json.loads(frame.payload) for frame in frames]
    if body.lstrip().startswith((b"{", b"[")):
        return json.loads(body)
    return [json.loads(line[5:]) for line in body.splitlines() if re.match(rb"data: ?\{", line)]


def read_page(gateway, id):
    """All the text that a record's page shows or offers, and the bytes of its media."""
    view = gateway.get(f"/api/records/{id}/view").json
    waiting, texts, media = [view, gateway.get(f"/api/records/{id}/messages").json], [], []
    while waiting:
        for path, text in list_texts(waiting.pop()):
            if path.endswith(".next"):
                waiting.append(gateway.get(text).json)
            elif path.endswith(".media.href"):
                media.append(gateway.get(text).body)
            elif not path.startswith(".record.") or path.endswith((".error_message", ".error_code", ".user")):
                texts.append(text)
    return squeezed("\0".join(texts)), media


def is_on_page(text, page, media):
    spellings = (text, json.dumps(text, ensure_ascii=False)[1:-1], json.dumps(text)[1:-1])
    # A text of several stretches is found by its start and its end.
    ends = [(each[:200], each[-200:]) for each in map(squeezed, spellings)]
    if any(start in page and end in page for start, end in ends):
        return True
    if re.search("</?think>", text):
        return all(is_on_page(piece, page, media) for piece in re.split("</?think>", text))
    data = text.rpartition(";base64,")[2].replace("-", "+").replace("_", "/").rstrip("=")
    return any(data == base64.b64encode(each).decode().rstrip("=") for each in media)


def list_real_exchanges():
    for real in real_traffic():
        bodies = real["request_body"].encode(), real["response_body"].encode()
        yield exchange(*bodies, api=real["api"], path=real["path"], status=real["status"])
    for file in needs(sorted(SHARED.glob("traffic/bedrock/*.yaml")), "../shared/traffic/bedrock"):
        for call in yaml.safe_load(file.read_bytes())["interactions"]:
            request, reply = call["request"], call["response"]
            body = reply.get("parsed_body") or reply["body"]["string"]
            bodies = request["body"].encode(), body.encode() if isinstance(body, str) else body
            path, status = urlsplit(request["uri"]).path, reply["status"]["code"]
            yield exchange(*bodies, api="bedrock-converse", path=path, status=status)


def list_missing(gateway, call):
    page, media = read_page(gateway, call.id)
    texts = dict.fromkeys(list_texts([read_documents(call.request), read_documents(call.response)]))
    return [
        (call.api, path, text[:60])
        for path, text in texts
        if not NAMED_IN_THE_NOTE.search(path) and not is_on_page(text, page, media)
    ]


@pytest.mark.slow
def test_each_text_of_real_traffic_is_on_the_page_or_named_in_its_note(project, gateway):
    calls = list(list_real_exchanges())
    spool(*calls)
    project.ls()
    assert {each[:2]: each[2] for call in calls for each in list_missing(gateway, call)} == {}


def with_arguments(value):
    return json.dumps(value).replace('"ARGUMENTS"', ARGUMENTS).encode()


def anthropic_events(*pieces):
    block = {"type": "tool_use", "id": "t", "name": "pay", "input": {}}
    yield {"type": "message_start", "message": {"id": "m", "content": []}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    for piece in pieces:
        yield {"type": "content_block_delta", "index": 0, "delta": {"type": "input_json_delta", "partial_json": piece}}


def chat_call(arguments, index=0, name="pay"):
    return chat_chunk({"tool_calls": [{"index": index, "function": {"name": name, "arguments": arguments}}]})


def converse_events():
    yield "contentBlockStart", {"contentBlockIndex": 0, "start": {"toolUse": {"name": "pay", "toolUseId": "t"}}}
    for piece in PIECES:
        yield "contentBlockDelta", {"contentBlockIndex": 0, "delta": {"toolUse": {"input": piece}}}


def stream_step(step, *deltas, index=0):
    yield event({"event_type": "step.start", "index": index, "step": step})
    yield from (event({"event_type": "step.delta", "index": index, "delta": delta}) for delta in deltas)


INTERACTION_CALL = {"type": "function_call", "id": "t", "name": "pay", "arguments": {}}
GEMINI_CALL = {"role": "model", "parts": [{"functionCall": {"name": "pay", "args": "ARGUMENTS"}}]}
TOOL_REPLIES = [
    ("openai-chat", b"".join(map(chat_call, PIECES))),
    ("openai-responses", {"output": [{"type": "function_call", "name": "pay", "arguments": ARGUMENTS}]}),
    ("anthropic-messages", with_arguments({"content": [{"type": "tool_use", "name": "pay", "input": "ARGUMENTS"}]})),
    ("anthropic-messages", b"".join(map(typed_event, anthropic_events(*PIECES)))),
    ("bedrock-invoke", b"".join(map(write_chunk_frame, anthropic_events(*PIECES)))),
    ("bedrock-converse", b"".join(write_event_frame(*each) for each in converse_events())),
    ("gemini-interactions", with_arguments({"steps": [INTERACTION_CALL | {"arguments": "ARGUMENTS"}]})),
    (
        "gemini-interactions",
        b"".join(stream_step(INTERACTION_CALL, *({"type": "arguments_delta", "arguments": each} for each in PIECES))),
    ),
    ("gemini", event(with_arguments({"candidates": [{"content": GEMINI_CALL}]}).decode())),
]


def view_each(project, gateway, *calls):
    ids = spool(*calls)
    project.ls()
    return [gateway.get(f"/api/records/{id}/view").json for id in ids]


def texts_of(message):
    return [squeezed(part["content"]["text"]) for part in message["parts"]]


def test_a_tools_arguments_keep_their_spelling_in_every_api(project, gateway):
    views = view_each(project, gateway, *(exchange(response=reply, api=api) for api, reply in TOOL_REPLIES))
    assert [texts_of(view["answer"]) for view in views] == [[squeezed(ARGUMENTS)]] * len(views)
    step = gateway.get(f"/api/thread/steps?ref=thread:{views[0]['record']['id']}").json[0]
    assert texts_of(step["calls"][0]["call"]) == [squeezed(ARGUMENTS)]


@pytest.mark.slow
def test_the_page_and_the_workbench_show_arguments_as_they_were_sent(project, gateway, page):
    (view,) = view_each(project, gateway, exchange(response=chat_call(ARGUMENTS) + chat_call("", 1, "look")))
    page.goto(f"{gateway.url}/records/{view['record']['id']}")
    assert squeezed(page.locator(".answer pre").inner_text()) == squeezed(ARGUMENTS)
    expect(page.locator(".answer")).to_contain_text("No arguments were sent.")
    page.get_by_role("link", name="Replay", exact=True).click()
    assert squeezed(ARGUMENTS) in squeezed(page.get_by_label("Recorded answer").inner_text())
    page.go_back()
    page.get_by_role("button", name="Share").click()
    page.get_by_role("dialog").wait_for()
    page.go_forward()
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_equal_values_keep_their_own_spellings_and_no_arguments_are_not_an_empty_object(project, gateway):
    calls = chat_call('{"a": 1.10}') + chat_call('{"a": 1.1}', 1) + chat_call("", 2)
    begun = b"".join(map(typed_event, anthropic_events()))
    views = view_each(project, gateway, exchange(response=calls), exchange(response=begun, api="anthropic-messages"))
    assert [texts_of(view["answer"]) for view in views] == [['{"a":1.10}', '{"a":1.1}', ""], [""]]


def test_a_requests_history_parameters_and_tools_keep_their_spelling(project, gateway):
    result = {"role": "user", "parts": [{"functionResponse": {"name": "pay", "response": "ARGUMENTS"}}]}
    tools = [{"functionDeclarations": [{"name": "pay", "parameters": "ARGUMENTS"}]}, {"googleSearch": {}}]
    body = with_arguments({"contents": [GEMINI_CALL, result], "tools": tools, "generationConfig": {"topP": 0.5}})
    (view,) = view_each(project, gateway, exchange(body.replace(b"0.5", b"0.50"), gemini_reply("Hi"), api="gemini"))
    assert [texts_of(message)[-1] for message in view["opening"]] == [squeezed(ARGUMENTS)] * 2
    assert "0.50" in view["values"]["params"]["text"]
    assert squeezed(ARGUMENTS) + '},{"googleSearch":{}}' in squeezed(view["values"]["tools"]["text"])


def test_further_choices_and_unknown_fields_of_a_stream_are_put_together(project, gateway):
    chunks = [chat_chunk({"content": word, "aside": word.upper()}, index=at) for word in ("a ", "b") for at in (0, 1)]
    candidates = [{"index": at, "content": {"parts": [{"text": text}]}} for at, text in enumerate(["One", "Two"])]
    calls = exchange(response=b"".join([*chunks, DONE])), exchange(response={"candidates": candidates}, api="gemini")
    chat, gemini = view_each(project, gateway, *calls)
    assert [texts_of(choice) for view in (chat, gemini) for choice in view["choices"]] == [["ab"], ["Two"]]
    rest = {part["name"]: part["content"]["text"] for part in chat["rest_of_reply"]["parts"]}
    assert rest == {"choices[0].delta.aside": "A B", "choices[1].delta.aside": "A B"}


def test_searches_and_citations_are_read_from_interactions_and_bedrock(project, gateway):
    source = {"title": "Policy", "url": "https://example.com/policy"}
    search = {"type": "google_search_call", "id": "s", "arguments": {"queries": ["refunds"]}}
    text, notes = {"type": "text", "text": "30 days"}, {"annotations": [{"type": "url_citation", **source}]}
    steps = [search, {"type": "model_output", "content": [text | notes]}]
    stream = [
        *stream_step(search),
        *stream_step({"type": "model_output"}, text, {"type": "text_annotation_delta"} | notes, index=1),
    ]
    citation = {"title": "Policy", "location": {"web": {"url": source["url"]}}, "sourceContent": [{"text": "A month"}]}
    block = {"citationsContent": {"content": [{"text": "30 days"}], "citations": [citation]}}
    deltas = [{"contentBlockIndex": 0, "delta": delta} for delta in ({"citation": citation}, {"text": "30 days"})]
    asked = {"model": "m", "input": [{"type": "user_input", "content": [{"type": "text", "text": "How long?"}]}]}
    calls = [
        exchange(asked, {"id": "a", "status": "completed", "steps": steps}, api="gemini-interactions"),
        exchange(asked, b"".join(stream), api="gemini-interactions"),
        exchange(response={"output": {"message": {"content": [block]}}}, api="bedrock-converse"),
        exchange(
            response=b"".join(write_event_frame("contentBlockDelta", each) for each in deltas), api="bedrock-converse"
        ),
    ]
    views = view_each(project, gateway, *calls)
    searched, quoted = {"queries": ["refunds"], "citations": [source]}, {"citations": [source | {"quote": "A month"}]}
    assert [view["sources"] for view in views] == [searched, searched, quoted, quoted]
    assert [each for call in calls for each in list_missing(gateway, call)] == []


def test_a_plain_call_has_no_remainder(project, gateway):
    (view,) = view_each(project, gateway, exchange())
    assert (view["rest_of_request"]["parts"], view["rest_of_reply"]["parts"], view["sources"]) == ([], [], {})


def cited_call():
    citation = {"url": "https://example.com/refunds", "title": "Refund policy", "cited_text": "Within 30 days."}
    blocks = [
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "refund window"}},
        {"type": "text", "text": "You have "},
        {"type": "text", "text": "30 days", "citations": [citation, {"url": "javascript:void 0", "title": "Odd"}]},
        {"type": "text", "text": " to ask."},
    ]
    return exchange(response=anthropic_reply("") | {"content": blocks}, api="anthropic-messages")


@pytest.mark.slow
def test_the_page_shows_sources_names_choices_and_generated_images(project, gateway, page):
    named = {"model": "m", "messages": [{"role": "user", "name": "auditor", "content": "Hi"}]}
    many = chat_reply("") | {"choices": [{"message": {"content": f"Answer {n}"}} for n in range(1, 7)]}
    drawn = responses_reply("") | {"output": [{"type": "image_generation_call", "result": PNG}]}
    ids = spool(cited_call(), exchange(named, many), exchange(response=drawn, api="openai-responses"))
    project.ls()

    page.goto(f"{gateway.url}/records/{ids[0]}")
    expect(page.locator(".message.answer .prose")).to_have_text(["You have 30 days to ask."])
    expect(page.locator(".sources li")).to_contain_text(["refund window", "Within 30 days.", "Odd"])
    expect(page.locator(".sources a")).to_have_attribute("href", "https://example.com/refunds")
    page.get_by_text("Also in the reply: citations").click()
    expect(page.locator(".remainder")).to_contain_text("content[2].citations")

    page.goto(f"{gateway.url}/records/{ids[1]}")
    expect(page.locator(".message.user")).to_contain_text("auditor")
    for number in (5, 6):
        page.get_by_role("button", name=f"Show choice {number} of 6").click()
    expect(page.locator(".message.choice .parts")).to_have_text([f"Answer {n}" for n in range(2, 7)])

    page.goto(f"{gateway.url}/records/{ids[2]}")
    assert page.locator(".answer img").evaluate("image => image.decode().then(() => image.naturalWidth)") == 1
    page.get_by_text("image_generation_call").click()
    expect(page.locator(".answer pre")).to_contain_text("(image 1, shown below)")


@pytest.mark.slow
def test_the_top_of_the_page_gives_all_that_the_provider_said_of_a_failure(project, provider, gateway, page):
    project.configure('[routes.smart]\ntargets = ["openai/busy", "openai/big"]\n')
    error = {"error": {"code": 429, "message": "Provider returned error", "metadata": {"raw": "Slow down upstream"}}}
    provider.answer = lambda request: request.reply(
        *((error, 429, {"retry-after": "17"}) if request.json["model"] == "busy" else (chat_reply("Hi"),))
    )
    limited, routed = (gateway.call(question(model=model)).id for model in ("busy", "smart"))
    filtered = {"candidates": [{"finishReason": "SAFETY", "finishMessage": "It names a weapon."}]}
    (stopped,) = spool(exchange(response=filtered, api="gemini"))
    project.ls()
    for id, said in [
        (limited, "Slow down upstream.*wait 17.0s"),
        (routed, r"failed over. After openai/busy \(429.*openai/big answered"),
        (stopped, r"filtered or refused this answer \(SAFETY\).*It names a weapon"),
    ]:
        page.goto(f"{gateway.url}/records/{id}")
        expect(page.locator(".record > .notice").first).to_contain_text(re.compile(said))


def test_promoting_again_names_the_checks_that_it_drops(project, gateway):
    gateway.call(question())
    project.json("promote", "last", "--check", "contains:Hello", "--check", "not:contains:sorry")
    (warning,) = project.json("promote", "last", "--check", "contains:Hello")["warnings"]
    assert "no longer checks 'not:contains:sorry'" in warning
    assert gateway.get("/api/promoted?ref=last").json["checks"] == ["contains:Hello"]
    assert gateway.get("/api/promoted?ref=last&folder=other").json is None


@pytest.mark.slow
def test_promote_and_share_show_what_they_will_do_first(project, gateway, page):
    id = gateway.call(question(seed=9007199254740993)).id
    gateway.call({"folder": "kept", "checks": ["contains:Hello"]}, f"/api/records/{id}/promote")
    page.goto(f"{gateway.url}/records/{id}")
    page.get_by_role("button", name="Promote").click()
    page.get_by_label("Subfolder").fill("kept")
    page.get_by_label("Checks").fill("not:contains:sorry")
    page.get_by_role("button", name="Write fixture").click()
    expect(page.get_by_label("Checks")).to_have_value("contains:Hello\nnot:contains:sorry")
    assert gateway.get(f"/api/promoted?ref={id}&folder=kept").json["checks"] == ["contains:Hello"]
    page.get_by_role("button", name="Write fixture").click()
    page.get_by_role("dialog", name="Fixture written").get_by_role("button", name="Close").click()
    assert len(gateway.get(f"/api/promoted?ref={id}&folder=kept").json["checks"]) == 2

    page.get_by_role("button", name="Share").click()
    shown = page.get_by_role("region", name="The file").text_content()
    with page.expect_download() as download:
        page.get_by_role("dialog").get_by_role("link", name="Download").click()
    assert "message_shapes" in shown
    assert download.value.path().read_text(encoding="utf-8") == shown
    page.evaluate("() => { navigator.clipboard.writeText = () => Promise.reject(new DOMException('Denied')) }")
    page.get_by_role("button", name="Copy", exact=True).click()
    expect(page.get_by_role("dialog", name="Shareable fixture").get_by_role("textbox")).to_have_value(shown)

    page.goto(f"{gateway.url}/reference#get_record")
    page.locator("#get_record").get_by_role("button", name="Send").click()
    expect(page.locator("#get_record")).to_contain_text('"seed": 9007199254740993')
