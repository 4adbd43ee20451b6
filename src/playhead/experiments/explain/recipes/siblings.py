"""Which calls under a recipe are really like the subject, so that their pass rate says something about it."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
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


def select_similar(
    subject: str, grades: Sequence[GradedAnswer], tasks: Mapping[str, Task], calls_tools: Callable[[str], bool]
) -> list[GradedAnswer]:
    """Leave out other kinds of step, and other questions if the check does not suit them. The order is kept."""
    kept = set(_select_questions(tasks[subject], _select_steps(subject, grades, tasks, calls_tools), tasks))
    return [grade for grade in grades if grade in kept]


def _select_steps(
    subject: str, grades: Sequence[GradedAnswer], tasks: Mapping[str, Task], calls_tools: Callable[[str], bool]
) -> list[GradedAnswer]:
    """A final answer is compared with final answers, and a tool call with those made at the same point of a run."""
    is_step = calls_tools(subject)
    same_kind = {grade for grade in grades if calls_tools(grade.id) == is_step}
    same_point = [grade for grade in grades if tasks[grade.id].tools == tasks[subject].tools]
    alike = [grade for grade in (same_point if is_step else grades) if grade in same_kind]
    others = [grade for grade in same_point if grade not in same_kind]
    # If only the other kind passes, then the check is about whether to call a tool at this point.
    return same_point if tally(others).passed and not tally(alike).passed else alike


def _select_questions(own: Task, grades: Sequence[GradedAnswer], tasks: Mapping[str, Task]) -> list[GradedAnswer]:
    asked = _NUMBER.sub("0", own.question.casefold())
    questions: dict[str, list[GradedAnswer]] = defaultdict(list)
    for grade in grades:
        questions[_NUMBER.sub("0", tasks[grade.id].question.casefold())].append(grade)
    likeness = {question: fuzz.token_sort_ratio(asked, question) for question in questions}
    near = [grade for question, each in questions.items() if likeness[question] >= _SAME_QUESTION for grade in each]
    far = [
        questions[question]
        for question in sorted(questions, key=lambda question: -likeness[question])
        if likeness[question] < _SAME_QUESTION
        # A question that is asked often and never passes is not one that the check was written for.
        if len(questions[question]) < _FEWEST_OF_A_QUESTION or tally(questions[question]).passed
    ]
    ranked = [*near, *(grade for each in far for grade in each)]
    if len(near) >= _FEWEST_OF_A_QUESTION and fell(near, ranked[len(near) :]):
        return near
    cuts = range(max(len(near), _FEWEST_OF_A_QUESTION), len(ranked))
    chance, cut = min(((fisher_p_value(tally(ranked[:at]), tally(ranked[at:])), at) for at in cuts), default=(1.0, 0))
    # The best of many cuts looks like a fall by luck, so it must be as many times less likely.
    return ranked[:cut] if cut and chance * len(cuts) < SIGNIFICANT else ranked
