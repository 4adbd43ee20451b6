"""`explain` on an edited prompt, with a check that says which answers are good."""

from random import Random
from typing import NamedTuple

from playhead.experiments.explain.posterior import Arm, PartPrior, PassCount
from playhead.experiments.explain.recipes.prompt_diff import Alignment, split_sentences
from playhead.experiments.explain.search import LIKELY, SIBLING, Search
from playhead.experiments.runner import PARALLEL_CALLS
from simulated.traffic import Outcome, Traffic

MAX_CALLS = 100
WORDS = ["order", "parcel", "refund", "today", "shortly", "account", "please", "team", "check", "status", "thanks"]

_NEAR_CERTAIN = 0.95


class Case(NamedTuple):
    """The truth. Each run draws its number of edits and of siblings from these."""

    drop: float = 0
    edits: tuple[int, ...] = (1, 2, 4, 8)
    causes: int = 0
    together: bool = False
    drifted: bool = False
    siblings: tuple[int, ...] = (0, 5, 60, 200)


class EditedPrompt:
    """A prompt of up to 200 lines with some reworded or added, split into parts as the product splits it."""

    def __init__(self, random: Random, case: Case) -> None:
        edits = random.choice(case.edits)
        old = [f"Rule {number} is {' '.join(random.choices(WORDS, k=8))}." for number in range(random.randint(20, 200))]
        new, written = old.copy(), []
        for place in random.sample(range(len(old)), edits):
            is_added = random.random() < 0.5
            written.append(f"Never mention topic {place}." if is_added else old[place].replace(" is ", " is now "))
            new[place] = f"{old[place]}\n{written[-1]}" if is_added else written[-1]
        self._harmful, self._together = written[: case.causes], case.together
        self._alignment = Alignment(list(split_sentences("\n".join(old))), list(split_sentences("\n".join(new))))
        self.parts = self._alignment.edits()

    def is_harmful(self, arm: Arm) -> bool:
        found = self._harmful_lines(arm)
        return len(found) == len(self._harmful) if self._together else bool(found)

    def is_cause(self, parts: tuple[int, ...], together: bool) -> bool:
        is_whole = self._harmful_lines(Arm(parts)) == self._harmful
        return is_whole and (len(parts), together) == (len(self._harmful), self._together)

    def _harmful_lines(self, arm: Arm) -> list[str]:
        text = self._alignment.texts({row for part in arm for row in self.parts[part]})[0]
        return [line for line in self._harmful if line in text]


def explain(case: Case, random: Random) -> Outcome:
    traffic, prompt = Traffic(random, case.drop), EditedPrompt(random, case)
    siblings = [traffic.draw() for _ in range(random.choice(case.siblings))]
    passing = [sibling for sibling in siblings if sibling.passed]
    # A good record from before the change, or a bad one from after it. With no change, always a bad one.
    is_from_before = bool(case.drop) and random.random() < 0.5
    subject = traffic.pick(passed=is_from_before, harmed=not is_from_before)

    search = Search([PartPrior()] * len(prompt.parts), PassCount(len(passing), len(siblings) - len(passing)), seed=0)
    calls, found = 0, search.conclusion()
    while calls < MAX_CALLS and not found.settled:
        for choice in search.choose(PARALLEL_CALLS):
            if choice == SIBLING:
                passed = traffic.passes(
                    passing[search.evidence.replayed.total % len(passing)].rate, harmed=case.drifted
                )
            else:
                passed = traffic.passes(subject.rate, harmed=case.drifted or prompt.is_harmful(choice))
            search.record(choice, passed)
            calls += 1
        found = search.conclusion()

    is_likely, has_cause = found.confidence >= LIKELY, bool(found.parts or found.drifted)
    return Outcome(
        alarm=(is_likely and has_cause) or found.change_chance >= _NEAR_CERTAIN,
        right=is_likely and found.drifted == case.drifted and prompt.is_cause(found.parts, found.together),
        calls=calls,
        flipped=traffic.passes(subject.rate, harmed=True) != subject.passed,
        cleared=is_likely and not has_cause,
    )
