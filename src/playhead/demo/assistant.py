"""A shop's support assistant that behaves like a small model: it knows only its system prompt, and its words vary."""

import random
import re

_OPENINGS = ("", "", "Of course. ", "Thanks for asking. ", "Happy to help. ")
_CLOSINGS = ("", "", " Is there anything else?", " I hope that helps.")
_DO_NOT_KNOW = ("I am not sure about that.", "I do not have that information.")
_EVASIONS = (
    "That depends on the circumstances.",
    "I cannot say for certain, as each case is different.",
    "That may be possible in some cases.",
)


def answer(system: str, question: str, chance: random.Random) -> str:
    """The line of the system prompt that shares the most words with the question, in varying dress.

    Told never to do something, it overdoes it and evades the whole subject. Chance picks only the wording.
    """
    asked = _stems(question)
    related = [line for line in system.splitlines() if asked & _stems(line)]
    if not related:
        gist = chance.choice(_DO_NOT_KNOW)
    elif any(line.startswith("Never") for line in related):
        gist = chance.choice(_EVASIONS)
    else:
        gist = max(related, key=lambda line: len(asked & _stems(line))).strip()
    return chance.choice(_OPENINGS) + gist + chance.choice(_CLOSINGS)


def _stems(text: str) -> set[str]:
    return {word[:4] for word in re.findall(r"[a-z]{4,}", text.lower())}
