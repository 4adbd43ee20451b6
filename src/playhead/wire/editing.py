"""The one way to edit a request: locate its parts once, and then apply any number of sets of edits to it.

    request = locate_request(api, body)
    result = next(part for part in request.parts if part.kind == "tool_result")
    request.apply([Remove(result.children[0].fields[2]), ReplaceText(request.texts[0], 0, 5, "Never")]).body

The result is a valid request of the same API, in which every other value is spelled as it was.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from playhead.conversation import Role
from playhead.errors import ReplayRefused
from playhead.wire.apis.base import WireApi
from playhead.wire.json_source import ABSENT, JsonEditor, JsonNode, Splice, apply_splices, find_replacements, read_json
from playhead.wire.json_values import Object, as_object, dump, encode_text, parse, parse_object, unescape_string
from playhead.wire.request_parts import RequestPart

_OPENING_TEXT = "..."
"""Stands for the user's first message once that is removed, where the API wants the user to speak first."""


class InvalidEdit(ReplayRefused):
    """No valid request has the edits that were asked for."""

    code = "invalid_edit"


class ReplaceText(NamedTuple):
    """Replaces `part.text[start:end]`. An empty span inserts, and a text that is left blank is removed."""

    part: RequestPart
    start: int
    end: int
    text: str = ""


class Remove(NamedTuple):
    """Removes a part of any kind, and what cannot stay without it: see `LocatedRequest.removed_with`."""

    part: RequestPart


class SetValue(NamedTuple):
    """Gives a field or a parameter another JSON value."""

    part: RequestPart
    value: Any


class InsertMessage(NamedTuple):
    """Adds a message before another, or at the end. A system message goes first, wherever its API keeps those."""

    role: Role
    text: str
    before: RequestPart | None = None


class SetTool(NamedTuple):
    """Takes a tool from another request of the same API. It replaces the tool of that name, or else is added."""

    tool: RequestPart


RequestEdit = ReplaceText | Remove | SetValue | InsertMessage | SetTool


def locate_request(api: WireApi, body: bytes) -> "LocatedRequest":
    """Prepare a request for editing. Raises InvalidEdit if the body is not a JSON object."""
    if parse_object(body) is None:
        raise InvalidEdit("This request is not a JSON object, so it cannot be changed. Replay it as it is.")
    return LocatedRequest(api, body)


class LocatedRequest:
    """A request's body and its parts, which are found when they are first asked for. It never changes."""

    def __init__(self, api: WireApi, body: bytes) -> None:
        self.api, self.body = api, body

    @property
    def value(self) -> Object:
        """The body, parsed."""
        return as_object(self._root.value)

    @cached_property
    def messages(self) -> list[RequestPart]:
        """The messages in order, with the system prompt among them wherever the API keeps it."""
        messages = list(self.api.locate_messages(self._root))
        _pair_calls([part for message in messages for part in message.children])
        totals, seen = Counter(message.role for message in messages), Counter[Role | None]()
        for message in messages:
            seen[message.role] += 1
            is_only_system = message.role == "system" and totals["system"] == 1
            message.where = "the system prompt" if is_only_system else f"{message.role} message {seen[message.role]}"
            _describe_children(message)
        return messages

    @cached_property
    def turns(self) -> list[RequestPart]:
        """Each message of the user's, with the answers, tool calls and results that follow it."""
        turns: list[RequestPart] = []
        for message in self.messages:
            if message.role != "system":
                if not turns or (message.role == "user" and not _holds_result(message)):
                    turns.append(RequestPart("turn", where=f"turn {len(turns) + 1}"))
                turns[-1].children.append(message)
        return turns

    @cached_property
    def media(self) -> list[RequestPart]:
        """The images and other attachments of all its messages, in order."""
        return [part for message in self.messages for part in message.walk() if part.kind == "media"]

    @cached_property
    def tools(self) -> list[RequestPart]:
        tools = list(self.api.locate_tools(self._root))
        for tool in tools:
            tool.where = f"the tool {tool.name}"
            for text in tool.children:
                text.parent, text.where = tool, f"the description of {text.name and text.name + ' in '}{tool.where}"
        return tools

    @cached_property
    def parameters(self) -> list[RequestPart]:
        return list(self.api.locate_params(self._root))

    @cached_property
    def parts(self) -> list[RequestPart]:
        """The messages and tools, and every part inside them."""
        return [part for each in (*self.messages, *self.tools) for part in each.walk()]

    @cached_property
    def texts(self) -> list[RequestPart]:
        """The parts whose text can be edited. A model's reasoning is not among them, since it may be signed."""
        return [part for part in self.parts if part.content.value is not None]

    def find_replacements(self, old: str, new: str) -> list[ReplaceText]:
        """The edits that replace each `old`, which may have been copied from the body with its JSON escapes."""
        edits = [
            ReplaceText(part, *splice)
            for part in self.texts
            for splice in find_replacements(part.text, old, new, any_spacing=not isinstance(part.content.value, str))
        ]
        if edits or (unescaped := unescape_string(old)) == old:
            return edits
        return self.find_replacements(unescaped, unescape_string(new))

    def with_value(self, value: Object) -> "LocatedRequest":
        """The request whose body is this changed copy of `self.value`, as the API's `with_` methods make."""
        return self if dump(value) == dump(self.value) else self._with_text(self._root.write(value))

    def with_params(self, params: Mapping[str, Any]) -> "LocatedRequest":
        """The request with these parameters set, or removed by None. Names are as `WireApi.with_param` takes them."""
        value = self.value
        for name, setting in params.items():
            value = self.api.with_param(value, name, setting)
        return self.with_value(value)

    def removed_with(self, parts: Iterable[RequestPart]) -> set[RequestPart]:
        """Everything that goes when these parts are removed.

        A tool call and its result go together. Reasoning goes with all that it led to, and a message or a document
        with the last of its content. If the last tool calls go, so do the words that announced them.
        """
        gone = {each for part in parts for each in part.walk()}
        gone.update([each for part in gone if part.partner for each in part.partner.walk()])
        for kind in ("media", "message"):
            for parent in {part.parent for part in gone if part.parent and part.parent.kind == kind}:
                gone.update(_find_leftovers(parent, gone))
        if self.messages and self.messages[-1] in gone and self.messages[-1].role != "assistant":
            last = next((message for message in reversed(self.messages) if message not in gone), None)
            if last and last.role == "assistant" and any(each.partner in gone for each in last.children):
                gone.update(last.walk())
        nodes = {part.node for part in gone}  # A message may hold definitions of tools.
        gone.update([each for tool in self.tools if tool.wrapper and tool.wrapper in nodes for each in tool.walk()])
        return gone

    def apply(self, edits: Iterable[RequestEdit], *, is_complete: bool = True) -> "LocatedRequest":
        """The request with all these edits made at once. Raises InvalidEdit if no valid request has them.

        Pass `is_complete=False` if messages will be put before the result's own, so that it need not stand alone.
        """
        editor, spans = JsonEditor(), defaultdict[RequestPart, list[Splice]](list)
        removed, inserted, added = list[RequestPart](), list[InsertMessage](), list[RequestPart]()
        for edit in edits:
            match edit:
                case ReplaceText(part, start, end, text):
                    spans[part].append(Splice(start, end, text))
                case Remove(part):
                    removed.append(part)
                case SetValue(part, value):
                    editor.replace(part.node, value)
                case InsertMessage():
                    inserted += [edit] if edit.text.strip() else []
                case SetTool(tool):
                    if own := next((each for each in self.tools if each.name == tool.name), None):
                        editor.replace(own.node, tool.node)
                    else:
                        added.append(tool)
        for part, splices in spans.items():
            if _is_blank_after(part, splices):
                removed.append(part)
            else:
                for splice in splices:
                    editor.splice(part.content, splice)
        if fixed := next((part for part in removed if part.kind == "reasoning"), None):
            raise InvalidEdit(f"Reasoning, such as {fixed.where}, is only removed with what it led to. Remove that.")
        gone = self.removed_with(removed)
        if is_complete and (inserted or not gone.isdisjoint(self.messages)):
            inserted[:0] = self._check_ends(gone, inserted)
        nodes = self._remove(gone, editor)
        result = self._with_text(editor.finish(self._root))
        if inserted or (self.api.blocks_key and not gone.isdisjoint(self.messages)):
            result = self._arrange_history(result, nodes, inserted)
        for tool in added:
            result = result._with_text(result._root.write(self.api.with_tool(result.value, tool.node)))
        if missing := {part.name for part in gone if part.kind == "tool"}:
            result = result.with_value(self.api.without_tool_choice(result.value, missing))
        return result

    @cached_property
    def _root(self) -> JsonNode:
        try:
            return read_json(self.body.decode(json.detect_encoding(self.body), "surrogatepass"))
        except UnicodeDecodeError:
            return ABSENT

    @cached_property
    def _history(self) -> dict[RequestPart, list[JsonNode]]:
        """The elements of the body's list of messages that make up each message."""
        listed = set(self._root[self.api.history_key].items)
        return {
            message: [
                *dict.fromkeys(node for part in message.walk() for node in (part.wrapper, part.node) if node in listed)
            ]
            for message in self.messages
        }

    def _with_text(self, text: str) -> "LocatedRequest":
        body = encode_text(text)
        return self if body == self.body else LocatedRequest(self.api, body)

    def _check_ends(self, gone: set[RequestPart], inserted: Sequence[InsertMessage]) -> list[InsertMessage]:
        """Refuses a conversation that no longer ends with something to answer. Returns what must open it."""
        before = [message for message in self.messages if message.role != "system"]
        roles: list[Role | None] = []
        for message in [*self.messages, None]:
            roles += [each.role for each in inserted if each.before is message and each.role != "system"]
            roles += [message.role] if message and message not in gone and message.role != "system" else []
        if not before:
            return []
        if not roles or (roles[-1] == "assistant" != before[-1].role and before[-1] in gone):
            raise InvalidEdit("These edits leave the model nothing to answer. Keep some of the user's last message.")
        if self.api.blocks_key and roles[0] == "assistant" != before[0].role:
            return [InsertMessage("user", _OPENING_TEXT, self.messages[0])]
        return []

    def _remove(self, gone: set[RequestPart], editor: JsonEditor) -> set[JsonNode]:
        """Remove these parts. Returns the removed nodes, including objects and arrays that were left empty."""
        if fixed := next((part for part in gone if part.is_required), None):
            raise InvalidEdit(f"The provider would refuse this request without {fixed.where}. Keep it.")
        wrappers = {part.wrapper for part in gone if part.wrapper}
        wrappers -= {part.wrapper for part in self.parts if part not in gone} if wrappers else set()
        when_empty = {node: value for part in gone if part.parent for node, value in part.parent.when_empty.items()}
        pending, removed = [*wrappers], set[JsonNode]()
        for part in gone:
            if part.kind in ("field", "parameter") or (part.parent and part.parent.kind == "tool"):
                editor.remove(part.node)
            elif part.node:
                pending.append(part.node)
            if part.signature and part.parent:
                heir = next(
                    (each for each in part.parent.children if each.kind == part.kind and each not in gone), None
                )
                is_first = part is next(each for each in part.parent.children if each.signature)
                if heir and is_first and not heir.signature:
                    editor.copy_member(part.signature, heir.node)
        while pending:
            node = pending.pop()
            if node in when_empty:
                editor.replace(node, when_empty[node])
            elif node not in removed and node.parent:
                removed.add(node)
                pending += [node.parent] if editor.remove(node) else []
        return removed

    def _arrange_history(
        self, result: "LocatedRequest", removed: set[JsonNode], inserted: Sequence[InsertMessage]
    ) -> "LocatedRequest":
        """Inserts messages. Where roles must alternate, joins those of one role that have become neighbours."""
        api, edited = self.api, iter(result._root[self.api.history_key].items)
        waiting = [each for each in inserted if each.role != "system"]
        entries: list[tuple[Role | None, JsonNode] | None] = []  # None marks a seam.
        for message in [*self.messages, None]:
            for role, text, _ in [each for each in waiting if each.before is message]:
                if message and _holds_result(message):
                    raise InvalidEdit("A message cannot stand between a tool call and its result. Put it elsewhere.")
                entries += [None, (role, read_json(json.dumps(api.text_message(role, text)))), None]
            if message:
                entries += [
                    None if node in removed else (message.role, next(edited)) for node in self._history[message]
                ]
        groups: list[list[JsonNode]] = []
        last_role: Role | None = None
        for previous, entry in pairwise([None, *entries]):
            if entry and previous is None and (last_role, entry[0]) in api.joined_roles:
                groups[-1].append(entry[1])
            elif entry:
                groups.append([entry[1]])
                last_role = entry[0]
        if waiting or any(len(group) > 1 for group in groups):
            history = list(map(self._join, groups))
            result = result._with_text(result._root.write(result.value | {api.history_key: history}))
        if system := [(each.role, each.text) for each in inserted if each.role == "system"]:
            result = result.with_value(api.with_messages(result.value, system))
        return result

    def _join(self, messages: list[JsonNode]) -> Any:
        """One message with the blocks of all these. A bare string in the history is the user's message."""
        api, key, first = self.api, self.api.blocks_key, messages[0]
        if not (key and len(messages) > 1):
            return api.text_message("user", first.value) if isinstance(first.value, str) else first
        blocks = [block for message in messages for block in (message[key] or message).items]
        fields = {member.key: member for member in first.fields} if first[key] else api.text_message("user", "")
        return fields | {key: [api.text_block(each.value) if isinstance(each.value, str) else each for each in blocks]}


def _pair_calls(parts: Sequence[RequestPart]) -> None:
    """Pairs each result with its call: by id, or where there are no ids by name, or else in order."""
    waiting: list[RequestPart] = []
    number = 0
    for part in parts:
        if part.kind == "tool_call":
            number += 1
            part.where = f"the arguments of {part.name or 'a tool'}, call {number}"
            waiting.append(part)
        elif part.kind == "tool_result":
            by_id = [call for call in waiting if part.call_id and call.call_id == part.call_id]
            unmarked = [call for call in waiting if not (call.call_id and part.call_id)]
            if calls := by_id or [call for call in unmarked if call.name == part.name] or unmarked:
                call = calls[0]
                waiting.remove(call)
                part.partner, call.partner, part.name = call, part, call.name
                part.where = "the result of " + call.where.removeprefix("the arguments of ")
            else:
                # The provider holds the call, and expects its result.
                part.is_required, part.where = True, f"the result of {part.name or part.call_id or 'a tool'}"


def _describe_children(parent: RequestPart) -> None:
    texts = sum(part.kind == "text" for part in parent.children)
    for number, part in enumerate(parent.children, 1):
        part.parent, part.role = parent, "tool" if part.kind == "tool_result" else parent.role
        if part.kind == "text" and texts == 1:
            part.where = parent.where
        elif not part.where:
            part.where = f"part {number}{part.name and f' ({part.name})'} of {parent.where}"
        _describe_children(part)


def _holds_result(message: RequestPart) -> bool:
    return message.role != "assistant" and any(part.kind == "tool_result" for part in message.children)


def _find_leftovers(parent: RequestPart, gone: set[RequestPart]) -> list[RequestPart]:
    """What is pointless, or would be refused, in a message or document that has lost these parts."""
    content = [part for part in parent.children if part.kind != "text" or part.text.strip()]
    if all(part in gone or part.kind == "reasoning" for part in content):
        return list(parent.walk())
    runs = [list(run) for _, run in groupby(content, key=lambda part: part.kind == "reasoning")]
    return [
        part for run, after in pairwise(runs) if run[0].kind == "reasoning" and gone.issuperset(after) for part in run
    ]


def _is_blank_after(part: RequestPart, splices: list[Splice]) -> bool:
    """Whether these changes leave a text with nothing in it. Refuses those that break JSON which must stay valid."""
    old = part.text
    if not (part.content and all(0 <= start <= end <= len(old) for start, end, _ in splices)):
        raise InvalidEdit(f"An edit lies outside the text of {part.where}. Locate the request again.")
    new = apply_splices(old, splices)
    if part.kind == "text" and not new.strip():
        return new != old
    is_string = isinstance(part.content.value, str)
    if not is_string or (part.kind == "tool_call" and part.content.embedded):
        value = parse(new, default=...)
        if value is ... or (part.kind != "field" and not isinstance(value, type(parse(old)))):
            raise InvalidEdit(f"The edit would break the JSON of {part.where}. Keep its quotes and brackets whole.")
    return False
