"""A person's edits to the parts of one request, and the same edits made in other requests that hold the same text."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import msgspec

from playhead.errors import ReplayRefused
from playhead.experiments.explain.results import Explanation
from playhead.experiments.request import Edit
from playhead.experiments.text_diff import align
from playhead.prompts.template import LINE_END
from playhead.wire.editing import LocatedRequest, Remove, ReplaceText
from playhead.wire.json_source import Splice, apply_splices, find_replacements
from playhead.wire.json_values import clean
from playhead.wire.request_parts import PartKind, RequestPart

_SEPARATOR = re.compile(r'(\r\n|[\r\n]|(?<=[.!?।؟]) +|(?<=[。！？])|, *(?=["{\[])|[{}\[\]]|</?\w+>)')
"""What stands between lines, sentences and the members of JSON."""
_MOST_SPLICES = 20
"""A text with more separate changes than this counts as one change."""


class EditablePart(msgspec.Struct, frozen=True, kw_only=True):
    """A turn, a message, a tool or a part of one. A draft names it by its place in the list of them."""

    kind: PartKind
    where: str
    parent: int | None
    """The part that holds it."""
    text: str | None
    """None if it has no text of its own, so that it can only be removed."""


class EditableRequest(msgspec.Struct, frozen=True):
    """A request's parts, and a draft to start from, which `note` describes."""

    parts: list[EditablePart]
    texts: dict[int, str] = {}
    removed: list[int] = []
    note: str | None = None


class _Entry(NamedTuple):
    """`whole` is what is removed and `inner` what is edited. They differ where a part holds only one other."""

    whole: RequestPart
    inner: RequestPart
    parent: int | None


def list_parts(request: LocatedRequest) -> list[EditablePart]:
    """The parts that a person can edit or remove, each after the one that holds it."""
    return [
        EditablePart(
            kind=whole.kind if whole.kind == "tool" else inner.kind,
            where=whole.where if whole.kind == "tool" else inner.where,
            parent=parent,
            text=None if inner.content.value is None else inner.text,
        )
        for whole, inner, parent in _list_entries(request)
    ]


def draft_without_triggers(request: LocatedRequest, record: str, found: Explanation) -> EditableRequest:
    """The request's parts with the finding's tested edits made, or else with its triggers taken out."""
    parts, held = list_parts(request), [trigger for trigger in found.triggers if not trigger.is_missing]
    edits = found.next_step.edits if found.next_step else ()
    is_tested = bool(edits)
    edits = edits or tuple((trigger.text, "") for trigger in held if trigger.kind != "media")
    texts, entries = {}, _list_entries(request)
    for number, entry in enumerate(entries):
        text = entry.inner.text
        for edit in edits:
            is_value = not isinstance(entry.inner.content.value, str)
            text = apply_splices(text, find_replacements(text, *edit, any_spacing=is_value))
        if text != entry.inner.text:
            texts[number] = text
    pictured = [trigger for trigger in held if trigger.kind == "media"]
    media = [request.media[index] for index in find_media_at_fault(found, record, len(request.media))]
    removed = [number for number, entry in enumerate(entries) if entry.inner in media]
    left = [each.where for each in pictured if not removed]
    left += [each.where for each in found.triggers if each.is_missing and not is_tested]
    done = "The edit that the experiment tested is made." if is_tested else "What was at fault is taken out."
    notes = [done] if texts or removed else []
    notes += [f"Change this yourself: {where}." for where in left]
    return EditableRequest(parts, texts, removed, " ".join(notes) or "This request does not hold what was at fault.")


def find_media_at_fault(found: Explanation, record: str, count: int) -> list[int]:
    """Which of a record's `count` media are triggers. Triggers with no index count only if all are blamed."""
    blamed = [trigger.media_index for trigger in found.triggers if trigger.kind == "media" and found.record == record]
    return [index for index in range(count) if index in blamed or len(blamed) == count]


class RequestDraft:
    """New texts for some parts of a request, and other parts removed. Both go by their numbers in `list_parts`."""

    def __init__(self, request: LocatedRequest, texts: Mapping[int, str], removed: Collection[int]) -> None:
        entries = _list_entries(request)
        if unknown := [number for number in (*texts, *removed) if not 0 <= number < len(entries)]:
            raise ReplayRefused(f"The request has no part {unknown[0]}. It has {len(entries)}, numbered from 0.")
        self._request = request
        self.removed = [entries[number].whole for number in removed]
        gone = request.removed_with(self.removed)
        self._splices: dict[RequestPart, list[Splice]] = {}
        for number, text in sorted(texts.items()):
            part = entries[number].inner
            if part.content.value is None:
                raise ReplayRefused(f"There is no text to edit in {part.where}. Edit a part inside it, or remove it.")
            if part not in gone and (splices := _find_splices(part.text, text)):
                self._splices[part] = splices

    def apply(self) -> LocatedRequest:
        """The request with exactly these edits."""
        replaced = [ReplaceText(part, *splice) for part, splices in self._splices.items() for splice in splices]
        return self._request.apply([*replaced, *map(Remove, self.removed)])

    def remove_from(self, other: LocatedRequest) -> LocatedRequest:
        """Another request without those of its parts that say the same as the removed ones."""
        if other.body == self._request.body:
            return self._request.apply(map(Remove, self.removed))
        removed = set(map(_identify, self.removed))
        return other.apply([Remove(part) for part in (*other.parts, *other.turns) if _identify(part) in removed])

    @property
    def repeated(self) -> list[str]:
        """Where an edited text stands whole in another part too, so that a replacement would change both."""
        texts = self._request.texts
        return [part.where for part in self._splices if sum(part.text in other.text for other in texts) > 1]

    @property
    def beyond_edits(self) -> tuple[str, ...]:
        """Where the changes are that `edits` leaves out, or would make in too many places."""
        return (*(part.where for part in self.removed), *self.repeated)

    @cached_property
    def edits(self) -> tuple[Edit, ...]:
        """Replacements for other requests, in which a removed sentence may have other spaces around it."""
        return self.list_edits(keeps_spaces=True)

    def list_edits(self, *, keeps_spaces: bool = False) -> tuple[Edit, ...]:
        """The changes of text as replacements, to be made in order.

        Each is a changed sentence or field, with as much around it as it takes to stand only once in the request.
        """
        edits = []
        texts = {part: part.text for part in self._request.texts}
        for part, splices in self._splices.items():
            elsewhere = "\0".join(text for other, text in texts.items() if other is not part)
            for exact in reversed(splices):
                splice = _without_spaces(texts[part], exact) if keeps_spaces else exact
                edits.append(_quote_splice(texts[part], splice, elsewhere))
                texts[part] = apply_splices(texts[part], [splice])
        return tuple(edits)


def _list_entries(request: LocatedRequest) -> list[_Entry]:
    entries: list[_Entry] = []

    def add(whole: RequestPart, parent: int | None) -> None:
        inner = whole
        while len(inner.children) == 1 and inner.content.value is None and not _is_named_inside(inner):
            inner = inner.children[0]
        if inner.kind != "reasoning":
            number = len(entries)
            entries.append(_Entry(whole, inner, parent))
            for child in inner.children:
                add(child, number)

    system = [message for message in request.messages if message.role == "system"]
    history = request.turns[0].children if len(request.turns) == 1 else request.turns
    for part in (*system, *request.tools, *history):
        add(part, None)
    return entries


def _is_named_inside(part: RequestPart) -> bool:
    """Whether it is a tool whose only description is that of a parameter, which needs a row of its own."""
    return part.kind == "tool" and bool(part.children[0].name)


def _identify(part: RequestPart) -> tuple[object, ...]:
    """What is equal for parts of different requests that say the same. A call's id does not count."""
    if part.kind == "tool":
        return part.kind, part.name
    content = part.text if part.content or part.children or part.kind == "reasoning" else part.node.source
    return part.kind, part.role, part.name, content, *map(_identify, part.children)


def _split(text: str) -> list[str]:
    return [piece for piece in _SEPARATOR.split(text) if piece]


def _has_words(text: str) -> bool:
    return any(map(str.isalnum, text))


def _find_splices(old: str, new: str) -> list[Splice]:
    """The changed sentences and fields. A browser's editor respells line ends, which is no change."""
    before, after = _split(old), _split(new)
    offsets = [0, *accumulate(map(len, before))]
    runs: list[tuple[range, range]] = []
    for block in align(*([LINE_END.sub("\n", clean(piece)) for piece in side] for side in (before, after))):
        if block.same:
            continue
        if runs and not _has_words("".join(before[runs[-1][0].stop : block.old.start])):
            runs[-1] = range(runs[-1][0].start, block.old.stop), range(runs[-1][1].start, block.new.stop)
        else:
            runs.append((block.old, block.new))
    if len(runs) > _MOST_SPLICES:
        runs = [(range(runs[0][0].start, runs[-1][0].stop), range(runs[0][1].start, runs[-1][1].stop))]
    return [Splice(offsets[a.start], offsets[a.stop], clean("".join(after[b.start : b.stop]))) for a, b in runs]


def _without_spaces(text: str, splice: Splice) -> Splice:
    """A removal that leaves the spaces at its ends. Any other splice is returned as it is."""
    start, end, new = splice
    old = text[start:end]
    return splice if new or not old.strip() else Splice(end - len(old.lstrip()), start + len(old.rstrip()), "")


def _quote_splice(text: str, splice: Splice, elsewhere: str) -> Edit:
    """The splice as a replacement that matches nothing else, or failing that as one of the whole text."""
    start, end, new = splice
    for before, after in _list_contexts(_split(text[:start]), _split(text[end:])):
        old = before + text[start:end] + after
        ends_in_word = old[-1:].isalnum() and not after and text[end : end + 1].strip()  # As 90 would match in 900.
        if _has_words(old) and not ends_in_word and text.find(old) == text.rfind(old) and old not in elsewhere:
            break
    return old, before + new + after


def _list_contexts(before: list[str], after: list[str]) -> Iterator[tuple[str, str]]:
    """Ever more of the pieces on either side of a change, from none to all."""
    yield "", ""
    count = 1
    while count < 2 * max(len(before), len(after)):
        left, right = "".join(before[-count:]), "".join(after[:count])
        yield from [(left, ""), ("", right), (left, right)]
        count *= 2
