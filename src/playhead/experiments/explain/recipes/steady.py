"""Tell what belongs to a recipe from what belongs to a call, by how each comes and goes over time.

A recipe changes seldom, and in steps. What is found between two lasting items is a slot. All that a quiet slot holds
is recipe. In a busy one, only what outlasts its neighbours, or begins or ends in a clear step, is recipe.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

_CLEAR_STEP = 11.0
"""A log likelihood ratio that hardly any of a few hundred randomly drawn documents reaches."""
_LIKELY_STEP = 6.0
_FEWEST_CHANGES = 4
_BUSY_SHARE = 0.05
_SHORTEST_LIFE = 5

_Slot = list[tuple[str, ...]]


def steady(calls: Sequence[Sequence[str]], *, two_recipes: bool = False) -> set[str]:
    """The items that are recipe, given each call's items, oldest call first.

    With `two_recipes`, a slot that only ever holds one of two things is recipe, however they alternate.
    """
    total = len(calls)
    seen: dict[str, list[int]] = defaultdict(list)
    for index, items in enumerate(calls):
        for item in set(items):
            seen[item].append(index)
    found = {item for item, at in seen.items() if 2 * len(at) > total and _is_unbroken(at)}
    for slot in _slots(calls, found):
        held, is_either_or = set[str]().union(*slot), len(set(slot)) <= 2
        if not _is_busy(slot) or (two_recipes and is_either_or):
            found |= held
        else:
            found |= _lasting({item: seen[item] for item in held}, total, _LIKELY_STEP if is_either_or else _CLEAR_STEP)
    return found


def _slots(calls: Sequence[Sequence[str]], anchors: set[str]) -> list[_Slot]:
    """What follows each anchor, in each call that has it."""
    slots: dict[str | None, _Slot] = defaultdict(list)
    for items in calls:
        held: dict[str | None, list[str]] = {None: []}
        current = held[None]
        for item in items:
            if item in anchors:
                current = held.setdefault(item, [])
            else:
                current.append(item)
        for anchor, following in held.items():
            slots[anchor].append(tuple(following))
    return list(slots.values())


def _is_busy(slot: _Slot) -> bool:
    changes = sum(before != after for before, after in pairwise(slot))
    return changes >= max(2, min(len(slot) / 2, max(_FEWEST_CHANGES, _BUSY_SHARE * len(slot))))


def _lasting(seen: dict[str, list[int]], total: int, step: float) -> set[str]:
    """The recipe's items in a busy slot. One conversation may keep its documents for several calls."""
    stays = sorted(len(at) for at in seen.values() if _is_unbroken(at) and at[0] > 0 and at[-1] < total - 1)
    usual_stay = stays[(len(stays) - 1) * 9 // 10] if stays else 0

    def lasts(at: list[int]) -> bool:
        if len(at) < 2 * usual_stay:
            return False
        if _is_unbroken(at):
            return at[0] == 0 or at[-1] == total - 1 or len(at) >= _SHORTEST_LIFE
        return _step(at, total) >= step

    return {item for item, at in seen.items() if lasts(at)}


def _is_unbroken(at: list[int]) -> bool:
    return at[-1] - at[0] + 1 == len(at)


def _step(at: list[int], total: int) -> float:
    """The evidence that an item was always there, or never, for a stretch: before a rollout, say, or after one."""
    present = set(at)
    edges = [0, *[index for index in range(1, total) if (index in present) != (index - 1 in present)], total]
    best = -math.inf
    for start, end in pairwise(edges):
        # A stretch in the middle could have been anywhere, so it is less of a surprise.
        doubt = math.log(total) if start > 0 and end < total else 0
        best = max(best, _fit(len(at) - (end - start) * (start in present), total - (end - start)) - doubt)
    return best - _fit(len(at), total)


def _fit(hits: int, total: int) -> float:
    return sum(count * math.log(count / total) for count in (hits, total - hits) if count)
