"""Replay records with a draft: changes that exist only in memory.

`read_recipe` gives what can be changed, `plan_draft` estimates a draft's cost, and `replay_jobs` runs the jobs that
`prepare_jobs` makes of it.
"""

import asyncio
import contextlib
import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from decimal import ROUND_UP, Decimal
from itertools import takewhile
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace
from pydantic import BaseModel, ConfigDict, Field

from playhead.conversation import Conversation, ToolCall
from playhead.errors import PlayheadError, PromptError, ReplayRefused
from playhead.evaluators import definitions_of
from playhead.evaluators.checks import parse_check
from playhead.evaluators.definition import Definition, checks_only_form, is_unmeasured
from playhead.exchange import Exchange
from playhead.experiments.comparison import ComparedRecord, measure, verdict
from playhead.experiments.cost import SpendLimit, TrialSpec
from playhead.experiments.request import Changes, Edit, apply_changes, changes_of, plan_replay
from playhead.experiments.request_draft import RequestDraft
from playhead.experiments.results import Comparison, DiffSpan
from playhead.experiments.runner import Trial, TrialRunner, describe_silence
from playhead.experiments.similarity import similarities
from playhead.experiments.text_diff import align, word_diff
from playhead.filters import Filter, Term
from playhead.gateway import Call
from playhead.gateway.call import Caller
from playhead.prompts.files import PromptFile, load_prompt
from playhead.prompts.registry import Registry
from playhead.prompts.request_edits import replace_system
from playhead.prompts.template import LINE_END, MAX_BYTES, Template, parse_template
from playhead.record import Evaluation, Record, Score
from playhead.settings import Settings
from playhead.store.store import Store
from playhead.threads.history import HistoryReader, whole_call
from playhead.wire import APIS, WireApi
from playhead.wire.apis.base import GAP
from playhead.wire.editing import LocatedRequest, locate_request
from playhead.wire.json_values import clean
from playhead.wire.parse import ParsedCall
from playhead.wire.spelling import as_sent

_RECENT_RECORDS = 200
"""The models of these are offered."""
MAX_REPLAYS = 100
_SAMPLED_FROM = 500
_LONGEST_TEXT = 4_000_000
_CENT = Decimal("0.01")
_GROWTH = 1.03
"""A reply is read again once it has grown by this factor, so that the total work stays linear."""


class ComparedAnswer(msgspec.Struct, frozen=True, kw_only=True):
    """One of two answers that are compared. `tool_calls` is JSON text, or empty."""

    id: str
    model: str | None
    version: str | None
    text: str
    tool_calls: str
    error: str | None
    passed: bool | None
    scores: tuple[Score, ...]
    unmeasured: bool
    """Whether it passed only checks of its form."""
    form_checks: tuple[str, ...]
    """The names of the scores that say nothing of quality."""
    cost_usd: Decimal | None
    latency_ms: float | None


class EditableRecipe(msgspec.Struct, frozen=True, kw_only=True):
    """What the editor shows. `prompt` is the template if there is a `file`, or else the system prompt, if any."""

    answer: ComparedAnswer
    question: str
    scenario: str
    session: str | None
    prompt: str | None
    file: PromptFile | None
    params: dict[str, Any]
    models: list[str]
    settings_hash: str
    """Of today's routes and evaluators. A result that was made under others may no longer hold."""


def read_recipe(store: Store, record_id: str) -> EditableRecipe:
    conversation, _, record = whole_call(store, store.reading(record_id))
    template = _find_template(record, store.settings)
    prompt = template.text if template else _read_system(conversation)
    recent = (each.execution for each in store.find(limit=_RECENT_RECORDS, summary=True))
    models = {f"{each.provider}/{each.resolved_model}" for each in recent if each.resolved_model}
    models.update(target for route in store.settings.routes.values() for target in route.targets)
    return EditableRecipe(
        answer=_describe_answer(store, ComparedRecord(record)),
        question=record.preview.question,
        scenario=record.scenario,
        session=record.session,
        prompt=None if APIS[record.api].is_embedding else prompt,
        file=load_prompt(store.settings, record.prompt.name or "") if template else None,
        params=record.execution.params,
        models=[*store.settings.routes, *sorted(models)],
        settings_hash=hash_settings(store.settings),
    )


def hash_settings(settings: Settings) -> str:
    return hashlib.sha256(msgspec.json.encode([settings.routes, definitions_of(settings)])).hexdigest()[:16]


def _find_template(record: Record, settings: Settings) -> Template | None:
    """The template that a record was made from, if the store has it."""
    return Registry(settings).by_hash(record.prompt.template_hash or "") if record.prompt.name else None


def _read_system(conversation: Conversation) -> str:
    """The system messages that open a conversation, with line ends as a browser's editor gives them."""
    opening = takewhile(lambda message: message.role == "system", conversation.messages)
    return LINE_END.sub("\n", GAP.join(message.text for message in opening))


def _spell_tool_calls(store: Store, record_id: str) -> str:
    """An answer's tool calls as JSON text, with their arguments as they were sent."""
    calls = []
    for part in as_sent(store.reading(record_id), store.exchange(record_id)).answer.parts:
        if isinstance(part, ToolCall):
            arguments = part.arguments
            if isinstance(arguments, str):
                with contextlib.suppress(msgspec.DecodeError, RecursionError):
                    arguments = msgspec.json.decode(arguments, type=msgspec.Raw)
            calls.append({"name": part.name, "arguments": arguments})
    return msgspec.json.format(msgspec.json.encode(calls).decode())


def _describe_answer(store: Store, sample: ComparedRecord) -> ComparedAnswer:
    record = sample.record
    return ComparedAnswer(
        id=record.id,
        model=record.execution.resolved_model,
        version=record.prompt.version,
        text=sample.text or "",
        tool_calls=_spell_tool_calls(store, record.id) if sample.tool_calls else "",
        error=None if sample.ok else record.error_message or record.outcome,
        passed=verdict(record, record.evaluation),
        scores=record.evaluation.scores,
        unmeasured=is_unmeasured(record.evaluation.scores),
        form_checks=tuple(score.name for score in record.evaluation.scores if checks_only_form(score)),
        cost_usd=record.cost.usd,
        latency_ms=record.timing.latency_ms,
    )


class Draft(BaseModel):
    """What to send differently, and for which records. What is left out stays as recorded."""

    model_config = ConfigDict(extra="forbid")

    prompt: str | None = Field(None, max_length=MAX_BYTES, description="The template, or else the system prompt.")
    texts: dict[int, Annotated[str, Field(max_length=_LONGEST_TEXT)]] = Field(
        {}, max_length=1000, description="New texts for parts of the request, by their numbers."
    )
    removed: list[int] = Field([], max_length=10_000, description="The numbers of the parts to remove.")
    model: str | None = Field(None, max_length=300)
    params: dict[str, Any] = Field({}, max_length=100, description="A dotted name nests, and null removes.")
    checks: list[Annotated[str, Field(max_length=1_000_000)]] = Field(
        [], max_length=20, description="They stand in for the configured evaluators."
    )
    scope: Literal["record", "session", "sample"] = "record"
    n: int = Field(1, ge=1, le=MAX_REPLAYS, description="Replays of a record, or the most records to replay.")
    force: bool = False


class DraftRefusal(msgspec.Struct, frozen=True):
    """Why some records would not be replayed, and whether `force` would have them sent."""

    reason: str
    records: int
    forcible: bool = False


class DraftPlan(msgspec.Struct, frozen=True, kw_only=True):
    """The likely calls, judges' included, and their cost; and caps that leave room for the worst case."""

    replays: int = 0
    calls: int = 0
    cost_usd: Decimal | None = None
    max_calls: int = 0
    max_cost_usd: Decimal | None = None
    refusals: tuple[DraftRefusal, ...] = ()
    edits: tuple[Edit, ...] = ()
    """The changes to a system prompt and to the text of other parts, as `impact` takes them."""
    beyond_edits: tuple[str, ...] = ()
    """Where the draft makes a change that `edits` cannot express, such as removing an image."""
    reused_label: str | None = None
    """The text's version label, where another text has it too."""


class DraftJob(NamedTuple):
    """A record, the call to make of it, and how many times."""

    original: ParsedCall
    call: Call
    times: int


class Planner:
    """Sorts a draft's records into jobs and refusals. A `tentative` one leaves no trace in the store."""

    def __init__(self, store: Store, record_id: str, draft: Draft, *, tentative: bool) -> None:
        self._store, self._settings, self._draft = store, store.settings, draft
        checks = tuple(parse_check(text, store.settings, may_read_files=False) for text in draft.checks)
        self.definitions = checks or definitions_of(store.settings)
        self._histories = HistoryReader(store)
        self._subject, _ = self._histories.read_whole(store.reading(record_id))
        self._recorded = _find_template(self._subject.record, self._settings)
        self._system = _read_system(self._subject.conversation)
        changes = changes_of(model=draft.model, prompt_file=None, edit=(), set=draft.params)
        self._changes, self._new_system = replace(changes, tentative=tentative), None
        if draft.prompt is not None and self._recorded:
            template = parse_template(self._subject.record.prompt.name or "", draft.prompt, is_typed=True)
            self._changes = replace(self._changes, template=template)
        elif draft.prompt not in (None, self._system):
            self._new_system = clean(draft.prompt)
        self._parts: RequestDraft | None = None
        if draft.texts or draft.removed:
            self._parts = RequestDraft(_locate(self._histories.exchange(record_id)), draft.texts, draft.removed)
        self.jobs: list[DraftJob] = []
        self._refused: Counter[tuple[str, bool]] = Counter()
        for id in self._choose_records():
            self._add(self._histories.read_whole(store.reading(id))[0])

    @property
    def refusals(self) -> tuple[DraftRefusal, ...]:
        return tuple(DraftRefusal(reason, count, forcible) for (reason, forcible), count in self._refused.most_common())

    def plan(self) -> DraftPlan:
        planned = TrialRunner(self._settings).plan(
            [TrialSpec(None, self.definitions, like), *[TrialSpec(call, self.definitions, like)] * n]
            for like, call, n in self.jobs
        )
        likely, worst = planned.likely, planned.worst_uncapped
        return DraftPlan(
            replays=sum(job.times for job in self.jobs),
            calls=likely.calls,
            cost_usd=likely.usd,
            max_calls=worst.calls,
            max_cost_usd=None if worst.usd is None else worst.usd.quantize(_CENT, ROUND_UP),
            refusals=self.refusals,
            edits=self._edits() + (self._parts.edits if self._parts else ()),
            beyond_edits=self._parts.beyond_edits if self._parts else (),
            reused_label=self._reused_label(),
        )

    def _edits(self) -> tuple[Edit, ...]:
        if self._new_system is None:
            return ()
        edits = tuple(_list_edits(self._system, self._new_system))
        request = _locate(self._histories.exchange(self._subject.record.id))
        # An edit replaces its text all over a request, and the draft changes only the system prompt.
        is_exact = all(match.part.role == "system" for edit in edits for match in request.find_replacements(*edit))
        return edits if is_exact else ((self._system, self._new_system),)

    def _choose_records(self) -> list[str]:
        record, draft = self._subject.record, self._draft
        if draft.scope == "record":
            return [record.id]
        field, value = ("session", record.session) if draft.scope == "session" else ("scenario", record.scenario)
        if value is None:
            raise ReplayRefused("This call is in no session. Replay the record, or a sample of its scenario.")
        limit = None if draft.scope == "session" else _SAMPLED_FROM
        found = self._store.find(Filter((Term(field, "=", value),)), limit=limit, summary=True)
        # A filter takes a star in the name for a wildcard.
        ids = [each.id for each in found if getattr(each, field) == value]
        if draft.scope == "sample":
            # Ids are random, so the lowest are a fair sample, and the same one from edit to edit.
            return [record.id, *sorted(set(ids) - {record.id})][: draft.n]
        # A replay is not among its session's calls.
        ids = ids[::-1] if record.id in ids else [*ids[::-1], record.id]
        if len(ids) > draft.n:
            reason = f"The session has {len(ids):,} calls. Only this one and those nearest to it are replayed."
            self._refused[reason, False] = len(ids) - draft.n
        start = max(0, min(ids.index(record.id) - draft.n // 2, len(ids) - draft.n))
        return ids[start : start + draft.n]

    def _add(self, original: ParsedCall) -> None:
        forcible = False
        try:
            call = self._call(original, force=True)
            if not self._draft.force:
                forcible = True
                self._call(original, force=False)
        except ReplayRefused as refusal:
            self._refused[str(refusal), forcible] += 1
        else:
            self.jobs.append(DraftJob(original, call, self._draft.n if self._draft.scope == "record" else 1))

    def _call(self, original: ParsedCall, *, force: bool) -> Call:
        record, changes, exchange = original.record, self._changes, self._histories.exchange(original.record.id)
        recorded = exchange.request
        if template := changes.template:
            if record.prompt.name != template.name and template.hash != self._subject.record.prompt.template_hash:
                raise ReplayRefused(f"The call was not made from the prompt {template.name!r}.")
            if record.prompt.name != template.name or record.prompt.template_hash == template.hash:
                changes = replace(changes, template=None)
        if self._parts and not exchange.metadata:
            exchange, changes = self._edit_parts(self._parts, exchange, changes)
        if self._new_system is not None:
            text = _merge_lines(self._system, self._new_system, _read_system(original.conversation))
            exchange = _with_system(exchange, text)
        return replace(plan_replay(record, exchange, self._settings, changes=changes, force=force), recorded=recorded)

    def _edit_parts(self, parts: RequestDraft, exchange: Exchange, changes: Changes) -> tuple[Exchange, Changes]:
        """Another record takes those edits whose text it holds, and is refused if it holds none."""
        is_subject = exchange.id == self._subject.record.id
        if is_subject and not changes.template and self._new_system is None:
            return replace(exchange, request=parts.apply().body), changes
        # A new prompt would overwrite an edited text, so the edits are made after it, as replacements.
        if is_subject and (repeated := parts.repeated):
            raise ReplayRefused(
                f"The text of {repeated[0]} stands elsewhere in the request too. Edit it or the prompt, not both."
            )
        smaller = replace(exchange, request=parts.remove_from(_locate(exchange)).body)
        if is_subject:
            return smaller, replace(changes, edits=parts.list_edits())
        request = LocatedRequest(
            APIS[exchange.api], apply_changes(smaller, replace(changes, tentative=True), self._settings).body
        )
        for edit in parts.edits:
            if found := request.find_replacements(*edit):
                request, changes = request.apply(found), replace(changes, edits=(*changes.edits, edit))
        if not changes.edits and smaller.request == exchange.request:
            raise ReplayRefused("The request holds nothing that was edited or removed.")
        return smaller, changes

    def _reused_label(self) -> str | None:
        new = self._changes.template
        if new is None:
            return None
        registry = Registry(self._settings)
        known = (template for template, _ in registry.history(new.name) if registry.is_saved(template))
        return next((new.label for old in known if old.label == new.label and old.hash != new.hash), None)


def plan_draft(store: Store, record_id: str, draft: Draft) -> DraftPlan:
    """A draft that cannot be tried, as most are while they are typed, gives a plan with no replays."""
    try:
        return Planner(store, record_id, draft, tentative=True).plan()
    except (PromptError, ReplayRefused) as error:
        return DraftPlan(refusals=(DraftRefusal(str(error), 1),))


def prepare_jobs(store: Store, record_id: str, draft: Draft) -> Planner:
    """The jobs and refusals, with the draft's prompt archived. Raises ReplayRefused if there is no job."""
    planner = Planner(store, record_id, draft, tentative=False)
    if not planner.jobs:
        raise ReplayRefused(" ".join(["Nothing was replayed.", *(refusal.reason for refusal in planner.refusals)]))
    return planner


def _locate(exchange: Exchange) -> LocatedRequest:
    return locate_request(APIS[exchange.api], exchange.request)


def _with_system(exchange: Exchange, text: str) -> Exchange:
    if APIS[exchange.api].is_embedding:
        raise ReplayRefused("The request has no place for a system prompt. Replay it as it is.")
    return replace(exchange, request=replace_system(_locate(exchange), text).body)


def _merge_lines(base: str, edited: str, other: str) -> str:
    """Makes in `other` the changes to whole lines that turned `base` into `edited`."""
    old, new, theirs = (text.split("\n") for text in (base, edited, other))
    places = {-1: -1, len(old): len(theirs)}
    for block in align(old, theirs):
        if block.same:
            places.update(zip(block.old, block.new, strict=True))
    removed: set[int] = set()
    added: dict[int, list[str]] = {}
    for block in align(old, new):
        if block.same:
            continue
        start = block.old.start
        if not places.keys() >= set(block.old) or not places.keys() & {start - 1, start}:
            raise ReplayRefused("The system prompt lacks the lines that were edited. Edit lines that the calls share.")
        removed.update(places[line] for line in block.old)
        at = places[start] if block.old or start - 1 not in places else places[start - 1] + 1
        added.setdefault(at, []).extend(new[line] for line in block.new)
    lines = []
    for at in range(len(theirs) + 1):
        lines += added.get(at, []) + ([] if at in removed else theirs[at : at + 1])
    return "\n".join(lines)


def _list_edits(base: str, edited: str) -> Iterator[Edit]:
    """Express the changes as replacements. One whose old text is blank takes in the nearest line that is not."""
    old, new = base.split("\n"), edited.split("\n")
    blocks = align(old, new)
    for number, block in enumerate(blocks):
        if block.same:
            continue
        before, after = old[block.old.start : block.old.stop], new[block.new.start : block.new.stop]
        if not "".join(before).strip():
            if number and (above := _take_until_words([old[line] for line in reversed(blocks[number - 1].old)])):
                before, after = above[::-1] + before, above[::-1] + after
            elif below := _take_until_words(old[block.old.stop :]):
                before, after = before + below, after + below
            else:
                continue
        yield "\n".join(before), "\n".join(after)


def _take_until_words(lines: list[str]) -> list[str]:
    return next((lines[: number + 1] for number, line in enumerate(lines) if line.strip()), [])


class Queued(msgspec.Struct, tag="queued"):
    """A replay that is to be made, and the recorded answer. Later events name it by `number`."""

    number: int
    question: str
    old: ComparedAnswer


class TextDelta(msgspec.Struct, tag="words"):
    """More of an answer's text."""

    number: int
    text: str


class Compared(msgspec.Struct, tag="compared", kw_only=True):
    """A replay has been recorded. Today's evaluators scored both sides."""

    number: int
    old: ComparedAnswer
    new: ComparedAnswer
    text: tuple[DiffSpan, ...]
    tool_calls: tuple[DiffSpan, ...]
    comparison: Comparison


class Waiting(msgspec.Struct, tag="waiting"):
    """Says that the provider is silent or, with no `remark`, that it is answering again."""

    remark: str | None


class Ended(msgspec.Struct, tag="ended"):
    """What was spent, and why the run ended early, if it did."""

    calls: int
    cost_usd: Decimal | None
    stopped: str | None


Event = Queued | TextDelta | Compared | Waiting | Ended
_OnEvent = Callable[[Event], object]


def replay_jobs(
    store: Store,
    planner: Planner,
    limit: SpendLimit,
    on_event: _OnEvent,
    should_stop: Callable[[], bool] = lambda: False,
) -> None:
    """Makes the calls and reports each event as it happens. The last event is always `Ended`."""
    runner, stopped = TrialRunner(store.settings, limit, store), None
    run = _WorkbenchRun(store, runner, planner.definitions, on_event)
    try:
        runner.run(lambda: run.replay_all(planner.jobs), should_stop=should_stop, on_update=run.report_silence)
    except PlayheadError as error:
        stopped = str(error)
    on_event(Ended(runner.spent.calls, runner.spent.usd, stopped))


class _WorkbenchRun:
    def __init__(self, store: Store, runner: TrialRunner, definitions: Sequence[Definition], emit: _OnEvent) -> None:
        self._store, self._runner, self._emit = store, runner, emit
        self._remark: str | None = None
        self._definitions = definitions

    def report_silence(self) -> None:
        silence = self._runner.silence
        if (remark := describe_silence(silence) if silence else None) != self._remark:
            self._remark = remark
            self._emit(Waiting(remark))

    async def replay_all(self, jobs: Sequence[DraftJob]) -> None:
        turns = list(enumerate(job for job in jobs for _ in range(job.times)))
        for number, job in turns:
            record = job.original.record
            self._emit(Queued(number, record.preview.question, _describe_answer(self._store, ComparedRecord(record))))
        evaluations = await self._runner.gather(self._runner.score(job.original, self._definitions) for job in jobs)
        rescored = {job.original.record.id: each for job, each in zip(jobs, evaluations, strict=True)}
        await self._runner.gather(self._replay(number, job, rescored[job.original.record.id]) for number, job in turns)

    async def _replay(self, number: int, job: DraftJob, rescored: Evaluation) -> None:
        listener = _Listener(job.call.api, lambda text: self._emit(TextDelta(number, text)))
        trial = await self._runner.trial(
            TrialSpec(job.call, self._definitions, job.original), retry=None, caller=listener
        )
        self._emit(await asyncio.to_thread(self._compare, number, job, rescored, trial))

    def _compare(self, number: int, job: DraftJob, rescored: Evaluation, trial: Trial) -> Compared:
        before = ComparedRecord.load(self._store, job.original.record).scored(rescored)
        after = ComparedRecord.load(self._store, trial.parsed.record).scored(trial.evaluation)
        [similarity] = similarities(before.text, [after.text], self._store.settings, limit=None).scores
        old, new = _describe_answer(self._store, before), _describe_answer(self._store, after)
        return Compared(
            number=number,
            old=old,
            new=new,
            text=word_diff(old.text, new.text),
            tool_calls=word_diff(old.tool_calls, new.tool_calls),
            comparison=measure(before, after, similarity=similarity),
        )


class _Listener(Caller):
    """Passes on the new text of a streamed reply as it arrives."""

    def __init__(self, api: WireApi, emit: Callable[[str], object]) -> None:
        self._api, self._emit = api, emit
        self._body = bytearray()
        self._bytes_read = self._characters_sent = 0

    async def send(self, data: bytes) -> None:
        self._body += data
        if len(self._body) < self._bytes_read * _GROWTH:
            return
        self._bytes_read = len(self._body)
        text = self._api.read_response(bytes(self._body), 200).as_response().text or ""
        if words := text[self._characters_sent :]:
            self._characters_sent = len(text)
            self._emit(words)
