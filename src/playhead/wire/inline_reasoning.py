"""Split off the thinking that an open model writes before its answer, where the host has not done so."""

import re
from collections.abc import Iterator

from playhead.conversation import Part, Reasoning, Text
from playhead.wire.json_values import parse

_CLOSING_TAGS = {
    "<think>": "</think>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
}
_OPENING = re.compile(rf"\s*({'|'.join(map(re.escape, _CLOSING_TAGS))}|<reasoning>)")
_LONGEST_HELD = 200
"""How much white space is kept back from a stream, in case a tag follows it."""
_CLOSED_MODEL = re.compile(r"claude|gemini|gpt-\d|^o\d")


def is_closed_model(model: str | None) -> bool:
    """Whether the model's thinking is never part of its text."""
    return bool(model and _CLOSED_MODEL.search(model))


def split_inline_reasoning(parts: tuple[Part, ...], model: str | None) -> tuple[Part, ...]:
    """The parts, with any thinking at the start of the first text as a part of its own."""
    if not (parts and isinstance(first := parts[0], Text)):
        return parts
    if opening := _OPENING.match(first.text):
        # Prompts often ask for a <reasoning> section. Only with gpt-oss is it the host's doing.
        closing = _CLOSING_TAGS.get(opening[1]) or ("</reasoning>" if "gpt-oss" in (model or "") else None)
        if closing is None:
            return parts
        thinking, _, text = first.text[opening.end() :].partition(closing)
    else:
        # Many chat templates put the opening tag in the prompt.
        thinking, closing, text = first.text.partition("</think>")
        if not closing or is_closed_model(model) or _is_mention(thinking, text):
            return parts
    return (Reasoning(thinking.strip()), Text(text.lstrip()), *parts[1:])


def _is_mention(before: str, after: str) -> bool:
    """Whether a closing tag between these texts belongs to the answer: in a sentence, in code or in JSON."""
    if "<think>" in before:
        return True
    if after.startswith("\n\n") and not before.count("```") % 2:
        return False
    return (
        before.count("`") % 2 == 1
        or (before.endswith((" ", '"', "'")) and after.startswith((*" \"'.,", ")")))
        or isinstance(parse(f"{before}</think>{after}"), dict | list)
    )


class InlineThinking:
    """Does what `split_inline_reasoning` does, to text that arrives in pieces, if it has an opening tag."""

    def __init__(self) -> None:
        self._state, self._held, self._closing = "undecided", "", ""
        self._is_fresh = False

    def rule_out(self) -> None:
        if self._state == "undecided":
            self._state = "text"

    def split(self, text: str) -> Iterator[Part]:
        text, self._held = self._held + text, ""
        if self._state == "undecided":
            if (opening := _OPENING.match(text)) and opening[1] in _CLOSING_TAGS:
                self._state, self._closing, self._is_fresh = "thinking", _CLOSING_TAGS[opening[1]], True
                text = text[opening.end() :]
            elif len(text) < _LONGEST_HELD and any(tag.startswith(text.lstrip()) for tag in _CLOSING_TAGS):
                self._held = text
                return
            else:
                self._state = "text"
        if self._state == "thinking":
            thinking, closing, text = text.partition(self._closing)
            if not closing:
                starts = range(max(len(thinking) - len(self._closing), 0), len(thinking))
                tag = next((at for at in starts if self._closing.startswith(thinking[at:])), len(thinking))
                end = len(thinking[:tag].rstrip())
                end = max(end, len(thinking) - _LONGEST_HELD)
                yield Reasoning(self._trim(thinking[:end]))
                self._held = thinking[end:]
                return
            yield Reasoning(self._trim(thinking.rstrip()))
            self._state, self._is_fresh = "text", True
        if text := self._trim(text):
            yield Text(text)

    def _trim(self, text: str) -> str:
        """Leave out the white space that follows a tag."""
        text = text.lstrip() if self._is_fresh else text
        self._is_fresh = self._is_fresh and not text
        return text
