"""What `impact` gives. Of records it holds only the ids, and the terms that name a slice. A delta is new less old."""

from datetime import datetime
from decimal import Decimal
from typing import Generic, TypeVar

import msgspec

from playhead.errors import option
from playhead.experiments.results import Silence, Status
from playhead.experiments.stats import Verdict as Verdict
from playhead.text import counted

Number = TypeVar("Number", float, Decimal)


class Delta(msgspec.Struct, Generic[Number], frozen=True, kw_only=True):
    """The mean change for one call, with its interval, and the mean under each recipe. Unknown is None."""

    mean: Number | None = None
    low: Number | None = None
    high: Number | None = None
    old: Number | None = None
    new: Number | None = None
    records: int = 0
    """How many records it is known for."""


class Pair(msgspec.Struct, frozen=True, kw_only=True):
    """The ids of a sampled record and of its replays under the old and the new recipe, and their scores."""

    record: str
    old: str
    new: str
    old_score: float
    new_score: float
    reason: str | None = None
    """The evaluators that the new answer failed, or its error."""


class FieldChange(msgspec.Struct, frozen=True, kw_only=True):
    """A tool's argument or a field of a JSON answer that the new recipe fills in differently."""

    name: str
    """Such as `refund.usd`, or `answer.items[].sku`."""
    pairs: int
    old_differs: int
    """How many of the old recipe's answers lack the recorded value, which shows how much it varies by chance."""
    new_differs: int
    examples: tuple[Pair, ...]


class ScenarioImpact(msgspec.Struct, frozen=True, kw_only=True):
    """What the change does to one kind of traffic."""

    name: str
    records: int
    """How many were replayed under both recipes."""
    verdict: Verdict
    reason: str
    """Why that is the verdict, in one sentence."""
    reason_code: str | None = None
    """The same for programs, such as `score_fell`. A finding from release 0.1 has none."""
    score_delta: Delta[float]
    """From 0 to 1, where an error scores 0. It is unknown if nothing measured quality and nothing got worse."""
    error_delta: Delta[float]
    """The share of calls that end in an error, after retries."""
    cost_delta_usd: Delta[Decimal]
    latency_delta_ms: Delta[float]
    length_delta: Delta[float]
    """In characters."""
    matched: int
    """How many of the scenario's records the filter matches."""
    sampled: int
    pairs: int
    """Each is one replay under each recipe. A record may have several."""
    not_replayed: dict[str, int] = {}
    """How many sampled records have no pair, for each cause."""
    unscored: int = 0
    """Pairs in which an evaluator gave no score."""
    new_passes: int | None = None
    """Pairs in which the new answer passed every evaluator."""
    lost_every_pass: bool = False
    """Whether the new recipe always failed an evaluator that the old one passed at least once."""
    old_errors: int = 0
    new_errors: int = 0
    same_tool: float | None = None
    """How often the new recipe chose the tools of the stored answer. None if no answer called a tool."""
    same_tool_old: float | None = None
    """How often the old recipe did, which shows how much varies by chance."""
    changed_fields: tuple[FieldChange, ...] = ()
    """The most changed first."""
    score_deltas: tuple[float, ...] = ()
    """For each record that has one."""
    worst: tuple[Pair, ...] = ()
    """The pairs whose score fell most, worst first."""
    record_ids: tuple[str, ...] = ()
    """Those that `records` counts. A finding from release 0.1 has none."""


class SliceImpact(msgspec.Struct, frozen=True, kw_only=True):
    """A group of records inside a scenario that loses, whatever the scenario does as a whole."""

    scenario: str
    name: str
    """What its records share, as filter terms, such as `"legacy"` or `tag:beta`."""
    filter: str
    """The run's filter narrowed to the slice, for `ls` or another `impact`."""
    records: int
    """How many were replayed under both recipes."""
    matched: int
    """How many records the filter matches."""
    verdict: Verdict
    """`worse` once fresh replays have confirmed the loss, and `inconclusive` if they could not settle it."""
    reason: str
    """Why that is the verdict, in one sentence."""
    score_delta: Delta[float]
    worst: tuple[Pair, ...] = ()
    """The pairs whose score fell most, worst first."""


class ImpactEstimate(msgspec.Struct, frozen=True, kw_only=True):
    """What is left of a run, within its caps. `calls` replays each record once; `most_calls` has every repeat too.

    The repeats include those that may test a slice.
    """

    scenarios: int
    records: int
    calls: int
    cost_usd: Decimal | None
    most_calls: int
    most_cost_usd: Decimal | None
    max_calls: int
    max_cost_usd: Decimal | None
    resumed: int
    """The replays that an interrupted run has made already."""
    cut_short: bool = False
    """Whether the caps leave no room to replay every record once."""
    threads: bool = False
    """Whether `records` counts threads."""


class Impact(msgspec.Struct, frozen=True, kw_only=True):
    """What a change would do, by scenario, the worst first."""

    id: str
    created_at: datetime
    status: Status
    verdict: Verdict
    """`worse` if any scenario or slice is, else `inconclusive` if any is, else `better` if any is."""
    summary: str
    """The finding in one sentence."""
    filter: str
    change: str
    """What differs between the two recipes, in words."""
    scenarios: tuple[ScenarioImpact, ...]
    slices: tuple[SliceImpact, ...] = ()
    """The groups of records that lose inside the scenarios, the worst first."""
    measured_by: tuple[str, ...]
    """The evaluators that measured quality. Empty if none did."""
    margin: float
    """`unchanged` means that the score's interval lies within this much of zero."""
    confidence: float
    """The level of each interval, after the correction for the number of scenarios."""
    strict: bool
    passed: bool
    """False if the verdict is worse, or with `strict` inconclusive, or a scenario lost every pass, or none passed."""
    unaffected: tuple[str, ...] = ()
    """Scenarios that the change does not reach. They were not replayed."""
    downstream: tuple[str, ...] = ()
    """Scenarios whose own requests are the same, but which go on from changed answers. Only `threads` tests them."""
    threads: bool = False
    """Whether whole threads were forked. Then a record stands for its thread, and a replay for a fork."""
    adapted: tuple[str, ...] = ()
    """What was renamed, changed or left out of the new recipe's requests, so that its model accepts them."""
    notes: tuple[str, ...] = ()
    """What was left out, cut short or not measured."""
    note_codes: tuple[str, ...] = ()
    """A code for each note, in the same order. A finding from release 0.1 has none."""
    calls: int = 0
    """Every call that reached a provider, with judges and retries, since the run began or was resumed."""
    cost_usd: Decimal | None = None
    max_calls: int | None = None
    """The cap on calls."""
    silence: Silence | None = None
    """Set while the run waits for a provider that has not answered for some time."""


def advise_a_check() -> str:
    return f"Add {option('check')}, or {option('judge', True)} to have a model compare the answers."


def shortfall(missing: int, sampled: int) -> str:
    return f"{missing:,} of {counted(sampled, 'record')} {'was' if missing == 1 else 'were'} not replayed"
