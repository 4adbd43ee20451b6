"""What triage reports."""

from datetime import datetime
from decimal import Decimal
from typing import Literal

import msgspec

CAVEAT = "A group is only a correlation until an experiment confirms it."


class GroupCause(msgspec.Struct, frozen=True, kw_only=True):
    """What the experiments on a group showed."""

    verdict: Literal["confirmed", "probable", "unconfirmed", "untested"]
    summary: str
    kind: Literal["passage", "model", "recipe", "limit"] | None = None
    """What is at fault. It is None unless the verdict is `confirmed` or `probable`."""
    quotes: tuple[str, ...] = ()
    """The passages or prompt lines at fault, where they were narrowed down."""
    checks: tuple[str, ...] = ()
    """What told good answers from bad ones. With none, the evaluators or the calls' outcomes did."""
    inferred: bool = False
    """Whether the check was inferred from the answers that got a thumb down."""
    pairs: int = 0
    """How often a call of the group was replayed both as it was and without the suspect."""
    passed_with: int = 0
    passed_without: int = 0
    finding: str | None = None
    """The id of the explanation of one of the calls."""
    next_commands: tuple[str, ...] = ()


class GroupsEstimate(msgspec.Struct, frozen=True, kw_only=True):
    """What testing the groups is likely to take, and its caps."""

    groups: int
    calls: int
    cost_usd: Decimal | None
    max_calls: int | None
    max_cost_usd: Decimal | None
    cut_short: bool


class FailureGroup(msgspec.Struct, frozen=True, kw_only=True):
    """Calls that share something, and that fail more often than chance would explain."""

    summary: str
    filter: str
    """Selects the whole group, failed or not. It includes the filter that triage was given."""
    terms: tuple[str, ...]
    """The terms of `filter` that set the group apart."""
    records: int
    """How many calls `filter` selects."""
    checked: int
    """How many of them have a known result. It is below `records` only under a check, or in a sample."""
    failed: int
    rate: float
    rest_rate: float
    """The share of failures among the calls that are in no group."""
    threads: int
    """How many separate threads the failed calls are in."""
    failures: dict[str, int]
    """How many calls failed in each way: `feedback`, `evaluator`, `error` or `check`. One call may count twice."""
    began: datetime | None = None
    """None if the group has failed for as long as the calls go back."""
    ended: datetime | None = None
    p_value: float
    """A bound on the chance that random failures would give any group as clear as this one."""
    examples: tuple[str, ...]
    """The ids of typical failed calls in the group, each from another thread."""
    subject: str
    """What `command` tests: the id of the call at which the first example's failure showed, or `thread:` and that."""
    command: str
    """The experiment that tests the group."""
    cause: GroupCause | None = None
    """Set by `explain_groups`."""


class Triage(msgspec.Struct, frozen=True, kw_only=True):
    """The kinds of failure among some calls, the one with most failures first."""

    summary: str
    groups: tuple[FailureGroup, ...] = ()
    filter: str = ""
    checks: tuple[str, ...] = ()
    records: int = 0
    """How many calls `filter` selects."""
    checked: int = 0
    failed: int = 0
    ungrouped: int = 0
    """How many failed calls are in no group."""
    sampled: int | None = None
    """How many calls were searched, if there were too many to search them all."""
    notes: tuple[str, ...] = ()
    note_codes: tuple[str, ...] = ()
    caveat: str = CAVEAT
    calls: int = 0
    """The calls that `explain_groups` made, with judges and retries."""
    cost_usd: Decimal | None = None
    stop_code: str | None = None
    """What ended its experiments early: `call_cap`, `cost_cap` or `stopped`."""
