"""From a draft to the calls that would try it, and what they would take. Nothing here reaches a provider."""

from collections import Counter
from decimal import ROUND_UP, Decimal
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace
from pydantic import BaseModel, ConfigDict, Field

from playhead.errors import PromptError, ReplayRefused
from playhead.evaluators import definitions_of
from playhead.exchange import Exchange
from playhead.experiments.allowance import Spend
from playhead.experiments.changes import Edit, changes_of
from playhead.experiments.forecast import CostEstimator
from playhead.experiments.plan import plan_replay
from playhead.filters import Filter, Term
from playhead.gateway import Call
from playhead.ingest.store import Store
from playhead.pricing import book_of
from playhead.prompts.editing import with_system
from playhead.prompts.registry import Registry
from playhead.prompts.template import MAX_BYTES, parse_template
from playhead.web.workbench.lines import as_edits, carried
from playhead.web.workbench.recipe import system_of, template_of
from playhead.wire import APIS
from playhead.wire.documents import clean, dump, parse_object
from playhead.wire.reading import ParsedCall

MAX_REPLAYS = 100
_SAMPLED_FROM = 500
_CENT = Decimal("0.01")


class Draft(BaseModel):
    """What to send differently, and for which records. What is left out stays as recorded."""

    model_config = ConfigDict(extra="forbid")

    prompt: str | None = Field(None, max_length=MAX_BYTES, description="The template, or else the system prompt.")
    model: str | None = Field(None, max_length=300)
    params: dict[str, Any] = Field({}, max_length=100, description="A dotted name nests, and null removes.")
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
    """The change to a system prompt, as `impact` takes it."""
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
        self._subject = store.reading(record_id)
        self._recorded = template_of(self._subject.record, self._settings)
        self._system = system_of(self._subject.conversation)
        changes = changes_of(model=draft.model, prompt_file=None, edit=(), set=draft.params)
        self._changes, self._new_system = replace(changes, tentative=tentative), None
        if draft.prompt is not None and self._recorded:
            template = parse_template(self._subject.record.prompt.name or "", draft.prompt, is_typed=True)
            self._changes = replace(self._changes, template=template)
        elif draft.prompt not in (None, self._system):
            self._new_system = clean(draft.prompt)
        self.jobs: list[DraftJob] = []
        self._refused: Counter[tuple[str, bool]] = Counter()
        for id in self._chosen():
            self._add(store.reading(id))

    @property
    def refusals(self) -> tuple[DraftRefusal, ...]:
        return tuple(DraftRefusal(reason, count, forcible) for (reason, forcible), count in self._refused.most_common())

    def plan(self) -> DraftPlan:
        forecaster, definitions = CostEstimator(self._settings, book_of(self._settings)), definitions_of(self._settings)
        likely, worst = (
            sum(
                (size(None, definitions, like) + size(call, definitions, like) * n for like, call, n in self.jobs),
                Spend(),
            )
            for size in (forecaster.likely, forecaster.worst)
        )
        return DraftPlan(
            replays=sum(job.times for job in self.jobs),
            calls=likely.calls,
            cost_usd=likely.usd,
            max_calls=worst.calls,
            max_cost_usd=None if worst.usd is None else worst.usd.quantize(_CENT, ROUND_UP),
            refusals=self.refusals,
            edits=() if self._new_system is None else tuple(as_edits(self._system, self._new_system)),
            reused_label=self._reused_label(),
        )

    def _chosen(self) -> list[str]:
        record, draft = self._subject.record, self._draft
        if draft.scope == "record":
            return [record.id]
        field, value = ("session", record.session) if draft.scope == "session" else ("scenario", record.scenario)
        if value is None:
            raise ReplayRefused("This call is in no session. Replay the record, or a sample of its scenario.")
        found = self._store.find(Filter((Term(field, "=", value),)), limit=_SAMPLED_FROM, summary=True)
        # A filter takes a star in the name for a wildcard.
        ids = [each.id for each in found if getattr(each, field) == value]
        if draft.scope == "session":
            return ids[::-1][: draft.n]
        # Ids are random, so the lowest are a fair sample, and the same one from edit to edit.
        return [record.id, *sorted(set(ids) - {record.id})][: draft.n]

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
        record, changes, exchange = original.record, self._changes, self._store.exchange(original.record.id)
        if template := changes.template:
            if record.prompt.name != template.name and template.hash != self._subject.record.prompt.template_hash:
                raise ReplayRefused(f"The call was not made from the prompt {template.name!r}.")
            if record.prompt.name != template.name or record.prompt.template_hash == template.hash:
                changes = replace(changes, template=None)
        if self._new_system is not None:
            text = carried(self._system, self._new_system, system_of(original.conversation))
            exchange = _with_system(exchange, text)
        return plan_replay(record, exchange, self._settings, changes=changes, force=force)

    def _reused_label(self) -> str | None:
        new = self._changes.template
        if new is None:
            return None
        registry = Registry(self._settings)
        known = (template for template, _ in registry.history(new.name) if registry.is_saved(template))
        return next((new.label for old in known if old.label == new.label and old.hash != new.hash), None)


def plan_of(store: Store, record_id: str, draft: Draft) -> DraftPlan:
    """A draft that cannot be tried, as most are while they are typed, gives a plan with no replays."""
    try:
        return Planner(store, record_id, draft, tentative=True).plan()
    except (PromptError, ReplayRefused) as error:
        return DraftPlan(refusals=(DraftRefusal(str(error), 1),))


def _with_system(exchange: Exchange, text: str) -> Exchange:
    body = parse_object(exchange.request)
    if body is None or exchange.api == "openai-embeddings":
        raise ReplayRefused("The request has no place for a system prompt. Replay it as it is.")
    return replace(exchange, request=dump(with_system(APIS[exchange.api], body, text)))
