"""What a fork gives."""

from decimal import Decimal

import msgspec

from playhead.record import Score


class Fork(msgspec.Struct, frozen=True, kw_only=True):
    """One new ending of a run."""

    passed: bool | None
    """None where that is not known, and then `code` and `reason` say why."""
    records: tuple[str, ...] = ()
    """The ids of its live calls."""
    final: str | None = None
    """The id of the record with its final answer."""
    answer: str | None = None
    scores: tuple[Score, ...] = ()
    code: str | None = None
    reason: str | None = None
    borrowed: tuple[str, ...] = ()
    """The records of other threads from which it took tool results."""
    exit_code: int | None = None
    """The program's, if that ran to its end."""


class ForkEstimate(msgspec.Struct, frozen=True, kw_only=True):
    """What the forks will take if they are as long as the recorded run."""

    forks: int
    start: int
    """The number of the first live step."""
    played: int
    calls: int
    cost_usd: Decimal | None
    max_calls: int | None
    max_cost_usd: Decimal | None
    cut_short: bool = False
    program_runs: int = 0
    """The most times that the program will run."""
    tools: tuple[str, ...] = ()
    """The tools that the recorded run called."""
    marked_tools: tuple[str, ...] = ()
    """The functions with `@playhead.tool`, which will not run."""


class ForkResult(msgspec.Struct, frozen=True, kw_only=True):
    """The forks of a thread. `original` is the id of the record with its own final answer."""

    thread: str
    original: str
    start: int
    forks: tuple[Fork, ...]
    passed: int
    failed: int
    unknown: int
    calls: int
    cost_usd: Decimal | None
    program_runs: int = 0
    stopped: str | None = None
    """Why the forks ended early, if they did."""
    original_passed: bool | None = None
