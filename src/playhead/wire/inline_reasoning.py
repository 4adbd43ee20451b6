"""Split off the thinking that an open model writes before its answer, where the host has not done so."""

import re
from collections.abc import Iterator
from functools import lru_cache

from playhead.conversation import Part, Reasoning, Text
from playhead.wire.json_values import Object, as_name, as_object, parse
from playhead.wire.translate.stream_writer import Delta, DeltaReader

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


@lru_cache(maxsize=256)
def is_closed_model(model: str | None) -> bool:
    """Whether the model's thinking is never part of its text."""
    return bool(model and _CLOSED_MODEL.search(model))


def split_inline_reasoning(parts: tuple[Part, ...], model: str | None) -> tuple[Part, ...]:
    """The parts, with any thinking at the start of the first text as a part of its own."""
    if not (parts and isinstance(first := parts[0], Text)):
        return parts
    if opening := _OPENING.match(first.text):
        if (closing := _list_tags(model).get(opening[1])) is None:
            return parts
        thinking, _, text = first.text[opening.end() :].partition(closing)
    else:
        # Many chat templates put the opening tag in the prompt.
        thinking, closing, text = first.text.partition("</think>")
        if not closing or is_closed_model(model) or _is_mention(thinking, text):
            return parts
    return (Reasoning(thinking.strip()), Text(text.lstrip()), *parts[1:])


def _list_tags(model: str | None) -> dict[str, str]:
    # Prompts often ask for a <reasoning> section. Only with gpt-oss is it the host's doing.
    return _CLOSING_TAGS | {"<reasoning>": "</reasoning>"} if "gpt-oss" in (model or "") else _CLOSING_TAGS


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
    """Does what `split_inline_reasoning` does to the deltas of a stream, if its text has an opening tag."""

    def __init__(self, read_deltas: DeltaReader, *, only_open_models: bool) -> None:
        self._read_deltas, self._only_open_models = read_deltas, only_open_models
        self._model: str | None = None
        self._state, self._held, self._closing = "undecided", "", ""
        self._is_fresh = False

    def read(self, event: Object) -> Iterator[Delta]:
        self._model = self._model or as_name(
            as_object(event.get("message") or event.get("response") or event).get("model")
        )
        if self._only_open_models and self._state == "undecided" and is_closed_model(self._model):
            self._state = "text"
        for place, part in self._read_deltas(event):
            if isinstance(part, Text):
                yield from (Delta(place, each) for each in self._split(part.text))
                continue
            if isinstance(part, Reasoning) and self._state == "undecided":
                self._state = "text"
            yield Delta(place, part)

    def _split(self, text: str) -> Iterator[Part]:
        text, self._held = self._held + text, ""
        if self._state == "undecided":
            tags = _list_tags(self._model)
            if (opening := _OPENING.match(text)) and opening[1] in tags:
                self._state, self._closing, self._is_fresh = "thinking", tags[opening[1]], True
                text = text[opening.end() :]
            elif len(text) < _LONGEST_HELD and any(tag.startswith(text.lstrip()) for tag in tags):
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
