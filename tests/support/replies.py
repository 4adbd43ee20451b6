"""Requests and replies in each API's shape."""

import json


def question(text="Hi", *, system=None, model="m", **more):
    messages = [{"role": "system", "content": system}] if system else []
    return {"model": model, "messages": [*messages, {"role": "user", "content": text}], **more}


def chat_reply(text, *, model="m", finish="stop", tools=(), usage=(20, 10)):
    """`tools` holds pairs of a name and its arguments."""
    message = {"role": "assistant", "content": text}
    if tools:
        message["tool_calls"] = [
            {"id": f"call_{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for n, (name, arguments) in enumerate(tools)
        ]
    reply = {"id": "chat-1", "object": "chat.completion", "created": 1, "model": model}
    reply["choices"] = [{"index": 0, "message": message, "finish_reason": "tool_calls" if tools else finish}]
    if usage:
        reply["usage"] = {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)}
    return reply


def event(data, name=None):
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    return ((f"event: {name}\n" if name else "") + f"data: {text}\n\n").encode()


def typed_event(data):
    return event(data, data["type"])


def chat_chunk(delta=None, finish=None, *, index=0, **more):
    choices = [{"index": index, "delta": delta or {}, "finish_reason": finish}]
    return event(
        {"id": "chat-1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices, **more}
    )


DONE = event("[DONE]")


def chat_stream(*words):
    usage = {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30}
    return [*(chat_chunk({"content": word}) for word in words), chat_chunk(finish="stop", usage=usage), DONE]


def responses_reply(text, *, model="m", status="completed"):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}
    usage = {"input_tokens": 20, "output_tokens": 10, "total_tokens": 30}
    reply = {"id": "resp_1", "object": "response", "created_at": 1, "model": model, "status": status}
    return reply | {"output": [item], "usage": usage}


def responses_stream(*words):
    whole = responses_reply("".join(words))
    item, at = whole["output"][0], {"output_index": 0, "content_index": 0, "item_id": "msg_1"}
    events = [
        {"type": "response.created", "response": whole | {"status": "in_progress", "output": [], "usage": None}},
        {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}},
        {"type": "response.content_part.added", **at, "part": item["content"][0] | {"text": ""}},
        *({"type": "response.output_text.delta", **at, "delta": word, "logprobs": []} for word in words),
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]
    return [typed_event(data | {"sequence_number": number}) for number, data in enumerate(events)]


def anthropic_reply(text, *, model="m", stop="end_turn"):
    reply = {"id": "msg_1", "type": "message", "role": "assistant", "model": model, "stop_reason": stop}
    return reply | {"content": [{"type": "text", "text": text}], "usage": {"input_tokens": 20, "output_tokens": 10}}


def anthropic_stream(*words):
    start = anthropic_reply("", stop=None) | {"content": [], "usage": {"input_tokens": 20, "output_tokens": 1}}
    events = [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": w}} for w in words),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 10}},
        {"type": "message_stop"},
    ]
    return [typed_event(data) for data in events]


def gemini_reply(text, *, model="m", finish="STOP"):
    candidate = {"content": {"role": "model", "parts": [{"text": text}]}} | ({"finishReason": finish} if finish else {})
    usage = {"promptTokenCount": 20, "candidatesTokenCount": 10, "totalTokenCount": 30}
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model, "responseId": "r1"}


def gemini_stream(*words):
    return [event(gemini_reply(word, finish="STOP" if n == len(words) else None)) for n, word in enumerate(words, 1)]


def embeddings_reply(*vectors, model="m"):
    data = [{"object": "embedding", "index": n, "embedding": vector} for n, vector in enumerate(vectors)]
    return {"object": "list", "model": model, "data": data, "usage": {"prompt_tokens": 4, "total_tokens": 4}}
