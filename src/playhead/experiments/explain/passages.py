"""Cuts a request into passages that an experiment can switch off, and says how suspect each is beforehand.

    found = find_passages(call, record.id, answer=answer.text, passing=passing, failing=failing)
    found.apply(call, {3, 4})

Any set of passages can be switched off, and the request stays valid. The user's question is never a passage, since a
request without it passes many checks by saying nothing.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, islice, takewhile
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from playhead.conversation import Role
from playhead.experiments.explain.recipes.prompt_diff import Span, split_sentences
from playhead.gateway import Call
from playhead.wire.editing import InsertMessage, LocatedRequest, Remove, ReplaceText, RequestEdit, SetValue
from playhead.wire.json_source import ABSENT, JsonEditor, JsonNode, Splice, apply_splices, read_json
from playhead.wire.json_values import decode_prefix
from playhead.wire.request_parts import RequestPart

_PLACEHOLDER = "..."
"""Stands for a message or a result that has lost all its content, so that roles alternate and calls keep results."""
_LONGEST_PASSAGE = 600
_SHORTEST_WRAPPED_LINE = 40
_SHORTEST_BARE_VALUE = 12
"""A shorter value of one word says little alone, so it is quoted with its key."""
_MOST_FALSE_STARTS = 50
"""After this many brackets that open no value, the rest of a text is read as prose."""
_LONGEST_QUESTION = 4
"""How many sentences of one paragraph may count as the question."""
_HAS_QUESTION_MARK, _READS_AS_ASKING = 4, 3
_TEMPLATE_SHARE = 0.8
_SIBLING_BYTES, _FEWEST_SIBLINGS = 300_000, 3
"""Priors need only a sample, so the siblings of a large request are read up to this size."""
_MOST_MISSING = 12

_QUESTION_NAMES = (
    r"(?:(?:the|my|user|customer|current|original|new|follow.?up)(?:'s)?[ _-]?)?"
    r"(?:question|query|q|message|input|task|request|prompt|ask|asks)|user|customer|human"
    r"|frage|pregunta|pergunta|domanda|vraag|вопрос|问题|問題|質問|질문|คำถาม|प्रश्न|सवाल|السؤال|سؤال"
)
_CONTEXT_NAMES = (
    r"(?:(?:retrieved|relevant|search|tool|chat)[ _-]?)?"
    r"(?:context|(?:document|doc|source|passage|note|excerpt|result|snippet|chunk|reference|observation|example)s?"
    r"|history|faq|knowledge(?: base)?)|kontext|contexto|contexte|dokumente|documentos|资料|文档|資料|文書"
)
_QUESTION_NAME = re.compile(_QUESTION_NAMES, re.IGNORECASE)
_CONTEXT_NAME = re.compile(_CONTEXT_NAMES, re.IGNORECASE)
_DOCUMENT_NAME = r"(?:document|doc|source|passage|note|excerpt|result|snippet|chunk|article)"
_DOCUMENT_TAG = re.compile(_DOCUMENT_NAME, re.IGNORECASE)
_MARKER = re.compile(
    rf"""(?:(?:\#{{1,6}}|[-*•>=]+|\d{{1,3}}[.)])\s+)?\**
    (?: (?:[\[【](?:{_DOCUMENT_NAME}\s?)?(?P<cited>\d{{1,4}})[\]】]:?
          |{_DOCUMENT_NAME}\s?[\#\[]?(?P<numbered>\d{{1,4}})\]?(?:\**[:：]|[\s*=-]*$))\**\s*
      | (?P<label>(?-x:{_QUESTION_NAMES}|{_CONTEXT_NAMES}|answer|a))\**(?:\s?[:：]\**\s*|$)
    )|(?:\#{{1,6}}|[-*•>]|\d{{1,3}}[.)])\s+""",
    re.IGNORECASE | re.VERBOSE,
)
_STRUCTURE = re.compile(
    r"""<(?P<closes>/?)(?P<tag>[A-Za-z][\w:.-]*)(?:\s[^<>]{0,500})?>|(?:\[\s*){0,4}\{\s*"|\[\s*"
    |(?P<python>\[?\{'|\[\(?'|\[[A-Z]\w+\()""",
    re.VERBOSE,
)
_INLINE_TAG = re.compile(
    r"<(?P<closes>/?)(?P<tag>a|abbr|b|bdi|big|cite|code|del|dfn|em|font|i|ins|kbd|mark|s|samp|small|span|strike|strong"
    r"|sub|sup|time|tt|u|var|wbr)(?:\s[^<>]{0,500})?/?>",
    re.IGNORECASE,
)
_LINK = re.compile(r"\[[^\[\]\n]{1,200}\]\([^()\s]{1,500}\)")
_CLOSING_MARKDOWN = re.compile(r"(?<=[.!?])(?:[_~]{1,3}|\]\([^()\s]{1,500}\))(?=\s)")
_OPENING_TAG = re.compile(r"<([A-Za-z][\w:.-]*)(?:\s[^<>]*)?>\s*")
_CLOSING_TAG = re.compile(r"\s*</([\w:.-]+)>")
_LONGEST_TAG = 600
_BULLET = re.compile(r"[ \t]*(?:(?:\#{1,6}|[-*•>]|\d{1,3}[.)])[ \t]+)*")
_LINE_END = re.compile(r"[ \t]*(?:\r?\n|\Z)")
_BLANK_LINES = re.compile(r"(?:[ \t]*\r?\n)*")
_PYTHON_STRING = r"""(?:'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+")"""
_PYTHON_VALUE = re.compile(rf"(?:(?:{_PYTHON_STRING}|[\w.+-]++(?=[(=,:}}\])])|[\[{{(,:= ])*+[\]}})])+")
"""A list or a dict as Python prints it, which is how many agents give a tool's result."""
_PYTHON_FIELD = re.compile(rf"(?:{_PYTHON_STRING}: |\w++=)?+(?:(?P<string>{_PYTHON_STRING})|[\w.+-]++(?!\())")
_QUESTION_MARK = re.compile(r"[?？؟][\W_]*$|^¿")
_ASKING = re.compile(
    r"^(?:(?:please|so|and|but|now|also),? )?(?:(?:how|what|when|where|which|who|why)\b(?!.*[.!:]$)"
    r"|(?:can|could|would|will|do|does|did|is|are|am|should|may) (?:i|you|we|it|my|the|there|this)\b"
    r"|(?:tell|explain|summari[sz]e|write|list|give|show|find|search|look up|check|help|fix|create|translate|describe"
    r"|compare|calculate|classify|extract|draft|cancel|let me know|i (?:want|need|wonder|would like)|i'd like) )"
    r"|ไหม|อะไร|เท่าไ|อย่างไร|กี่|หรือไม่|(?:[吗呢か]|ください|까|나요)\W*$|^请|多少|^(?:هل|كم|كيف|متى) |क्या|कितन",
    re.IGNORECASE,
)
_WORD = re.compile(r"\d+|[\u0e00-\u0eff\u3040-\u9fff]{2}|[^\W\d]{4,}")
_ANY_LETTER = re.compile(r"[^\W_]")
_SPACES = re.compile(r"[ \t]*")
_CHUNK = re.compile(rf"\S.{{0,{_LONGEST_PASSAGE}}}(?:$|[,;，、]|(?<=\S)(?=\s))|\S.{{0,{_LONGEST_PASSAGE}}}")

PassageKind = Literal["sentence", "field", "media", "description"]


class Passage(msgspec.Struct, frozen=True, kw_only=True):
    """The smallest piece of a request that is switched off alone."""

    text: str
    """Quoted from the request. Media have a description in its place."""
    where: str
    kind: PassageKind
    role: Role | None
    """The role of its message, or None in a tool's definition."""
    group: tuple[str, ...]
    """What it is inside, from coarse to fine, such as a turn, a message and a document."""
    suspicion: float
    """The prior of being at fault, relative to the other passages. It is never zero."""
    needed: float
    """The prior chance that a right answer needs it."""
    is_missing: bool
    """Whether passing calls have it and this one lacks it. Switching it off then adds it."""
    source: str
    """The record that the text came from."""
    media_index: int | None = None
    """Which of the request's media it is, from 0."""


class PassageSet(NamedTuple):
    """Passages that may be at fault together: one JSON key, one repeated text, or a whole turn, result or document."""

    members: frozenset[int]
    kind: Literal["key", "repeat", "group"]
    where: str


@dataclass(eq=False, slots=True)
class _Block:
    """Neighbouring pieces: a paragraph, a document, a JSON value or an image."""

    part: RequestPart
    group: tuple[str, ...]
    where: str
    label: Literal["question", "context"] | None = None
    node: JsonNode = ABSENT
    """The JSON value that it is or is in."""
    path: str = ""
    """The keys that lead to `node`, without positions in arrays."""
    marker: Span | None = None
    """Where its number stands, if it is a numbered document."""

    @property
    def text(self) -> str:
        """The text that its pieces' spans count in."""
        return str(self.node.value) if self.node else self.part.text

    @property
    def home(self) -> tuple[Role | None, str, str]:
        """What the blocks that serve one purpose have in common, in any request."""
        return self.part.role, (self.part.parent or self.part).name + self.part.name, self.path


@dataclass(eq=False, slots=True)
class _Piece:
    """A passage or a sentence of the question, and where it stands."""

    text: str
    kind: PassageKind
    block: _Block
    span: Span | None = None
    """Its place in the block's JSON string, or else in the part's text. With none, it is the whole value or part."""
    line: Span | None = None
    """The line that is removed with the last of its pieces."""

    @property
    def key(self) -> str:
        """What is equal for the same passage in another request."""
        if self.span:
            return self.text
        node = self.block.node
        return f"{node.key}: {node.source}" if node else str(hash(self.block.part.node.source))


class _Missing(NamedTuple):
    """A piece of a passing sibling, with the keys of the pieces that follow it there."""

    piece: _Piece
    source: str
    following: list[str]
    position: float


def find_passages(
    call: Call,
    record: str,
    *,
    answer: str = "",
    passing: Mapping[str, LocatedRequest] | None = None,
    failing: Mapping[str, LocatedRequest] | None = None,
) -> "RequestPassages":
    """The passages of a record's call. `answer` is the bad answer, and the siblings are given by their records' ids."""
    own = _CutRequest(LocatedRequest(call.api, call.body))
    good, bad = _cut_siblings(passing or {}, _SIBLING_BYTES), _cut_siblings(failing or {}, _SIBLING_BYTES // 3)
    in_good, in_bad = _measure_shares(good.values()), _measure_shares(bad.values())
    asked = own.find_question(in_good)
    question = " ".join(piece.text for piece in asked)
    kept, beside = {piece.key for piece in asked}, {piece.block for piece in asked}
    pieces = [piece for piece in own.pieces if piece.key not in kept]
    asked_words = _find_words(question)
    echoes = _measure_overlap(pieces, _find_words(answer) - asked_words)
    relevance = _measure_overlap(pieces, asked_words)
    usual = sum(in_good.get(piece.key, 0) ** 2 for piece in pieces)

    leaves, media = [], {part: index for index, part in enumerate(own.request.media)}
    for piece, echo, relevant in zip(pieces, echoes, relevance, strict=True):
        share, part = in_good.get(piece.key, 0), piece.block.part
        suspicion = 0.3 if part.kind == "tool_call" else 1.0
        suspicion *= 1 - 0.95 * share * len(good) / (len(good) + 0.5)
        suspicion *= (1 + 3 * max(0, in_bad.get(piece.key, 0) - share)) * (1 + 4 * echo)
        needed = (0.5 + 2 * relevant) / (len(pieces) + 4) + share**2 / (usual + 1) + 0.15 * (piece.block in beside)
        leaf = _describe(piece, record, suspicion, min(needed, 0.6))
        leaves.append(replace(leaf, media_index=media[part]) if piece.kind == "media" else leaf)
    missing = _find_missing(own, good, in_good, asked_words)
    for each in missing:
        suspicion = 2 * in_good[each.piece.key] * (1 - 0.8 * in_bad.get(each.piece.key, 0))
        leaves.append(_describe(each.piece, each.source, suspicion, 0.01, is_missing=True))
    return RequestPassages(leaves, _find_sets(pieces, leaves), question, own, [*pieces, *missing])


@dataclass
class RequestPassages:
    """The passages of one request, in its order and followed by those that it lacks."""

    leaves: list[Passage]
    sets: list[PassageSet]
    question: str
    _own: "_CutRequest"
    _pieces: Sequence[_Piece | _Missing]
    _others: "dict[bytes, _CutRequest]" = field(default_factory=dict)

    def apply(self, call: Call, off: Collection[int], *, drop_markers: bool = False) -> Call:
        """The call with these leaves switched off. It may have another recipe, which may lack some of them already.

        `drop_markers` also removes the numbers, bullets and tags that are left empty. A search keeps them, so that its
        trials differ only in the passages that it can blame.
        """
        if not off:
            return call
        chosen = [self._pieces[number] for number in sorted(off)]
        removed = [each for each in chosen if isinstance(each, _Piece)]
        added = [each for each in chosen if isinstance(each, _Missing)]
        cut = self._own
        if call.body != cut.request.body:
            if call.body not in self._others:
                self._others[call.body] = _CutRequest(LocatedRequest(call.api, call.body))
            cut = self._others[call.body]
            names = {self._own.names[piece] for piece in removed}
            removed = [piece for piece, name in cut.names.items() if name in names]
        sources = tuple(dict.fromkeys([*call.origin.sources, *(each.source for each in added)]))
        body = cut.edit(set(removed), added, drop_markers=drop_markers)
        return replace(call, body=body, origin=replace(call.origin, sources=sources))


# Cutting


class _CutRequest:
    """A request and all its pieces."""

    def __init__(self, request: LocatedRequest) -> None:
        self.request, self.pieces = request, list[_Piece]()
        self._json_starts: dict[JsonNode, int] = {}
        """Where each JSON document begins in its part's text."""
        turns = {message: turn.where for turn in request.turns for message in turn.children}
        for message in request.messages:
            is_only = message.role == "user" and len(request.turns) == 1
            for part in message.walk():
                owner = part.parent if part.parent and part.parent.kind == "tool_result" else part
                name = owner.where if owner.kind in ("tool_result", "tool_call") else message.where
                where = part.where.replace("user message 1", "the user's message") if is_only else part.where
                group = (turns[message], name) if message in turns else (name,)
                self._cut_part(_Block(part, group if part.where == name else (*group, where), where))
        for tool in request.tools:
            for part in tool.children:
                self._cut_prose(_Block(part, ("the tools", tool.where), part.where), part.text, "description")
        self.keys = {piece.key for piece in self.pieces}

    @cached_property
    def names(self) -> dict[_Piece, tuple[Role | None, str, int]]:
        """What identifies each piece under any recipe."""
        seen, names = Counter[object](), {}
        for piece in self.pieces:
            name = piece.block.part.role, piece.key
            seen[name] += 1
            names[piece] = (*name, seen[name])
        return names

    def _cut_part(self, block: _Block) -> None:
        part = block.part
        if part.kind == "media" and not any(child.text for child in part.children):
            self.pieces.append(_Piece(f"[{part.name or 'media'}]", "media", block))
        elif isinstance(part.content.value, str) and part.kind != "tool_call":
            self._cut_prose(block, part.text, "sentence")
        elif part.content.value is not None and (root := read_json(part.text)):
            self._json_starts[root] = 0
            self._cut_json(block, root, "")

    def _cut_json(self, outer: _Block, parent: JsonNode, prefix: str, path: str = "") -> None:
        group = (*outer.group, f"{prefix} in {outer.where}") if prefix else outer.group
        for node in parent.fields:
            key, label = node.key, outer.label
            if isinstance(key, int):
                name, inner_path = f"{prefix}[{key}]", path
            else:
                name, inner_path = f"{prefix}.{key}" if prefix else key, f"{path}.{key}"
                label = label if label == "context" else _read_label(key) or label
            value, block = node.value, _Block(outer.part, group, outer.where, label, node, inner_path)
            if isinstance(value, str) and value.startswith(("{", "[")) and node.embedded.fields:
                self._cut_json(block, node.embedded, name, inner_path)
            elif value and isinstance(value, dict | list):
                self._cut_json(block, node, name, inner_path)
            else:
                block.where, before = f"the field {name} in {outer.where}", len(self.pieces)
                if isinstance(value, str) and (len(value) >= _SHORTEST_BARE_VALUE or " " in value):
                    block.group = (*group, block.where)
                    self._cut_prose(block, value, "sentence")
                if len(self.pieces) == before:
                    self.pieces.append(_Piece(node.document[node.key_start : node.end], "field", block))
                elif len(self.pieces) == before + 1:
                    self.pieces[-1].kind = "field"

    def _cut_prose(self, outer: _Block, text: str, kind: PassageKind) -> None:
        """Cuts a text at its tags, its JSON, its documents and its sentences."""
        reader = _ProseReader(outer, text, kind, self.pieces)
        done = at = false_starts = 0
        while found := _STRUCTURE.search(text, at):
            start, at = found.span()
            if _INLINE_TAG.fullmatch(found[0]):
                continue
            if found["tag"]:
                reader.read(done, start)
                reader.read_tag(found["tag"], closes=bool(found["closes"]))
                done = at
            elif found["python"] and false_starts < _MOST_FALSE_STARTS:
                if value := _PYTHON_VALUE.match(text, start):
                    reader.read(done, start)
                    reader.read_python(start, done := value.end())
                    at = done
                else:
                    false_starts += 1
            elif not outer.node and false_starts < _MOST_FALSE_STARTS:
                try:
                    end = decode_prefix(text, start)[1]
                except (ValueError, RecursionError):
                    false_starts += 1
                    continue
                if root := read_json(text[start:end]):
                    reader.read(done, start)
                    self._json_starts[root] = start
                    self._cut_json(reader.open_block(), root, "")
                    done = end
                at = end
        reader.read(done, len(text))

    def find_question(self, shares: Mapping[str, float]) -> list[_Piece]:
        """The sentences that ask. `shares` tell how many siblings hold each text, as they all do a template's."""
        by_message = defaultdict[RequestPart, list[_Piece]](list)
        for piece in self.pieces:
            part = piece.block.part
            if part.role == "user" and part.parent and part.parent.kind == "message" and piece.kind != "media":
                by_message[part.parent].append(piece)
        runs = [
            [piece for message in run for piece in by_message[message]]
            for _, run in groupby(self.request.messages, key=lambda message: message.role == "assistant")
        ]
        runs = [run for run in runs if run]
        # An agent may give the model its observations as the user's messages, after the one that asks.
        asking = (run for run in reversed(runs) if any(piece.block.label != "context" for piece in run))
        return _choose_question(next(asking, runs[-1]), shares) if runs else []

    def edit(self, removed: set[_Piece], added: Sequence[_Missing], *, drop_markers: bool) -> bytes:
        """The body without some pieces, and with some of its siblings'."""
        edits: list[RequestEdit] = []
        splices = defaultdict[RequestPart | JsonNode, list[Splice]](list)
        members = defaultdict[JsonNode, dict[str | int, JsonNode]](dict)
        roots: dict[JsonNode, RequestPart] = {}
        anchors = set[_Piece]()
        for missing in added:
            piece = missing.piece
            if piece.key in self.keys:
                continue
            if not (anchor := self.find_anchor(missing)):
                edits.append(InsertMessage("system", piece.text))
                continue
            anchors.add(anchor)
            if self._is_new_field(piece) and anchor.block.node.parent:
                members[anchor.block.node.parent][piece.block.node.key] = piece.block.node
            elif anchor.span:
                at, gap = anchor.span[0], "\n" if anchor.line and anchor.line[0] == anchor.span[0] else " "
                splices[anchor.block.node or anchor.block.part].append(Splice(at, at, piece.text + gap))

        kept = [piece for piece in self.pieces if piece not in removed or piece in anchors]
        kept_lines = {(piece.block.node or piece.block.part, piece.line) for piece in kept}
        kept_holders = {piece.block.node for piece in kept if piece not in removed} | set(splices)
        nodes, gone = dict[JsonNode, None](), list[RequestPart]()
        for piece in [piece for piece in self.pieces if piece in removed or piece in anchors]:
            part, node = piece.block.part, piece.block.node
            if node:
                roots[_find_outermost(node)] = part
            if piece not in removed:
                continue
            if node and node not in kept_holders:
                nodes[node] = None
            elif piece.span:
                start, end = piece.span
                end += len(_SPACES.match(piece.block.text, end)[0])  # type: ignore[index]
                if piece.line and (node or part, piece.line) not in kept_lines:
                    start, end = piece.line
                splices[node or part].append(Splice(start, end, ""))
            else:
                gone.append(part)

        if drop_markers:
            for block in {piece.block for piece in removed} - {piece.block for piece in kept}:
                if block.marker and (changes := splices.get(block.node or block.part)):
                    changes.append(Splice(*block.marker, ""))
            for holder, changes in splices.items():
                changes[:] = _widen_removals(
                    holder.text if isinstance(holder, RequestPart) else str(holder.value), changes
                )
        for root, text in _edit_json(roots, nodes, splices, members):
            start = self._json_starts[root]
            splices[roots[root]].append(Splice(start, start + len(root.document), text))
        for holder, changes in splices.items():
            if isinstance(holder, RequestPart):
                if apply_splices(holder.text, changes).strip():
                    edits += [ReplaceText(holder, *each) for each in changes]
                else:
                    gone.append(holder)
        return self.request.apply([*edits, *self._remove_parts(gone, removed, kept)]).body

    def _remove_parts(self, gone: list[RequestPart], removed: set[_Piece], kept: list[_Piece]) -> Iterator[RequestEdit]:
        """Removes earlier turns that have lost everything. Elsewhere a placeholder keeps each message in its place."""
        emptied = {piece.block.group[0] for piece in removed} - {piece.block.group[0] for piece in kept}
        left = set(gone)
        for turn in self.request.turns[:-1]:
            if turn.where in emptied and not any(part.is_required for part in turn.walk()):
                left -= set(turn.walk())
                yield Remove(turn)
        for part in [part for part in gone if part in left]:
            others = part.parent.children if part.parent and part.kind != "tool_result" else []
            has_company = any(
                each not in left and each.kind != "reasoning" and (each.kind != "text" or each.text.strip())
                for each in others
            )
            if not part.is_required and (has_company or part.role in ("system", None)):
                yield Remove(part)
                continue
            left.remove(part)
            if part.kind != "media":
                yield ReplaceText(part, 0, len(part.text), _PLACEHOLDER)
            elif part.parent and part.parent.kind == "message":
                yield SetValue(part, self.request.api.text_block(_PLACEHOLDER))
            else:
                yield Remove(part)

    @cached_property
    def _homes(self) -> dict[tuple[Role | None, str, str], list[_Piece]]:
        homes = defaultdict[tuple[Role | None, str, str], list[_Piece]](list)
        for piece in self.pieces:
            homes[piece.block.home].append(piece)
        return dict(homes)

    def _is_new_field(self, piece: _Piece) -> bool:
        node = piece.block.node
        return bool(node) and isinstance(node.key, str) and piece.block.home not in self._homes

    def find_anchor(self, missing: _Missing) -> _Piece | None:
        """The piece that a sibling's piece goes before, or for a new JSON key, one in the object that it goes into."""
        piece = missing.piece
        role, name, path = piece.block.home
        if self._is_new_field(piece):
            outer = path.removesuffix(f".{piece.block.node.key}")
            near = [
                each
                for home, pieces in self._homes.items()
                for each in pieces
                if home == (role, name, f"{outer}.{each.block.node.key}") and each.block.node
            ]
        else:
            near = [each for each in self._homes.get(piece.block.home, ()) if each.span and piece.span]
            near = [each for each in near if each.block.label == piece.block.label] or near
        by_key = {each.key: each for each in near}
        shared = next((by_key[key] for key in missing.following if key in by_key), None)
        return shared or (near[int(missing.position * len(near))] if near else None)


class _ProseReader:
    """Reads the stretches of a text in order, and keeps track of the document or section that each is in."""

    def __init__(self, outer: _Block, text: str, kind: PassageKind, pieces: list[_Piece]) -> None:
        self._outer, self._source, self._kind, self._pieces = outer, text, kind, pieces
        self._text = _mask_inline_markup(text)
        self._marker: Span | None = None
        self._block: _Block | None = None
        self._label = outer.label
        self._tags: list[str] = []
        self._document = self._documents = self._paragraphs = 0
        self._is_code = False

    def open_block(self) -> _Block:
        """The block that the next piece belongs to."""
        if not self._block:
            outer, label = self._outer, self._label
            self._paragraphs += 1
            tagged = [found for tag in self._tags if (found := _read_label(tag))]
            label = "context" if self._document or "context" in tagged else tagged[-1] if tagged else label
            name = f"document {self._document}" if self._document else f"paragraph {self._paragraphs}"
            is_named = self._document or "\n\n" in self._text
            where = f"{name} of {outer.where}" if is_named else outer.where
            group = (*outer.group, where) if is_named else outer.group
            self._block = _Block(outer.part, group, where, label, outer.node, outer.path, self._marker)
            self._marker = None
        return self._block

    def read_tag(self, tag: str, *, closes: bool) -> None:
        is_document = bool(_DOCUMENT_TAG.fullmatch(tag))
        if not (is_document or _read_label(tag)):
            return
        self._block, self._label = None, self._outer.label
        if closes and tag in self._tags:
            del self._tags[self._tags.index(tag) :]
            self._document *= any(map(_DOCUMENT_TAG.fullmatch, self._tags))
        elif not closes and tag not in self._tags:
            if is_document and not any(map(_DOCUMENT_TAG.fullmatch, self._tags)):
                self._document = self._documents = self._documents + 1
            self._tags.append(tag)

    def read(self, start: int, end: int) -> None:
        text, at = self._text, start
        for _, on_line in groupby(split_sentences(text[start:end]), key=lambda sentence: sentence.line):
            spans, lead = list[Span](), ""
            for sentence in on_line:
                lead = lead if spans else sentence.lead
                spans.append((at + len(sentence.lead), at := at + len(sentence.lead) + len(sentence.text)))
            first = spans[0][0]
            if text.startswith(("```", "~~~"), first):
                self._is_code = not self._is_code
                continue
            if lead.count("\n") > 1 and not self._is_code:
                self._end_paragraph(first)
            indent = len(lead) - lead.rfind("\n") - 1
            is_whole = (first == indent or "\n" in lead) and text[at : at + 1] in ("", "\r", "\n")
            line = (first - indent, min(len(text), at + 1 + text.startswith("\r\n", at))) if is_whole else None
            if line and self._find_unpaired(*line):
                line = None
            if self._is_code or text.startswith("|", first):
                self._add(first, at, line)
            elif not self._continue_sentence(lead, spans):
                self._read_line(spans, line)

    def read_python(self, start: int, end: int) -> None:
        for found in _PYTHON_FIELD.finditer(self._text, start, end):
            if " " in (found["string"] or ""):
                self.read(found.start("string") + 1, found.end() - 1)
            else:
                self._add(*found.span(), None)

    def _end_paragraph(self, at: int) -> None:
        """A numbered document runs on to the next one. The last ends with its paragraph, as the question may follow."""
        if self._tags and self._document:
            return
        if self._document and at < self._last_marker:
            return
        if self._block or self._document:
            self._label = self._outer.label
        self._block, self._document = None, 0

    @cached_property
    def _last_marker(self) -> int:
        at = len(self._text)
        for line in reversed(self._text.split("\n")):
            at -= len(line) + 1
            if (marker := _MARKER.match(line.strip())) and (marker["cited"] or marker["numbered"]):
                return at + 1
        return 0

    def _continue_sentence(self, lead: str, spans: list[Span]) -> bool:
        """Joins the start of a line to a sentence that was wrapped, as in text from a PDF."""
        last, (start, end) = self._pieces[-1] if self._pieces else None, spans[0]
        if not (last and last.span and last.block is self._block and last.span[1] + len(lead) == start):
            return False
        if not (self._text[start].islower() and (last.text[-1].isalnum() or last.text[-1] == ",")):
            return False
        width = last.span[1] - self._text.rfind("\n", 0, last.span[1])
        if width < _SHORTEST_WRAPPED_LINE or end - last.span[0] > _LONGEST_PASSAGE:
            return False
        if re.match(r"[\w-]+\s?[:=]", self._text[start:end]):
            return False
        self._keep_line(last.line)
        last.span = self._include_tags(last.span[0], end)
        last.text = self._source[slice(*last.span)]
        self._read_line(spans[1:], None)
        return True

    def _read_line(self, spans: list[Span], line: Span | None) -> None:
        for start, end in spans:
            while marker := _MARKER.match(self._text, start, end):
                if marker.lastgroup:
                    self._keep_line(line)
                    line = None
                if number := marker["cited"] or marker["numbered"]:
                    # Inside a line, any number but the next is a citation.
                    if start == spans[0][0] or int(number) == self._document + 1 > 1:
                        self._block, self._document = None, int(number) or self._document + 1
                        self._marker = self._include_tags(*marker.span())
                elif (label := marker["label"]) and not self._is_documents_own(label, start):
                    self._block, self._document, self._label = None, 0, _read_label(label)
                start = marker.end()
            self._add(start, end, line)

    def _is_documents_own(self, label: str, at: int) -> bool:
        """Whether a label such as "Q:" or "Note:" stands inside a document, and so starts no section."""
        return bool(self._document and (len(label) == 1 or self._tags or at < self._last_marker))

    def _keep_line(self, line: Span | None) -> None:
        """Keeps the latest line from going with its pieces, as it has turned out to hold something else too."""
        for piece in takewhile(lambda piece: line and piece.line is line, reversed(self._pieces)):
            piece.line = None

    def _add(self, start: int, end: int, line: Span | None) -> None:
        is_long = end - start > _LONGEST_PASSAGE
        for span in [each.span() for each in _CHUNK.finditer(self._text, start, end)] if is_long else [(start, end)]:
            if _ANY_LETTER.search(self._text, *span):
                whole = self._include_tags(*span)
                self._pieces.append(_Piece(self._source[slice(*whole)], self._kind, self.open_block(), whole, line))

    def _find_unpaired(self, start: int, end: int) -> list[re.Match[str]]:
        """The inline tags of a stretch whose partners are outside it."""
        unpaired: list[re.Match[str]] = []
        for tag in _INLINE_TAG.finditer(self._source, start, end):
            if tag["closes"] and unpaired and unpaired[-1].group("closes", "tag") == ("", tag["tag"]):
                unpaired.pop()
            else:
                unpaired.append(tag)
        return unpaired

    def _include_tags(self, start: int, end: int) -> Span:
        """Widens a sentence to the tags at its edges whose partners are inside it, as in `<b>All</b> is well.`"""
        source, unpaired = self._source, self._find_unpaired(start, end)
        for tag in unpaired:
            if tag["closes"] and (before := _find_tag_before(source, start)) and before[1] == tag["tag"]:
                start = before.start()
        for tag in reversed(unpaired):
            if not tag["closes"] and (after := _CLOSING_TAG.match(source, end)) and after[1] == tag["tag"]:
                end = after.end()
        return start, end


def _mask_inline_markup(text: str) -> str:
    """A text of the same length in which inline tags and Markdown neither end a sentence nor hide its end."""
    text = _INLINE_TAG.sub(lambda tag: " " * len(tag[0]), text)
    text = _LINK.sub(lambda link: re.sub(r"[.!?](?=\s)", ",", link[0]), text)
    return _CLOSING_MARKDOWN.sub(lambda closing: "*" * len(closing[0]), text)


def _find_tag_before(text: str, at: int) -> re.Match[str] | None:
    """The opening tag that only white space separates from this place."""
    start = text.rfind("<", max(0, at - _LONGEST_TAG), at)
    return _OPENING_TAG.fullmatch(text, start, at) if start >= 0 else None


def _widen_removals(text: str, splices: Iterable[Splice]) -> list[Splice]:
    """The splices, widened to the pairs of tags, the bullets and the lines that they leave empty."""
    runs: list[Splice] = []
    for splice in sorted(splices):
        start, new = splice[0], splice[2]
        end = start + len(text[start : splice[1]].rstrip("\r\n"))
        while True:
            if runs and not text[runs[-1][1] : start].strip():
                earlier = runs.pop()
                start, end, new = min(start, earlier[0]), max(end, earlier[1]), earlier[2] + new
            before, after = _find_tag_before(text, start), _CLOSING_TAG.match(text, end)
            if new or not (before and after and before[1] == after[1]):
                break
            start, end = before.start(), after.end()
        runs.append(Splice(start, end, new))
    widened = []
    for start, end, new in runs:
        line_start, line_end = text.rfind("\n", 0, start) + 1, _LINE_END.match(text, end)
        if line_end and not new and _BULLET.fullmatch(text, line_start, start):
            follows_gap = not line_start or text.endswith(("\n\n", "\n\r\n"), 0, line_start)
            blank = _BLANK_LINES.match(text, line_end.end()) if follows_gap else None
            widened.append(Splice(line_start, (blank or line_end).end(), ""))
        else:
            joins_lines = not line_end and line_start < start and "\n" in text[start:end]
            widened.append(Splice(start, end, "\n" * joins_lines + new))
    return widened


def _read_label(name: str) -> Literal["question", "context"] | None:
    return "question" if _QUESTION_NAME.fullmatch(name) else "context" if _CONTEXT_NAME.fullmatch(name) else None


def _choose_question(pieces: list[_Piece], shares: Mapping[str, float]) -> list[_Piece]:
    """The question among what the user sent. Where that is in doubt, every likely sentence counts as the question."""
    template = {piece for piece in pieces if shares.get(piece.key, 0) >= _TEMPLATE_SHARE}
    varying = [piece for piece in pieces if piece not in template] or pieces
    outermost = varying[0], varying[-1]
    ends = {piece.block for piece in (pieces[0], pieces[-1], *outermost)}

    def score(piece: _Piece) -> int:
        asking = _measure_asking(piece)
        label = {"question": 5, "context": -3, None: 0}[piece.block.label]
        place = 3 * (piece.block in ends) + (asking > 0 and piece in outermost)
        return asking + label + place - 4 * (piece in template and asking < _HAS_QUESTION_MARK)

    scores = {piece: score(piece) for piece in pieces}
    best = max(reversed(pieces), key=scores.__getitem__)
    tied = {piece.block for piece in pieces if scores[piece] == scores[best] and piece.block.label != "context"}
    chosen: set[_Piece] = set()
    for block in {best.block} | (tied & ends):
        inside = [piece for piece in pieces if piece.block is block]
        strongest = max(map(_measure_asking, inside))
        likely = [piece for piece in inside if _measure_asking(piece)] or inside
        if strongest and (block.label == "context" or len(likely) > _LONGEST_QUESTION):
            likely = [max(reversed(likely), key=scores.__getitem__)]
        elif block.label == "question" and 0 < strongest < _HAS_QUESTION_MARK:
            # On a later line than the label's, an order is more likely the template's than the user's.
            labelled = [piece for piece in inside if _share_line(inside[0], piece)]
            likely += [] if likely[0] in labelled else labelled
        chosen.update(likely if len(likely) <= _LONGEST_QUESTION else (likely[0], likely[-1]))
    if chosen <= template:
        # A template may ask something of its own, around words that the user typed.
        typed = [piece for piece in outermost if _measure_asking(piece) or piece.text[-1].isalnum()]
        chosen.update(piece for piece in typed if piece.block.label != "context" and not piece.block.node)
    return [piece for piece in pieces if piece in chosen]


def _measure_asking(piece: _Piece) -> int:
    return (
        _HAS_QUESTION_MARK if _QUESTION_MARK.search(piece.text) else _READS_AS_ASKING * bool(_ASKING.search(piece.text))
    )


def _share_line(first: _Piece, later: _Piece) -> bool:
    return not (first.span and later.span) or "\n" not in first.block.text[first.span[0] : later.span[0]]


# Editing JSON


def _find_outermost(node: JsonNode) -> JsonNode:
    return _find_outermost(node.root.holder) if node.root.holder else node.root


def _edit_json(
    roots: Iterable[JsonNode],
    removed: Iterable[JsonNode],
    splices: Mapping[RequestPart | JsonNode, list[Splice]],
    members: Mapping[JsonNode, dict[str | int, JsonNode]],
) -> list[tuple[JsonNode, str]]:
    """Each document with its changes. An object or array goes with the last of its members, unless it gains some."""
    editor, pending, emptied = JsonEditor(), list(removed), set[JsonNode]()
    while pending:
        node = pending.pop()
        if node.parent and editor.remove(node):
            emptied.add(node.parent)
            pending += [] if node.parent in members else [node.parent.holder or node.parent]
    for parent, added in members.items():
        if parent in emptied:
            editor.replace(parent, added)
        else:
            for member in added.values():
                editor.copy_member(member, parent)
    for holder, changes in splices.items():
        if isinstance(holder, JsonNode):
            for splice in changes:
                editor.splice(holder, splice)
    return [(root, editor.finish(root)) for root in roots]


# Priors


def _cut_siblings(requests: Mapping[str, LocatedRequest], size: int) -> dict[str, _CutRequest]:
    cut: dict[str, _CutRequest] = {}
    fewest = _FEWEST_SIBLINGS * size // _SIBLING_BYTES
    for id, request in requests.items():
        size -= len(request.body)
        if size < 0 and len(cut) >= fewest:
            break
        cut[id] = _CutRequest(request)
    return cut


def _measure_shares(siblings: Collection[_CutRequest]) -> dict[str, float]:
    """The share of the siblings that hold each piece."""
    counts = Counter(key for sibling in siblings for key in sibling.keys)
    return {key: count / len(siblings) for key, count in counts.items()}


def _find_words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


def _measure_overlap(pieces: Sequence[_Piece], words: set[str]) -> list[float]:
    """How much each piece has of these words, from 0 to 1. A word counts for less the more pieces have it."""
    found = [_find_words(piece.text) & words for piece in pieces]
    counts = Counter(word for each in found for word in each)
    return [min(1, sum((1 if word.isdigit() else 0.5) / counts[word] for word in each)) for each in found]


def _find_missing(
    own: _CutRequest, siblings: Mapping[str, _CutRequest], shares: Mapping[str, float], asked: set[str]
) -> list[_Missing]:
    """What the request lacks and most passing siblings hold, or several hold on the subject of its question."""
    ranks = {
        key: share + 0.25 * min(2, len(_find_words(key) & asked))
        for key, share in shares.items()
        if share * len(siblings) > 1.5 and key not in own.keys
    }
    wanted = set(sorted((key for key in ranks if ranks[key] >= 0.6), key=lambda key: (-ranks[key], key))[:200])
    found: list[_Missing] = []
    for id, sibling in siblings.items():
        if wanted.isdisjoint(sibling.keys):
            continue
        wanted -= {piece.key for piece in sibling.find_question(shares)}
        for at, piece in enumerate(sibling.pieces):
            if piece.key in wanted and piece.kind != "media" and piece.block.part.role != "assistant":
                wanted.remove(piece.key)
                following = [each.key for each in sibling.pieces[at + 1 : at + 4]]
                found.append(_Missing(piece, id, following, at / len(sibling.pieces)))
    found.sort(key=lambda each: -ranks[each.piece.key])
    placed = (each for each in found if own.find_anchor(each) or each.piece.block.part.role == "system")
    return list(islice(placed, _MOST_MISSING))


def _describe(piece: _Piece, source: str, suspicion: float, needed: float, *, is_missing: bool = False) -> Passage:
    block = piece.block
    start = {"sentence": "one sentence in ", "description": "one sentence in ", "media": f"the {block.part.name} in "}
    where = start.get(piece.kind, "") + block.where
    return Passage(
        text=piece.text,
        where=f"{where} of passing calls, which this one lacks" if is_missing else where,
        kind=piece.kind,
        role=block.part.role,
        group=("what passing calls have",) if is_missing else block.group,
        suspicion=suspicion,
        needed=needed,
        is_missing=is_missing,
        source=source,
    )


def _find_sets(pieces: Sequence[_Piece], leaves: Sequence[Passage]) -> list[PassageSet]:
    found = defaultdict[tuple[Literal["repeat", "key", "group"], object, str], list[int]](list)
    for number, piece in enumerate(pieces):
        found["repeat", piece.key, "every place where it is repeated"].append(number)
    for number, piece in enumerate(pieces):
        if key := piece.block.path.rpartition(".")[2]:
            found["key", key, f"the field {key}, wherever it occurs"].append(number)
    for number, leaf in enumerate(leaves):
        for depth in range(len(leaf.group), 0, -1):
            found["group", leaf.group[:depth], leaf.group[depth - 1]].append(number)
    sets: dict[frozenset[int], PassageSet] = {}
    for (kind, _, where), numbers in found.items():
        if len(numbers) > 1:
            sets.setdefault(members := frozenset(numbers), PassageSet(members, kind, where))
    return list(sets.values())
