"""Whether two samples of answers differ, for when nothing says what a good answer is."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from playhead.conversation import Answer, ToolCall
from playhead.experiments.explain.posterior import Floats

SIZES = (6, 10, 16, 24, 36)
"""The answers on each side at each look. Six is enough to tell two fixed answers apart."""
FALSE_ALARMS = 0.04
"""The chance that some look says "differ" of answers from one source."""

_HOPELESS = {16: 0.6, 24: 0.3}
"""By size, the p-value past which to give up. In fewer answers, one distinctive word is lost among the rest."""
_SHUFFLES = 3000
_END_CHARACTERS = 2000
"""A long answer is read this far from each end."""
_MOST_TRAITS = 2000
_NEAR_BEST_SHARE = 0.75

_WORD = re.compile(r"[\u0e00-\u0eff\u2e80-\u9fff]|[^\W\u0e00-\u0eff\u2e80-\u9fff]+|\S")
"""A character is a word in the scripts that are written without spaces."""
_FORMS = {
    "opens as JSON": re.compile(r"\A\s*+[\[{]"),
    "has a code block": re.compile("```"),
    "has a list": re.compile(r"^ {0,8}(?:[-*•]|\d{1,3}[.)]) ", re.MULTILINE),
    "has a heading": re.compile(r"^#{1,6} ", re.MULTILINE),
    "has no text": re.compile(r"\A\s*+\Z"),
}


class _Trait(NamedTuple):
    """A feature that an answer has or lacks. `words` quotes no answer, because a finding outlives erased records."""

    rank: int
    """Of traits that tell as much, the lowest makes the best description."""
    words: str
    key: str = ""


class _Profile(NamedTuple):
    traits: frozenset[_Trait]
    length: int


def p_value(old: Sequence[Answer], new: Sequence[Answer], *, paired: bool = False) -> float:
    """The chance that answers from one source would differ this much in wording, in any one trait, or in length.

    If `paired`, `old[n]` and `new[n]` answer the same input, and the inputs may differ from pair to pair.
    """
    if not old or not new:
        return 1.0
    profiles = [_profile(answer) for answer in (*old, *new)]
    gaps = _shuffled_gaps(len(old), len(new), paired)
    _, table = _trait_table(profiles)
    directions = table / np.maximum(np.linalg.norm(table, axis=1, keepdims=True), 1)
    lengths = np.array([profile.length for profile in profiles])
    statistics = (
        ((gaps @ (directions @ directions.T)) * gaps).sum(axis=1),
        _largest_gap(gaps, np.unique(table, axis=1)),
        np.abs(gaps @ _at_least_as_large(lengths)),
    )
    # The best of the three is itself ranked among the shuffles, so trying three raises no more false alarms than one.
    best = np.min([_at_least_as_large(each) for each in statistics], axis=0)
    return float((best <= best[0]).mean())


class SequentialTest:
    """Looks at growing samples, and shares `FALSE_ALARMS` between the looks."""

    def __init__(self) -> None:
        self._sizes = list(SIZES)

    def next_size(self) -> int | None:
        """How many answers each side needs in all for the next look, or None once it is decided."""
        return self._sizes[0] if self._sizes else None

    def look(self, old: Sequence[Answer], new: Sequence[Answer]) -> Literal["differ", "same"] | None:
        """The decision, or None if it takes more answers."""
        size = self._sizes.pop(0)
        chance = p_value(old, new)
        if chance <= FALSE_ALARMS / len(SIZES):
            self._sizes = []
            return "differ"
        is_fixed = len({_profile(answer) for answer in (*old, *new)}) == 1
        if is_fixed or chance > _HOPELESS.get(size, 1):
            self._sizes = []
        return None if self._sizes else "same"


class AnswerClassifier:
    """Classifies an answer as old or new, by a vote among the traits that best separate two samples."""

    def __init__(self, old: Sequence[Answer], new: Sequence[Answer]) -> None:
        profiles = [_profile(answer) for answer in (*old, *new)]
        gap = _gap(len(old), len(new))
        lengths = np.array([profile.length for profile in profiles], dtype=float)
        self._long = _best_cut(lengths, gap * np.sign(gap @ lengths))
        traits, table = _trait_table([self._with_length(profile) for profile in profiles])
        gaps = (gap @ table).round(9)
        widest = np.abs(gaps).max(initial=0)
        votes = np.where(np.abs(gaps) >= _NEAR_BEST_SHARE * widest, gaps**3, 0)
        self._votes = {trait: float(vote) for trait, vote in zip(traits, votes, strict=True) if vote}
        self._cut = _best_cut(table @ votes, gap)
        best = min(self._votes, key=lambda trait: (trait.rank, -abs(self._votes[trait])), default=None)
        self.difference = _in_words(best, profiles[: len(old)], profiles[len(old) :])
        """How the new answers differ from the old."""

    def is_like_old(self, answer: Answer) -> bool:
        return sum(self._votes.get(trait, 0) for trait in self._with_length(_profile(answer)).traits) >= self._cut

    def _with_length(self, profile: _Profile) -> _Profile:
        return profile._replace(traits=profile.traits | {_LONG}) if profile.length >= self._long else profile


_LONG = _Trait(3, "is long")


def _in_words(trait: _Trait | None, old: list[_Profile], new: list[_Profile]) -> str:
    if trait is None:
        return "answers are worded differently"
    if trait == _LONG:
        before, after = (np.median([profile.length for profile in side]) for side in (old, new))
        if max(before, after) >= 1.5 * min(before, after) > 0:
            ratio = round(max(before, after) / min(before, after), 1)
            return f"answers are {ratio:g} times {'longer' if after > before else 'shorter'}"
        return f"answers are worded differently, in about {after:,.0f} characters, not {before:,.0f}"
    had, has = (sum(trait in profile.traits for profile in side) for side in (old, new))
    return f"the answer {trait.words} in {has} of {len(new)}, not {had} of {len(old)}"


def _profile(answer: Answer) -> _Profile:
    text = _clip_middle(answer.text)
    traits = {_Trait(2, words) for words, pattern in _FORMS.items() if pattern.search(text)}
    traits |= {_Trait(2, f"has {script} letters") for script in _scripts(text)}
    traits |= {_Trait(5, "has one recurring word or phrase", phrase) for phrase in _phrases(text)}
    traits.add(_Trait(6, "is one and the same text", text))
    if answer.stop in ("length", "filtered"):
        traits.add(_Trait(1, "is cut short"))
    length = len(answer.text)
    for call in answer.parts:
        if isinstance(call, ToolCall):
            arguments = json.dumps(call.arguments, sort_keys=True, ensure_ascii=False)
            length += len(arguments)
            traits.add(_Trait(0, f"calls {call.name}"))
            traits |= {
                _Trait(4, f"gives {call.name} one recurring argument", key) for key in _phrases(_clip_middle(arguments))
            }
    return _Profile(frozenset(traits), length)


def _clip_middle(text: str) -> str:
    return text if len(text) <= 2 * _END_CHARACTERS else f"{text[:_END_CHARACTERS]}\n{text[-_END_CHARACTERS:]}"


def _phrases(text: str) -> list[str]:
    """Each word, and each two neighbours. The start and the end count as neighbours."""
    words = _WORD.findall(text.casefold())
    return words + [" ".join(pair) for pair in pairwise(["", *words, ""])]


def _scripts(text: str) -> set[str]:
    names = {unicodedata.name(letter, "other").split()[0] for letter in set(text) if letter.isalpha()}
    return {name if name == "CJK" else name.title() for name in names}


def _trait_table(profiles: list[_Profile]) -> tuple[list[_Trait], Floats]:
    """The traits that recur without being everywhere, and a row of flags for each answer."""
    counts = Counter(trait for profile in profiles for trait in profile.traits)
    varying = [trait for trait, count in counts.items() if 1 < count < len(profiles)]
    traits = sorted(varying, key=lambda trait: (abs(2 * counts[trait] - len(profiles)), trait))[:_MOST_TRAITS]
    return traits, np.array([[trait in profile.traits for trait in traits] for profile in profiles], dtype=float)


def _gap(old: int, new: int) -> Floats:
    """The weights that give the old answers' mean less the new answers'."""
    return np.concatenate([np.ones(old) / old, -np.ones(new) / new])


def _shuffled_gaps(old: int, new: int, paired: bool) -> Floats:
    """`_gap`, and under it a row for each shuffle of the sides."""
    random, gap = np.random.default_rng(0), _gap(old, new)
    if paired:
        return np.vstack([gap, gap * np.tile(random.choice([-1, 1], (_SHUFFLES, old)), 2)])
    return np.vstack([gap, random.permuted(np.tile(gap, (_SHUFFLES, 1)), axis=1)])


def _largest_gap(gaps: Floats, table: Floats) -> Floats:
    """For each shuffle, the largest gap in any one trait, in that trait's standard deviations."""
    by_trait = gaps @ table
    spread = np.maximum(np.sqrt((by_trait**2).mean(axis=0)), 1e-6)
    largest: Floats = (np.abs(by_trait) / spread).max(axis=1, initial=0)
    return largest


def _at_least_as_large(values: Floats) -> NDArray[np.intp]:
    """For each value, how many are as large. Rounding keeps a tie from being broken by the order of a sum."""
    values = values.round(6)
    return len(values) - np.searchsorted(np.sort(values), values)


def _best_cut(values: Floats, gap: Floats) -> float:
    """The point between two of the values above which `gap` sums to the most."""
    levels = np.unique(values.round(6))
    cuts = (levels[1:] + levels[:-1]) / 2 if len(levels) > 1 else levels
    return float(cuts[(gap @ (values[:, None] >= cuts)).argmax()])
