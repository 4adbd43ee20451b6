"""The trials, pooled into the few groups that a reader would compare."""

from collections.abc import Iterator, Sequence

from playhead.experiments.explain.notebook import ExplainState
from playhead.experiments.explain.rates import GradedAnswer, arm_of
from playhead.experiments.explain.recipes.parts import RecipeChange, lines_named
from playhead.experiments.explain.results import Arm
from playhead.experiments.explain.verdict import Judgement

_FEWEST_WORTH_A_ROW = 4
_EDITS = {None: "", "removed": "the removal of ", "moved": "the move of "}

_Group = tuple[str, Sequence[GradedAnswer]]


def arms_of(notebook: ExplainState, judgement: Judgement) -> tuple[Arm, ...]:
    fresh = list(_own(notebook, judgement))
    if judgement.drifted or not notebook.own() or len(notebook.replayed) >= _FEWEST_WORTH_A_ROW:
        fresh.append(("similar calls, replayed", notebook.replayed))
    arms = [arm_of(name, marks) for name, marks in fresh if marks]
    return (*arms, *(arm_of(name, marks, stored=True) for name, marks in _stored(notebook) if marks))


def sides(notebook: ExplainState, judgement: Judgement) -> tuple[list[GradedAnswer], list[GradedAnswer]]:
    """The trials without the parts at fault, and those with them."""
    return notebook.own(lambda arm: not judgement.present_in(arm)), notebook.own(judgement.present_in)


def _own(notebook: ExplainState, judgement: Judgement) -> Iterator[_Group]:
    parts, guilty, everything = notebook.contrast.parts, judgement.guilty, notebook.everything
    if not parts:
        yield "this request, replayed", notebook.own()
    elif not guilty or judgement.suspects:
        yield "the old recipe", notebook.own(lambda arm: not arm)
        yield "mixes of the two", notebook.own(lambda arm: bool(arm) and arm != everything)
        yield "the new recipe", notebook.own(lambda arm: arm == everything)
    elif judgement.together:
        without, with_ = sides(notebook, judgement)
        yield "without one or more of them", without
        yield f"with {' and '.join(_label(parts[part]) for part in guilty)}", with_
    else:
        without, _ = sides(notebook, judgement)
        yield f"without {_label(parts[guilty[0]]) if len(guilty) == 1 else 'any of them'}", without
        for part in guilty:
            yield f"with {_label(parts[part])}", notebook.own(frozenset([part]).issubset)


def _label(part: RecipeChange) -> str:
    """Without the prompt's name, which the summary has."""
    return _EDITS[part.site.how] + lines_named(part.site.numbers) if part.site else part.detail


def _stored(notebook: ExplainState) -> Iterator[_Group]:
    baseline, since = notebook.history
    yield f"similar calls, as recorded{' before they got worse' if since else ''}", baseline
    yield "similar calls, as recorded since", since
    yield "calls under the new recipe, as recorded", notebook.later
    if (regrading := notebook.regrading) and regrading.matters:
        yield "stored answers, by the old evaluators", regrading.before
        yield "the same answers, by the new evaluators", regrading.after
