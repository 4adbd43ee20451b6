"""A shop's support assistant that behaves like a small model: it knows only what it is sent, and its words vary."""

import json
import random
import re
from typing import Any

from playhead.conversation import Conversation, Media, Text, ToolResult
from playhead.demo.customers import PARAPHRASES

_OPENINGS = ("", "", "Of course. ", "Thanks for asking. ", "Happy to help. ")
_CLOSINGS = ("", "", " Is there anything else?", " I hope that helps.")
_DO_NOT_KNOW = ("I am not sure about that.", "I do not have that information.")
_EVASIONS = (
    "That depends on the circumstances.",
    "I cannot say for certain, as each case is different.",
    "That may be possible in some cases.",
)
_ORDER_NUMBER = re.compile(r"\bA-\d+")
_SENTENCE = re.compile(r"[A-Z][^.\n]*\.")
_FACT = re.compile(r'"(\w+)": "([^"]*)"')


def reply(request: Conversation, chance: random.Random) -> dict[str, Any]:
    """The assistant's next message, as OpenAI's chat API has it. Given tools and an order number, it acts."""
    if not request.messages:
        return {"role": "assistant", "content": _OPENINGS[-1]}
    last = request.messages[-1]
    offered = {tool.name for tool in request.tools}
    if "ask_expert" in offered:
        return _handle_return(request, chance)
    if "search_policy" in offered:
        return _advise(request, chance)
    if results := [part for part in last.parts if isinstance(part, ToolResult)]:
        return {"role": "assistant", "content": _add_pleasantries(_report(results[0]), chance)}
    orders = _ORDER_NUMBER.findall(" ".join(message.text for message in request.messages if message.role == "user"))
    if request.tools and orders:
        if any(isinstance(part, Media) for part in last.parts):
            thought = "The photo shows a crack from the rim down. That is damage in transit, so I can open a claim."
            return _tool_call(thought, "open_claim", {"order": orders[-1], "damage": "cracked"}, chance)
        if _ORDER_NUMBER.search(last.text):
            thought = f"The customer asks about order {orders[-1]}. I should look it up before I say anything."
            return _tool_call(thought, "look_up_order", {"order": orders[-1]}, chance)
    documents, _, question = last.text.rpartition("Question:")
    facts = _SENTENCE.findall(documents) if documents else request.system.splitlines()
    return {"role": "assistant", "content": _add_pleasantries(_choose_answer(facts, question, chance), chance)}


def _handle_return(request: Conversation, chance: random.Random) -> dict[str, Any]:
    """The returns agent looks up the order, asks the expert, and passes on the period that it is told."""
    results = _read_results(request)
    orders = _ORDER_NUMBER.findall(" ".join(message.text for message in request.messages))
    if orders and not results:
        return _tool_call("I need the order first.", "look_up_order", {"text": orders[0]}, chance)
    if len(results) <= bool(orders):
        task = "How long does a customer have to return a piece of furniture?"
        return _tool_call("The expert knows the policy.", "ask_expert", {"text": task}, chance)
    period = next((period for period in PARAPHRASES.values() if period in results[-1]), None)
    answer = f"You have {period} to return it." if period else chance.choice(_DO_NOT_KNOW)
    return {"role": "assistant", "content": _add_pleasantries(answer, chance)}


def _advise(request: Conversation, chance: random.Random) -> dict[str, Any]:
    """The expert searches the policies, and puts the period that it finds in other words."""
    if not (results := _read_results(request)):
        return _tool_call("I will search for it.", "search_policy", {"text": "furniture returns"}, chance)
    period = next((words for period, words in PARAPHRASES.items() if period in results[-1]), None)
    answer = f"A customer has {period} to send a piece of furniture back." if period else chance.choice(_DO_NOT_KNOW)
    return {"role": "assistant", "content": answer}


def _read_results(request: Conversation) -> list[str]:
    return [_text_of(part) for message in request.messages for part in message.parts if isinstance(part, ToolResult)]


def _text_of(result: ToolResult) -> str:
    return " ".join(part.text for part in result.parts if isinstance(part, Text))


def _choose_answer(facts: list[str], question: str, chance: random.Random) -> str:
    """The fact that shares the most words with the question.

    Told never to do something, it overdoes it and evades the whole subject. Chance picks only the wording.
    """
    asked = _stems(question)
    related = [line for line in facts if asked & _stems(line)]
    if not related:
        return chance.choice(_DO_NOT_KNOW)
    if any(line.startswith("Never") for line in related):
        return chance.choice(_EVASIONS)
    return max(related, key=lambda line: len(asked & _stems(line))).strip()


def _add_pleasantries(answer: str, chance: random.Random) -> str:
    return chance.choice(_OPENINGS) + answer + chance.choice(_CLOSINGS)


def _report(result: ToolResult) -> str:
    facts = _FACT.findall(_text_of(result))
    return f"Here is what I have: {', '.join(f'the {name} is {value}' for name, value in facts)}."


def _tool_call(thought: str, name: str, arguments: dict[str, str], chance: random.Random) -> dict[str, Any]:
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{chance.randbytes(6).hex()}", "type": "function", "function": function}
    return {"role": "assistant", "reasoning_content": thought, "tool_calls": [call]}


def _stems(text: str) -> set[str]:
    return {word[:4] for word in re.findall(r"[a-z]{4,}", text.lower())}
