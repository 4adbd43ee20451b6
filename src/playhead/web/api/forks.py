"""Fork a run from recorded results, and compare two runs."""

import json
from decimal import Decimal

import msgspec
from fastapi import APIRouter, Response

from playhead.experiments.results import Change, DiffSpan
from playhead.experiments.text_diff import word_diff
from playhead.experiments.thread_diff import Parting, StepPair, diff_threads
from playhead.web.api.threads import Ref
from playhead.web.responses import gives, json_reply
from playhead.web.state import CurrentStore

router = APIRouter(prefix="/thread", tags=["Threads"])


class ChangedWords(msgspec.Struct):
    """A value of a recipe, and the way from its old text to its new one."""

    path: str
    words: tuple[DiffSpan, ...]


class RecipeView(msgspec.Struct):
    """What differs in how step `a` of the first run and step `b` of the second were made."""

    a: int
    b: int
    changes: list[ChangedWords]


class ThreadDifferenceView(msgspec.Struct):
    """What differs between two runs. `parted` is null if both were told the same and did the same."""

    a: str
    b: str
    parted: Parting | None
    steps: tuple[StepPair, ...]
    recipes: list[RecipeView]
    answer: tuple[DiffSpan, ...]
    costs_usd: tuple[Decimal | None, Decimal | None]
    durations_ms: tuple[float, float]


@router.get("/diff", responses=gives(ThreadDifferenceView))
def compare_threads(store: CurrentStore, old: Ref, new: Ref) -> Response:
    """Where two runs parted, as `playhead diff` finds it."""
    found = diff_threads(store, old, new)
    recipes = [RecipeView(each.a, each.b, list(map(_changed_words, each.changes))) for each in found.recipes]
    return json_reply(ThreadDifferenceView(**msgspec.structs.asdict(found) | {"recipes": recipes}))


def _changed_words(change: Change) -> ChangedWords:
    old, new = (
        "" if value is msgspec.UNSET else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for value in (change.old, change.new)
    )
    return ChangedWords(change.path, word_diff(old, new))
