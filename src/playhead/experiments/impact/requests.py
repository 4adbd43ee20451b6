"""Each sampled record's request under the old recipe, which is its own, and under the new one."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from playhead.errors import RecordNotFound, ReplayRefused, option
from playhead.exchange import Exchange
from playhead.experiments.impact.sampling import NEWEST, Stratum
from playhead.experiments.request import Changes, Edit, EditedRequest, apply_changes, plan_replay, varies_by_record
from playhead.gateway import Call
from playhead.prompts.registry import Registry
from playhead.prompts.template import Template
from playhead.record import Record
from playhead.store.snapshots import Snapshots
from playhead.store.store import Store
from playhead.threads.history import HistoryReader
from playhead.wire.json_values import dump
from playhead.wire.parse import ParsedCall
from playhead.wire.provenance import SYSTEM_PROMPT, lacks

_NOTHING = Changes()
_LONGEST_CAUSE = 300


def replaced_prompts(template: Template, calls: Sequence[ParsedCall], registry: Registry) -> set[str | None]:
    """The names of the prompts that the file replaces. None stands for the system prompt of records that name none.

    Refuses where that cannot be told, or where the file would wipe out text that differs by record.
    """
    names = _match_prompt_names(template.name, [parsed.record for parsed in calls], registry)
    for name in names:
        concerned = [parsed for parsed in calls if parsed.record.prompt.name == name]
        _require_one_system_prompt([each for each in concerned if _lacks_template(each)])
        _require_variables(template, [each.record for each in concerned], registry)
    return names


def _match_prompt_names(stem: str, records: Sequence[Record], registry: Registry) -> set[str | None]:
    sampled = {record.prompt.name for record in records if record.prompt.name}
    if not sampled:
        return {None}
    namesakes = {name for name in sampled | registry.archived_names() if name.rpartition("/")[2] == stem}
    if not namesakes and _is_one_recording(records):
        return {record.prompt.name for record in records}
    meant = namesakes & sampled if namesakes else sampled
    if len(meant) != 1:
        raise ReplayRefused(
            f"The file is named for {stem!r}, and these records use the prompts {', '.join(sorted(sampled))}. "
            "Name it after the one that it replaces, or narrow the filter with prompt:NAME."
        )
    return {*meant}


def _is_one_recording(records: Sequence[Record]) -> bool:
    """Whether these are the turns of one rebuilt session, whose prompts are plain system prompts."""
    is_plain = all(
        each.session and each.source and each.source.rebuilt and not each.prompt.variables for each in records
    )
    return is_plain and len({record.session for record in records}) == 1


def _lacks_template(parsed: ParsedCall) -> bool:
    """Whether the record has a system prompt but no template, so that the file would replace the whole prompt."""
    record = parsed.record
    return not (record.prompt.template_hash or lacks(record.source, SYSTEM_PROMPT))


def _require_one_system_prompt(calls: Sequence[ParsedCall]) -> None:
    if example := varies_by_record([parsed.conversation.system for parsed in calls]):
        several = len({parsed.record.scenario for parsed in calls}) > 1
        raise ReplayRefused(
            "The new prompt would replace the whole system prompt, and wipe out text that differs by record, such as "
            f"{example[:200]!r}. To change only some words, use {option('edit')}."
            + (" Or narrow the filter with scenario:NAME." if several else "")
        )


def _require_variables(template: Template, records: Sequence[Record], registry: Registry) -> None:
    olds = filter(None, map(registry.by_hash, {record.prompt.template_hash or "" for record in records}))
    for variable in sorted({variable for old in olds for variable in old.variables} - set(template.variables)):
        given = [record.prompt.variables or {} for record in records]
        if len({dump(values[variable]) for values in given if variable in values}) > 1:
            raise ReplayRefused(
                f"The new prompt has no {{{{ {variable} }}}}, so it would wipe out text that differs by record. "
                f"Put it back. To change only some words, use {option('edit')}."
            )


class SampledRecord(NamedTuple):
    """A sampled record, and the call that each recipe makes of it."""

    parsed: ParsedCall
    old: Call
    new: Call


@dataclass(eq=False)
class ScenarioSample:
    """A scenario's sample: the records that can be replayed, and how many cannot, for each cause."""

    stratum: Stratum
    subjects: list[SampledRecord] = field(default_factory=list)
    refused: Counter[str] = field(default_factory=Counter)
    unaffected: int = 0

    @property
    def sampled(self) -> int:
        return len(self.subjects) + self.refused.total()


class RequestPlanner:
    """Plans the old and the new call for each sampled record.

    With no `changes`, the new recipe is today's prompt files and routes. If those change nothing, it is the old one.
    """

    def __init__(self, store: Store, changes: Changes, strata: Sequence[Stratum], *, sample: int, force: bool) -> None:
        self._store, self._changes, self._sample, self._force = store, changes, sample, force
        self._histories = HistoryReader(store)
        self._registry = Registry(store.settings, strict=True)
        self._snapshots = Snapshots(store.settings.store_path)
        self._absent_edits: dict[Edit, ReplayRefused | None] = {}
        self._differences: set[str] = set()
        self._uses: dict[tuple[str, str], tuple[Exchange, Changes]] = {}
        self._prompts: set[str | None] = set()
        if changes.template:
            sampled = (each for stratum in strata for each in islice(self._load_candidates(stratum), sample))
            calls = [call for each in sampled for call in self._list_changeable(each)]
            self._prompts = replaced_prompts(changes.template, calls, self._registry)
        self.substituted: set[str] = set()
        """The records whose old recipe is sent to the new model too."""
        self.is_same = False
        self.groups = list(map(self.plan_group, strata))
        if changes == _NOTHING and not self._differences:
            self.is_same = True
            self.groups = list(map(self.plan_group, strata))
        if refusal := next(filter(None, self._absent_edits.values()), None):
            raise ReplayRefused(f"No sampled record has the text that the edit replaces. {refusal}")

    @property
    def change(self) -> str:
        """What differs, in words. Text that was typed is left out, since it may hold a credential."""
        if self.is_same:
            return "nothing: the same recipe on both sides"
        changes, words = self._changes, sorted(self._differences)
        if changes.model:
            words.append(f"the model {changes.model}")
        if changes.template:
            name, *others = self._prompts
            words.append(f'a new text for the prompt "{name}"' if name and not others else "a new system prompt")
        if changes.edits:
            words.append(f"{'an edit' if len(changes.edits) == 1 else 'edits'} to the request's text")
        for name, value in changes.params.items():
            is_number = isinstance(value, int | float)
            words.append(f"{name} = {value}" if is_number else f"{'no' if value is None else 'another'} {name}")
        return ", ".join(words)

    def archive_prompts(self) -> None:
        """Keeps each new template as a version that was used. Until then, the recipes leave no trace in the store."""
        for exchange, changes in self._uses.values():
            apply_changes(exchange, changes, self._store.settings)

    def _try_changes(self, exchange: Exchange, changes: Changes) -> EditedRequest:
        return apply_changes(exchange, replace(changes, tentative=True), self._store.settings)

    def _load_candidates(self, stratum: Stratum) -> Iterator[ParsedCall]:
        for id in stratum.candidates:
            # A record may be erased between a run and its resumption.
            with contextlib.suppress(RecordNotFound):
                yield self._histories.read_whole(self._store.reading(id))[0]

    def _list_changeable(self, candidate: ParsedCall) -> list[ParsedCall]:
        """The calls of a candidate to which the change may apply."""
        return [candidate]

    def select(self, filter: str, scenario: str) -> tuple[list[str], int]:
        """The ids of the scenario's newest candidates that match a filter, and how many records match it."""
        found = self._store.find(filter, limit=NEWEST, summary=True)
        return [record.id for record in found if record.scenario == scenario], self._store.count(filter)

    def plan_group(self, stratum: Stratum) -> ScenarioSample:
        """Plan the calls of as many of the candidates as a sample holds."""
        group = ScenarioSample(stratum)
        for parsed in self._load_candidates(stratum):
            try:
                if subject := self._subject(parsed):
                    group.subjects.append(subject)
                else:
                    group.unaffected += 1
            except ReplayRefused as refusal:
                group.refused[str(refusal)[:_LONGEST_CAUSE]] += 1
            if group.sampled == self._sample:
                break
        return group

    def _subject(self, parsed: ParsedCall) -> SampledRecord | None:
        changes = self._choose_changes(parsed.record)
        return self._plan_arms(parsed, changes) if changes != _NOTHING or self.is_same else None

    def _choose_changes(self, record: Record) -> Changes:
        exchange = self._histories.exchange(record.id)
        return (
            self._changes_since(exchange) if self._changes == _NOTHING else self._applicable_changes(record, exchange)
        )

    def _plan_arms(self, parsed: ParsedCall, changes: Changes) -> SampledRecord:
        record, exchange = parsed.record, self._histories.exchange(parsed.record.id)
        try:
            old = self._call(record, exchange, _NOTHING)
        except ReplayRefused:
            if not (changes.model and record.source and record.source.rebuilt):
                raise
            return self._on_one_model(parsed, exchange, changes)
        if old.target is None:
            raise ReplayRefused(f"The old recipe's provider, {exchange.provider!r}, has lost its settings or its key.")
        return SampledRecord(parsed, old, self._call(record, exchange, changes))

    def _on_one_model(self, parsed: ParsedCall, exchange: Exchange, changes: Changes) -> SampledRecord:
        """Send both recipes to the new model, for an imported record whose own model is unknown or unreachable."""
        new, stand_in = self._call(parsed.record, exchange, changes), Changes(model=changes.model)
        if not (changes.template or changes.edits or changes.params):
            raise ReplayRefused(
                "The recorded model is unknown or cannot be reached, so there is nothing to compare the new one with. "
                f"Set up its provider, or add a change such as {option('prompt_file')}."
            )
        self.substituted.add(exchange.id)
        return SampledRecord(parsed, self._call(parsed.record, exchange, stand_in), new)

    def _call(self, record: Record, exchange: Exchange, changes: Changes) -> Call:
        tentative = replace(changes, tentative=True)
        call = plan_replay(record, exchange, self._store.settings, changes=tentative, force=self._force)
        if changes.template and call.prompt:
            self._uses[call.prompt.name, call.prompt.template_hash] = exchange, changes
        # A failover would let another model answer for the one under test.
        return replace(call, route=None) if call.target else call

    def _applicable_changes(self, record: Record, exchange: Exchange) -> Changes:
        """The changes that concern this record."""
        changes = replace(self._changes, edits=())
        if record.prompt.name not in self._prompts:
            changes = replace(changes, template=None, inherits=False)
        changes = changes.overriding(record, self._store.settings)
        # Refused here, a template's fault is not taken for an edit's.
        self._try_changes(exchange, changes)
        for edit in self._changes.edits:
            edited = replace(changes, edits=(*changes.edits, edit))
            try:
                self._try_changes(exchange, edited)
                changes, self._absent_edits[edit] = edited, None
            except ReplayRefused as refusal:
                if refusal.code != "text_not_found":
                    self._absent_edits[edit] = None
                    raise
                self._absent_edits.setdefault(edit, refusal)
        return changes

    def _changes_since(self, exchange: Exchange) -> Changes:
        changes = _NOTHING
        # A prompt that another tool only named need not be the project's prompt of that name.
        if (use := exchange.prompt) and use.template_hash:
            today = self._registry.overridden(use.name) or self._registry.current(use.name)
            if today and today.hash != use.template_hash:
                self._differences.add(f'today\'s prompt "{use.name}"')
                changes = Changes(template=today)
        if self._is_rerouted(exchange) and not self._try_changes(exchange, changes).model:
            self._differences.add(f'today\'s route "{exchange.route}"')
            changes = replace(changes, model=exchange.route)
        return changes

    def _is_rerouted(self, exchange: Exchange) -> bool:
        name = exchange.route or ""
        today, snapshot = self._store.settings.routes.get(name), self._snapshots.get(exchange.snapshot or "")
        then = snapshot and snapshot.routes.get(name)
        return bool(today and then and replace(then, cooldown_s=today.cooldown_s) != today)
