"""Which calls under a recipe are really like the subject, so that their pass rate says something about it."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from rapidfuzz import fuzz

from playhead.conversation import Message, ToolCall
from playhead.experiments.explain.rates import SIGNIFICANT, GradedAnswer, fell, tally
from playhead.experiments.stats import fisher_p_value

_QUESTION = re.compile(r"(?:^|(?<=[.!?] )|(?<=[。！？]))[^\n.!?。！？]*[?？؟]", re.MULTILINE)
_NUMBER = re.compile(r"\d+")
_EDGE = 400
"""How many characters at each end of the user's message are searched for the question."""
_SAME_QUESTION = 90
_FEWEST_OF_A_QUESTION = 3


class Task(NamedTuple):
    """What a call was asked, and which tools had been called for it so far."""

    question: str
    tools: tuple[str, ...]


def read_task(messages: Sequence[Message]) -> Task:
    """The question is what ends in a question mark near either end of the user's last message, or else its end."""
    at = max((at for at, message in enumerate(messages) if message.is_from_user), default=None)
    if at is None:
        return Task("", ())
    text = messages[at].text.strip()
    asked = _QUESTION.findall(text[-_EDGE:]) or _QUESTION.findall(text[:_EDGE])
    tools = [part.name for message in messages[at:] for part in message.parts if isinstance(part, ToolCall)]
    return Task(" ".join(asked) or text[-_EDGE:], tuple(tools))


class SiblingFilter:
    """Leaves out other kinds of step, and other questions that the check does not suit. The order is kept."""

    def __init__(self, subject: str, tasks: Mapping[str, Task], calls_tools: Callable[[str], bool]) -> None:
        self._subject, self._own, self._tasks, self._calls_tools = subject, tasks[subject], tasks, cache(calls_tools)
        self._unsuited: set[str] = set()
        self._least_alike = 0.0

    def asks_the_same(self, id: str) -> bool:
        """Whether a record answers the subject's own question. Any that is not a sibling is a trial of the subject."""
        return self._tasks.get(id, self._own).question == self._own.question

    def select_old(self, grades: Sequence[GradedAnswer]) -> list[GradedAnswer]:
        """Select among the answers under the old recipe, which show what questions the check suits."""
        steps, questions = self._select_steps(grades), defaultdict[str, list[GradedAnswer]](list)
        for grade in steps:
            questions[_normalize(self._tasks[grade.id])].append(grade)
        # A question that is asked often and never passes is not one that the check was written for.
        self._unsuited = {
            question
            for question, each in questions.items()
            if len(each) >= _FEWEST_OF_A_QUESTION and not tally(each).passed
        }
        self._least_alike = 0.0
        self._least_alike = self._find_least_alike([grade for grade in steps if self._is_suited(grade)])
        return [grade for grade in steps if self._is_suited(grade)]

    def select_new(self, grades: Sequence[GradedAnswer]) -> list[GradedAnswer]:
        """Select by the same questions under the new recipe, where one that always fails may have been broken."""
        return [grade for grade in self._select_steps(grades) if self._is_suited(grade)]

    def _select_steps(self, grades: Sequence[GradedAnswer]) -> list[GradedAnswer]:
        """A final answer is compared with final answers, and a tool call with those at the same point of a run."""
        is_step = self._calls_tools(self._subject)
        same_point = [grade for grade in grades if self._tasks[grade.id].tools == self._own.tools]
        alike = [grade for grade in (same_point if is_step else grades) if self._calls_tools(grade.id) == is_step]
        others = [grade for grade in same_point if self._calls_tools(grade.id) != is_step]
        # If only the other kind passes, then the check is about whether to call a tool at this point.
        return same_point if tally(others).passed and not tally(alike).passed else alike

    def _measure_likeness(self, grade: GradedAnswer) -> float:
        """How like the subject's its question is, up to `_SAME_QUESTION`."""
        return min(fuzz.token_sort_ratio(_normalize(self._own), _normalize(self._tasks[grade.id])), _SAME_QUESTION)

    def _is_suited(self, grade: GradedAnswer) -> bool:
        likeness, question = self._measure_likeness(grade), _normalize(self._tasks[grade.id])
        return likeness == _SAME_QUESTION or (likeness >= self._least_alike and question not in self._unsuited)

    def _find_least_alike(self, grades: Sequence[GradedAnswer]) -> float:
        """The likeness below which questions never pass, or clearly pass less often."""
        likeness = {grade: self._measure_likeness(grade) for grade in grades}
        ranked = sorted(grades, key=lambda grade: -likeness[grade])
        near = sum(each == _SAME_QUESTION for each in likeness.values())
        if not tally(ranked[near:]).passed or fell(ranked[:near], ranked[near:]):
            return _SAME_QUESTION if near < len(ranked) else 0
        cuts = [at for at in range(1, len(ranked)) if likeness[ranked[at - 1]] > likeness[ranked[at]]]
        chance, cut = min(
            ((fisher_p_value(tally(ranked[:at]), tally(ranked[at:])), at) for at in cuts), default=(1.0, 0)
        )
        # The best of many cuts looks like a fall by luck, so it must be as many times less likely.
        return likeness[ranked[cut - 1]] if cut and chance * len(cuts) < SIGNIFICANT else 0


def _normalize(task: Task) -> str:
    return _NUMBER.sub("0", task.question.casefold())
