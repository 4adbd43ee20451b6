"""No string that a caller, a provider or the settings control reaches a shared fixture."""

import itertools
import json
import random

import pytest

import playhead

from support import replies

MARKER = "zqmarker7"
SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}}
FUNCTION = {"name": "lookup", "description": "Finds", "parameters": SCHEMA}
CALL = {"name": "lookup", "arguments": '{"order": "41"}'}

CHAT = replies.question(
    model="gpt-4o", system="Be kind", user="ann", tools=[{"type": "function", "function": FUNCTION}]
)
CHAT["messages"] += [
    {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": CALL}]},
    {"role": "tool", "tool_call_id": "c", "content": [{"type": "image_url", "image_url": {"url": "data:,a"}}]},
]
RESPONSES = {
    "model": "gpt-4o",
    "instructions": "Be kind",
    "input": [{"role": "user", "content": "Hi"}, {"type": "function_call", "call_id": "c", **CALL}],
    "tools": [{"type": "function", **FUNCTION}, {"type": "web_search"}],
    "max_output_tokens": "50",
}
ANTHROPIC = replies.question(model="claude-haiku-4-5", tools=[{"name": "lookup", "input_schema": SCHEMA}])
ANTHROPIC |= {"system": [{"type": "text", "text": "Be kind"}], "metadata": {"user_id": "ann"}}
GEMINI = {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}], "tools": [{"functionDeclarations": [FUNCTION]}]}
TOOL_USE = {"content": [{"type": "tool_use", "id": "c", "name": "lookup", "input": {"order": "41"}}]}
ERROR = {"error": {"code": "rate_limit_exceeded", "type": "tokens", "status": "INTERNAL", "message": "No"}}
ERROR["error"]["details"] = [{"retryDelay": "3s"}]

APIS = {
    "chat": (
        "/chat/completions",
        CHAT,
        replies.chat_reply("Hi", tools=[("lookup", {"order": "41"})]) | {"service_tier": "flex"},
        replies.chat_stream("Hi"),
    ),
    "responses": ("/responses", RESPONSES, replies.responses_reply("Hi"), replies.responses_stream("Hi")[-3:]),
    "embeddings": ("/embeddings", {"model": "gpt-4o", "input": ["Hi"]}, replies.embeddings_reply([1.0]), []),
    "anthropic": ("/messages", ANTHROPIC, replies.anthropic_reply("Hi") | TOOL_USE, replies.anthropic_stream("Hi")),
    "gemini": ("/models/{model}:{verb}", GEMINI, replies.gemini_reply("Hi"), replies.gemini_stream("Hi")),
}
SENT = dict.fromkeys(["authorization", "cookie", "idempotency-key", "traceparent", "openai-organization"], "a")
SENT |= {f"x-playhead-{label}": "a" for label in ("scenario", "session", "user", "release", "tags")}
SENT |= {"user-agent": "OpenAI/Python 3.76.1", "x-stainless-retry-count": "0"}
RECEIVED = {"retry-after": "1", "retry-after-ms": "1", "set-cookie": "a", "server": "a", "openai-model": "gpt-4o"}

SETTINGS = """
[providers.MARKER]
api = "openai"
base_url = "UPSTREAM/MARKER"
account_group = "MARKER"
[routes.MARKER]
targets = ["MARKER/gpt-4o-MARKER"]
[[prices]]
model = "gpt-4o-MARKER"
provider = "MARKER"
account_group = "MARKER"
service_tier = "MARKER"
source = "https://example.com/prices#MARKER"
input = 1
""".replace("MARKER", MARKER)


def marked(text, chance):
    return chance.choice([MARKER, text + MARKER, f"{text}-{MARKER}", f"{MARKER}.{text}"])


def plantings(value, chance):
    """The value again for each string in it, keys too, with the marker in that one."""
    if isinstance(value, str):
        yield marked(value, chance)
    elif isinstance(value, list):
        for at, item in enumerate(value):
            yield from ([*value[:at], each, *value[at + 1 :]] for each in plantings(item, chance))
    elif isinstance(value, dict):
        for key, item in value.items():
            yield {marked(key, chance) if name == key else name: kept for name, kept in value.items()}
            yield from (value | {key: each} for each in plantings(item, chance))


def events_of(chunks):
    return [json.loads(chunk.partition(b"data: ")[2]) for chunk in chunks if chunk != replies.DONE]


@pytest.fixture
def marked_gateway(project, provider):
    project.configure(SETTINGS.replace("UPSTREAM", provider.url))
    with project.gateway() as gateway:
        yield gateway


@pytest.mark.slow_after_first
@pytest.mark.parametrize("api", APIS)
def test_a_marker_in_any_string_of_a_call_is_never_shared(marked_gateway, provider, api):
    chance, (path, request, whole, chunks), ids = random.Random(api), APIS[api], []
    requests = list(plantings(request, chance))
    answers = [(each, 200) for each in plantings(whole, chance)] + [(each, 429) for each in plantings(ERROR, chance)]
    answers += [(each, 200) for each in plantings(events_of(chunks), chance)]
    answers += [([each], 200) for each in plantings(ERROR, chance)]
    for asked, (answer, status) in itertools.islice(
        zip(itertools.cycle(requests), itertools.cycle(answers)), max(len(requests), len(answers))
    ):
        sent, received = ({name: marked(text, chance) for name, text in each.items()} for each in (SENT, RECEIVED))
        if stream := isinstance(answer, list):
            provider.streams(list(map(replies.event, answer)), received | {MARKER: "a"})
        else:
            provider.replies(answer, status, received | {MARKER: "a"})
        verb = "streamGenerateContent" if stream else "generateContent"
        ending = path.format(model=marked("gemini-2.5-flash", chance), verb=verb)
        url = f"/p/{MARKER}/deployments/{MARKER}{ending}?{MARKER}={MARKER}"
        ids.append(marked_gateway.call(asked | {"stream": stream}, url, sent | {MARKER: "a"}).id)
    with playhead.open_store() as store:
        fixtures = [playhead.share(id, store=store) for id in ids]
    assert {each.outcome for each in fixtures} >= {"ok", "error"}
    assert [each for each in fixtures if MARKER in repr(each).lower()] == []


def test_a_marker_in_the_names_of_settings_and_prompts_is_never_shared(project, marked_gateway, provider):
    project.write(f"prompts/{MARKER}.md", f"---\nversion: {MARKER}\n---\n{MARKER}")
    provider.replies(replies.chat_reply("Hi") | {"service_tier": MARKER})
    fixture = playhead.share(marked_gateway.call(replies.question(model=MARKER, playhead={"prompt": MARKER})).id)
    assert (fixture.route_policy, fixture.message_count, fixture.price_row.service_tier) == ("failover", 2, "tier_1")
    assert MARKER not in repr(fixture)
