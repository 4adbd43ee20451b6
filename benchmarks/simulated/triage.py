"""A week of made-up traffic with thumbs down, for the search that `triage` uses."""

from collections.abc import Sequence
from itertools import accumulate
from random import Random
from typing import NamedTuple

from playhead.experiments.slices import list_text_terms
from playhead.experiments.triage.search import Observed, find_groups

BACKGROUND = 0.015
_WEEK_US = 7 * 86_400 * 10**6
_WORDS = [f"word{number}" for number in range(3000)]
_ZIPF = list(accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))
_SAME = 0.8
"""A group has found a kind if the two share this much of their union."""


class Kind(NamedTuple):
    """Calls that get a thumb down at `rate`. Their `shape` is phrase, label, pair or onset."""

    size: int
    rate: float
    shape: str = "phrase"


class Week(NamedTuple):
    """The traffic, and what sways a vote in it apart from the kinds."""

    calls: int = 2000
    background: float = BACKGROUND
    users: int = 0
    """If there are any, one in twenty votes thirty times as often, and each has words of their own."""
    long_threads: bool = False
    """Threads have up to twelve answers, each with more words and its own chance of a vote."""


class TriageOutcome(NamedTuple):
    """`found` kinds were selected by a group. A `false` group has under half of its calls in a kind."""

    found: int
    false: int


def triage(week: Week, kinds: Sequence[Kind], dice: Random) -> TriageOutcome:
    times = sorted(dice.randrange(_WEEK_US) for _ in range(week.calls))
    users = [int(week.users * dice.random() ** 2) if week.users else None for _ in times]
    lengths = [dice.choice((1, 1, 1, 2, 3, 6, 12)) if week.long_threads else 1 for _ in times]
    terms = [_make_terms(dice, user, length) for user, length in zip(users, lengths, strict=True)]
    habits = {user: 12 if dice.random() < 0.05 else 0.4 for user in range(week.users)}
    rates = [week.background * (1 if user is None else habits[user]) for user in users]
    planted = [_plant(kind, number, terms, dice) for number, kind in enumerate(kinds)]
    for kind, members in zip(kinds, planted, strict=True):
        for at in members:
            rates[at] = max(rates[at], kind.rate)
    threads = [
        Observed(
            float(dice.random() < 1 - (1 - rate) ** length),
            user,
            length,
            time,
            round(length * dice.lognormvariate(6, 0.5)),
            dice.lognormvariate(7, 0.6),
        )
        for rate, user, length, time in zip(rates, users, lengths, times, strict=True)
    ]
    groups = [each.members for each in find_groups(threads, lambda positions: (terms[at] for at in positions)).groups]
    every = set[int]().union(*planted)
    return TriageOutcome(
        sum(any(len(group & kind) >= _SAME * len(group | kind) for group in groups) for kind in planted),
        sum(2 * len(group & every) < len(group) for group in groups),
    )


def _make_terms(dice: Random, user: int | None, answers: int) -> list[str]:
    words = dice.choices(_WORDS, cum_weights=_ZIPF, k=25 * answers)
    labels = [f"model:m{dice.randrange(3)}", f"release:r{dice.randrange(4)}", f"scenario:s{dice.randrange(8)}"]
    if user is not None:
        labels.append(f"user:u{user}")
        words += [f"name{user}", f"town{user % 40}"]
    return labels + list_text_terms(" ".join(words), "request")


def _plant(kind: Kind, number: int, terms: list[list[str]], dice: Random) -> set[int]:
    """Give some calls the kind's terms, and return the positions of those that fail for it."""
    count = len(terms)
    marks = [f"tool:t{number}"] if kind.shape == "label" else list_text_terms(f"source{number} old{number}", "request")
    pool, harmless = list(range(count)), []
    if kind.shape == "pair":
        pool = [at for at in pool if "model:m0" in terms[at]]
        harmless = dice.sample([at for at in range(count) if "model:m0" not in terms[at]], 2 * kind.size)
    elif kind.shape == "onset":
        pool, harmless = pool[count // 2 :], dice.sample(pool[: count // 2], kind.size)
    members = dice.sample(pool, kind.size)
    for at in (*members, *harmless):
        terms[at] += marks
    return set(members)
