"""A prompt cut into sentences, each with a key that stays the same when only a value in it changes."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

HOLE = "\0"
"""Stands in a key for a value. Alone, it is the key of text that is all input."""

_LINE = re.compile(r"\S(?:[^\n]*\S)?")
_SENTENCE_END = re.compile(r"(?<=[^\W\d]{2}[.!?])\s+(?![a-z\s])|(?<=[。！？])\s*(?=\S)")
_LIST_NUMBER = re.compile(r"^\d{1,3}[.)]\s+")

Span = tuple[int, int]


class Sentence(NamedTuple):
    """A sentence, or a line that has none, and the white space before it."""

    lead: str
    text: str
    line: int
    block: int = 0
    """Which of a request's system texts it is in."""
    holes: tuple[Span, ...] = ()
    """Where `text` holds the call's own values."""

    @property
    def key(self) -> str:
        """Without its number in a list, which an edit higher up would change."""
        return _LIST_NUMBER.sub("", self.filled([HOLE] * len(self.holes)))

    @property
    def values(self) -> list[str]:
        return [self.text[start:end] for start, end in self.holes]

    def filled(self, values: Sequence[str]) -> str:
        """The text with another call's values, if they fit."""
        text = self.text
        if len(values) == len(self.holes):
            for (start, end), value in zip(self.holes[::-1], values[::-1], strict=True):
                text = text[:start] + value + text[end:]
        return text

    def as_input(self) -> "Sentence":
        return self._replace(holes=((0, len(self.text)),))


def pieces_of(text: str, *, line: int = 1, block: int = 0) -> Iterator[Sentence]:
    """The pieces of a text that begins on `line`."""
    done = 0
    for found in _LINE.finditer(text):
        lead, start, done = text[done : found.start()], 0, found.end()
        line += lead.count("\n")
        for gap in _SENTENCE_END.finditer(found[0]):
            yield Sentence(lead, found[0][start : gap.start()], line, block)
            lead, start = gap[0], gap.end()
        yield Sentence(lead, found[0][start:], line, block)
