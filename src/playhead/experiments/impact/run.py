"""What a change would do to real traffic, scenario by scenario."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from msgspec.structs import replace

from playhead.errors import PlayheadError
from playhead.evaluators import definitions_of, parse_check
from playhead.experiments.allowance import SpendLimit
from playhead.experiments.changes import changes_of
from playhead.experiments.impact.pairwise import pairwise_judge
from playhead.experiments.impact.results import Impact, ImpactEstimate
from playhead.experiments.impact.sampling import NEWEST, default_sample
from playhead.experiments.impact.statistics import MARGIN
from playhead.experiments.impact.study import ImpactOptions, ImpactRun
from playhead.filters import parse_filter
from playhead.ingest.store import Store, store_or_default
from playhead.progress import Progress
from playhead.prompts.template import Template


def impact(
    filter: str | Sequence[str] = "",
    *,
    model: str | None = None,
    prompt_file: str | os.PathLike[str] | Template | None = None,
    edit: Sequence[tuple[str, str]] | tuple[str, str] = (),
    set: Mapping[str, Any] | None = None,
    check: Sequence[str] | str = (),
    judge: bool | str = False,
    judge_model: str | None = None,
    sample: int | None = None,
    seed: int = 0,
    margin: float = MARGIN,
    strict: bool = False,
    max_calls: int | None = None,
    max_cost: Decimal | float | str | None = None,
    fresh: bool = False,
    force: bool = False,
    store: Store | None = None,
    announce: Callable[[ImpactEstimate], None] | None = None,
    progress: Progress | None = None,
    on_update: Callable[[Impact], None] | None = None,
    stop: threading.Event | None = None,
) -> Impact:
    """Replay `sample` records of each scenario under their own recipe and a new one, and compare the two.

    `sample` is by default 40, or every record where the filter names a session.
    `model`, `prompt_file`, `edit`, `set`, `check` and `force` are those of `replay`. With no change given, the new
    recipe is today's prompt files and routes. `judge`, True or a rubric, has `judge_model` compare each two answers.
    A scenario is `unchanged` when its score's interval lies within `margin` of zero. With `strict`, an inconclusive
    result has not `passed`. `max_calls` is by default 2,000, or twice what replaying each record once takes.

    A run that a cap, Ctrl-C or `stop` cut short is resumed by the same arguments, unless `fresh`. `announce` gets an
    estimate before the first call, `progress` the pairs done and planned, and `on_update` the result so far.

    Raises `PlayheadError` where nothing matches, and `ReplayRefused` where nothing can be replayed.
    """
    if sample is None:
        sample = default_sample(parse_filter(filter))
    if not 1 <= sample <= NEWEST:
        raise PlayheadError(f"Cannot sample {sample} records of each scenario. Choose a number from 1 to {NEWEST:,}.")
    if not 0 < margin < 1:
        raise PlayheadError(f"The margin cannot be {margin}. Give a change in score between 0 and 1, such as 0.1.")
    if max_calls is not None and max_calls < 2:
        raise PlayheadError(f"The cap on calls cannot be {max_calls}. One pair takes 2.")
    if isinstance(prompt_file, Template):
        changes = changes_of(model=model, prompt_file=None, edit=edit, set=set)
        changes = replace(changes, template=prompt_file, inherits=True)
    else:
        changes = changes_of(model=model, prompt_file=prompt_file, edit=edit, set=set)
    allowance = SpendLimit(max_calls=max_calls, max_cost=max_cost)
    with store_or_default(store) as opened:
        settings, pairwise = opened.settings, None
        if judge or judge_model:
            pairwise = pairwise_judge(judge if isinstance(judge, str) else "", judge_model, settings)
        definitions = tuple(parse_check(text, settings) for text in ([check] if isinstance(check, str) else check))
        # The default evaluators would only water down the judge's verdict.
        if not definitions and not (pairwise and settings.evaluators is None):
            definitions = definitions_of(settings)
        question = ImpactOptions(filter, changes, definitions, pairwise, sample, seed, margin, strict, force)
        return ImpactRun(opened, question, allowance, fresh=fresh, on_update=on_update).result(announce, progress, stop)
