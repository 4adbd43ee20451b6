"""The words that mark the answers which people voted down, for when no check says what a good answer is.

A vote cannot be asked of a replay, so an experiment needs something in the answer to look for.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from playhead.experiments.stats import fisher_p_value

_UNSPACED = r"\u0e00-\u109f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+(?:[.,'][^\W{_UNSPACED}]+)*")
_READ_CHARACTERS = 4000
_LONGEST_PHRASE = 3
_FEWEST_ANSWERS = 3
_LEAST_AMONG_BAD, _MOST_AMONG_GOOD = 0.6, 0.1
_MOST_CANDIDATES = 300
_NEAR_BEST = 0.15
_FALSE_ALARMS = 0.01
_FEWEST_COMMENTS, _LEAST_AMONG_COMMENTS = 2, 0.25
_SHORTEST_QUOTE = 6
"""A shorter word may be in a comment by chance, unless it is a number."""


class Symptom(NamedTuple):
    phrase: str
    evidence: str
    """How often bad and good answers say it, in words."""
    is_singled_out: bool
    """Whether the votes or their comments point at these words, and not just at the group that says them."""


def find_symptom(
    bad: Sequence[str], unvoted: Sequence[str], good: Sequence[str], comments: Sequence[str]
) -> Symptom | None:
    """A phrase of most of a group's `bad` answers that few `good` ones outside it have.

    `unvoted` are the group's other answers, and `comments` came with the votes.
    """
    if min(len(bad), len(good)) < _FEWEST_ANSWERS:
        return None
    counts = Counter(phrase for text in bad for phrase in _list_phrases(text))
    least = max(_LEAST_AMONG_BAD * len(bad), _FEWEST_ANSWERS)
    bad, unvoted, good, comments = ([text.lower() for text in texts] for texts in (bad, unvoted, good, comments))

    def count(phrase: str, texts: Sequence[str]) -> int:
        return sum(phrase.lower() in text for text in texts)

    common = (phrase for phrase, times in counts.most_common() if times >= least)
    phrases = [each for each in common if count(each, good) <= _MOST_AMONG_GOOD * len(good)][:_MOST_CANDIDATES]

    def is_quoted(phrase: str) -> bool:
        is_telling = len(phrase.encode()) >= _SHORTEST_QUOTE or _has_digit(phrase)
        return is_telling and count(phrase, comments) >= max(_FEWEST_COMMENTS, _LEAST_AMONG_COMMENTS * len(comments))

    def draws_votes(phrase: str) -> bool:
        sides = [(said := count(phrase, texts), len(texts) - said) for texts in (bad, unvoted)]
        return fisher_p_value(*sides) <= _FALSE_ALARMS / len(phrases)

    gaps = {each: count(each, bad) / len(bad) - count(each, good) / len(good) for each in phrases}
    phrases = [each for each in phrases if is_quoted(each) or draws_votes(each)] or phrases
    if not phrases:
        return None
    is_singled_out = is_quoted(phrases[0]) or draws_votes(phrases[0])
    widest = max(gaps[each] for each in phrases)
    best = max(
        (each for each in phrases if gaps[each] >= widest - _NEAR_BEST),
        # A figure with its unit is the likeliest to be wrong, and the least likely to be reworded.
        key=lambda each: (is_quoted(each), each[0].isdigit(), gaps[each], len(_WORD.findall(each)) == 2, len(each)),
    )
    evidence = (
        f"{count(best, bad)} of {len(bad)} answers with a thumb down say `{best}`,"
        f" against {count(best, good)} of {len(good)} others outside the group"
    )
    if is_quoted(best):
        evidence += f", and {count(best, comments)} comments quote it"
    return Symptom(best, evidence, is_singled_out)


def _list_phrases(text: str) -> dict[str, None]:
    """Runs of words with at most a space between them, as the text spells them."""
    words, phrases = list(_WORD.finditer(text[:_READ_CHARACTERS])), dict[str, None]()
    for at, first in enumerate(words):
        end = first.start()
        for word in words[at : at + _LONGEST_PHRASE]:
            if text[end : word.start()] not in ("", " "):
                break
            end = word.end()
            phrases[text[first.start() : end]] = None
    return phrases


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))
