"""From a scenario's pairs to its figures and its verdict."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from statistics import fmean

import msgspec

from playhead.errors import Note, option
from playhead.experiments.impact.fields import FieldCount, find_changed_fields
from playhead.experiments.impact.pairs import ReplayedPair, ReplayOutcome
from playhead.experiments.impact.requests import RequestPlanner, ScenarioSample
from playhead.experiments.impact.results import (
    Delta,
    FieldChange,
    Pair,
    ScenarioImpact,
    SliceImpact,
    Verdict,
    advise_a_check,
    shortfall,
)
from playhead.experiments.impact.sampling import MAX_SCENARIOS, NEWEST, NEWEST_THREADS, StratifiedSample
from playhead.experiments.stats import (
    FALSE_ALARMS,
    LOOKS,
    Interval,
    amount_interval,
    is_worth_repeating,
    share_interval,
    verdict_of,
)
from playhead.text import counted

_MOST_MISSING = 0.1
"""The share of a sample that may go unmeasured before a scenario can be neither `better` nor `unchanged`."""
_WORST_PAIRS = 5
_MOST_FIELDS = 10
_FIELD_EXAMPLES = 3
_PLACES = 10

_Values = list[tuple[float, float]]
"""Each record's mean under the old and the new recipe."""
_WORST_FIRST: tuple[Verdict, ...] = ("worse", "inconclusive", "better", "unchanged")


class Assessment:
    """Works out one scenario's figures and verdict from its pairs so far."""

    def __init__(
        self, group: ScenarioSample, pairs: Sequence[ReplayedPair], *, confidence: float, margin: float
    ) -> None:
        self._group, self._confidence, self._margin = group, confidence, margin
        # An error on both sides says nothing about the change.
        self._pairs = [pair for pair in pairs if not (pair.old.error and pair.new.error)]
        self._answered = [pair for pair in pairs if pair.old.has_answer and pair.new.has_answer]
        self._tried = len({pair.record.id for pair in pairs})
        self._records = len({pair.record.id for pair in self._pairs})
        self._scores = _by_record(self._pairs, lambda pair: pair.score)
        names = sorted({name for pair in self._pairs for name in pair.scores})
        self._by_evaluator = {name: self._scores_by(name) for name in names}
        comparable = [pair for pair in self._answered if pair.record.outcome == "ok"]
        has_tools = any(pair.old.calls_tools or pair.new.calls_tools for pair in comparable)
        self._tools = _of_sides(comparable if has_tools else [], lambda side: side.same_tools)
        rose = [bool(pair.score and pair.score[1] > pair.score[0]) for pair in comparable]
        self._comparable = comparable
        self._fields, suspected = find_changed_fields([pair.fields for pair in comparable], rose, 1 - confidence)
        # One round of repeats settles a suspicion.
        is_settled = any(not each.is_fix for each in self._fields) or len(pairs) >= LOOKS[1] * self._tried
        self._suspected_fields = [] if is_settled else suspected

    @property
    def is_worth_repeating(self) -> bool:
        measures = [self._scores, *self._by_evaluator.values()]
        is_open = any(is_worth_repeating(_deltas(each), self._confidence, self._margin) for each in measures)
        return (is_open or bool(self._suspected_fields)) and self._verdict()[0] == "inconclusive"

    def result(self) -> ScenarioImpact:
        group, pairs, answered = self._group, self._pairs, self._answered
        verdict, reason = self._verdict()
        tools = self._share(self._tools)
        has_score = verdict == "worse" or any(pair.measured for pair in pairs)
        lost = {
            "It failed under both recipes.": self._tried - self._records,
            "The run ended before its turn.": len(group.subjects) - self._tried,
        }
        return ScenarioImpact(
            name=group.stratum.name,
            records=self._records,
            verdict=verdict,
            reason=reason.text,
            reason_code=reason.code,
            score_delta=self._share(self._scores if has_score else []),
            error_delta=self._share(_of_sides(pairs, lambda side: bool(side.error))),
            cost_delta_usd=_in_dollars(self._amount(_of_sides(answered, lambda side: side.cost_usd))),
            latency_delta_ms=self._amount(_of_sides(answered, lambda side: side.latency_ms)),
            length_delta=self._amount(_of_sides(answered, lambda side: side.length)),
            matched=group.stratum.matched,
            sampled=group.sampled,
            pairs=len(pairs),
            not_replayed=dict(group.refused + Counter(lost)),
            unscored=sum(pair.unscored for pair in pairs),
            new_passes=sum(pair.new_passed for pair in pairs),
            lost_every_pass=self._find_total_loss() is not None,
            old_errors=sum(bool(pair.old.error) for pair in pairs),
            new_errors=sum(bool(pair.new.error) for pair in pairs),
            same_tool=tools.new,
            same_tool_old=tools.old,
            changed_fields=tuple(map(self._describe_field, self._fields[:_MOST_FIELDS])),
            score_deltas=tuple(round(delta, 6) for delta in _deltas(self._scores) if has_score),
            worst=_worst(pairs),
            record_ids=tuple(sorted({pair.record.id for pair in pairs})),
        )

    def _verdict(self) -> tuple[Verdict, Note]:
        if not self._pairs:
            return "inconclusive", Note("nothing_replayed", "No record could be replayed.")
        # In the mean of several evaluators, one's fall would be watered down.
        measures = {"The score": self._scores} | {f"The score by {name}": v for name, v in self._by_evaluator.items()}
        intervals = {
            name: share_interval(_deltas(values), self._confidence) for name, values in measures.items() if values
        }
        for name, interval in intervals.items():
            if verdict_of(interval, self._margin) == "worse":
                errors = sum(bool(pair.new.error) for pair in self._pairs)
                failed = f", and {errors} of {len(self._pairs)} calls now end in an error" if errors else ""
                return "worse", Note("score_fell", f"{name} fell by {-interval.mean:.2f}{failed}.")
        if lost := self._find_total_loss():
            passed, reason = lost
            # Were the recipes alike, each of those passes would be as likely to fall on the new side.
            return "worse" if 0.5**passed < 1 - self._confidence else "inconclusive", Note("lost_every_pass", reason)
        if not self._scores:
            return "inconclusive", Note("unscored", f"No pair could be scored.{self._explain_unfinished()}")
        if doubt := next(self._list_doubts(), None):
            return "inconclusive", doubt
        for name, interval in intervals.items():
            if verdict_of(interval, self._margin) == "inconclusive" and (
                name == "The score" or interval.low < -self._margin
            ):
                return "inconclusive", Note(
                    "wide_interval",
                    f"{name} may have moved by anything from {interval.low:+.2f} to {interval.high:+.2f}, "
                    "which more records would narrow.",
                )
        overall = intervals["The score"]
        if verdict_of(overall, self._margin) == "better":
            return "better", Note("score_rose", f"The score rose by {overall.mean:.2f}.")
        return "unchanged", Note(
            "within_margin", f"No change in the score shows, and one that was missed is at most {self._margin:g}."
        )

    def _find_total_loss(self) -> tuple[int, str] | None:
        """Find a test that only the old recipe ever passes. Give its number of passes, and a sentence that says so."""
        tests = {
            f"passed {name}": [pair.passes[name] for pair in self._pairs if name in pair.passes]
            for name in self._by_evaluator
        } | {"gave an answer": [(not pair.old.error, not pair.new.error) for pair in self._pairs if pair.score]}
        losses = [
            (passed, f"The new recipe never {test}, and the old one did in {passed} of {len(results)} calls.")
            for test, results in tests.items()
            if not any(new for _, new in results) and (passed := sum(old for old, _ in results))
        ]
        return max(losses, key=lambda loss: loss[0], default=None)

    def _list_doubts(self) -> Iterator[Note]:
        """The reasons that rule out `better` and `unchanged`, whatever the score."""
        pairs, sampled = self._pairs, self._group.sampled
        if self._has_fallen(_of_sides(pairs, lambda side: not side.had_error)):
            failed = sum(pair.new.had_error for pair in pairs)
            yield Note(
                "more_errors",
                f"More calls fail under the new recipe: {failed} of {len(pairs)}, counting those that a retry saved.",
            )
        if self._has_fallen(self._tools):
            tools = self._share(self._tools)
            yield Note(
                "other_tools",
                f"The same tool was chosen {tools.new:.0%} of the time, against {tools.old:.0%} under the old recipe.",
            )
        for field in [*(each for each in self._fields if not each.is_fix), *self._suspected_fields]:
            yield Note(
                "other_fields",
                f"The value of {field.name} differs from the recorded one in {field.new_differs} of {field.pairs} "
                f"calls, against {field.old_differs} under the old recipe.",
            )
        if (missing := sampled - self._records) > _MOST_MISSING * sampled:
            yield Note("not_replayed", f"{shortfall(missing, sampled)}.")
        most = _MOST_MISSING * len(pairs)
        if (broken := sum(bool(pair.old.error) and pair.record.outcome == "ok" for pair in pairs)) > most:
            yield Note(
                "old_recipe_fails",
                f"The old recipe now fails in {broken} of {len(pairs)} calls that worked, so it is no baseline.",
            )
        if sum(not pair.measured for pair in pairs) > most:
            yield Note("not_measured", f"No evaluator measured quality. {advise_a_check()}")
        if (unscored := sum(pair.unscored for pair in pairs)) > most:
            yield Note("unscored", f"{unscored} of {len(pairs)} pairs got no score.{self._explain_unfinished()}")

    def _explain_unfinished(self) -> str:
        old = sum(pair.old.is_unfinished for pair in self._pairs)
        new = sum(pair.new.is_unfinished for pair in self._pairs)
        cause = f" {counted(new, 'new fork')} and {old:,} of the old went where no recorded tool result could follow."
        return cause if old or new else ""

    def _describe_field(self, field: FieldCount) -> FieldChange:
        by_record = {pair.record.id: pair for pair in (self._comparable[place] for place in field.losses)}
        reason = f"another {field.name}"
        examples = [
            Pair(record=id, old=pair.old.id, new=pair.new.id, old_score=score[0], new_score=score[1], reason=reason)
            for id, pair in by_record.items()
            if (score := pair.score)
        ]
        return FieldChange(
            name=field.name,
            pairs=field.pairs,
            old_differs=field.old_differs,
            new_differs=field.new_differs,
            examples=tuple(examples[:_FIELD_EXAMPLES]),
        )

    def _has_fallen(self, values: _Values) -> bool:
        if not values:
            return False
        interval = share_interval(_deltas(values), 1 - FALSE_ALARMS)
        return interval.high < 0 or interval.mean < -self._margin

    def _scores_by(self, evaluator: str) -> _Values:
        return _by_record(self._pairs, lambda pair: pair.scores.get(evaluator))

    def _share(self, values: _Values) -> Delta[float]:
        return _delta(values, share_interval(_deltas(values), self._confidence) if values else None)

    def _amount(self, values: _Values) -> Delta[float]:
        return _delta(values, amount_interval(_deltas(values), self._confidence) if len(values) > 1 else None)


def _by_record(pairs: Sequence[ReplayedPair], measure: Callable[[ReplayedPair], tuple[float, float] | None]) -> _Values:
    repeats = defaultdict(list)
    for pair in pairs:
        if both := measure(pair):
            repeats[pair.record.id].append(both)
    return [_means(each) for each in repeats.values()]


def _of_sides(pairs: Sequence[ReplayedPair], measure: Callable[[ReplayOutcome], float | Decimal | None]) -> _Values:
    def both(pair: ReplayedPair) -> tuple[float, float] | None:
        old, new = measure(pair.old), measure(pair.new)
        return None if old is None or new is None else (float(old), float(new))

    return _by_record(pairs, both)


def _means(values: _Values) -> tuple[float, float]:
    return fmean(old for old, _ in values), fmean(new for _, new in values)


def _deltas(values: _Values) -> list[float]:
    return [new - old for old, new in values]


def _delta(values: _Values, interval: Interval | None) -> Delta[float]:
    if not values:
        return Delta()
    old, new = _means(values)
    figures = {"old": old, "new": new, "mean": new - old} | (interval._asdict() if interval else {})
    return Delta(records=len(values), **{name: round(value, _PLACES) + 0.0 for name, value in figures.items()})


def _in_dollars(delta: Delta[float]) -> Delta[Decimal]:
    return msgspec.convert(msgspec.to_builtins(delta), Delta[Decimal])


def _worst(pairs: Sequence[ReplayedPair]) -> tuple[Pair, ...]:
    """One pair of each record whose score fell, ranked by the fall over all its repeats."""
    falls: dict[str, list[float]] = defaultdict(list)
    shown: dict[str, Pair] = {}
    for pair in pairs:
        if score := pair.score:
            (old, new), id = score, pair.record.id
            if old - new > max(falls[id], default=0):
                fallen = [name for name, (before, after) in pair.scores.items() if after < before]
                reason = pair.new.error or f"lower by {', '.join(fallen)}"
                shown[id] = Pair(
                    record=id, old=pair.old.id, new=pair.new.id, old_score=old, new_score=new, reason=reason
                )
            falls[id].append(old - new)
    ranked = sorted((id for id in shown if fmean(falls[id]) > 0), key=lambda id: (-fmean(falls[id]), id))
    return tuple(shown[id] for id in ranked[:_WORST_PAIRS])


def sort_worst_first(scenarios: Sequence[ScenarioImpact]) -> tuple[ScenarioImpact, ...]:
    return tuple(sorted(scenarios, key=lambda each: (_WORST_FIRST.index(each.verdict), each.score_delta.mean or 0)))


def conclude(scenarios: Sequence[ScenarioImpact], left_out: int) -> tuple[Verdict, str]:
    """The verdict of ranked scenarios together, and a sentence that gives it."""
    first = scenarios[0]
    if left_out and first.verdict in ("better", "unchanged"):
        return "inconclusive", f"No scenario that was tried got worse, but {left_out:,} more were left out."
    if first.verdict == "unchanged" and len(scenarios) > 1:
        return "unchanged", f"All {len(scenarios)} scenarios are unchanged."
    reasons = [each.reason for each in scenarios if each.verdict == first.verdict]
    subject = f'"{first.name}" is {first.verdict}'
    if len(reasons) > 1:
        example = f', among them "{first.name}"' if len(set(reasons)) > 1 else ""
        subject = f"{len(reasons)} of {len(scenarios)} scenarios are {first.verdict}{example}"
    return first.verdict, f"{subject}: {first.reason[0].lower()}{first.reason[1:]}"


def conclude_with_slices(
    verdict: Verdict, summary: str, slices: Sequence[SliceImpact], *, has_unexplained: bool
) -> tuple[Verdict, str]:
    """The scenarios' verdict and summary, corrected for the losses inside them. `slices` come worst first."""
    if slices and verdict != "worse":
        first = slices[0]
        others = sum(each.verdict == first.verdict for each in slices) - 1
        state = "are worse" if first.verdict == "worse" else "may be worse"
        also = f", as {'is' if others == 1 else 'are'} {counted(others, 'other slice')}" if others else ""
        reason = f"{first.reason[0].lower()}{first.reason[1:]}"
        found = f'In "{first.scenario}", the calls with {first.name} {state}{also}: {reason}'
        return first.verdict, found
    if has_unexplained and verdict in ("better", "unchanged"):
        return "inconclusive", f"Some records lose, though the average does not. {summary}"
    return verdict, summary


def conclude_with_downstream(verdict: Verdict, summary: str, downstream: Sequence[str]) -> tuple[Verdict, str]:
    """A change is not known to be harmless while the steps that go on from its answers are untested."""
    if downstream and verdict in ("better", "unchanged"):
        return "inconclusive", f"Later steps depend on the changed answers, and were not tested. {summary}"
    return verdict, summary


def put_unmeasured_first(verdict: Verdict, summary: str, scenarios: Sequence[ScenarioImpact]) -> str:
    """The summary of a run in which no evaluator measured quality."""
    if verdict != "worse" and scenarios[0].reason_code == "not_measured":
        return f"No evaluator measured quality, so a wrong answer can pass. {advise_a_check()}"
    return f"Quality was not measured. {summary}"


def advise_on_refusal(refusals: Iterable[ReplayOutcome]) -> str:
    """Say which parameters to set, for replays that were refused because of theirs."""
    settings = dict.fromkeys(setting for each in refusals for setting in each.remedies)
    return f"Try {' '.join(option('set', each) for each in settings)}."


def explain_failure(scenarios: Sequence[ScenarioImpact]) -> str | None:
    """Why the run fails whatever its verdict, if it does."""
    if lost := [each for each in scenarios if each.lost_every_pass]:
        return f'The run fails, because every new answer in "{lost[0].name}" fails where an old one passed.'
    if not any(each.new_passes for each in scenarios):
        return "The run fails, because no answer under the new recipe is known to pass."
    return None


def sampling_notes(draw: StratifiedSample, planner: RequestPlanner) -> Iterator[Note]:
    if planner.is_same:
        yield Note(
            "no_change",
            "Today's prompt files and routes are those of these records, so this is an A/A run: it shows how much "
            f"varies by chance. Try a change with {option('model')}, {option('prompt_file')}, "
            f"{option('edit')} or {option('set')}.",
        )
    if planner.substituted:
        yield Note(
            "model_stood_in",
            f"The recorded model of {counted(len(planner.substituted), 'record')} is unknown or cannot be reached, "
            "so the new model answered on both sides.",
        )
    if draw.left_out:
        yield Note(
            "scenarios_left_out",
            f"Only the {MAX_SCENARIOS} busiest scenarios were tried, and {draw.left_out:,} more were left out. "
            "Narrow the filter to reach them.",
        )
    if any(stratum.matched > NEWEST for stratum in draw.strata):
        yield Note("newest_only", f"Each sample is drawn from its scenario's newest {NEWEST:,} records.")
    if draw.is_newest_threads:
        yield Note("newest_only", f"The sample is drawn from the newest threads, at most {NEWEST_THREADS:,}.")
    for stratum in draw.strata:
        if stratum.is_skewed:
            yield Note(
                "skewed_by_pruning",
                f'Pruning has left no fair sample of "{stratum.name}", so its records may be mostly failures.',
            )
    for group in planner.groups:
        if group.sampled and group.unaffected:
            yield Note(
                "partly_unaffected",
                f'In "{group.stratum.name}", the change does not alter the request of {group.unaffected} of the '
                f"{group.unaffected + group.sampled} records looked at. The figures are for the others.",
            )
