"""Differences between texts, word by word, and between JSON values."""

import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec import UNSET
from rapidfuzz.distance import Indel, Postfix, Prefix

from playhead.experiments.results import Change, DiffSpan

# Alignment takes a bit of memory for each pair of items, so this is 50 MB, and a tenth of a second.
_MAX_PAIRS = 20_000**2
_LEAST_SHARED = 0.3

_ALONE = r"!-/:-@\[-^`{-~\u2010-\u2027\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff"
"""Punctuation, and the scripts that are written without spaces."""
_WORD = re.compile(rf"\s*+(?:[^\s{_ALONE}]++(?:['’.][^\s{_ALONE}]++)*+|\S)|\s+")


class Block(NamedTuple):
    """A stretch of two sequences that is the same in both, or that differs throughout."""

    same: bool
    old: range
    new: range


def align(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Block]:
    """Both sequences, cut into blocks. A middle that is too long to align is one block that differs."""
    start = Prefix.similarity(old, new)
    tail = Postfix.similarity(old[start:], new[start:])
    old_end, new_end = len(old) - tail, len(new) - tail
    matches = [(0, 0, start)]
    if _can_align(old_end - start, new_end - start):
        found = Indel.opcodes(old[start:old_end], new[start:new_end]).as_matching_blocks()
        matches += [(start + match.a, start + match.b, match.size) for match in found if match.size]
    blocks, old_at, new_at = [], 0, 0
    for old_start, new_start, size in [*matches, (old_end, new_end, tail)]:
        blocks.append(Block(False, range(old_at, old_start), range(new_at, new_start)))
        old_at, new_at = old_start + size, new_start + size
        blocks.append(Block(True, range(old_start, old_at), range(new_start, new_at)))
    return [block for block in blocks if block.old or block.new]


def word_diff(old: str, new: str) -> tuple[DiffSpan, ...]:
    """How to get from one text to another. Chinese and Japanese are compared by character."""
    old_words, new_words = _WORD.findall(old), _WORD.findall(new)
    if _can_align(len(old_words), len(new_words)):
        spans = _spans(old_words, new_words)
    else:
        lines = _stretches(old.splitlines(keepends=True), new.splitlines(keepends=True))
        spans = (span for before, after in lines for span in _spans(_WORD.findall(before), _WORD.findall(after)))
    runs = itertools.groupby((span for span in spans if span.text), key=lambda span: span.kind)
    return tuple(DiffSpan(kind, "".join(span.text for span in run)) for kind, run in runs)


def shares_little(spans: Sequence[DiffSpan]) -> bool:
    """Whether the two texts have so few words in common that those are there by chance."""
    shared, removed, added = (
        sum(len(span.text) for span in spans if span.kind == kind) for kind in ("same", "removed", "added")
    )
    return shared <= _LEAST_SHARED * (shared + min(removed, added))


def _can_align(old_count: int, new_count: int) -> bool:
    return old_count * new_count <= _MAX_PAIRS


def _stretches(old: list[str], new: list[str]) -> Iterator[tuple[str, str]]:
    for block in align(old, new):
        yield "".join(old[block.old.start : block.old.stop]), "".join(new[block.new.start : block.new.stop])


def _spans(old: list[str], new: list[str]) -> Iterator[DiffSpan]:
    for before, after in _stretches(old, new):
        # A word carries the space before it, which is no part of the change where both sides have it.
        space = before[: len(before) - len(before.lstrip())]
        shared = before if before == after else space[: Prefix.similarity(space, after)]
        yield DiffSpan("same", shared)
        before, after = before.removeprefix(shared), after.removeprefix(shared)
        end = _find_shared_end(before, after)
        yield DiffSpan("removed", before.removesuffix(end))
        yield DiffSpan("added", after.removesuffix(end))
        yield DiffSpan("same", end)


def _find_shared_end(old: str, new: str) -> str:
    """The last word of both, where only the space before it kept the two from being aligned."""
    last = [_WORD.findall(text)[-1].lstrip() if text else "" for text in (old, new)]
    if last[0] != last[1] or not last[0] or old.split() == new.split():
        return ""
    return last[0]


def json_changes(old: Any, new: Any) -> tuple[Change, ...]:
    """Each place where two values differ. Key order does not count, 1 is 1.0, and true is not 1."""
    changes = []
    pending = [("", old, new)]
    while pending:
        path, before, after = pending.pop()
        if isinstance(before, dict) and isinstance(after, dict):
            prefix = f"{path}." if path else ""
            inner = [(prefix + key, before.get(key, UNSET), after.get(key, UNSET)) for key in before | after]
            pending += reversed(inner)
        elif isinstance(before, list) and isinstance(after, list):
            items = enumerate(itertools.zip_longest(before, after, fillvalue=UNSET))
            pending += reversed([(f"{path}[{at}]", *both) for at, both in items])
        elif not _same(before, after):
            changes.append(Change(path, before, after))
    return tuple(changes)


def _same(old: Any, new: Any) -> bool:
    both_nan = old != old and new != new
    return both_nan or (old == new and isinstance(old, bool) == isinstance(new, bool))
