"""Test the groups that triage found, under one cap for all of them."""

from collections.abc import Callable
from decimal import Decimal
from functools import partial

from msgspec.structs import replace

from playhead.errors import PlayheadError, option
from playhead.experiments.cost import Spend, SpendLimit, Stopped
from playhead.experiments.explain.report import USUAL_CALLS
from playhead.experiments.explain.results import Explanation
from playhead.experiments.runner import TrialRunner
from playhead.experiments.running import announce_work
from playhead.experiments.triage.causes import GroupTest
from playhead.experiments.triage.pairs import PairedTest, Result
from playhead.experiments.triage.results import GroupCause, GroupsEstimate, Triage
from playhead.explainer import explain
from playhead.progress import Progress
from playhead.record import Record
from playhead.store.store import Store, store_or_default

_MOST_GROUPS = 5
_USUAL_CAP = 500
_CAPS = ("call_cap", "cost_cap")


def explain_groups(
    triage: Triage,
    *,
    max_calls: int | None = None,
    max_cost: Decimal | float | str | None = None,
    store: Store | None = None,
    progress: Progress | None = None,
    announce: Callable[[GroupsEstimate], None] | None = None,
) -> Triage:
    """Give each of the five largest groups its `cause`, by replaying its calls with and without what they share.

    `max_calls`, 500 by default, and `max_cost`, in US dollars, hold for all the groups together. `announce` gets the
    estimate before anything is sent. Ctrl-C gives what is known so far, with the stop code "stopped".
    """
    limit = SpendLimit(max_calls=_USUAL_CAP if max_calls is None else max_calls, max_cost=max_cost)
    if not triage.groups:
        return triage
    with store_or_default(store) as opened:
        tests = [GroupTest(opened, triage, group) for group in triage.groups[:_MOST_GROUPS]]
        plan = TrialRunner(opened.settings, limit).plan(batch for test in tests for batch in test.plan())
        likely, testable = plan.likely_uncapped, [test for test in tests if test.is_testable]
        if announce and likely.calls:
            announce(
                GroupsEstimate(
                    groups=len(testable),
                    calls=likely.calls,
                    cost_usd=likely.usd,
                    max_calls=limit.max_calls,
                    max_cost_usd=limit.max_cost,
                    cut_short=bool(plan.refusal),
                )
            )
        with announce_work(opened.settings, "triage"):
            stop_code = _Experiments(opened, limit, progress, likely.calls).run(testable)
    beyond = GroupCause(verdict="untested", summary="Only the five largest groups are tested. Narrow the filter.")
    causes = [test.cause for test in tests] + [beyond] * (len(triage.groups) - len(tests))
    groups = tuple(replace(group, cause=cause) for group, cause in zip(triage.groups, causes, strict=True))
    return replace(triage, groups=groups, calls=limit.spent.calls, cost_usd=limit.spent.usd, stop_code=stop_code)


class _Experiments:
    """Spends the limit. Every group gets its cheap test before any gets a search."""

    def __init__(self, store: Store, limit: SpendLimit, progress: Progress | None, expected: int) -> None:
        self._store, self._limit, self._progress, self._expected = store, limit, progress, expected

    def run(self, tests: list[GroupTest]) -> str | None:
        """Run the experiments, and give the code of what cut them short."""
        steps = [(test, partial(test.test_shared, self._run_pairs)) for test in tests]
        steps += [(test, partial(test.look_closer, self._run_pairs, partial(self._explain, test))) for test in tests]
        stop_code, ended = None, set[GroupTest]()
        for test, step in steps:
            if test in ended:
                continue
            try:
                step()
            except (KeyboardInterrupt, PlayheadError) as error:
                if isinstance(error, KeyboardInterrupt) or error.code == Stopped.code:
                    for each in tests:
                        if not each.cause.summary:
                            each.give_up("The experiments were stopped.")
                    return Stopped.code
                ended.add(test)
                if error.code in _CAPS:
                    stop_code = error.code
                    cap = option("max_cost") if error.code == "cost_cap" else option("max_calls")
                    test.give_up(f"The cap left no room for more. Raise {cap}.")
                else:
                    test.give_up(str(error))
        return stop_code

    def _report(self, calls: int) -> None:
        if self._progress:
            self._progress(calls, max(self._expected, calls + 1))

    def _run_pairs(self, test: PairedTest) -> Result:
        runner = TrialRunner(self._store.settings, self._limit, self._store)
        return runner.run(lambda: test.run(runner), progress=lambda *_: self._report(runner.spent.calls))

    def _explain(self, test: GroupTest, subject: str, against: Record | None) -> Explanation:
        limit, spent = self._limit, self._limit.spent
        if refusal := limit.refuse(Spend(calls=1)):
            raise refusal
        finding = explain(
            subject,
            against=against,
            check=test.checks,
            max_calls=min((limit.max_calls or 0) - spent.calls, USUAL_CALLS),
            max_cost=None if limit.max_cost is None else limit.max_cost - spent.known_usd,
            store=self._store,
            progress=lambda done, _: self._report(spent.calls + done),
        )
        is_unpriced = finding.calls and finding.cost_usd is None
        limit.spent += Spend(
            calls=finding.calls,
            known_usd=finding.cost_usd or Decimal(0),
            unpriced=frozenset(["a model that was called"] if is_unpriced else []),
        )
        if finding.status == "interrupted":
            raise KeyboardInterrupt
        is_capped = finding.stop_code == "cost_cap" or limit.refuse(Spend(calls=1))
        if finding.verdict == "inconclusive" and finding.stop_code in _CAPS and is_capped:
            raise Stopped("The cap was reached.", code=finding.stop_code)
        return finding
