"""What callers ask: conversations in each API that grow, as an agent's do, by resending their history."""

import json
import re

from campaign.ledger import Call

from support import replies

_WORDS = ("refund ", "order ", "한글 ", "naïve ", "\N{PARTY POPPER}", "\x00", "\n", '"quoted" ', "data: [DONE]")
_RESPONSE_ID, _ANY_ID = re.compile(b'"resp_1"'), re.compile(b'"(chat-1|msg_1|r1)"')
_APIS = {
    "/v1/chat/completions": ("messages", replies.chat_reply, replies.chat_stream),
    "/v1/responses": ("input", replies.responses_reply, replies.responses_stream),
    "/v1/messages": ("messages", replies.anthropic_reply, replies.anthropic_stream),
    "/v1beta/models/m:generateContent": ("contents", replies.gemini_reply, replies.gemini_stream),
}


def conversations(caller, random):
    """Calls without end, each with a name of its own."""
    number = 0
    while True:
        path, history, earlier, is_labelled = random.choice(list(_APIS)), [], (), random.random() < 0.5
        for left in reversed(range(random.choice((1, 1, 3, 12)))):
            number += 1
            name, words = f"{caller}-{number}", random.choices(_WORDS, k=random.randint(1, 8))
            tool_output = random.randbytes(random.choice((0, 0, 200, 4000))).hex(" ", 4)
            history.append(("user", f"Question {name} {tool_output}"))
            is_distinct = random.random() < 0.7
            words += [f"for {name}"] * is_distinct
            call = call_of(name, path, history, words, stream=random.random() < 0.5)
            call.earlier, call.is_labelled, call.is_distinct = earlier, is_labelled, is_distinct
            call.is_last = not left
            yield call
            earlier += (call,)
            history.append(("assistant", "".join(words)))


def call_of(name, path, history, words, *, stream):
    key, script = _APIS[path][0], write_reply(name, path, words, stream=stream)
    if key == "contents":
        turns = [{"role": role.replace("assistant", "model"), "parts": [{"text": text}]} for role, text in history]
        body = {key: turns}
        path = path.replace("generateContent", "streamGenerateContent?alt=sse") if stream else path
    else:
        body = {"model": "m", key: [{"role": role, "content": text} for role, text in history], "stream": stream}
    request = json.dumps(body, ensure_ascii=False).encode()
    return Call(name, path, request, script, stream, response_id=f"resp_{name}")


def write_reply(name, path, words, *, stream):
    """The parts of a reply whose ids are its own."""
    _, reply, events = _APIS[path.replace("streamGenerateContent?alt=sse", "generateContent")]
    script = events(*words) if stream else [json.dumps(reply("".join(words))).encode()]
    own = _RESPONSE_ID if path == "/v1/responses" else _ANY_ID
    return [own.sub(f'"resp_{name}"'.encode(), part).replace(b"msg_1", f"msg_{name}".encode()) for part in script]
