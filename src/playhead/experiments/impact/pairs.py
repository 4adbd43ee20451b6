"""Replay one record under both recipes and score the answers, paying for nothing that an earlier run has done."""

import asyncio
from collections.abc import Awaitable, Iterator, Sequence
from decimal import Decimal
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from playhead.conversation import Text
from playhead.errors import option
from playhead.evaluators import Definition, applies, parse_check
from playhead.evaluators.definition import define, is_passing, short_hash
from playhead.evaluators.judge import written
from playhead.exchange import JUDGED
from playhead.experiments.cost import TrialSpec
from playhead.experiments.impact.checkpoint import Checkpoint
from playhead.experiments.impact.fields import FieldMatches, match_fields
from playhead.experiments.impact.requests import SampledRecord
from playhead.experiments.replay_keys import digest
from playhead.experiments.runner import Outage, Trial, TrialRunner, is_unreachable
from playhead.gateway import Call
from playhead.record import Record
from playhead.settings import Settings
from playhead.settings.evaluators import EvaluatorSettings
from playhead.store.store import Store
from playhead.wire.failures import find_refused_params
from playhead.wire.parse import ParsedCall
from playhead.wire.retry import RetryPolicy, is_outage, is_rate_limit

NAME = "pairwise judge"
TIE = 0.5

_RETRY = RetryPolicy(retries=2)
"""Few retries, because an error that one request keeps getting is a finding here."""
_UNAVAILABLE = (502, 503, 529)
_STANDARD = "The answer is correct, helpful and complete, and does what the conversation asks."
_RUBRIC = """\
The answer to grade holds two candidates, A and B. Compare them by this standard: {standard}
The rubric is that B is better than A. Score 1 if B is clearly better, 0 if A is clearly better, and 0.5 if they are \
about as good. Neither their order nor their length counts."""


def pairwise_judge(standard: str, model: str | None, settings: Settings) -> Definition:
    """Define a judge that compares two answers. `model` defaults to the first judge's, or else the old answer's."""
    plain = parse_check(f"judge:{standard.strip() or _STANDARD}", settings)
    rubric = _RUBRIC.format(standard=plain.rubric)
    entry = EvaluatorSettings(type="judge", name=NAME, rubric=rubric, model=model or plain.model)
    return define(entry, settings, option("judge"))


def both_orders(old: ParsedCall, new: ParsedCall) -> list[ParsedCall]:
    """The old call with both answers in place of its own: the new one as B, then as A. Empty if they are the same."""
    before, after = (written(each.answer.parts) for each in (old, new))
    if before == after:
        return []
    suffix = short_hash((before + after).encode())
    texts = (
        f"<A-{suffix}>\n{a}\n</A-{suffix}>\n\n<B-{suffix}>\n{b}\n</B-{suffix}>"
        for a, b in [(before, after), (after, before)]
    )
    record = replace(old.record, tags=(*old.record.tags, JUDGED + new.record.id))
    return [old._replace(answer=replace(old.answer, parts=(Text(text),)), record=record) for text in texts]


def preference(new_second: float, old_second: float) -> float:
    """1 if the new answer won in both orders, 0 if the old one did, and otherwise a tie."""
    if new_second > TIE > old_second:
        return 1.0
    return 0.0 if new_second < TIE < old_second else TIE


class ReplayOutcome(NamedTuple):
    """What one replay gave."""

    id: str
    error: str | None
    had_error: bool
    """Whether it failed at first or for good. A rate limit that passed does not count."""
    cost_usd: Decimal | None
    latency_ms: float | None
    length: int
    same_tools: bool
    """Whether it called the tools that the stored answer did."""
    calls_tools: bool
    adapted: tuple[str, ...] = ()
    """What was changed in the request, or left out, for the sake of its model or API."""
    remedies: tuple[str, ...] = ()
    """If the provider refused a parameter, the settings to try, such as `temperature=null`."""
    outage_status: int | None = None
    """The status of a failure that may pass, such as a server error. It is 0 if no reply came."""
    is_unfinished: bool = False
    """Whether it is a fork that did not fail, but could not be followed to a final answer."""

    @property
    def has_answer(self) -> bool:
        return not (self.error or self.is_unfinished)


class ReplayedPair(NamedTuple):
    """One record, replayed once under each recipe."""

    record: Record
    old: ReplayOutcome
    new: ReplayOutcome
    scores: dict[str, tuple[float, float]]
    """Each evaluator's old and new score, where both are known. An error scores 0."""
    unscored: bool
    measured: bool
    """Whether an evaluator of quality applied."""
    passes: dict[str, tuple[bool, bool]]
    """Whether the old and the new answer passed, for each evaluator in `scores`."""
    fields: FieldMatches = {}

    @property
    def new_passed(self) -> bool:
        return not (self.new.error or self.unscored) and all(new for _, new in self.passes.values())

    @property
    def score(self) -> tuple[float, float] | None:
        """The old and the new mean, unless an evaluator gave no score. With no evaluator, an answer scores 1."""
        if self.unscored:
            return None
        if self.scores:
            olds, news = zip(*self.scores.values(), strict=True)
            return fmean(olds), fmean(news)
        return float(not self.old.error), float(not self.new.error)


def discount_outages(pairs: Sequence[ReplayedPair]) -> list[ReplayedPair]:
    """Take the score from each pair that failed through a partial outage, which says nothing about quality.

    A server error counts against its request only while the same recipe has had none that a retry cured.
    """
    old_is_flaky = any(pair.old.had_error and not pair.old.error for pair in pairs)
    new_is_flaky = any(pair.new.had_error and not pair.new.error for pair in pairs)

    def is_down(side: ReplayOutcome, is_flaky: bool) -> bool:
        return side.outage_status is not None and (is_flaky or side.outage_status in _UNAVAILABLE)

    return [
        pair._replace(scores={}, passes={}, unscored=True)
        if is_down(pair.old, old_is_flaky) or is_down(pair.new, new_is_flaky)
        else pair
        for pair in pairs
    ]


class PairReplayer:
    """Makes the pairs of one finding."""

    def __init__(
        self,
        runner: TrialRunner,
        store: Store,
        checkpoint: Checkpoint,
        finding_id: str,
        definitions: Sequence[Definition],
        judge: Definition | None,
    ) -> None:
        self._runner, self._store, self._checkpoint, self._finding_id = runner, store, checkpoint, finding_id
        self._definitions, self._judge = definitions, judge
        self.recovered = 0
        """How many replays an earlier run has made."""
        self._tried: dict[tuple[str, str], list[Record]] = {}
        self._controls: dict[tuple[str, str | None], ParsedCall] = {}
        """For each evaluator and model, an answer that it has scored."""

    def recover(self, subject: SampledRecord, repeats: int) -> None:
        """Look in the store for the replays that an earlier run made of this record."""
        id = subject.parsed.record.id
        for repeat in range(repeats):
            for call in self._calls(subject, repeat):
                key = call.origin.replay_key or ""
                if self._tried.get((id, key)):
                    continue
                if found := self._store.replays(id, key=key):
                    self._tried[id, key] = found
                if made := next(filter(_is_result, found), None):
                    self.recovered += 1
                    self._runner.note_answer(call, made)

    def list_trials(self, subject: SampledRecord, repeat: int) -> list[TrialSpec]:
        """What is left to pay for one pair."""
        calls = [call for call in self._calls(subject, repeat) if not any(map(_is_result, self._tries(subject, call)))]
        judging = [TrialSpec(None, [self._judge], subject.parsed)] * 2 if self._judge and calls else []
        return [*(TrialSpec(call, self._definitions, subject.parsed) for call in calls), *judging]

    async def pair(self, subject: SampledRecord, repeat: int, *, new_first: bool) -> ReplayedPair:
        """Raises `Outage` if a model or a judge cannot be reached. The answers so far are kept for another try."""
        order = -1 if new_first else 1
        sent = await self._runner.gather(self._start_arms(subject, repeat)[::order], stop_on_error=False)
        (old, old_side), (new, new_side) = sent[::order]
        # An evaluator's `where` may name a model or match an answer's words, yet both sides must face the same ones.
        definitions = [
            replace(each, where="")
            for each in self._definitions
            if any(applies(each, parsed, sampled=False) for parsed in (subject.parsed, old, new))
        ]
        scores = {each.name: await self._scores(each, old, new) for each in definitions}
        if self._judge:
            scores[self._judge.name] = await self._compare(self._judge, old, new)
        known = {name: both for name, both in scores.items() if both}
        measured = bool(self._judge) or any(each.measures_quality for each in definitions)
        passes = {
            each.name: (is_passing(each, both[0]), is_passing(each, both[1]))
            for each in filter(None, [*definitions, self._judge])
            if (both := known.get(each.name))
        }
        fields = match_fields(subject.parsed, old, new)
        return ReplayedPair(
            subject.parsed.record, old_side, new_side, known, len(known) < len(scores), measured, passes, fields
        )

    def _start_arms(self, subject: SampledRecord, repeat: int) -> list[Awaitable[tuple[ParsedCall, ReplayOutcome]]]:
        """What gives the old answer, and what gives the new one."""
        return [self._replay(subject, call) for call in self._calls(subject, repeat)]

    def _calls(self, subject: SampledRecord, repeat: int) -> list[Call]:
        """The old and the new call. Each key covers what is sent and where, so that no outdated replay is reused."""
        calls = []
        for arm, call in (("old", subject.old), ("new", subject.new)):
            route = self._store.settings.routes.get(call.route or "")
            sent = digest(call.body.decode("latin-1"), call.target, repr(route))
            key = f"impact:{self._finding_id}:{arm}:{repeat}:{sent}"
            calls.append(replace(call, origin=replace(call.origin, replay_key=key)))
        return calls

    def _tries(self, subject: SampledRecord, call: Call) -> list[Record]:
        return self._tried.setdefault((subject.parsed.record.id, call.origin.replay_key or ""), [])

    async def _replay(self, subject: SampledRecord, call: Call) -> tuple[ParsedCall, ReplayOutcome]:
        tries = self._tries(subject, call)
        if made := next(filter(_is_result, tries), None):
            parsed = await asyncio.to_thread(self._store.reading, made.id)
        else:
            spec = TrialSpec(call, like=subject.parsed)
            _, parsed, _ = await self._runner.trial(
                spec, retry=_RETRY, control=True, on_retry=lambda failed: tries.append(failed.parsed.record)
            )
            tries.append(parsed.record)
        return parsed, summarize_replay(parsed, tries, subject.parsed.record)

    async def _scores(self, definition: Definition, old: ParsedCall, new: ParsedCall) -> tuple[float, float] | None:
        scoring = (self._score(definition, each, each.record.id) for each in (old, new))
        before, after = await self._runner.gather(scoring, stop_on_error=False)
        return None if before is None or after is None else (before, after)

    async def _compare(self, judge: Definition, old: ParsedCall, new: ParsedCall) -> tuple[float, float] | None:
        old_ok, new_ok = (each.record.outcome == "ok" for each in (old, new))
        if not (old_ok and new_ok):
            return float(old_ok), float(new_ok)
        orders = enumerate(both_orders(old, new))
        names = f"{old.record.id}:{new.record.id}"
        scoring = (self._score(judge, both, f"{names}:{order}") for order, both in orders)
        verdicts = await self._runner.gather(scoring, stop_on_error=False)
        known = [verdict for verdict in verdicts if verdict is not None]
        if len(known) < len(verdicts):
            return None
        won = preference(*known) if known else TIE
        return 1 - won, won

    async def _score(self, definition: Definition, parsed: ParsedCall, name: str) -> float | None:
        """Score one answer. Raises `Outage` if its judge fails, and fails on an answer that it scored before too."""
        if parsed.record.outcome != "ok":
            return 0.0
        key = f"{name}:{definition.version}"
        judge = definition.version, definition.model or parsed.record.execution.resolved_model
        score, failures = self._checkpoint.scores.get(key), list[Trial]()
        if score is None:
            score = (await self._runner.score(parsed, [definition], failures.append)).reliability_score
            if score is not None and definition.slow:
                self._checkpoint.note(key, score)
        if score is not None:
            self._controls[judge] = parsed
        elif failures and is_unreachable(failures[0].parsed.record):
            control = self._controls.get(judge)
            if not control or (await self._runner.score(control, [definition])).reliability_score is None:
                raise Outage(failures[0])
        return score


def _is_result(record: Record) -> bool:
    """Whether an earlier try says something about its recipe."""
    return record.outcome != "cancelled" and not is_unreachable(record)


def summarize_replay(parsed: ParsedCall, tries: Sequence[Record], stored: Record) -> ReplayOutcome:
    record = parsed.record
    error = None if record.outcome == "ok" else " ".join(filter(None, [record.outcome, str(record.status or "")]))
    faults = [each for each in tries if each.outcome != "cancelled" and is_outage(each) and not is_rate_limit(each)]
    return ReplayOutcome(
        id=record.id,
        error=error,
        had_error=bool(error or faults),
        cost_usd=record.cost.usd,
        latency_ms=record.timing.latency_ms,
        length=len(parsed.answer.text),
        same_tools=_tools(record) == _tools(stored),
        calls_tools=bool(_tools(record) or _tools(stored)),
        adapted=record.execution.dropped,
        remedies=tuple(_list_remedies(parsed)),
        outage_status=(record.status or 0) if is_outage(record) else None,
    )


def _list_remedies(parsed: ParsedCall) -> Iterator[str]:
    params, error = parsed.conversation.params, parsed.answer.error
    for name in find_refused_params(parsed.record.status, error, params):
        yield f"{name}=null"
        if name == "max_tokens" and "max_completion_tokens" in (parsed.record.error_message or ""):
            yield f"max_completion_tokens={params[name]}"


def _tools(record: Record) -> set[str]:
    return {call.name for call in record.response.tool_calls} if record.response else set()
