"""A support model on loopback, in three APIs. It knows only what it is sent, so a fork changes what it says."""

import itertools
import json
import re

from support.replies import DONE, anthropic_reply, chat_chunk, chat_reply, responses_reply, typed_event

TASK = "How long do customers have to return a piece of furniture?"
PARAPHRASES = {"90 days": "three months", "30 days": "one month"}
DAYS = {"90 days": 90, "three months": 90, "30 days": 30, "one month": 30}


def decide(text, tools, parallel):
    """The next message, as its text and its calls. `text` is every string of the conversation."""
    order = next(iter(re.findall(r"\bA-\d+", text)), "unknown")
    periods = re.findall("|".join(DAYS), text)
    # Of several periods it believes the longest.
    period = max(periods, key=DAYS.get, default=None)
    delivered = "delivered on Monday" in text
    if "Screen the message" in text:
        return json.dumps({"on_topic": True}), []
    if "Summarise" in text:
        facts = ["It was delivered on Monday."] * delivered + [f"The return period is {period}."] * bool(period)
        return " ".join([f"The customer bought a desk as order {order}, and wants to send it back.", *facts]), []
    if handoffs := [name for name in tools if name.startswith("transfer_to_")]:
        return None, [(handoffs[0], {})]
    calls = []
    if "look_up_order" in tools and not delivered:
        calls.append(("look_up_order", {"order": order}))
    if not period and not re.search("Shipping is free|says nothing", text):
        calls += [("search_policy", {"query": "furniture returns"})] * ("search_policy" in tools)
        calls += [("ask_expert", {"input": TASK})] * ("ask_expert" in tools)
    if calls:
        return None, calls if parallel else calls[:1]
    if "You are the policy expert" in text:
        if not period:
            return "The policy says nothing about that.", []
        return f"Customers have {PARAPHRASES.get(period, period)} to send a piece of furniture back.", []
    answer = f"You can return order {order} within {period}." if period else "I do not know the return period."
    if "final_result" in tools:
        return None, [("final_result", {"answer": answer, "days": DAYS.get(period, 0)})]
    return answer, []


def strings(value):
    if isinstance(value, dict | list):
        return " ".join(map(strings, value.values() if isinstance(value, dict) else value))
    return value if isinstance(value, str) else ""


class Model:
    """A provider's `answer`. Like OpenAI, it keeps each response for `previous_response_id`."""

    def __init__(self):
        self.numbers, self.kept = itertools.count(1), {}

    def __call__(self, request):
        body, number = request.json, f"{next(self.numbers):024d}"
        history = strings([body.get("messages"), body.get("input")])
        if previous := body.get("previous_response_id"):
            if previous not in self.kept:
                return request.reply({"error": {"message": f"Previous response '{previous}' not found."}}, 400)
            history = f"{self.kept[previous]} {history}"
        tools = [tool.get("function", tool)["name"] for tool in body.get("tools") or ()]
        instructions = strings([body.get("system"), body.get("instructions")])
        text, calls = decide(f"{instructions} {history}", tools, body.get("parallel_tool_calls") is not False)
        self.kept[f"resp_{number}"] = f"{history} {text or ''}"
        write = {"completions": chat, "responses": responses, "messages": anthropic}
        api = request.path.partition("?")[0].rpartition("/")[2]
        calls = [(f"{number}{index}", *call) for index, call in enumerate(calls)]
        whole, chunks = write[api](body, number, text, calls)
        return request.stream(chunks) if body.get("stream") else request.reply(whole)


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def chat(body, number, text, calls):
    head = {"id": f"chatcmpl-{number}", "model": body["model"]}
    whole = chat_reply(text, tools=[call[1:] for call in calls]) | head
    [choice] = whole["choices"]
    deltas = [{"role": "assistant"}, *({"content": half} for half in (halves(text) if text else ()))]
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        call["id"] = f"call_{calls[index][0]}"
        deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
        for half in halves(call["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
    last = chat_chunk(finish=choice["finish_reason"], usage=whole["usage"], **head)
    return whole, [*(chat_chunk(delta, **head) for delta in deltas), last, DONE]


def responses(body, number, text, calls):
    whole = responses_reply(text, model=body["model"])
    whole |= {"id": f"resp_{number}", "previous_response_id": body.get("previous_response_id")}
    whole["usage"] |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    whole["output"] = [
        {"type": "function_call", "id": f"fc_{key}", "call_id": f"call_{key}", "name": name, "status": "completed"}
        | {"arguments": json.dumps(arguments)}
        for key, name, arguments in calls
    ] or [whole["output"][0] | {"id": f"msg_{number}"}]
    events = [("created", {"response": whole | {"status": "in_progress", "output": [], "usage": None}})]
    for index, item in enumerate(whole["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        empty = {"arguments": ""} if calls else {"content": []}
        events.append(("output_item.added", {"output_index": index, "item": item | empty}))
        if calls:
            events += [("function_call_arguments.delta", at | {"delta": half}) for half in halves(item["arguments"])]
        else:
            at["content_index"] = 0
            events.append(("content_part.added", at | {"part": item["content"][0] | {"text": ""}}))
            events += [("output_text.delta", at | {"delta": half, "logprobs": []}) for half in halves(text)]
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append(("completed", {"response": whole}))
    return whole, [
        typed_event({"type": f"response.{name}", "sequence_number": n} | data) for n, (name, data) in enumerate(events)
    ]


def anthropic(body, number, text, calls):
    whole = anthropic_reply(text, model=body["model"], stop="tool_use" if calls else "end_turn")
    whole["id"] = f"msg_{number}"
    if calls:
        whole["content"] = [
            {"type": "tool_use", "id": f"toolu_{key}", "name": name, "input": arguments}
            for key, name, arguments in calls
        ]
    events = [{"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}]
    for index, block in enumerate(whole["content"]):
        if calls:
            empty = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves(json.dumps(block["input"]))]
        else:
            empty, deltas = block | {"text": ""}, [{"type": "text_delta", "text": half} for half in halves(text)]
        events.append({"type": "content_block_start", "index": index, "content_block": empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    stop = {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, "usage": {"output_tokens": 10}}
    return whole, [typed_event(data) for data in [*events, stop, {"type": "message_stop"}]]
