"""Fork a thread as a user asks for it: `replay thread:ID`."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any, TypedDict, Unpack

from msgspec.structs import replace

from playhead.errors import PlayheadError, ReplayRefused
from playhead.evaluators import definitions_of, parse_check
from playhead.experiments.cost import SpendLimit, Stopped
from playhead.experiments.forks.forker import Forker
from playhead.experiments.forks.live import list_held_edits
from playhead.experiments.forks.recorded import RecordedRun
from playhead.experiments.forks.results import Fork, ForkEstimate, ForkResult
from playhead.experiments.forks.spec import ForkSpec, Program
from playhead.experiments.replay import MAX_REPLAYS
from playhead.experiments.request import Changes, changes_of
from playhead.experiments.runner import TrialRunner
from playhead.progress import Progress
from playhead.prompts.template import Template
from playhead.record import Record, id_of
from playhead.store.store import Store, store_or_default
from playhead.text import one_line
from playhead.threads.thread import Step, Thread, load_thread
from playhead.wire.json_values import clean, parse


class ForkOptions(TypedDict, total=False):
    """What `fork` takes."""

    start: int | str | None
    answer: Mapping[Any, str]
    tool_result: Mapping[Any, str]
    n: int | None
    model: str | None
    prompt_file: str | os.PathLike[str] | Template | None
    edit: Sequence[tuple[str, str]] | tuple[str, str]
    set: Mapping[str, Any] | None
    check: Sequence[str] | str
    program: Program | None
    max_calls: int | None
    max_cost: Decimal | float | str | None
    force: bool
    may_read_files: bool


def fork(
    thread: Thread | Record | str = "last",
    *,
    store: Store | None = None,
    announce: Callable[[ForkEstimate], None] | None = None,
    progress: Progress | None = None,
    on_fork: Callable[[Fork], None] | None = None,
    stop: threading.Event | None = None,
    **options: Unpack[ForkOptions],
) -> ForkResult:
    """Play a run back up to the step `start`, go on live from there `n` times, and check each final answer.

    `thread` is "thread:ID", "session:S", "trace:T", or a record that stands for its thread. A step is a number or a
    record's id. `answer` gives steps other answers, and `tool_result` gives other results for their tool calls, where
    "STEP.NAME" picks one of several by its tool or its id. The fork then starts after the first step that these name,
    and otherwise at step 1. `model`, `prompt_file`, `edit`, `set`, `check`, `max_cost` and `force` are as for `replay`,
    and apply to the live steps. `prompt_file` applies only to the agent of the first live step.

    With `program`, a `playhead.Program`, that runs once for each fork, with its real tools, and with no check its exit
    status decides. Otherwise tools get recorded results, and a fork that needs another has `passed` None.

    `announce` gets an estimate before anything runs, and `on_fork` gets each fork as it ends. Setting `stop` gives the
    forks that have ended. Raises `ReplayRefused` where no fork could work.
    """
    with store_or_default(store) as opened:
        job = ForkJob(opened, thread, options)
        estimate = job.estimate()
        if announce:
            announce(estimate)
        return job.run(progress, on_fork, stop)


def estimate_fork(
    thread: Thread | Record | str = "last", *, store: Store | None = None, **options: Unpack[ForkOptions]
) -> ForkEstimate:
    """What `fork` is likely to take. Nothing is sent or run."""
    with store_or_default(store) as opened:
        return ForkJob(opened, thread, options).estimate()


class ForkJob:
    """The forks that were asked for. It is checked when it is made, and `run` is called once."""

    def __init__(self, store: Store, ref: Thread | Record | str, options: ForkOptions) -> None:
        if unknown := options.keys() - ForkOptions.__annotations__.keys():
            raise TypeError(f"fork() got an unexpected keyword argument {min(unknown)!r}")
        n, max_calls = options.get("n"), options.get("max_calls")
        self._n, self._program = 1 if n is None else n, options.get("program")
        if not 1 <= self._n <= MAX_REPLAYS:
            raise PlayheadError(f"Cannot fork {n} times. Choose a number from 1 to {MAX_REPLAYS}.")
        if max_calls is not None and max_calls < 0:
            raise PlayheadError(f"The cap on calls cannot be {max_calls}. Give 0 or more.")
        self._thread = thread = ref if isinstance(ref, Thread) else load_thread(store, id_of(ref))
        check, may_read = options.get("check", ()), options.get("may_read_files", True)
        texts = [check] if isinstance(check, str) else check
        checks = [parse_check(text, store.settings, may_read_files=may_read) for text in texts]
        self._definitions = checks or (() if self._program else definitions_of(store.settings))
        limit = SpendLimit(max_calls=max_calls, max_cost=options.get("max_cost"))
        self._runner = TrialRunner(store.settings, limit, store)
        force = options.get("force", False)
        self._forker = Forker(store, thread, self._runner, self._definitions, self._program, self._n, force=force)
        self._spec = _read_spec(self._forker, options)
        self._forks: list[Fork] = []
        self._stopped: str | None = None
        self._original_passed: bool | None = None

    def estimate(self) -> ForkEstimate:
        forker, spec, limit = self._forker, self._spec, self._runner.limit
        specs = forker.trial_specs(spec, use_program=bool(self._program))
        plan = self._runner.plan([specs[-1:] + specs, *[specs] * (self._n - 1)])
        if not plan.batches:
            raise ReplayRefused(f"Nothing was forked. {plan.refusal}")
        return ForkEstimate(
            forks=plan.batches,
            start=spec.start,
            played=min(spec.start - 1, len(self._thread.steps)),
            calls=plan.likely.calls,
            cost_usd=plan.likely.usd,
            max_calls=limit.max_calls,
            max_cost_usd=limit.max_cost,
            cut_short=bool(plan.refusal),
            program_runs=self._n if self._program else 0,
            tools=forker.run.tool_names,
            marked_tools=forker.marked_tools,
        )

    def run(
        self,
        progress: Progress | None = None,
        on_fork: Callable[[Fork], None] | None = None,
        stop: threading.Event | None = None,
    ) -> ForkResult:
        runner, forks, stop = self._runner, self._forks, stop or threading.Event()
        runner.run(
            lambda: self._work(on_fork),
            progress=progress,
            count=lambda: (len(forks), self._n),
            should_stop=stop.is_set,
            kind="fork",
            page=f"/threads/{self._thread.final.record.id}",
        )
        if not forks and not stop.is_set():
            raise ReplayRefused(f"No fork got to its end. {self._stopped}")
        return ForkResult(
            thread=self._thread.ref,
            original=self._thread.final.record.id,
            start=self._spec.start,
            forks=tuple(forks),
            passed=sum(each.passed is True for each in forks),
            failed=sum(each.passed is False for each in forks),
            unknown=sum(each.passed is None for each in forks),
            calls=runner.spent.calls,
            cost_usd=runner.spent.usd,
            program_runs=self._forker.program_runs,
            stopped=self._stopped,
            original_passed=self._original_passed,
        )

    async def _work(self, on_fork: Callable[[Fork], None] | None) -> None:
        async def make() -> None:
            self._forks.append(made := await self._forker.fork(self._spec, use_program=bool(self._program)))
            if on_fork:
                on_fork(made)

        limit = self._runner.limit
        # Under a cap, forks that run side by side could all be cut off before their ends.
        at_once = 1 if self._program or limit.max_calls is not None or limit.max_cost is not None else self._n
        try:
            if self._definitions:
                self._original_passed = await self._forker.grade_recorded()
            while len(self._forks) < self._n:
                await self._runner.gather(make() for _ in range(at_once))
                if self._forks[-1].code == "diverged" and len(self._forks) < self._n:
                    raise Stopped("The program does not repeat the recorded run, so it was not run again.")
        except Stopped as stop:
            self._stopped = str(stop)


def _read_spec(forker: Forker, options: ForkOptions) -> ForkSpec:
    run, thread = forker.run, forker.run.thread
    answers = {thread.find_step(name).number: clean(text) for name, text in (options.get("answer") or {}).items()}
    results = {_find_call(run, str(name)): clean(text) for name, text in (options.get("tool_result") or {}).items()}
    named = {*answers, *(number for number, _ in results)}
    if both := answers.keys() & {number for number, _ in results}:
        raise PlayheadError(f"Step {min(both)} gets another answer, so its tool calls are not made. Replace only one.")
    if not all(text.strip() for text in answers.values()):
        raise PlayheadError("An answer cannot be empty. Write STEP=TEXT.")
    for number, text in answers.items():
        _require_arguments(run, thread.steps[number - 1], text)
    given = options.get("start")
    start = min(named, default=0) + 1 if given is None else thread.find_step(given).number
    if start in named:
        start += 1
    for step in (thread.steps[number - 1] for number in sorted(named)):
        readers = [each.number for each in thread.children(step) if each.kind in ("continues", "handoff", "summary")]
        if start > (reader := min([*readers, step.consumed_by or start])):
            raise PlayheadError(
                f"Step {step.number} is changed, so step {reader} cannot be played back. Fork from {reader} or earlier."
            )
    if given is not None and thread.find_step(given).number > thread.final.number and not thread.find_step(given).depth:
        raise PlayheadError(
            f"Step {start} comes after the final answer of this branch. "
            f"To fork its own branch, name thread:{thread.find_step(given).record.id}."
        )
    spec = ForkSpec(start, answers, results)
    return spec._replace(changes=_read_changes(forker, spec, options))


def _require_arguments(run: RecordedRun, step: Step, text: str) -> None:
    """What was meant as a call's arguments must not end the run as a plain answer, in which no tool is called."""
    if not (text.lstrip().startswith("{") and (calls := run.calls(step))):
        return
    if len(calls) > 1:
        raise PlayheadError(
            f"Step {step.number} made {len(calls)} tool calls, so one object cannot be their arguments. "
            "Replace the result of one call instead."
        )
    if not isinstance(parse(text), dict):
        raise PlayheadError(
            f"The arguments for {one_line(calls[0].name[:100])} at step {step.number} are not valid JSON: "
            f"{text[:100]!r}. Write an object with double quotes, and in a shell put single quotes around it all."
        )


def _read_changes(forker: Forker, spec: ForkSpec, options: ForkOptions) -> Callable[[Step], Changes]:
    changes = changes_of(
        model=options.get("model"),
        prompt_file=options.get("prompt_file"),
        edit=options.get("edit", ()),
        set=options.get("set"),
    )
    run, live = forker.run, forker.live(spec)
    if changes.identity != Changes().identity and not live:
        raise PlayheadError("No step is live, so there is no request to change. Fork from an earlier step.")
    texts = [*spec.results.values(), *(each for each in spec.answers.values() if isinstance(each, str))]
    lacking = [edit for edit in changes.edits if not any(edit[0] in text for text in texts)]
    for step in live if lacking and not changes.template else ():
        held = list_held_edits(run.exchange(step), changes.edits)
        if not (lacking := [edit for edit in lacking if edit not in held]):
            break
    if lacking and not changes.template:
        raise ReplayRefused(
            f"No step from {spec.start} on holds {lacking[0][0][:200]!r}. Copy OLD exactly, with its case and spaces.",
            code="text_not_found",
        )
    others = replace(changes, template=None)
    return lambda step: changes if _name_agent(step) == _name_agent(live[0] if live else step) else others


def _name_agent(step: Step) -> str | None:
    return step.record.prompt.name or step.record.scenario


def _find_call(run: RecordedRun, name: str) -> tuple[int, int]:
    """The step and the index of the tool call that STEP or STEP.NAME stands for."""
    head, _, tool = name.partition(".")
    step, tool = run.thread.find_step(head), tool.strip()
    if not (calls := run.calls(step)):
        raise PlayheadError(f"Step {step.number} called no tool. Name the step whose answer made the call.")
    found = [at for at, call in enumerate(calls) if not tool or tool in (call.name, call.id)]
    names = [call.name for call in calls]
    choices = [call.name if names.count(call.name) == 1 else call.id or str(at) for at, call in enumerate(calls, 1)]
    found = found or [at for at, choice in enumerate(choices) if choice == tool]
    if len(found) != 1:
        fault = "several such calls" if tool and found else f"no call {tool[:60]!r}" if tool else "several tool calls"
        listed = one_line(", ".join(f"{step.number}.{choice}" for choice in choices))
        raise PlayheadError(f"Step {step.number} has {fault}. Name one of: {listed}.")
    return step.number, found[0]
