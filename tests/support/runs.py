"""Made-up runs of agents, written in any wire API, which know the links that they should be given."""

import json

from playhead.exchange import Labels

from support.replies import anthropic_reply, chat_reply, gemini_reply, responses_reply
from support.spooling import exchange

APIS = ("openai-chat", "openai-responses", "anthropic-messages", "gemini", "bedrock-converse")
OPENING = "How long do I have to return my desk?"


class Run:
    """A history is a list of turns: ("user", text), ("said", text), ("call", id, name, arguments) and
    ("result", id, name, text). `links` has the parent and the kind that each call should get."""

    def __init__(self, chance, api="openai-chat", start=0.0, user=None, **fields):
        self.chance, self.api, self.now, self.fields = chance, api, 1_790_000_000 + start, fields
        self.labels, self.calls, self.links = Labels(user=user), [], {}

    def unique(self, prefix=""):
        return f"{prefix}{self.chance.getrandbits(96):024x}"

    def tool_call(self, name, **arguments):
        return ("call", self.unique("call_"), name, arguments)

    def ask(self, history, answer, parent=None, kind="continues", *, system="You handle returns.", **more):
        """Record a call, and give its id. With no answer it fails."""
        took, id = self.chance.uniform(0.3, 2), self.unique()
        request, reply = _WRITERS[self.api](f"{system} It is {self.now:.0f}.", history, answer or ("said", ""))
        reply["responseId" if self.api == "gemini" else "id"] = f"resp_{id}"
        if "retry_of" in more:
            request = json.loads(more.pop("retry_of").request)
        path = {"gemini": "/v1beta/models/m:generateContent"}.get(self.api, "/")
        fields = {"id": id, "api": self.api, "path": path, "labels": self.labels, "status": 200 if answer else 503}
        fields |= {"started_us": int(self.now * 1e6), "latency_us": int(took * 1e6)} | self.fields
        self.calls.append(exchange(request | more, reply if answer else {"error": {"message": "Busy"}}, **fields))
        self.links[id] = (parent, kind if parent else "starts")
        self.now += took + self.chance.uniform(0.01, 0.5)
        return id

    def play(self, moves):
        """Open as every run does, make these moves, and answer. Gives the id of the last call."""
        history, last = [("user", OPENING)], None
        for move in moves:
            history, last = getattr(self, move)(history, last)
        return self.ask(history, ("said", "You have thirty days."), last)

    def tool(self, history, last):
        call = self.tool_call("look_up", page=len(history))
        return [*history, call, ("result", *call[1:3], self.unique("Page "))], self.ask(history, call, last)

    def turn(self, history, last):
        said = ("said", self.unique("That depends on the order, as I read it: "))
        return [*history, said, ("user", "Go on.")], self.ask(history, said, last)

    def trim(self, history, last):
        history, last = self.turn(history, last)
        return history[-2:], last

    def retry(self, history, last):
        history, last = self.turn(history, last)
        failed, call = self.ask(history, None, last), self.tool_call("look_up", page=0)
        last = self.ask(history, call, failed, "retry", retry_of=self.calls[-1])
        return [*history, call, ("result", *call[1:3], self.unique("Page "))], last

    def regenerate(self, history, last):
        history, last = self.turn(history, last)
        first = self.ask(history, ("said", self.unique("No. ")), last)
        said = ("said", self.unique("On second thoughts, it depends on this: "))
        return [*history, said, ("user", "Why?")], self.ask(history, said, first, "regenerates")

    def subagent(self, history, last):
        task, found = self.unique("Find the policy for "), self.unique("The policy allows thirty days for ")
        call, inner = self.tool_call("research", task=task), self.tool_call("search", words="policy")
        caller = self.ask(history, call, last)
        first = self.ask([("user", task)], inner, caller, "subagent", system="You research.")
        turns = [("user", task), inner, ("result", *inner[1:3], "30 days")]
        self.ask(turns, ("said", found), first, system="You research.")
        return [*history, call, ("result", *call[1:3], found)], caller

    def summary(self, history, last):
        history, last = self.turn(history, last)
        text = self.unique("The customer wants to send back a desk, which came as order ")
        asked = [*history[:-1], ("user", "Summarise this conversation.")]
        summariser = self.ask(asked, ("said", text), last, "summary", system="You keep notes.")
        lead = self.chance.choice(("", "So far: ", "Summary of the conversation:\n\n"))
        return self.turn([("user", lead + text)], summariser)


def _chat(system, history, answer):
    def write(turn):
        match turn:
            case ("call", id, name, arguments):
                call = {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
                return {"role": "assistant", "content": None, "tool_calls": [call]}
            case ("result", id, _, text):
                return {"role": "tool", "tool_call_id": id, "content": text}
        return {"role": _role(turn), "content": turn[1]}

    messages = [{"role": "system", "content": system}, *map(write, history)]
    choice = {"index": 0, "message": write(answer), "finish_reason": "stop"}
    return {"model": "m", "messages": messages}, chat_reply("") | {"choices": [choice]}


def _responses(system, history, answer):
    def write(turn):
        match turn:
            case ("call", id, name, arguments):
                return {"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(arguments)}
            case ("result", id, _, text):
                return {"type": "function_call_output", "call_id": id, "output": text}
        content = [{"type": "input_text" if turn[0] == "user" else "output_text", "text": turn[1]}]
        return {"type": "message", "role": _role(turn), "content": content}

    request = {"model": "m", "instructions": system, "input": [*map(write, history)]}
    return request, responses_reply("") | {"output": [write(answer)]}


def _anthropic(system, history, answer):
    def write(turn):
        match turn:
            case ("call", id, name, arguments):
                block = {"type": "tool_use", "id": id, "name": name, "input": arguments}
            case ("result", id, _, text):
                block = {"type": "tool_result", "tool_use_id": id, "content": text}
            case (_, text):
                block = {"type": "text", "text": text}
        marker = {"cache_control": {"type": "ephemeral"}} if turn is history[-1] else {}
        return {"role": _role(turn), "content": [block | marker]}

    request = {"model": "m", "max_tokens": 99, "system": system, "messages": [*map(write, history)]}
    return request, anthropic_reply("") | {"content": write(answer)["content"]}


def _gemini(system, history, answer):
    def write(turn):
        match turn:
            case ("call", _, name, arguments):
                part = {"functionCall": {"name": name, "args": arguments}}
            case ("result", _, name, text):
                part = {"functionResponse": {"name": name, "response": {"result": text}}}
            case (_, text):
                part = {"text": text}
        return {"role": _role(turn).replace("assistant", "model"), "parts": [part]}

    request = {"systemInstruction": {"parts": [{"text": system}]}, "contents": [*map(write, history)]}
    return request, gemini_reply("") | {"candidates": [{"content": write(answer), "finishReason": "STOP"}]}


def _converse(system, history, answer):
    def write(turn):
        match turn:
            case ("call", id, name, arguments):
                block = {"toolUse": {"toolUseId": id, "name": name, "input": arguments}}
            case ("result", id, _, text):
                block = {"toolResult": {"toolUseId": id, "content": [{"text": text}]}}
            case (_, text):
                block = {"text": text}
        marker = [{"cachePoint": {"type": "default"}}] if turn is history[-1] else []
        return {"role": _role(turn), "content": [block, *marker]}

    request = {"system": [{"text": system}], "messages": [*map(write, history)]}
    return request, {"output": {"message": write(answer)}, "stopReason": "end_turn"}


def _role(turn):
    return "assistant" if turn[0] in ("said", "call") else "user"


_WRITERS = dict(zip(APIS, (_chat, _responses, _anthropic, _gemini, _converse), strict=True))
