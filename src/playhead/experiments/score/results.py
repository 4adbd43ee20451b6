"""What `score` gives."""

from decimal import Decimal
from typing import Literal

import msgspec


class ScoreEstimate(msgspec.Struct, frozen=True, kw_only=True):
    """What the judges would take. The figures are scaled from a sample, and the cost is null if a price is unknown."""

    scores: int
    """The scores that judges have yet to give."""
    calls: int
    cost_usd: Decimal | None
    max_calls: int | None
    max_cost_usd: Decimal | None
    cut_short: bool
    """Whether the caps are likely to end the run early."""


class FailedShare(msgspec.Struct, frozen=True, kw_only=True):
    """How many of some answers an evaluator fails, with the share's 95% interval."""

    failed: int
    answers: int
    share: float
    low: float
    high: float


class Estimated(msgspec.Struct, frozen=True, kw_only=True):
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float


class Agreement(msgspec.Struct, frozen=True, kw_only=True):
    """How often an evaluator fails the answers that got a thumb down, a thumb up, or no vote, if there are any."""

    down: FailedShare | None
    up: FailedShare | None
    unvoted: FailedShare | None
    balanced: Estimated | None
    """The mean of its agreement with the thumbs down and with the thumbs up. Chance gives 0.5, whatever their mix."""
    gap: Estimated | None
    """The share that it fails among the thumbs down, less the share in the group `against`. Chance gives 0."""
    against: Literal["up", "unvoted"] | None
    verdict: Literal["above_chance", "below_chance", "unclear"]


class EvaluatorResult(msgspec.Struct, frozen=True, kw_only=True):
    """One evaluator's scores of the calls that match, with those of earlier runs."""

    name: str
    passed: int
    failed: int
    unknown: int
    """The calls on which it could not decide. `unknown_reason` is the commonest reason."""
    unknown_reason: str | None
    left: int
    """The calls that a judge did not get to."""
    skipped: int
    """The calls to which it does not apply, such as errors."""
    filter: str
    """The term that selects the calls which fail it."""
    agreement: Agreement | None
    """Null if no scored call has feedback."""


class ScoreResult(msgspec.Struct, frozen=True, kw_only=True):
    """What scoring the stored calls gave. `done` counts the scores that this run saved."""

    records: int
    done: int
    judge_calls: int
    cost_usd: Decimal | None
    evaluators: tuple[EvaluatorResult, ...]
    estimate: ScoreEstimate
    stopped: str | None = None
    """`call_cap`, `cost_cap`, `unpriced` or `stopped` if the run ended early."""
    stopped_reason: str | None = None
