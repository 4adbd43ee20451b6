"""The edits between two prompts, and the text with any of them made. "Own" is the subject's side."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

import msgspec
from rapidfuzz import fuzz, process
from rapidfuzz.distance import Indel

HOLE = "\0"
"""Stands in a key for a value. Alone, it is the key of text that is all input."""

_LINE = re.compile(r"\S(?:[^\n]*\S)?")
_SENTENCE_END = re.compile(
    r"""(?:[.!?؟۔।॥։።]["'”’»)*]*(?=[\s\u3040-\u9fff])|[。！？][」』”）]*+(?![。！？])"""
    r"""|[\u0e01-\u0e4e](?<!ๆ)(?=\s+[\u0e01-\u0e44]))(\s*)(?=\S)"""
)
_ABBREVIATION = re.compile(
    r"(?:(?<![\w'’])(?:[a-zа-я]|mrs?|ms|dr|prof|sr|sra|jr|st|vs|cf|fig|approx|incl|excl|dept|bzw|ca|nr|ggf)\."
    r"|(?<!\w)(?:no|art|sec|vol|pp|max|min|jan|feb|aug|sept?|oct|nov|dec)\.(?=\s+\d)"
    r"|(?<!\w)(?:etc|inc|ltd|co|corp|usw|\.\.)\.(?=\s+(?-i:[a-z]))|[\"'”’)](?=\s+(?-i:[a-z])))\s+\S\Z",
    re.IGNORECASE,
)
"""What does not end a sentence, with the first character of the next word."""
_LIST_NUMBER = re.compile(r"^\d{1,3}[.)]\s+")

Span = tuple[int, int]
_ALIKE = 55
_SHORT_LINE = 100
Edit = tuple[int, ...]
"""The numbers of rows that change together."""
Kind = Literal["prompt", "tools", "params", "route"]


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


def split_sentences(text: str, *, line: int = 1, block: int = 0) -> Iterator[Sentence]:
    """Split a text that begins on `line`."""
    done = 0
    for found in _LINE.finditer(text):
        lead, start, done = text[done : found.start()], 0, found.end()
        line += lead.count("\n")
        for gap in _SENTENCE_END.finditer(found[0]):
            end, after = gap.span(1)
            is_number = end - start <= 4 and found[0][start : end - 1].isdigit()
            if not (is_number or _ABBREVIATION.search(found[0], max(0, end - 7), after + 1)):
                yield Sentence(lead, found[0][start:end], line, block)
                lead, start = gap[1], after
        yield Sentence(lead, found[0][start:], line, block)


class AlignedRow(NamedTuple):
    """A place in the prompt, and what each side has there."""

    own: Sentence | None
    other: Sentence | None

    @property
    def is_input(self) -> bool:
        return any(sentence and sentence.key == HOLE for sentence in self)

    @property
    def is_edit(self) -> bool:
        return not self.is_input and not (self.own and self.other and self.own.key == self.other.key)


class Alignment:
    """Two prompts side by side."""

    def __init__(self, own: Sequence[Sentence], other: Sequence[Sentence]) -> None:
        self.rows = list(_rows(_input_joined(own), _input_joined(other)))

    def edits(self) -> list[Edit]:
        """Each replaced, added, removed or moved sentence."""
        edits: list[list[int]] = []
        unmatched: dict[tuple[str, bool], list[list[int]]] = defaultdict(list)
        for number, row in enumerate(self.rows):
            if not row.is_edit:
                continue
            edit = [number]
            if not all(row):
                key, is_own = next(filter(None, row)).key, row.own is not None
                if moved := unmatched[key, not is_own]:
                    moved.pop(0).append(number)
                    continue
                unmatched[key, is_own].append(edit)
            edits.append(edit)
        return list(map(tuple, edits))

    def layout(self) -> Edit:
        """The rows that differ only in blank lines, indentation or numbering."""
        return tuple(
            number
            for number, (before, (own, other)) in enumerate(pairwise(self.rows), 1)
            if own and other and own.key == other.key and not own.holes
            if own.text != other.text or (own.lead != other.lead and not (before.is_edit or before.is_input))
        )

    def texts(self, switched: Collection[int]) -> dict[int, str]:
        """Each block of the own side, with these rows taken from the other."""
        blocks: dict[int, list[str]] = defaultdict(list)
        after_switch = False
        for number, ((own, other), block) in enumerate(zip(self.rows, self._blocks(), strict=True)):
            is_switched, written = number in switched, blocks[block]
            if sentence := other if is_switched else own:
                # The space before a sentence depends on what comes before it.
                lead = (other if other and after_switch else sentence).lead
                gap = lead or ("" if written and written[-1].endswith(("。", "！", "？")) else "\n")
                written += [gap if written else "", sentence.filled(own.values if own else ())]
            if sentence or is_switched:
                after_switch = is_switched
        return {block: "".join(written) for block, written in blocks.items()}

    def _blocks(self) -> Iterator[int]:
        """A sentence that only the other side has goes with the neighbour that it has there."""
        homes = {other.block: own.block for own, other in reversed(self.rows) if own and other}
        block = 0
        for own, other in self.rows:
            block = own.block if own else max(block, homes.get(other.block, 0) if other else 0)
            yield block


def _input_joined(sentences: Sequence[Sentence]) -> list[Sentence]:
    """One sentence for each stretch of input, so that its length plays no part in the alignment."""
    runs: list[list[Sentence]] = []
    for sentence in sentences:
        if runs and sentence.key == runs[-1][0].key == HOLE and sentence.block == runs[-1][0].block:
            runs[-1].append(sentence)
        else:
            runs.append([sentence])
    return [_joined(run).as_input() if len(run) > 1 else run[0] for run in runs]


def _joined(run: Sequence[Sentence]) -> Sentence:
    return run[0]._replace(text=run[0].text + "".join([sentence.lead + sentence.text for sentence in run[1:]]))


def _rows(own: Sequence[Sentence], other: Sequence[Sentence]) -> Iterator[AlignedRow]:
    keys = [sentence.key for sentence in own], [sentence.key for sentence in other]
    both = set(keys[0]) & set(keys[1]) | {HOLE}
    own_done = other_done = 0
    for same in Indel.editops(*keys).as_matching_blocks():
        yield from _hunk(_by_line(own[own_done : same.a], both), _by_line(other[other_done : same.b], both), both)
        own_done, other_done = same.a + same.size, same.b + same.size
        yield from map(AlignedRow, own[same.a : own_done], other[same.b : other_done])


def _by_line(changed: Sequence[Sentence], both: set[str]) -> list[Sentence]:
    """Two sentences that changed together on a short line are one edit."""
    sentences: list[Sentence] = []
    for _, on_line in groupby(changed, key=lambda sentence: sentence.line):
        run = list(on_line)
        is_plain = not any(sentence.holes or sentence.key in both for sentence in run)
        sentences += [_joined(run)] if is_plain and len(run) == 2 and len(_joined(run).text) <= _SHORT_LINE else run
    return sentences


def _hunk(own: Sequence[Sentence], other: Sequence[Sentence], both: set[str]) -> Iterator[AlignedRow]:
    """Pair each sentence with its rewording. One on both sides has moved, or is input, and replaces nothing."""
    own_done = other_done = 0
    for own_at, other_at in [*_rewordings(own, other, both), (len(own), len(other))]:
        removed, added = own[own_done:own_at], other[other_done:other_at]
        if len(removed) == len(added) and both.isdisjoint(sentence.key for sentence in (*removed, *added)):
            yield from map(AlignedRow, removed, added)
        else:
            yield from (AlignedRow(sentence, None) for sentence in removed)
            yield from (AlignedRow(None, sentence) for sentence in added)
        if own_at < len(own):
            yield AlignedRow(own[own_at], other[other_at])
        own_done, other_done = own_at + 1, other_at + 1


def _rewordings(own: Sequence[Sentence], other: Sequence[Sentence], both: set[str]) -> list[tuple[int, int]]:
    """The most similar pairs that keep the order of both sides."""
    choices = {at: sentence.key for at, sentence in enumerate(other) if sentence.key not in both}
    scored = [
        (-score, own_at, other_at)
        for own_at, sentence in enumerate(own)
        if sentence.key not in both
        for _, score, other_at in process.extract(sentence.key, choices, scorer=fuzz.ratio, score_cutoff=_ALIKE)
    ]
    pairs: list[tuple[int, int]] = []
    for _, own_at, other_at in sorted(scored):
        if all((own_at - a) * (other_at - b) > 0 for a, b in pairs):
            pairs.append((own_at, other_at))
    return sorted(pairs)


class EditLocation(NamedTuple):
    """Where a prompt was edited. Removed lines have their numbers in the old prompt."""

    prompt: str
    numbers: tuple[int, ...]
    how: Literal["removed", "moved"] | None

    @property
    def remark(self) -> str:
        return f" ({self.how})" if self.how else ""


class RecipeChange(msgspec.Struct, frozen=True):
    """One difference. `lines` are a prompt's, after "- " or "+ ". Each kind's weights add up to about 1."""

    kind: Kind
    detail: str
    lines: tuple[str, ...] = ()
    weight: float = 1.0
    site: EditLocation | None = None


def lines_named(numbers: Iterable[object], joiner: str = "and") -> str:
    """Such as "line 7", or "lines 7, 9 and 12"."""
    *first, last = dict.fromkeys(map(str, numbers))
    return f"lines {', '.join(first)} {joiner} {last}" if first else f"line {last}"
