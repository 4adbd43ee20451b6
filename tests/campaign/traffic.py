"""What callers ask: conversations in each API that grow, as an agent's do, by resending their history."""

import json

from campaign.ledger import Call

from support import replies

_WORDS = ("refund ", "order ", "한글 ", "naïve ", "\N{PARTY POPPER}", "\x00", "\n", '"quoted" ', "data: [DONE]")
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
        path, history = random.choice(list(_APIS)), []
        for _ in range(random.choice((1, 1, 3, 12))):
            number += 1
            name, words = f"{caller}-{number}", random.choices(_WORDS, k=random.randint(1, 8))
            tool_output = random.randbytes(random.choice((0, 0, 200, 4000))).hex(" ", 4)
            history.append(("user", f"Question {name} {tool_output}"))
            yield call_of(name, path, history, words, stream=random.random() < 0.5)
            history.append(("assistant", "".join(words)))


def call_of(name, path, history, words, *, stream):
    key, reply, events = _APIS[path]
    if key == "contents":
        turns = [{"role": role.replace("assistant", "model"), "parts": [{"text": text}]} for role, text in history]
        body = {key: turns}
        path = path.replace("generateContent", "streamGenerateContent?alt=sse") if stream else path
    else:
        body = {"model": "m", key: [{"role": role, "content": text} for role, text in history], "stream": stream}
    script = events(*words) if stream else [json.dumps(reply("".join(words))).encode()]
    return Call(name, path, json.dumps(body, ensure_ascii=False).encode(), script, stream)
