"""A shop's support assistant that behaves like a small model: it knows only its system prompt, and its words vary."""

import random
import re

_OPENINGS = ("", "", "Of course. ", "Thanks for asking. ", "Happy to help. ")
_CLOSINGS = ("", "", " Is there anything else?", " I hope that helps.")
_DO_NOT_KNOW = ("I am not sure about that.", "I do not have that information.")


def answer(system: str, question: str, chance: random.Random) -> str:
    """The line of the system prompt that shares the most words with the question, in varying dress."""
    asked = _stems(question)
    fact = max(system.splitlines(), key=lambda line: len(asked & _stems(line)), default="")
    if not asked & _stems(fact):
        fact = chance.choice(_DO_NOT_KNOW)
    return chance.choice(_OPENINGS) + fact.strip() + chance.choice(_CLOSINGS)


def _stems(text: str) -> set[str]:
    return {word[:4] for word in re.findall(r"[a-z]{4,}", text.lower())}
