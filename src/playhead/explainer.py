"""Find out by experiment why a record's answer is what it is."""

import threading
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from decimal import Decimal

from msgspec.structs import replace

from playhead.errors import Note, PlayheadError
from playhead.evaluators import parse_check
from playhead.experiments.cost import SpendLimit, Stopped
from playhead.experiments.explain.grading import Grader, Unscorable
from playhead.experiments.explain.investigation import Investigation
from playhead.experiments.explain.recipes.select import compare_recipes
from playhead.experiments.explain.report import (
    MOST_CALLS,
    USUAL_CALLS,
    ExplainOptions,
    build_explanation,
    explain_unanswered,
)
from playhead.experiments.explain.results import Explanation
from playhead.experiments.explain.state import ExplainState
from playhead.experiments.findings import Findings
from playhead.experiments.results import Status
from playhead.experiments.runner import Outage, TrialRunner
from playhead.progress import Progress
from playhead.record import Record, id_of
from playhead.store.store import Store, store_or_default
from playhead.text import short_id
from playhead.wire import APIS
from playhead.wire.failures import forbids_replay
from playhead.wire.provenance import caveat
from playhead.wire.retry import is_outage


def explain(
    record: Record | str = "last",
    *,
    against: Record | str | None = None,
    check: Sequence[str] | str = (),
    max_calls: int = USUAL_CALLS,
    max_cost: Decimal | float | str | None = None,
    force: bool = False,
    store: Store | None = None,
    progress: Progress | None = None,
    on_update: Callable[[Explanation], None] | None = None,
    stop: threading.Event | None = None,
) -> Explanation:
    """Find what makes a record's request pass or fail, by replaying it under mixes of two recipes.

    `record` is a good one from before a change or a bad one from after it: a record, an id, a unique prefix or "last".
    The other recipe is that of `against`, else today's, else the nearest in the traffic. `check` says what a good
    answer is, in place of the configured evaluators. `max_calls`, at most 1000, counts judges and retries too, and
    `max_cost` is in US dollars. `progress` is told how many calls are made, and their cap. `on_update` gets the finding
    so far, from any thread. Ctrl-C, or setting `stop`, gives that finding with the status "interrupted".

    The result is stored. Raises `ReplayRefused` where a replay could not work, or, without `force`, would be unsafe.
    """
    if not 0 <= max_calls <= MOST_CALLS:
        raise PlayheadError(f"The cap on calls cannot be {max_calls}. Choose a number from 0 to {MOST_CALLS}.")
    limit = SpendLimit(max_calls=max_calls, max_cost=max_cost)
    with store_or_default(store) as opened:
        subject = opened.get(id_of(record))
        other = None if against is None else opened.get(id_of(against)).id
        findings = Findings(opened.settings)
        checks = [check] if isinstance(check, str) else check
        options = ExplainOptions(findings.new_id(), datetime.now(UTC), other, checks, max_calls)

        compared = [subject, opened.get(other)] if other else [subject]
        caveats = [said for each in compared if (said := caveat(each.source, one=f"Record {short_id(each.id)}"))]

        def publish(explanation: Explanation) -> Explanation:
            notes, codes = (*caveats, *explanation.notes), ("imported",) * len(caveats) + explanation.note_codes
            explanation = replace(explanation, max_calls=max_calls, notes=notes, note_codes=codes)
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
        return _investigate(opened, subject, options, limit, publish, progress, must_stop, force=force)


def _investigate(
    store: Store,
    subject: Record,
    options: ExplainOptions,
    limit: SpendLimit,
    publish: Callable[[Explanation], Explanation],
    progress: Progress | None,
    must_stop: Callable[[], bool],
    *,
    force: bool,
) -> Explanation:
    """Run the investigation, and publish its result however it ends."""
    checks = [parse_check(text, store.settings) for text in options.checks]
    diffs = compare_recipes(store, subject.id, against=options.against, force=force)
    state = ExplainState(subject, diffs.forward)
    runner = TrialRunner(store.settings, limit, store)
    grader = Grader(store, runner, options.id, options.max_calls)

    def report(status: Status = "running") -> Explanation:
        return publish(replace(build_explanation(options, state, status, runner.spent), silence=runner.silence))

    status: Status = "failed"
    try:
        report()
        investigation = Investigation(grader, state, diffs, report)
        runner.run(
            lambda: investigation.run(checks, options.against),
            progress=progress,
            count=lambda: (runner.spent.calls, options.max_calls),
            should_stop=must_stop,
            on_update=report,
        )
        status = "done"
    except KeyboardInterrupt:
        status, state.stop_reason = "interrupted", Note(Stopped.code, "The experiment was stopped.")
    except PlayheadError as error:
        state.stop_reason = Note(error.code, str(error))
        if isinstance(error, Stopped):
            status = "interrupted" if must_stop() else "done"
        elif not isinstance(error, Outage | Unscorable):
            raise
    finally:
        explanation = report(status)
    return explanation
