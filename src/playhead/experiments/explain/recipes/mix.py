"""Two recipes, the parts in which they differ, and the subject's request under any mix of them."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from playhead.errors import Note, PromptError, ReplayRefused
from playhead.exchange import Exchange, PromptUse
from playhead.experiments.explain.rates import GradedAnswer
from playhead.experiments.explain.recipes.history import RecipeHistory
from playhead.experiments.explain.recipes.message_edits import MessageDiff, MessageEdit
from playhead.experiments.explain.recipes.prompt_diff import (
    Alignment,
    Edit,
    EditLocation,
    RecipeChange,
    Sentence,
    lines_named,
    split_sentences,
)
from playhead.experiments.explain.recipes.recipe import Recipe, RecipeRoute
from playhead.experiments.explain.recipes.siblings import SiblingFilter
from playhead.experiments.explain.recipes.tool_diff import ToolDiff, ToolEdit
from playhead.experiments.explain.recipes.variable_text import FEW_CALLS
from playhead.experiments.request import Changes, plan_replay
from playhead.experiments.target import chosen_destination, original_destination
from playhead.filters import Filter, Term
from playhead.gateway import Call
from playhead.prompts.request_edits import replace_system, rerender
from playhead.prompts.template import PromptMessage, Template, parse_template
from playhead.store.store import Store
from playhead.text import short_id
from playhead.wire import APIS
from playhead.wire.editing import LocatedRequest, Remove, ReplaceText, SetTool, SetValue, locate_request
from playhead.wire.json_values import Object, dump

Side = Literal["old", "new"]
_LAYOUT_SUSPICION = 0.2
_LONGEST_VALUE = 60


class PromptDiff(ABC):
    """How two prompts differ. `name` is the prompt's, for people."""

    def __init__(self, name: str, own: Sequence[Sentence], other: Sequence[Sentence]) -> None:
        self.name = name
        self.alignment = Alignment(own, other)
        self.edits, self.layout = self.alignment.edits(), self.alignment.layout()

    @abstractmethod
    def apply(self, request: LocatedRequest, rows: Collection[int]) -> LocatedRequest:
        """The request with these rows taken from the other prompt."""


class SystemPromptDiff(PromptDiff):
    """An application's own system prompt, in which the subject's input stays where it is."""

    def __init__(self, own: Sequence[Sentence], other: Sequence[Sentence]) -> None:
        super().__init__("the system prompt", own, other)

    def apply(self, request: LocatedRequest, rows: Collection[int]) -> LocatedRequest:
        before, after = self.alignment.texts(()), self.alignment.texts(rows)
        system = [part for message in request.messages if message.role == "system" for part in message.children]
        parts = [part for part in system if part.kind == "text" and part.text.strip()]
        if not parts:
            return replace_system(request, after[0])
        edits = []
        for block, text in after.items():
            if text != before[block]:
                old = parts[block].text
                edits.append(ReplaceText(parts[block], len(old) - len(old.lstrip()), len(old.rstrip()), text))
        return request.apply(edits)


class TemplateDiff(PromptDiff):
    """Two versions of a registry prompt. Raises PromptError if the variables do not fill them both."""

    def __init__(self, own: Template, other: Template, use: PromptUse, variables: Object) -> None:
        super().__init__(f'the prompt "{use.name}"', _sentences(own), _sentences(other))
        self._own, self._variables = replace(own, params={}), variables
        self._use = replace(use, variables=dump(variables))
        other.render(variables)
        self.edits = self._independent_edits()

    def apply(self, request: LocatedRequest, rows: Collection[int]) -> LocatedRequest:
        return rerender(request, self._use, self._own, self._mix(rows))[0]

    def _mix(self, rows: Collection[int]) -> Template:
        return parse_template(self._own.name, self.alignment.texts(rows)[0])

    def _render(self, rows: Iterable[int]) -> tuple[PromptMessage, ...] | None:
        try:
            return self._mix(set(rows)).render(self._variables)
        except PromptError:
            return None

    def _independent_edits(self) -> list[Edit]:
        """Merge edits that only work together, such as the two tags of a block, and drop those that have no effect."""
        every = {row for edit in self.edits for row in edit}
        ends = self._render(()), self._render(every)
        edits, bound = list[Edit](), list[int]()
        for edit in self.edits:
            outcomes = self._render(edit), self._render(every - set(edit))
            if None in outcomes:
                bound += edit
            elif outcomes != ends:
                edits.append(edit)
        return [] if ends[0] == ends[1] else sorted([*edits, tuple(bound)] if bound else edits)


def _sentences(template: Template) -> list[Sentence]:
    sentences = []
    for role, source, line in template.sections:
        first, *rest = split_sentences(source, line=line)
        sentences += [Sentence("\n", f"{role}:", max(line - 1, 1)), first._replace(lead="\n" + first.lead), *rest]
    return sentences


class _CoveredChange(NamedTuple):
    """A part, and what it covers: rows of the prompt, an edit to another message, or a tool or parameter by name."""

    part: RecipeChange
    rows: Edit = ()
    name: str = ""
    in_message: MessageEdit | None = None
    in_tool: ToolEdit | None = None


class RecipeDiff:
    """The subject's recipe beside another. Raises ReplayRefused if the subject cannot be sent again.

    `siblings` are the ids of good calls under the old recipe, and `later` of those under the new, oldest first.
    """

    def __init__(
        self, store: Store, history: RecipeHistory, theirs: Recipe, *, subject_is: Side, other: str, force: bool
    ) -> None:
        self.subject_is, self.other = subject_is, other
        self.notes: list[Note] = []
        self._store, self._force, self._own, self._theirs = store, force, history.own, theirs
        self._histories = history.reader
        self._exchange, _, missing = self._histories.load(store.exchange(history.own.record.id))
        if missing:
            self._note("history_missing", f"{missing} That part was not searched, so it is not ruled out.")
        self._sources = {theirs.record.id} - {history.own.record.id}
        self._filter = SiblingFilter(history.own.record.id, history.tasks, self._calls_tools)
        self._wording = self._compare_wording()
        self._messages = self._compare_messages(history)
        self._tools: dict[str, ToolDiff] = {}
        self._places = self._list_reachable()
        self._differences = [*self._edits(), *self._message_edits(), *self._options(history), *self._route()]
        kinds = Counter(part.kind for part, *_ in self._differences)
        self.parts = tuple(replace(part, weight=part.weight / kinds[part.kind]) for part, *_ in self._differences)
        old, new = self._old_first(history.own, theirs)
        self.siblings = history.ids_under(old) if old.place in self._places else ()
        self.later = history.ids_under(new) if self.parts else ()
        if "prompt" in kinds and not history.by_template and history.size < FEW_CALLS:
            self._note(
                "few_calls", f"With only {history.size} such calls, text that is really input may be taken for an edit."
            )
        self.call(frozenset())
        self.call(frozenset(range(len(self.parts))))

    def call(self, new: frozenset[int]) -> Call:
        """The subject's input under a recipe in which these parts are new and the rest are old."""
        taken = [each for at, each in enumerate(self._differences) if (at in new) == (self.subject_is == "old")]
        place = self._places[-1 if any(each.part.kind == "route" for each in taken) else 0]
        exchange = self._exchange
        if in_body := [each for each in taken if each.part.kind != "route"]:
            exchange = replace(exchange, request=self._mix_request(in_body).body)
        call = self._plan_call(exchange, None if place == self._own.place else place)
        return (
            replace(call, origin=replace(call.origin, sources=tuple(sorted({*self._sources, *call.origin.sources}))))
            if in_body
            else call
        )

    def select_similar(self, grades: Sequence[GradedAnswer]) -> list[GradedAnswer]:
        """Of the graded `siblings`, or after those of the `later` calls, the ones with a task like the subject's."""
        is_later = bool(grades) and grades[0].id in self.later and grades[0].id not in self.siblings
        return self._filter.select_new(grades) if is_later else self._filter.select_old(grades)

    def asks_the_same(self, id: str) -> bool:
        return self._filter.asks_the_same(id)

    def sibling_call(self, id: str) -> Call:
        """A sibling exactly as it was, to its own provider and model."""
        return self._plan_call(self._histories.exchange(id), None)

    def _calls_tools(self, id: str) -> bool:
        response = self._store.get(id).response
        return bool(response and response.tool_calls)

    def _note(self, code: str, text: str) -> None:
        self.notes.append(Note(code, text))

    def _plan_call(self, exchange: Exchange, place: RecipeRoute | None) -> Call:
        """Plan a replay without its route, so that no failover can confound the trial."""
        record = self._own.record if exchange.id == self._exchange.id else self._store.get(exchange.id)
        changes = Changes(model=str(place) if place else None)
        return plan_replay(
            record, replace(exchange, route=None), self._store.settings, changes=changes, force=self._force
        )

    @cached_property
    def _request(self) -> LocatedRequest:
        return locate_request(self._own.api, self._exchange.request)

    def _mix_request(self, taken: list[_CoveredChange]) -> LocatedRequest:
        own, theirs, request = self._own, self._theirs, self._request
        if self._messages and (edits := [each.in_message for each in taken if each.in_message]):
            request = self._messages.apply(edits)
        if self._wording and (rows := {row for each in taken for row in each.rows}):
            try:
                request = self._wording.apply(request, rows)
            except PromptError as error:
                raise ReplayRefused(str(error)) from None
        names = {each.name for each in taken if each.part.kind == "tools"}
        removed = [Remove(tool) for tool in request.tools if tool.name in names - theirs.tools.keys()]
        changed = [
            SetValue(tool, diff.mix(each.in_tool for each in taken if each.in_tool and each.name == tool.name))
            for tool in request.tools
            if tool.name in names and (diff := self._tools.get(tool.name))
        ]
        added = [SetTool(tool) for name, tool in theirs.tool_parts.items() if name in names - own.tools.keys()]
        request = request.apply([*removed, *changed, *added])
        params = {each.name: theirs.params.get(each.name) for each in taken if each.part.kind == "params"}
        request = request.with_params(params)
        if not (every := own.tools.keys() | theirs.tools.keys()):
            return request
        # A choice of tool that was taken from the other recipe may name a tool that was not.
        missing = every - {tool.name for tool in request.tools}
        return request.with_value(own.api.without_tool_choice(request.value, missing))

    def _old_first(self, own: Any, theirs: Any) -> tuple[Any, Any]:
        return (own, theirs) if self.subject_is == "old" else (theirs, own)

    def _compare_wording(self) -> PromptDiff | None:
        own, theirs, use = self._own, self._theirs, self._exchange.prompt
        if not (own.template and theirs.template and use):
            return SystemPromptDiff(own.sentences, theirs.sentences)
        variables = own.record.prompt.variables or {}
        try:
            return TemplateDiff(own.template, theirs.template, use, variables | self._borrow_variables(theirs.template))
        except PromptError as error:
            self._note(
                "edits_not_tried",
                f"The prompt's edits were not tried, as this record's variables do not fit them. {error}",
            )
            return None

    def _compare_messages(self, history: RecipeHistory) -> MessageDiff | None:
        own, theirs = self._own.held, self._theirs.held
        if own is None or theirs is None or own == theirs:
            return None
        exchange = self._histories.exchange(self._theirs.record.id)
        self._sources.update(exchange.origin.sources)
        other = LocatedRequest(APIS[exchange.api], exchange.request)
        return MessageDiff(self._request, other, history.templates, (own, theirs))

    def _borrow_variables(self, template: Template) -> Object:
        """The variables that the other version needs and the subject lacks, from a call that had them."""
        own = self._own.record.prompt.variables or {}
        try:
            template.render(own)
        except PromptError:
            version = Filter((Term("prompt", "=", template.name), Term("version", "=", template.version)))
            for source in self._store.find(version, limit=1):
                lent = {name: value for name, value in (source.prompt.variables or {}).items() if name not in own}
                if lent:
                    text = f"The value of {', '.join(lent)} is borrowed from record {short_id(source.id)}."
                    self._note("borrowed_variables", text)
                    self._sources.add(source.id)
                return lent
        return {}

    def _list_reachable(self) -> list[RecipeRoute]:
        """Those of the two routes that can be reached. If neither can, the subject's, so that its replay says why."""
        settings, obstacles = self._store.settings, {}
        places = list(dict.fromkeys([self._own.place, self._theirs.place]))
        for place, recipe in zip(places, (self._own, self._theirs), strict=False):
            exchange = replace(self._store.exchange(recipe.record.id), route=None)
            try:
                if place == (exchange.provider, recipe.record.execution.resolved_model):
                    original_destination(exchange, settings)
                else:
                    chosen_destination(str(place), exchange, settings)
            except ReplayRefused as refusal:
                obstacles[place] = refusal
        for place, obstacle in obstacles.items():
            self._note(
                "route_not_tried", f"{place} cannot be tried, so the change of route is not ruled out. {obstacle}"
            )
        return [place for place in places if place not in obstacles] or places[:1]

    def _edits(self) -> Iterator[_CoveredChange]:
        if (wording := self._wording) is None:
            return
        for edit in wording.edits:
            rows = [wording.alignment.rows[number] for number in edit]
            filled = [other._replace(text=other.filled(own.values if own else ())) for own, other in rows if other]
            old, new = self._old_first([own for own, _ in rows if own], filled)
            lines = _mark_lines([sentence.text for sentence in old], [sentence.text for sentence in new])
            is_move = len(rows) == 2 and len(old) == len(new) == 1
            numbers = tuple(sentence.line for sentence in new or old)
            site = EditLocation(wording.name, numbers, "removed" if not new else "moved" if is_move else None)
            detail = f"{lines_named(numbers)} of {wording.name}{site.remark}"
            yield _CoveredChange(RecipeChange("prompt", detail, lines, site=site), edit)
        if wording.layout:
            part = RecipeChange("prompt", f"the spacing or numbering of {wording.name}", weight=_LAYOUT_SUSPICION)
            yield _CoveredChange(part, wording.layout)

    def _message_edits(self) -> Iterator[_CoveredChange]:
        for edit in self._messages.edits if self._messages else ():
            old, new = self._old_first([edit.own] if edit.own else [], [edit.other] if edit.other else [])
            site = EditLocation(edit.where, (edit.line,), None if new else "removed")
            detail = f"{lines_named(site.numbers)} of {edit.where}{site.remark}"
            yield _CoveredChange(RecipeChange("prompt", detail, _mark_lines(old, new), site=site), in_message=edit)

    def _tool_edits(self, name: str) -> Iterator[_CoveredChange]:
        diff = self._tools[name] = ToolDiff(self._own.tools[name], self._theirs.tools[name])
        for edit in diff.edits:
            lines = _mark_lines(*self._old_first(edit.own, edit.other))
            part = RecipeChange("tools", f'{edit.what} in the tool "{name}"', lines)
            yield _CoveredChange(part, name=name, in_tool=edit)

    def _options(self, history: RecipeHistory) -> Iterator[_CoveredChange]:
        old, new = self._old_first(self._own, self._theirs)
        if self._theirs.options is None:
            self._note(
                "other_api", "The two requests are in different APIs, so their tools and parameters were not compared."
            )
            return
        for name in old.tools | new.tools:
            if old.tools.get(name) == new.tools.get(name) or name in history.varying_tools:
                continue
            if name in old.tools and name in new.tools:
                yield from self._tool_edits(name)
            else:
                how = "added" if name in new.tools else "removed"
                yield _CoveredChange(RecipeChange("tools", f'the tool "{name}" ({how})'), name=name)
        for name in old.params | new.params:
            before, after = old.params.get(name), new.params.get(name)
            if before != after and name not in history.varying_params:
                yield _CoveredChange(
                    RecipeChange("params", f"{name} {_format_value(before)} → {_format_value(after)}"), name=name
                )

    def _route(self) -> Iterator[_CoveredChange]:
        if len(self._places) > 1:
            old, new = self._old_first(*self._places)
            yield _CoveredChange(RecipeChange("route", f"{old} → {new}"))


def _mark_lines(old: Iterable[str], new: Iterable[str]) -> tuple[str, ...]:
    return (*[f"- {line}" for line in old], *[f"+ {line}" for line in new])


def _format_value(value: Any) -> str:
    text = "unset" if value is None else dump(value).decode()
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "…"
