"""What `replay` and `diff` give. A delta is the second call's value less the first's; unknown is None."""

from decimal import Decimal
from typing import Any, Literal

import msgspec

from playhead.conversation import Role
from playhead.record import Score

Status = Literal["running", "done", "interrupted", "failed"]
"""Of a finding."""


class Silence(msgspec.Struct, frozen=True):
    """A running experiment is waiting for `calls` calls, and none has ended for `seconds`."""

    provider: str
    seconds: int
    calls: int


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    """How a second call's answer differs from a first one's."""

    content_exact_match: bool | None
    content_length_delta: int | None
    levenshtein_distance: int | None
    semantic_similarity_score: float | None
    same_tool_calls: bool | None
    same_provider: bool
    same_model: bool | None
    path_changed: bool
    original_reliability_score: float | None
    replayed_reliability_score: float | None
    score_deltas: dict[str, float | None]
    flagged_as_degraded: bool
    cost_delta_usd: Decimal | None
    latency_delta_ms: float | None
    hints: tuple[str, ...]
    """Short sentences that say what to look at."""
    hint_codes: tuple[str, ...] = ()
    """A code for each hint, in the same order."""

    @property
    def same_answer(self) -> bool:
        """Whether both the content and the tool calls match."""
        return bool(self.content_exact_match and self.same_tool_calls)


class Replay(msgspec.Struct, frozen=True):
    """The id of a new record, how it compares with the original, and its scores."""

    id: str
    comparison: Comparison
    scores: tuple[Score, ...]
    passed: bool | None
    """False for an error or a failing score. None where an evaluator gave no score, and none failed."""


class Estimate(msgspec.Struct, frozen=True):
    """What a replay is likely to take within its caps. `cut_short` is true if they leave no room for all of it."""

    replays: int
    calls: int
    cost_usd: Decimal | None
    max_calls: int | None
    max_cost_usd: Decimal | None
    cut_short: bool = False


class ReplaySummary(msgspec.Struct, frozen=True, kw_only=True):
    """All the replays together. A mean covers the values that are known."""

    replays: int
    sent: int
    """How many were sent just now. The rest were stored under the same key."""
    calls: int
    """The calls that reached a provider just now, with judges, embeddings and failed attempts."""
    passed: int
    failed: int
    exact_matches: int
    """How many have the original's content and tool calls."""
    distinct_answers: int
    errors: int
    degraded: int
    mean_similarity: float | None
    no_similarity_reason: str | None
    """Why similarity was not measured, where it was not."""
    mean_latency_ms: float | None
    cost_usd: Decimal | None
    """Of the replays alone."""
    total_cost_usd: Decimal | None
    """With judges and embeddings."""
    stopped: str | None
    """Why a cap ended the run early, if one did."""


class ReplayResult(msgspec.Struct, frozen=True):
    """The id of the original record, its replays, oldest first, and their summary."""

    original: str
    replays: tuple[Replay, ...]
    summary: ReplaySummary
    original_scores: tuple[Score, ...]
    """By the evaluators that scored the replays."""


class DiffSpan(msgspec.Struct, frozen=True):
    """A stretch of a word-level diff. Without the added ones, spans join into the first text."""

    kind: Literal["same", "removed", "added"]
    text: str


class Change(msgspec.Struct, frozen=True):
    """One value that differs, at a path such as `params.temperature`. It is UNSET on the side that lacks it."""

    path: str
    old: Any = msgspec.UNSET
    new: Any = msgspec.UNSET


class MessageChange(msgspec.Struct, frozen=True):
    """A message that differs, with its place from 0 in each request. The place is None in a request that lacks it."""

    role: Role
    old_index: int | None
    new_index: int | None
    words: tuple[DiffSpan, ...]


class Difference(msgspec.Struct, frozen=True, kw_only=True):
    """What differs between two records, `a` and `b`: in the recipe, in the messages and in the answer."""

    a: str
    b: str
    comparison: Comparison
    recipe: tuple[Change, ...]
    template: tuple[DiffSpan, ...]
    """The prompt files' text, where the records have different ones."""
    messages: tuple[MessageChange, ...]
    answer: tuple[DiffSpan, ...]
    tool_calls: tuple[Change, ...]
    costs_usd: tuple[Decimal | None, Decimal | None]
    no_similarity_reason: str | None
    """Why similarity was not measured, where it was not."""
