"""Kinds of traffic, written as HAR files, which every release can import."""

import base64
import json
import random
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

Call = tuple[str, dict[str, Any], dict[str, Any]]
"""A path, a request and a reply."""

_LETTERS = random.Random(0)
WORDS = ["".join(_LETTERS.choices("etaoinshrdlucmfwyp", k=_LETTERS.randint(2, 9))) for _ in range(8000)]
SYSTEM = {"role": "system", "content": "Answer from the documents. Be brief."}
MODEL = "gpt-4o-mini"
HURRY, CURT = "Hurry up.", {"role": "assistant", "content": "No."}


def prose(chance: random.Random, size: int) -> str:
    """About `size` characters, in paragraphs of eight sentences."""
    sentences = [" ".join(chance.choices(WORDS, k=12)).capitalize() + "." for _ in range(max(size // 79, 1))]
    return "\n\n".join(" ".join(sentences[at : at + 8]) for at in range(0, len(sentences), 8))


def chat(number: int, messages: list[Any], said: dict[str, Any] | None = None) -> Call:
    message = said or {"role": "assistant", "content": f"Hello. Order {number} has left."}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    usage = {"prompt_tokens": 500, "completion_tokens": 20}
    reply = {"id": f"chat-{number}", "object": "chat.completion", "model": MODEL, "choices": [choice], "usage": usage}
    return "chat/completions", {"model": MODEL, "messages": messages}, reply


def response(number: int, said: str) -> dict[str, Any]:
    content = [{"type": "output_text", "text": said}]
    output = [{"type": "message", "id": f"msg_{number}", "role": "assistant", "content": content}]
    return {"id": f"resp_{number}", "object": "response", "status": "completed", "model": MODEL, "output": output}


def chats(chance: random.Random, count: int) -> Iterator[Call]:
    """Short calls of 50 scenarios. One in twenty is in a hurry, and gets no greeting."""
    systems = [{"role": "system", "content": prose(chance, 600)} for _ in range(50)]
    for number in range(count):
        hurries = number % 20 == 10
        question = {"role": "user", "content": prose(chance, 200) + f" {HURRY}" * hurries}
        yield chat(number, [chance.choice(systems), question], CURT if hurries else None)


def rag(chance: random.Random, count: int, size: int = 111_000) -> Iterator[Call]:
    """Calls that each hold other documents."""
    for number in range(count):
        question = f"Documents:\n{prose(chance, size)}\n\nQuestion: Where is order {number}?"
        yield chat(number, [SYSTEM, {"role": "user", "content": question}])


def rag_in_system(chance: random.Random, count: int) -> Iterator[Call]:
    """The same, with the documents in the system prompt."""
    for number in range(count):
        system = {"role": "system", "content": f"{SYSTEM['content']}\n\nDocuments:\n{prose(chance, 111_000)}"}
        yield chat(number, [system, {"role": "user", "content": f"Where is order {number}?"}])


def huge(chance: random.Random, count: int) -> Iterator[Call]:
    """One call, with 12.5 kB for each of `count`."""
    return rag(chance, 1, count * 12_500)


def agent(chance: random.Random, count: int) -> Iterator[Call]:
    """One run, which resends its history at each step."""
    messages: list[Any] = [SYSTEM, {"role": "user", "content": "Where is my order?"}]
    for number in range(count - 1):
        function = {"name": "look_up", "arguments": json.dumps({"page": number})}
        said = {"role": "assistant", "tool_calls": [{"id": f"call_{number}", "type": "function", "function": function}]}
        yield chat(number, messages, said)
        messages = [*messages, said, {"role": "tool", "tool_call_id": f"call_{number}", "content": prose(chance, 400)}]
    yield chat(count, messages)


def chain(chance: random.Random, count: int) -> Iterator[Call]:
    """One conversation, whose history the provider holds."""
    for number in range(count):
        earlier = {"previous_response_id": f"resp_{number - 1}"} if number else {}
        reply = response(number, f"Hello. {prose(chance, 100)}")
        yield "responses", {"model": MODEL, "input": prose(chance, 100), **earlier}, reply


def images(chance: random.Random, count: int) -> Iterator[Call]:
    """Calls that each hold an image of 100 kB."""
    for number in range(count):
        url = f"data:image/png;base64,{base64.b64encode(chance.randbytes(100_000)).decode()}"
        parts = [{"type": "text", "text": f"Is this order {number}?"}, {"type": "image_url", "image_url": {"url": url}}]
        yield chat(number, [SYSTEM, {"role": "user", "content": parts}])


WORKLOADS: dict[str, tuple[Callable[[random.Random, int], Iterator[Call]], int]] = {
    "chats": (chats, 5000),
    "short-rag": (partial(rag, size=11_000), 2000),
    "rag": (rag, 400),
    "rag-in-system": (rag_in_system, 400),
    "huge": (huge, 400),
    "agent": (agent, 200),
    "chain": (chain, 1000),
    "images": (images, 100),
}
"""How to make each kind of traffic, and its count at full size."""


def write_har(path: Path, name: str, scale: float, url: str) -> None:
    """Write a workload as calls to the provider at `url`, a second apart."""
    make, count = WORKLOADS[name]
    start, kind = datetime.now(UTC) - timedelta(hours=12), "application/json"
    headers = [{"name": "content-type", "value": kind}]
    entries = [
        {
            "startedDateTime": (start + timedelta(seconds=number)).isoformat(),
            "time": 500,
            "request": {
                "method": "POST",
                "url": f"{url}/{endpoint}",
                "headers": headers,
                "postData": {"mimeType": kind, "text": json.dumps(request)},
            },
            "response": {"status": 200, "headers": headers, "content": {"mimeType": kind, "text": json.dumps(reply)}},
        }
        for number, (endpoint, request, reply) in enumerate(make(random.Random(1), max(int(count * scale), 2)))
    ]
    path.write_text(json.dumps({"log": {"version": "1.2", "entries": entries}}), encoding="utf-8")
