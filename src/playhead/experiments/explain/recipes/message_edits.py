"""Edits to the templates behind a request's other messages: the user's, few-shot turns and the wrappers of results.

Such text is input unless the traffic shows otherwise. It is an edit if calls steadily lacked it up to some moment and
steadily held it after, or the reverse. A request that was sent again counts once, and a conversation's growing history
does not count. Calls are compared by the hashes of their *fragments*: sentences, tags and labels such as "Question:".
"""

import re
from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from rapidfuzz import fuzz

from playhead.conversation import Message, Text, ToolCall, ToolResult
from playhead.experiments.explain.recipes.prompt_diff import HOLE, AlignedRow, Alignment, Sentence
from playhead.experiments.explain.recipes.variable_text import VALUE, may_be_chance
from playhead.wire.editing import InsertMessage, LocatedRequest, Remove, ReplaceText, RequestEdit, SetValue
from playhead.wire.json_values import dump, parse
from playhead.wire.request_parts import RequestPart

_FEWEST_CALLS = 3
"""How many different calls must hold a text, and how many must lack it."""
_FEWEST_BETWEEN = 5
"""The same for a text that came and went again, and for traffic in which every call is the same."""
_MANY_STAYS = 3
_UNLIKELY = 0.001
_NEARLY_ALL = 0.9
_EDGE = 20
"""How many fragments at each end of a text may be a template's line with values in it."""
_LONGEST_SHAPED = 300
_ALIKE = 55
_SHORT_TEXT = 2000

_BREAKS = (". ", "! ", "? ", ": ", "。", "！", "？", "：")
_TAG = re.compile(r"</?[A-Za-z][^<>\n]{0,200}>")
_ENDS_SENTENCE = (".", "!", "?", "。", "！", "？")
_NUMBER_OR_NAME = re.compile(r"\d+|(?<= )[A-Z][a-z]+(?: [A-Z][a-z]+)*")
_JSON_SYNTAX = re.compile(r'\{"|":$|"[\]}]|^[\[\]{},]+$')
_INPUT = "input"

Source = str
"""Where text comes from: "user", "assistant", or "tool" followed by a tool's name."""
Fragments = Mapping[Source, Sequence[int]]
"""The hashes of each source are sorted."""
Held = frozenset[tuple[Source, int]]


def read_fragments(messages: Sequence[Message]) -> Fragments:
    """The hashes of a call's fragments. Its questions, and each beginning of its conversation, are `_INPUT`."""
    found: dict[Source, set[int]] = defaultdict(set, {"user": set(), "assistant": set(), _INPUT: set()})
    names, history = dict[str | None, str](), 0
    for message in [each for each in messages if each.role != "system"]:
        for part in message.parts:
            texts: list[str] = []
            if isinstance(part, ToolCall):
                names[part.id] = part.name
                history = hash((history, part.id, part.name, repr(part.arguments)))
            elif isinstance(part, ToolResult):
                texts = [text for each in part.parts if isinstance(each, Text) for text in _list_texts(each.text)]
                source = f"tool {names.get(part.call_id) or part.name}"
            elif isinstance(part, Text):
                texts, source = _list_texts(part.text), message.role
            if texts:
                text = "\n".join(texts)
                hash_text = _hash_short_text if len(text) <= _SHORT_TEXT else _hash_long_text
                fragments, questions = hash_text(text, is_users=source == "user")
                found[source] |= fragments
                found[_INPUT] |= questions
                history = hash((history, text))
        found[_INPUT].add(history)
    return {source: array("q", sorted(hashes)) for source, hashes in found.items()}


def _list_texts(text: str) -> list[str]:
    """The text itself or, if it is JSON, its values."""
    value = parse(text) if text.lstrip().startswith(("{", "[")) else None
    return list(_list_values(value)) if value else [text]


def _list_values(value: Any) -> Iterator[str]:
    pending = [("", value)]
    while pending:
        key, value = pending.pop()
        if isinstance(value, dict | list):
            pending += reversed(value.items()) if isinstance(value, dict) else [(key, each) for each in value[::-1]]
        else:
            yield value if isinstance(value, str) else _spell_member(key, value)


def _spell_member(key: object, value: Any) -> str:
    return f"{key}={dump(value).decode()}"


def _split(text: str) -> list[str]:
    for mark in _BREAKS:
        text = text.replace(mark, f"{mark}\n")
    return list(filter(None, map(str.strip, _TAG.sub("\n\\g<0>\n", text).split("\n"))))


def _hash_fragments(text: str, *, is_users: bool) -> tuple[set[int], set[int]]:
    """Hash a text's fragments and, apart from them, the user's questions. Those near an end also count by shape."""
    fragments = _split(text)
    edges = {*fragments[:_EDGE], *fragments[-_EDGE:]}
    asked = {each for each in edges if is_users and each.endswith(("?", "？", "؟"))}
    shaped = {each: _shape(each) for each in edges - asked if len(each) <= _LONGEST_SHAPED}
    dated = {each for each, shape in shaped.items() if shape != each and VALUE.search(each)}
    shapes = {shape for each, shape in shaped.items() if not (is_users and each == fragments[-1])}
    return set(map(hash, {*fragments, *shapes} - asked - dated)), set(map(hash, asked))


# Each call of a long conversation repeats all the earlier messages.
_hash_short_text = lru_cache(maxsize=4096)(_hash_fragments)
_hash_long_text = lru_cache(maxsize=64)(_hash_fragments)


@lru_cache(maxsize=4096)
def _shape(fragment: str) -> str:
    """The fragment without its dates, ids, numbers and names."""
    return _NUMBER_OR_NAME.sub(HOLE, VALUE.sub(HOLE, fragment))


class MessageTemplates:
    """Which fragments of some calls, oldest first, came or went in a step, and which nearly all of them hold."""

    def __init__(self, calls: Sequence[Fragments], sources: Iterable[Source]) -> None:
        self.stepped: dict[Source, set[int]] = {}
        self.constant: dict[Source, set[int]] = {}
        for source in set(sources) - {_INPUT}:
            having = [call for call in calls if source in call]
            distinct = [call for call, _ in groupby(having)]
            varies = len(distinct) > _FEWEST_CALLS
            counted = distinct if varies else having
            seen = _find_holders([call[source] for call in counted])
            constant = {item for item, at in seen.items() if len(at) >= _NEARLY_ALL * len(counted)}
            stepped = _find_steps(seen, counted, _FEWEST_CALLS if varies else _FEWEST_BETWEEN)
            if stepped:
                recurring = _count_recurring([call[source] for call in counted], stepped | constant).items()
                stepped = {item for item in stepped if not may_be_chance(len(seen[item]), len(counted), recurring)}
            # One message that is sent many times, and then another, are two questions.
            is_template = varies or source != "user" or constant - stepped or _share_input(counted)
            if stepped and is_template:
                self.stepped[source], self.constant[source] = stepped, constant

    def held_by(self, call: Fragments) -> Held | None:
        """The edited fragments that a call holds. None if it has no result of a tool whose wrapper was edited."""
        if not self.stepped.keys() <= call.keys():
            return None
        return frozenset(
            (source, item) for source, items in self.stepped.items() for item in items.intersection(call[source])
        )


def _share_input(calls: Sequence[Fragments]) -> bool:
    return bool(set(calls[0][_INPUT]).intersection(*[call[_INPUT] for call in calls]))


def _find_holders(calls: Sequence[Sequence[int]]) -> dict[int, list[int]]:
    """Which calls hold each fragment that some three in a row hold."""
    lasting: set[int] = set()
    for first, second, third in zip(calls, calls[1:], calls[2:], strict=False):
        lasting |= set(first).intersection(second, third)
    seen = defaultdict(list)
    for index, call in enumerate(calls):
        for item in lasting.intersection(call):
            seen[item].append(index)
    return seen


def _count_recurring(calls: Sequence[Sequence[int]], template: set[int]) -> Counter[int]:
    """For each number of calls, how many fragments of input are held by that many, scattered among other calls."""
    held, arrivals = Counter[int](), Counter[int]()
    for before, call in pairwise([(), *calls]):
        held.update(call)
        arrivals.update(set(call).difference(before))
    return Counter(held[item] for item, count in arrivals.items() if count > 1 and item not in template)


def _find_steps(seen: Mapping[int, list[int]], calls: Sequence[Fragments], fewest: int) -> set[int]:
    total = len(calls)
    stays = {item: (at[0], at[-1]) for item, at in seen.items() if _is_step(at, total, fewest)}
    spans = {span for span in set(stays.values()) if not _is_history(calls, *span)}
    # Where many texts come and go, as each conversation's documents do, an edit must outlast them.
    between = sorted(last - first + 1 for first, last in spans if first > 0 and last < total - 1)
    usual = between[(len(between) - 1) * 9 // 10] if len(between) >= _MANY_STAYS else 0
    return {
        item
        for item, (first, last) in stays.items()
        if (first, last) in spans and last - first >= 2 * usual
        if first == 0 or last == total - 1 or last - first + 1 >= _FEWEST_BETWEEN
    }


def _is_step(at: list[int], total: int, fewest: int) -> bool:
    """Whether these calls are one stretch of the traffic. It may be mixed with others at one end, as in a rollout."""
    if len(at) < fewest or max(at[0], total - 1 - at[-1]) < fewest:
        return False
    if not (gaps := [index for index, (one, two) in enumerate(pairwise(at), 1) if two - one > 1]):
        return True
    steady = max(len(at) - gaps[-1] if at[-1] == total - 1 else 0, gaps[0] if at[0] == 0 else 0)
    share = (len(at) - steady + 1) / (at[-1] - at[0] + 2 - steady)
    return 2 * steady >= len(at) and share**steady < _UNLIKELY


def _is_history(calls: Sequence[Fragments], first: int, last: int) -> bool:
    """Whether each of the next two calls also brought text that stayed as long, as a conversation's turns do."""
    for index in (first + 1, first + 2):
        new = set[int]().union(*calls[index].values()).difference(*calls[index - 1].values())
        later = calls[index + 1 : last + 1][::-1]
        if not any(all(_holds(call, item) for call in later) for item in new):
            return False
    return True


def _holds(call: Fragments, item: int) -> bool:
    return any((at := bisect_left(hashes, item)) < len(hashes) and hashes[at] == item for hashes in call.values())


class _Text(NamedTuple):
    """A text of a request, or a value in its JSON, cut into input and the sentences of its template."""

    part: RequestPart
    source: Source
    path: tuple[str, ...]
    message: RequestPart
    sentences: list[Sentence]
    edited: set[str]
    """The keys of the sentences that the other call lacks because of an edit."""

    @property
    def keys(self) -> set[str]:
        return {sentence.key for sentence in self.sentences} - {HOLE}

    @property
    def is_fixed(self) -> bool:
        return all(sentence.key != HOLE for sentence in self.sentences)


class MessageEdit(NamedTuple):
    """A sentence that was added, removed or reworded, wherever it stands in the subject's request."""

    where: str
    line: int
    own: str | None
    other: str | None


class MessageDiff:
    """The edits between the messages of two requests, which may be in different APIs. "Own" is the subject's."""

    def __init__(
        self, own: LocatedRequest, other: LocatedRequest, templates: MessageTemplates, held: tuple[Held, Held]
    ) -> None:
        self._request = own
        self._edits: dict[tuple[str | None, str | None], MessageEdit] = {}
        self._pairs: list[tuple[_Text | None, _Text | None, Alignment]] = []
        ours, theirs = [*_locate(own, templates, held[0] - held[1])], [*_locate(other, templates, held[1] - held[0])]
        self._other_messages = [message for message in other.messages if message.role != "system"]
        for one, two in _pair(ours, theirs):
            alignment = Alignment(one.sentences if one else (), two.sentences if two else ())
            self._pairs.append((one, two, alignment))
            for row in alignment.rows:
                if (
                    (keys := _edited_keys(row, one, two))
                    and (text := one or two)
                    and (sentence := row.own or row.other)
                ):
                    texts = (each.text if each else None for each in row)
                    self._edits.setdefault(keys, MessageEdit(_name(text), sentence.line, *texts))
        self.edits = list(self._edits.values())

    def apply(self, taken: Collection[MessageEdit]) -> LocatedRequest:
        """The subject's request with these edits taken from the other."""
        chosen = {keys for keys, edit in self._edits.items() if edit in taken}
        edits: list[RequestEdit] = []
        members: dict[RequestPart, dict[str, Any]] = defaultdict(dict)
        for one, two, alignment in self._pairs:
            switched = [_edited_keys(row, one, two) in chosen for row in alignment.rows]
            if not any(switched):
                continue
            text = _write(alignment, switched, one.part.text if one else "")
            if one and one.path and (not text.strip() or not isinstance(one.part.content.value, str)):
                edits.append(SetValue(one.part, two.part.content.value) if two and text.strip() else Remove(one.part))
            elif one:
                edits.append(ReplaceText(one.part, 0, len(one.part.text), text))
            elif two and two.path:
                value = two.part.content.value
                for parent in self._find_objects(two):
                    members[parent][two.path[-1]] = text if isinstance(value, str) else value
            elif two:
                edits.append(self._insert(two, text))
        request = self._request.apply(edits)
        return _add_members(request, members)

    def _find_objects(self, new: _Text) -> list[RequestPart]:
        """The objects in the subject's JSON that are where this member of the other request is."""
        return [
            part
            for source, _, root in _list_roots(self._request)
            for path, part in _walk(root, ())
            if (source, path) == (new.source, new.path[:-1])
            and isinstance((part.content.embedded or part.content).value, dict)
        ]

    def _insert(self, new: _Text, text: str) -> InsertMessage:
        """Add a message as far from the start as it was in the other request, but not after the last question."""
        added = {two.message for one, two, _ in self._pairs if two and not one}
        before = self._other_messages[: self._other_messages.index(new.message)]
        openers = [turn.children[0] for turn in self._request.turns]
        messages = [message for turn in self._request.turns for message in turn.children]
        at = sum(message not in added for message in before)
        following = next((message for message in messages[at:] if message in openers), None)
        return InsertMessage("assistant" if new.source == "assistant" else "user", text, following)


def _add_members(request: LocatedRequest, members: Mapping[RequestPart, dict[str, Any]]) -> LocatedRequest:
    edits = []
    places = {(part.where, part.kind): new for part, new in members.items()}
    for _, _, root in _list_roots(request) if members else ():
        for _, part in _walk(root, ()):
            if new := places.get((part.where, part.kind)):
                at, comma = part.text.index("{") + 1, "," * bool(part.fields)
                edits.append(ReplaceText(part, at, at, dump(new).decode()[1:-1] + comma))
    return request.apply(edits)


def _list_roots(request: LocatedRequest) -> Iterator[tuple[Source, RequestPart, RequestPart]]:
    """Each text outside the system prompt, with its source and its message."""
    for message in request.messages:
        for child in message.children if message.role != "system" else ():
            if child.kind == "text":
                yield str(message.role), message, child
            elif child.kind == "tool_result":
                yield from ((f"tool {child.name}", message, part) for part in child.walk() if part.content)


def _walk(part: RequestPart, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], RequestPart]]:
    """A part and the values of its JSON. A path leaves out the places in lists."""
    yield path, part
    for field in part.fields:
        yield from _walk(field, (*path, field.node.key if isinstance(field.node.key, str) else "[]"))


def _locate(request: LocatedRequest, templates: MessageTemplates, edited: Held) -> Iterator[_Text]:
    for source, message, root in _list_roots(request):
        if source not in templates.stepped:
            continue
        known = templates.stepped[source] | templates.constant[source]
        ours = {item for each, item in edited if each == source}
        for path, part in _walk(root, ()):
            if not part.fields:
                value = part.content.value
                text = value if isinstance(value, str) else _spell_member(part.node.key, value)
                yield _Text(part, source, path, message, *_cut(text, known, ours))


def _cut(text: str, known: set[int], edited: set[int]) -> tuple[list[Sentence], set[str]]:
    """Cut a text into input and whole sentences of its template. Also gives the keys of the edited sentences."""
    runs: list[tuple[int, int, set[str]]] = []
    end = 0
    for fragment in _split(text):
        start, kinds = text.index(fragment, end), _classify(fragment, known, edited)
        goes_on = "\n" not in text[end:start] and not text.endswith(_ENDS_SENTENCE, 0, end)
        end = start + len(fragment)
        if runs and ("input" in kinds) == ("input" in runs[-1][2]) and ("input" in kinds or goes_on):
            start, _, earlier = runs.pop()
            kinds |= earlier
        runs.append((start, end, kinds))
    sentences, keys, done, line = [], set(), 0, 1
    for start, end, kinds in runs:
        holes = _find_values(text[start:end]) if "shaped" in kinds else ()
        sentence = Sentence(text[done:start], text[start:end], line + text.count("\n", done, start), holes=holes)
        sentences.append(sentence.as_input() if "input" in kinds else sentence)
        if "edited" in kinds:
            keys.add(sentence.key)
        line, done = line + text.count("\n", done, end), end
    return sentences, keys


def _classify(fragment: str, known: set[int], edited: set[int]) -> set[str]:
    """Whether a fragment is input or, if it is the template's, whether it was edited and whether it holds values."""
    exact = hash(fragment)
    shape = hash(_shape(fragment)) if len(fragment) <= _LONGEST_SHAPED else exact
    # Taking out a piece of JSON that stands in other text could break it.
    if known.isdisjoint((exact, shape)) or _JSON_SYNTAX.search(fragment):
        return {"input"}
    return ({"edited"} if edited & {exact, shape} else set()) | (set() if exact in known else {"shaped"})


def _find_values(text: str) -> tuple[tuple[int, int], ...]:
    dates = [found.span() for found in VALUE.finditer(text)]
    rest = VALUE.sub(lambda found: HOLE * len(found[0]), text)
    return tuple(sorted([*dates, *(found.span() for found in _NUMBER_OR_NAME.finditer(rest))]))


def _pair(own: Sequence[_Text], other: Sequence[_Text]) -> Iterator[tuple[_Text | None, _Text | None]]:
    """Pair each text with the one that the same template made in the other request."""
    for place in dict.fromkeys((text.source, text.path) for text in (*own, *other)):
        ours, theirs = ([text for text in side if (text.source, text.path) == place] for side in (own, other))
        if place[0].startswith("tool") or place[1]:
            for text in ours:
                yield text, max(theirs, key=lambda each: (len(each.keys & text.keys), len(each.edited)), default=None)
            if not ours and (new := next((text for text in theirs if text.edited and text.path), None)):
                yield None, new
            continue
        filled = [text for text in theirs if not text.is_fixed]
        if place[0] == "user" and ours and theirs:
            last = [[text for text in side if text.message is side[-1].message] for side in (ours, theirs)]
            if len(last[0]) != len(last[1]):
                last = [[text for text in side if not text.is_fixed] or side for side in last]
            for one, two in zip(last[0][::-1], last[1][::-1], strict=False):
                ours.remove(one)
                theirs.remove(two)
                yield one, two
        for text in ours:
            if not text.is_fixed and text.keys:
                yield text, max(filled, key=lambda each: len(each.keys & text.keys), default=None)
        yield from _pair_fixed([text for text in ours if text.is_fixed], [text for text in theirs if text.is_fixed])


def _pair_fixed(own: list[_Text], other: list[_Text]) -> Iterator[tuple[_Text | None, _Text | None]]:
    """Pair the messages that hold no input, such as few-shot turns."""
    same = {text.part.text for text in own} & {text.part.text for text in other}
    own, other = ([text for text in side if text.part.text not in same] for side in (own, other))
    if len(own) == len(other):
        yield from zip(own, other, strict=True)
        return
    for text in own:
        scores = [fuzz.ratio(text.part.text, each.part.text) for each in other]
        yield text, other.pop(scores.index(max(scores))) if max(scores, default=0) >= _ALIKE else None
    yield from ((None, text) for text in other)


def _edited_keys(row: AlignedRow, own: _Text | None, other: _Text | None) -> tuple[str | None, str | None] | None:
    """What the two sides have in a row, if an edit made them differ there."""
    is_edited = any(
        sentence and text and sentence.key in text.edited for sentence, text in zip(row, (own, other), strict=True)
    )
    return (row.own and row.own.key, row.other and row.other.key) if is_edited and row.is_edit else None


def _write(alignment: Alignment, switched: Sequence[bool], text: str) -> str:
    """The own text with the switched rows taken from the other side, and all else exactly as it was."""
    written: list[str] = []
    opening, gap = text[: len(text) - len(text.lstrip())], None
    for (own, other), is_switched in zip(alignment.rows, switched, strict=True):
        if sentence := other if is_switched else own:
            lead = (own or sentence).lead
            if gap is not None:
                lead = other.lead if other else max(gap, lead, key=len)
            written += [lead if written else opening, sentence.filled(own.values if own else ())]
            gap = None if own else sentence.lead
        elif is_switched and own:
            gap = own.lead
    return "".join(written) + text[len(text.rstrip()) :]


def _name(text: _Text) -> str:
    role, _, tool = text.source.partition(" ")
    if tool:
        field = ".".join(key for key in text.path if key != "[]")
        return f'{field and field + " in "}the result of "{tool}"'
    return "the user's message" if role == "user" else "an assistant message"
