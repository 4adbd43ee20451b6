"""What `explain` gives. It holds the ids of records, and none of their words but those under suspicion."""

from datetime import datetime
from decimal import Decimal
from typing import Literal

import msgspec

from playhead.experiments.results import Silence, Status

Verdict = Literal["changed", "noise", "input", "step", "inconclusive"]
CauseKind = Literal["prompt", "tools", "params", "route", "model", "evaluator", "passage"]
"""Only a suspect is ever a `passage`. One that is at fault is a `Trigger`."""


class Cause(msgspec.Struct, frozen=True, kw_only=True):
    """Something that differs between the two recipes."""

    kind: CauseKind
    detail: str
    lines: tuple[str, ...] = ()
    """Prompt lines, each as `+ added` or `- removed`."""


class Suspect(Cause, frozen=True, kw_only=True):
    """A difference that the trials neither confirmed nor ruled out, and the chance that it is at fault."""

    chance: float


class Trigger(msgspec.Struct, frozen=True, kw_only=True):
    """A passage that makes the request fail."""

    text: str
    """The passage, quoted exactly."""
    where: str
    """Where it stands, such as "one sentence in document 4 of the user's message"."""
    record: str | None = None
    """The id of the earlier step that brought the text in, where that is plain."""
    kind: str = "sentence"
    """What sort of passage it is."""
    is_missing: bool = False
    """Whether the fault is that the request lacks this passage, which passing calls have."""
    filter: str | None = None
    """The filter that lists the calls holding the passage, if it can be searched for."""
    other_calls: int | None = None
    """How many other calls of the last seven days that filter lists."""
    other_calls_filter: str | None = None
    """The filter for just those other calls, whenever it is used."""
    media_index: int | None = None
    """Which of the request's images and other attachments it is, from 0. It is None for text."""


class BlamedStep(msgspec.Struct, frozen=True, kw_only=True):
    """The step of a thread whose answer went wrong, or whose tool call got the result that did."""

    number: int
    record: str
    part: Literal["answer", "tool_result"]


class StepEvidence(msgspec.Struct, frozen=True, kw_only=True):
    """The trials at one step of a thread. Those that showed nothing are not counted."""

    number: int
    record: str
    chance: float
    """The chance that the model slipped at this step."""
    resampled: int
    repeated: int
    """How many of the resampled answers did what the recorded one did."""
    splices: int
    splices_passed: int
    forks: int
    forks_passed: int


class ExplainEstimate(msgspec.Struct, frozen=True, kw_only=True):
    """The most that an explanation may take."""

    max_calls: int
    max_cost_usd: Decimal | None
    max_runs: int = 0
    """How often the user's program may be run."""
    tools: tuple[str, ...] = ()
    """The tools that the recorded run called."""
    marked_tools: tuple[str, ...] = ()
    """Those of them that `@playhead.tool` keeps from running."""


class NextStep(msgspec.Struct, frozen=True, kw_only=True):
    """A command that makes the request pass, and how its very request fared in the trials."""

    command: str
    edits: tuple[tuple[str, str], ...]
    """The old and the new text of each `--edit`. With none, the command replays a trial that lacks the fault."""
    passed: int
    trials: int


class Shrunk(msgspec.Struct, frozen=True, kw_only=True):
    """The smallest request found that still fails. Sizes are the bytes of a request's body."""

    record: str
    """The id of a trial that sent it and failed."""
    path: str
    """The fixture that was written."""
    size: int
    original_size: int
    failed: int
    trials: int


class Rate(msgspec.Struct, frozen=True, kw_only=True):
    """A share from 0 to 1, with its 95% Wilson interval."""

    rate: float
    low: float
    high: float


class Arm(Rate, frozen=True, kw_only=True):
    """Answers that had something in common, and how many of them passed. One answer may be in several arms."""

    name: str
    passed: int
    trials: int
    stored: bool
    """Whether these are answers from the traffic, and not replays made for this experiment."""
    records: tuple[str, ...]


class Explanation(msgspec.Struct, frozen=True, kw_only=True):
    """Why a record's answer is what it is, or would now be another. Only the verdict `changed` has causes."""

    id: str
    created_at: datetime
    status: Status
    record: str
    verdict: Verdict
    summary: str
    """The finding in words. It quotes the triggers."""
    causes: tuple[Cause, ...] = ()
    triggers: tuple[Trigger, ...] = ()
    """The passages at fault. With no change at fault as well, the verdict is `input`."""
    thread: str | None = None
    """The thread, session or trace that was explained. `record` is then its final answer."""
    step: BlamedStep | None = None
    steps: tuple[StepEvidence, ...] = ()
    paraphrases: tuple[Trigger, ...] = ()
    """The words in which other steps passed the fault on, from the final request back towards its source."""
    program_runs: int = 0
    """How often the user's program was run."""
    together: bool = False
    """Whether the changes or passages at fault act only together."""
    improved: bool = False
    """Whether the change made the answers better."""
    confidence: float | None = None
    """The chance that the verdict and its causes are right, where the trials give one."""
    good_means: str = ""
    """What an answer had to do to pass."""
    checks: tuple[str, ...] = ()
    """The checks that stood in for the configured evaluators."""
    measures_quality: bool = True
    """False if nothing said what a good answer is, so that a pass means only that the answer is well formed."""
    compared_with: str | None = None
    """Where the other recipe came from."""
    arms: tuple[Arm, ...] = ()
    harmless: tuple[Cause, ...] = ()
    suspects: tuple[Suspect, ...] = ()
    """Likeliest first, where the fault was not pinned down."""
    failure_rate: Rate | None = None
    """How often this request fails, for `noise` and `input`."""
    good_answer: str | None = None
    """The id of a record that passed."""
    bad_answer: str | None = None
    """The id of one that failed."""
    notes: tuple[str, ...] = ()
    """What was assumed, and what cannot be known."""
    note_codes: tuple[str, ...] = ()
    """A code for each note, in the same order. A finding from release 0.1 has none."""
    next_commands: tuple[str, ...] = ()
    next_step: NextStep | None = None
    """The tested way to make the request pass. Its command is also among `next_commands`."""
    shrunk: Shrunk | None = None
    calls: int = 0
    """Every call that reached a provider, with judges and retries."""
    cost_usd: Decimal | None = None
    max_calls: int | None = None
    """The cap on calls."""
    stop_code: str | None = None
    """The code of what ended it early, such as `call_cap`, `cost_cap`, `unpriced`, `outage` or `stopped`."""
    silence: Silence | None = None
    """Set while the run waits for a provider that has not answered for some time."""
