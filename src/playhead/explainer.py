"""Find out by experiment why a record's answer, or a thread's, is what it is."""

import os
import re
import threading
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from playhead.errors import FixtureError, Note, PlayheadError, option
from playhead.evaluators import definitions_of, parse_check, quick_score
from playhead.exchange import Origin
from playhead.experiments.blame.investigation import BlameInvestigation, BlameState
from playhead.experiments.blame.report import USUAL_THREAD_CALLS, BlameReport
from playhead.experiments.blame.search import StepSearch
from playhead.experiments.blame.trials import RunTrials
from playhead.experiments.cost import SpendLimit, Stopped
from playhead.experiments.explain.grading import Grader, Unscorable, is_defective, select_criteria
from playhead.experiments.explain.investigation import Investigation
from playhead.experiments.explain.recipes.select import compare_recipes
from playhead.experiments.explain.report import (
    MOST_CALLS,
    USUAL_CALLS,
    ExplainOptions,
    build_explanation,
    explain_unanswered,
)
from playhead.experiments.explain.results import ExplainEstimate, Explanation, Shrunk
from playhead.experiments.explain.state import ExplainState
from playhead.experiments.findings import Findings
from playhead.experiments.forks.spec import Program
from playhead.experiments.results import Status
from playhead.experiments.runner import Outage, TrialRunner
from playhead.fixtures.files import load, write_fixture
from playhead.fixtures.fixture import Expect
from playhead.fixtures.promote import find_warnings
from playhead.fixtures.redaction import make_redacted_fixture
from playhead.progress import Progress
from playhead.prompts.registry import Registry
from playhead.record import Record, id_of
from playhead.store.store import Store, store_or_default
from playhead.text import clipped, one_line, short_id
from playhead.threads.thread import Thread, is_group, load_thread
from playhead.wire import APIS
from playhead.wire.failures import forbids_replay
from playhead.wire.parse import read_answer_text
from playhead.wire.provenance import ANSWER, caveat, lacks
from playhead.wire.retry import is_outage

_LONGEST_QUOTE = 300


def explain(
    record: Record | str = "last",
    *,
    against: Record | str | None = None,
    check: Sequence[str] | str = (),
    says: str | None = None,
    shrink: str | os.PathLike[str] | None = None,
    program: Program | None = None,
    max_calls: int | None = None,
    max_cost: Decimal | float | str | None = None,
    force: bool = False,
    store: Store | None = None,
    progress: Progress | None = None,
    announce: Callable[[ExplainEstimate], None] | None = None,
    on_update: Callable[[Explanation], None] | None = None,
    stop: threading.Event | None = None,
) -> Explanation:
    """Find what makes a record's request pass or fail, by replaying it with parts changed or left out.

    `record` is a good one from before a change or a bad one from after it: a record, an id, a unique prefix or "last".
    The other recipe is that of `against`, else today's, else the nearest in the traffic. `check` says what a good
    answer is, in place of the configured evaluators. `says` asks why the answer holds that text, as the check
    `not:contains:TEXT` does. `shrink` is a file for the smallest request found that still fails, as a fixture.

    With "thread:ID", "session:S" or "trace:T" it finds the step at fault in a whole run. `program` is the one that
    made the run. It is run again, with its real tools, where recorded results do not suffice. `announce` is told
    the caps, and how often the program may run, before anything is sent.

    `max_calls` is 100 by default, 300 for a thread, and at most 1000. It counts judges and retries too. `max_cost` is
    in US dollars. `progress` is told how many calls are made, and their cap.
    `on_update` gets the finding so far, from any thread. Ctrl-C, or setting `stop`,
    gives that finding with the status "interrupted".

    The result is stored. Raises `ReplayRefused` where a replay could not work, or, without `force`, would be unsafe.
    """
    if program and not is_group(record):
        raise PlayheadError("A program is run again only to explain a whole run. Name it as thread:ID.")
    if shrink is not None and is_group(record):
        raise PlayheadError(f"{option('shrink')} takes one request. Give the id of a step's record.")
    if max_calls is None:
        max_calls = USUAL_THREAD_CALLS if is_group(record) else USUAL_CALLS
    if not 0 <= max_calls <= MOST_CALLS:
        raise PlayheadError(f"The cap on calls cannot be {max_calls}. Choose a number from 0 to {MOST_CALLS}.")
    limit = SpendLimit(max_calls=max_calls, max_cost=max_cost)
    with store_or_default(store) as opened:
        thread = load_thread(opened, id_of(record)) if is_group(record) else None
        subject = opened.get(thread.final.record.id if thread else id_of(record))
        if is_group(against):
            against = load_thread(opened, str(against)).final.record.id
        other = None if against is None else opened.get(id_of(against)).id
        findings = Findings(opened.settings)
        checks = [check] if isinstance(check, str) else list(check)
        if says is not None:
            checks.append(_make_says_check(says, subject, opened))
        file = None if shrink is None else _check_fixture_path(Path(shrink))
        options = ExplainOptions(findings.new_id(), datetime.now(UTC), other, checks, max_calls, file)

        compared = [subject, opened.get(other)] if other else [subject]
        caveats = [said for each in compared if (said := caveat(each.source, one=f"Record {short_id(each.id)}"))]

        def publish(explanation: Explanation) -> Explanation:
            notes, codes = (*caveats, *explanation.notes), ("imported",) * len(caveats) + explanation.note_codes
            explanation = replace(explanation, max_calls=max_calls, notes=notes, note_codes=codes)
            explanation = replace(explanation, thread=thread.ref if thread else None, checks=tuple(checks))
            findings.save("explain", explanation.id, explanation)
            if on_update:
                on_update(explanation)
            return explanation

        def must_stop() -> bool:
            return bool(stop and stop.is_set()) or findings.is_asked_to_stop(options.id)

        if is_outage(subject) or forbids_replay(subject.replay_class) or subject.outcome == "cancelled":
            return publish(explain_unanswered(options, subject))
        if APIS[subject.api].is_embedding:
            raise PlayheadError("An embedding has no answer to pass or fail. Compare two with `playhead replay`.")
        if file and not checks:
            _require_criteria(subject, opened)
        supervisor = _Supervisor(TrialRunner(opened.settings, limit, opened), publish, progress, must_stop)
        if thread:
            return _explain_thread(opened, thread, options, supervisor, program, announce, force=force)
        if announce:
            announce(ExplainEstimate(max_calls=max_calls, max_cost_usd=limit.max_cost))
        return _explain_record(opened, subject, options, supervisor, force=force)


class _Supervisor(NamedTuple):
    """Runs an investigation, and publishes its result however it ends."""

    runner: TrialRunner
    publish: Callable[[Explanation], Explanation]
    progress: Progress | None
    must_stop: Callable[[], bool]

    def run(
        self,
        state: ExplainState | BlameState,
        work: Callable[[Callable[[], object]], Awaitable[None]],
        build: Callable[[Status], Explanation],
        finish: Callable[[], None] = lambda: None,
    ) -> Explanation:
        runner = self.runner

        def report(status: Status = "running") -> Explanation:
            return self.publish(replace(build(status), silence=runner.silence))

        status: Status = "failed"
        try:
            begun = report()
            runner.run(
                lambda: work(report),
                progress=self.progress,
                count=lambda: (runner.spent.calls, runner.limit.max_calls or 0),
                should_stop=self.must_stop,
                on_update=report,
                kind="explain",
                page=f"/experiments/{begun.id}",
            )
            status = "done"
        except KeyboardInterrupt:
            status, state.stop_reason = "interrupted", Note(Stopped.code, "The experiment was stopped.")
        except PlayheadError as error:
            state.stop_reason = Note(error.code, str(error))
            if isinstance(error, Stopped):
                status = "interrupted" if runner.is_asked_to_stop else "done"
            elif not isinstance(error, Outage | Unscorable):
                raise
        finally:
            finish()
            explanation = report(status)
        return explanation


def _explain_record(
    store: Store, subject: Record, options: ExplainOptions, supervisor: _Supervisor, *, force: bool
) -> Explanation:
    checks = [parse_check(text, store.settings) for text in options.checks]
    diffs = compare_recipes(store, subject.id, against=options.against, force=force)
    state, runner = ExplainState(subject, diffs.forward), supervisor.runner
    grader, file = Grader(store, runner, options.id, options.max_calls), options.shrink
    return supervisor.run(
        state,
        lambda report: Investigation(grader, state, diffs, report).run(checks, options.against, shrink=bool(file)),
        lambda status: build_explanation(options, state, status, runner.spent),
        lambda: _write_smallest(file, state, store) if file else None,
    )


def _explain_thread(
    store: Store,
    thread: Thread,
    options: ExplainOptions,
    supervisor: _Supervisor,
    program: Program | None,
    announce: Callable[[ExplainEstimate], None] | None,
    *,
    force: bool,
) -> Explanation:
    trials = RunTrials(store, thread, supervisor.runner, options, program, force=force)
    if announce:
        announce(trials.estimate())
    state = BlameState(trials.steps, StepSearch(len(trials.steps)), trials.good_means)
    report = BlameReport(options, state, thread.ref, has_program=bool(program))

    def build(status: Status) -> Explanation:
        return replace(report.build(status, trials.runner.spent, trials.notes), program_runs=trials.program_runs)

    return supervisor.run(state, lambda publish: BlameInvestigation(trials, state, publish).run(), build)


def _make_says_check(text: str, subject: Record, store: Store) -> str:
    """The check that an answer does not say this. Raises PlayheadError if the subject's answer does not say it."""
    if not text.strip():
        raise PlayheadError(f"{option('says')} needs some words. Copy a few from the answer.")
    answer = read_answer_text(store.reading(subject.id).answer)
    # Text that is copied from a screen has other line breaks and quotation marks than the answer has.
    spellings = [text, *re.findall(_match_loosely(text), answer, re.IGNORECASE)[:1]]
    for check in (f"not:contains:{each.strip()}" for each in spellings):
        score = quick_score(parse_check(check, store.settings), store.reading(subject.id))
        if score.passed is False or lacks(subject.source, ANSWER):
            return check
    raise PlayheadError(
        f"The answer of {short_id(subject.id)} does not say {clipped(text, _LONGEST_QUOTE)!r}. "
        "Copy a few of its words exactly, or find the call that says them with `playhead ls WORDS`. "
        f"Its answer is: {clipped(one_line(answer), _LONGEST_QUOTE) or '(empty)'}"
    )


def _match_loosely(text: str) -> str:
    """A pattern for the text with any spacing, Markdown emphasis and style of quotation mark."""
    words = (re.sub("['‘’\"“”]", "['‘’\"“”]", re.escape(word)) for word in text.split())
    return r"[\s*_`]+".join(words)


def _require_criteria(subject: Record, store: Store) -> None:
    """Refuse to shrink a request if neither an evaluator nor a defect in its answer says what failing is."""
    call, settings = store.reading(subject.id), store.settings
    if not (select_criteria(definitions_of(settings), call).measures_quality or is_defective(call, settings)):
        raise PlayheadError(
            "Nothing says which answers fail, so the request cannot be shrunk. "
            f"Give {option('says')} or {option('check')}."
        )


def _check_fixture_path(path: Path) -> Path:
    """Refuse, before anything is spent, a path that cannot be written or that holds something else."""
    folder = next(each for each in path.absolute().parents if os.path.exists(each)) if path.name else path  # noqa: PTH110
    if os.path.isdir(path) or not (folder.is_dir() and os.access(folder, os.W_OK)):  # noqa: PTH112 (never raises)
        raise FixtureError(f"Cannot write a fixture to {path}. Name a file in a folder that you may write to.")
    if os.path.isfile(path) and path.stat().st_size and load(path) is None:  # noqa: PTH113 (never raises)
        raise FixtureError(f"{path} exists and is not a fixture. Name another file.")
    return path


def _write_smallest(path: Path, state: ExplainState, store: Store) -> None:
    """Write the smallest failing request as a fixture. What goes wrong becomes a note, so the finding is not lost."""
    if not (failed := [grade.id for grade in state.smallest if not grade.passed]):
        state.notes.append(Note("not_shrunk", f"No request was seen to fail, so {path} was not written."))
        return
    try:
        exchange, expect = store.exchange(failed[0]), Expect(checks=state.check_names)
        # With its prompt, `playhead test` would render the whole request again.
        exchange = replace(exchange, prompt=None, origin=Origin())
        fixture = make_redacted_fixture(exchange, Registry(store.settings), expect)
        write_fixture(fixture, path)
    except PlayheadError as error:
        state.notes.append(Note("not_shrunk", str(error)))
        return
    warnings = find_warnings(fixture, store.get(exchange.id), Expect(), store.settings)
    state.notes += [Note(code, f"{path}: {text}") for code, text in warnings]
    state.shrunk = Shrunk(
        record=exchange.id,
        path=str(path),
        size=len(exchange.request),
        original_size=len(store.request(state.subject.id)),
        failed=len(failed),
        trials=len(state.smallest),
    )
