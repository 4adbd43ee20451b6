"""The experiments that follow a verdict: testing the command that undoes a fault, and shrinking the request."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import NamedTuple

from playhead.errors import ReplayRefused
from playhead.experiments.explain.rates import GradedAnswer
from playhead.experiments.request import Edit
from playhead.gateway import Call
from playhead.text import safe
from playhead.wire.editing import LocatedRequest, locate_request
from playhead.wire.json_values import parse

_MOST_EDITS = 6
_LONGEST_EDIT = 1000
_LONGEST_ANCHOR = 60
_SEPARATORS = ("{}", "{} ", " {}", "{}, ", ", {}", "{},", ",{}")
"""What may have to go with a removed text."""
_TRIES = 2
_VERIFYING_TRIALS = 4


class EditedCall(NamedTuple):
    """The edits of a `replay` command, and the body that they make."""

    edits: tuple[Edit, ...]
    body: bytes


def write_edits(changes: Sequence[Edit], bad: Call, good: Call) -> EditedCall | None:
    """Spell changes to a request as `--edit` takes them, or give None if no short command makes them.

    A change with no old text is an insertion, which goes where `good` has it. The spelling that gives exactly the body
    of `good` is preferred, since that body has been tried already.
    """
    if not 0 < len(changes) <= _MOST_EDITS:
        return None
    request, wanted = (locate_request(call.api, call.body) for call in (bad, good))
    placed = [(old, new) if old else next(_list_insertions(new, request, wanted), None) for old, new in changes]
    if None in placed:
        return None
    spellings = []
    for pattern in _SEPARATORS:
        edits = tuple((old if new else pattern.format(old), new) for old, new in filter(None, placed))
        if all(_can_be_typed(text) for edit in edits for text in edit) and (body := _apply(edits, request)):
            spellings.append(EditedCall(edits, body))
            if body == good.body:
                return spellings[-1]
    return spellings[0] if spellings else None


def _list_insertions(text: str, request: LocatedRequest, wanted: LocatedRequest) -> Iterator[Edit]:
    """The edits that insert a text by replacing the words beside it, where those occur only once."""
    for part in wanted.texts:
        before, found, after = part.text.partition(text)
        following = after.lstrip().partition("\n")[0][:_LONGEST_ANCHOR].rsplit(" ", 1)[0]
        preceding = before.rstrip().rpartition("\n")[2][-_LONGEST_ANCHOR:].split(" ", 1)[-1]
        edits = [
            (following, text + after.removesuffix(after.lstrip()) + following),
            (preceding, preceding + before.removeprefix(before.rstrip()) + text),
        ]
        yield from (edit for edit in edits if found and edit[0] and len(request.find_replacements(*edit)) == 1)


def _can_be_typed(text: str) -> bool:
    """Whether a terminal shows the text as it is, and takes it back when it is pasted."""
    return len(text) <= _LONGEST_EDIT and safe(text) == text and "\t" not in text


def _count_broken(request: LocatedRequest) -> int:
    """How many texts open as a JSON object does, and are none."""
    return sum(part.text.startswith("{") and parse(part.text) is None for part in request.texts)


def _apply(edits: Sequence[Edit], request: LocatedRequest) -> bytes | None:
    broken = _count_broken(request)
    try:
        for edit in edits:
            if not (replacements := request.find_replacements(*edit)):
                return None
            request = request.apply(replacements)
    except ReplayRefused:
        return None
    return request.body if _count_broken(request) <= broken else None


Cut = frozenset[int]
"""The passages that are removed from a request."""


class Shrinker(NamedTuple):
    """Removes all that a request can do without, and still fail for the same reason.

    `try_failing` sends the request with a cut, and `try_cured` sends it without the fault as well. That one must still
    pass, or else the smallest failing request would be a bare question that no fix could make pass. Both give None for
    an answer that shows nothing. `keep` gets the trials of each request that is the smallest so far.
    """

    try_failing: Callable[[Cut], Awaitable[GradedAnswer | None]]
    try_cured: Callable[[Cut], Awaitable[GradedAnswer | None]] | None
    can_afford: Callable[[int], bool]
    keep: Callable[[list[GradedAnswer]], object]

    async def run(self, passages: Sequence[int], head_start: Cut) -> None:
        """`passages` come least needed first. `head_start` is a cut that passed once the fault was removed."""
        steps: list[tuple[Cut, list[GradedAnswer]]] = []
        pending = [list(passages), sorted(head_start)]
        while pending and self.can_afford(2 * _TRIES + _VERIFYING_TRIALS * bool(steps)):
            cut = steps[-1][0] if steps else Cut()
            if not (chunk := [each for each in pending.pop() if each not in cut]):
                continue
            if trials := await self._try_cut(cut.union(chunk)):
                steps.append((cut.union(chunk), trials))
                self.keep(trials)
            elif len(chunk) > 1 and head_start != Cut(chunk):
                pending += [chunk[len(chunk) // 2 :], chunk[: len(chunk) // 2]]
            head_start = Cut()
        # Each step rests on one answer, so go back until a request fails on fresh trials too.
        while steps:
            cut, trials = steps.pop()
            self.keep(trials)
            for _ in range(_VERIFYING_TRIALS):
                if self.can_afford(1) and (grade := await self.try_failing(cut)):
                    trials.append(grade)
            if 2 * sum(not each.passed for each in trials) > len(trials):
                return
        self.keep([])

    async def _try_cut(self, cut: Cut) -> list[GradedAnswer]:
        """The trials of the request with this cut, or none if it no longer fails for the same reason."""
        if self.try_cured and not await self._repeat_until(self.try_cured, cut, passed=True):
            return []
        return await self._repeat_until(self.try_failing, cut, passed=False)

    async def _repeat_until(
        self, send: Callable[[Cut], Awaitable[GradedAnswer | None]], cut: Cut, *, passed: bool
    ) -> list[GradedAnswer]:
        trials = []
        for _ in range(_TRIES):
            if grade := await send(cut):
                trials.append(grade)
                if grade.passed == passed:
                    return trials
        return []
