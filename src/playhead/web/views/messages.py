"""Messages and list rows as the pages show them, with bounded text."""

import json
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal, NamedTuple

import msgspec

from playhead.conversation import Media, Message, Other, Part, Reasoning, Refusal, Role, Text, ToolCall, ToolResult
from playhead.evaluators.definition import is_unmeasured
from playhead.experiments.explain.results import Explanation
from playhead.filters.terms import is_estimated
from playhead.record import Kind, Outcome, Record
from playhead.text import clipped
from playhead.web.views.votes import Tally, tally_votes
from playhead.wire.json_source import find_replacements
from playhead.wire.json_values import as_name, decode_media

Place = int | str
"""A message's number in its request, from 0, or `answer`, `choice-N`, `rest-of-request` or `rest-of-reply`."""

Quotes = Sequence[str | Media]
"""What to mark: texts wherever they stand, and the very parts that are media."""

RASTER_TYPES = frozenset({"image/png", "image/jpeg", "image/jpg", "image/gif", "image/webp", "image/avif"})
"""The media that a page may draw. An SVG can hold a script, so it is only ever a download."""

_FIRST_CHARACTERS = 4000
_LATER_CHARACTERS = 100_000
_PARTS_AT_ONCE = 25
_MOST_MARKS = 100
_FURTHEST_MARK = 500_000
_AFTER_MARK = 500
_LONGEST_NAME = 200
_MAX_TAGS = 10
_RUN_TOGETHER = re.compile(r"[\w.!?:…][^\W\u0e00-\U0010ffff]")
"""The end of one text and the start of the next, if joining them would leave no space between two words."""
_IMAGE_STARTS = {"iVBORw0KGgo": "image/png", "/9j/": "image/jpeg", "R0lGOD": "image/gif", "UklGR": "image/webp"}
_SHORTEST_IMAGE = 60


class Excerpt(msgspec.Struct, omit_defaults=True):
    """A stretch of a text. `next` is the address of the following one, while `left` characters remain."""

    text: str
    left: int = 0
    next: str | None = None
    marks: list[tuple[int, int]] = []
    """Where each trigger in the text starts and ends, in code points."""


class MediaView(msgspec.Struct, omit_defaults=True):
    """`href` is where Playhead serves media that was sent inline, in `size` bytes, unless its base64 is `damaged`."""

    media_type: str | None = None
    href: str | None = None
    size: int | None = None
    drawable: bool = False
    damaged: bool = False
    marked: bool = False
    """Whether it is a trigger."""


class PartView(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The `content` of media is its recorded URL or file id. A tool's result is followed by its parts, `in_result`."""

    kind: Literal[
        "text", "reasoning", "refusal", "tool_call", "tool_result", "other", "image", "audio", "video", "document"
    ]
    content: Excerpt
    name: str | None = None
    call_id: str | None = None
    is_error: bool = False
    in_result: bool = False
    media: MediaView | None = None


class MessageView(msgspec.Struct, omit_defaults=True):
    """One message. `next` is the address of its further parts, where it has many."""

    role: Role
    place: Place
    parts: list[PartView]
    next: str | None = None
    name: str | None = None
    """Who wrote it, where the request says."""


class _ShownPart(NamedTuple):
    part: Part
    in_result: bool
    origins: list[int]
    """The numbers that `flatten_parts` gives to the parts that it was made from."""


class RecordRow(msgspec.Struct, frozen=True, kw_only=True):
    """What a list shows of a record. Long text is cut short."""

    id: str
    created_at: datetime
    kind: Kind
    outcome: Outcome
    status: int | None
    model: str
    scenario: str
    prompt: str | None
    """A registry prompt, as `name@version`."""
    question: str
    answer: str
    error: str
    latency_ms: float | None
    cost_usd: Decimal | None
    estimated: bool
    """Whether the cost rests on estimated token counts."""
    score: float | None
    unmeasured: bool
    """Whether the answer passed only checks of its form, and so has no `score`."""
    tags: list[str]
    session: str | None
    votes: Tally


def message_view(message: Message, record_id: str, place: Place, start: int = 0, quotes: Quotes = ()) -> MessageView:
    """The message at a place in a record, from its part number `start`. It shows enough to mark each of `quotes`."""
    address, end = f"/api/records/{record_id}/messages/{place}", start + _PARTS_AT_ONCE
    parts = list_shown_parts(message)
    end = max([end, *(number + 1 for number in find_marked_parts(message, quotes))])
    views = [
        _part_view(part, f"{address}/parts/{number}", quotes, in_result=in_result)
        for number, (part, in_result) in enumerate(parts[start:end], start)
    ]
    return MessageView(message.role, place, views, f"{address}?start={end}" if end < len(parts) else None)


def some_parts_view(
    whole: Message, spelled: Message, parts: Sequence[Part], record_id: str, place: Place, quotes: Quotes = ()
) -> MessageView:
    """Some parts of the message at a place in a record, with the addresses that they have in it.

    `spelled` is the same message with its values as they were sent.
    """
    role = "tool" if all(isinstance(part, ToolResult) for part in parts) else whole.role
    address, numbered = f"/api/records/{record_id}/messages/{place}", list(flatten_parts(whole.parts))
    views, chosen, origin = list[PartView](), set[int](), -1
    for each in flatten_parts(tuple(parts)):
        chosen.add(origin := numbered.index(each, origin + 1))
    for number, (part, in_result, origins) in enumerate(_arrange(spelled)):
        if chosen.isdisjoint(origins):
            continue
        if len(views) == _PARTS_AT_ONCE:
            return MessageView(role, place, views, f"{address}?start={number}")
        views.append(_part_view(part, f"{address}/parts/{number}", quotes, in_result=in_result))
    return MessageView(role, place, views)


def list_quoted_texts(found: Explanation) -> list[str]:
    """The texts to mark for an explanation."""
    return [each.text for each in (*found.triggers, *found.paraphrases) if not each.is_missing and each.kind != "media"]


def excerpt(text: str, address: str, start: int = 0, quotes: Quotes = ()) -> Excerpt:
    """Cut a piece from the text that `address` serves.

    The first piece is short, unless it must reach further to mark `quotes`. Later ones are long.
    """
    marks = [] if start else _find_marks(text, quotes)
    end = start + (_LATER_CHARACTERS if start else _FIRST_CHARACTERS)
    end = max(end, marks[-1][1] + _AFTER_MARK) if marks else end
    left = max(len(text) - end, 0)
    return Excerpt(text[start:end], left, f"{address}?start={end}" if left else None, marks)


def find_marked_parts(message: Message, quotes: Quotes) -> list[int]:
    """The numbers of the message's parts that hold or are one of the quotes."""
    parts = enumerate(list_shown_parts(message)) if quotes else ()
    return [
        number
        for number, (part, inside) in parts
        if _is_quoted(part, quotes) or _find_marks(part_text(part, in_result=inside), quotes)
    ]


def _is_quoted(part: Part, quotes: Quotes) -> bool:
    return any(part is quote for quote in quotes)


def _find_marks(text: str, quotes: Quotes) -> list[tuple[int, int]]:
    """Where the quotes stand, however JSON has been escaped or indented. No two of the spans overlap."""
    texts = (quote for quote in quotes if isinstance(quote, str))
    found = (each for quote in texts for each in find_replacements(text[:_FURTHEST_MARK], quote, "", any_spacing=True))
    marks: list[tuple[int, int]] = []
    for start, end, _ in sorted(found):
        is_inside_number = text[end - 1].isdigit() and text[end : end + 1].isdigit()
        if not is_inside_number and (not marks or marks[-1][1] <= start):
            marks.append((start, end))
    return marks[:_MOST_MARKS]


def list_shown_parts(message: Message) -> list[tuple[Part, bool]]:
    """A message's parts in the order in which they are numbered, each with whether it is inside a tool's result."""
    return [(each.part, each.in_result) for each in _arrange(message)]


def _arrange(message: Message) -> list[_ShownPart]:
    """Join the texts that a model's citations cut apart, and take each image out of a hosted tool's work."""
    shown, texts = list[_ShownPart](), dict[int, list[str]]()
    for origin, (part, in_result) in enumerate(flatten_parts(message.parts)):
        if isinstance(part, Other):
            images = list[Part]()
            rest = Other(part.kind, _take_images(part.value, images))
            shown += [_ShownPart(each, in_result, [origin]) for each in [rest, *images]]
        elif isinstance(part, Text) and message.role == "assistant" and not in_result:
            before = texts.get(len(shown) - 1)
            if before and not _RUN_TOGETHER.fullmatch(before[-1][-1:] + part.text[:1]):
                before.append(part.text)
                shown[-1].origins.append(origin)
            else:
                texts[len(shown)] = [part.text]
                shown.append(_ShownPart(part, in_result, [origin]))
        else:
            shown.append(_ShownPart(part, in_result, [origin]))
    for number, pieces in texts.items():
        shown[number] = shown[number]._replace(part=Text("".join(pieces)))
    return shown


def _take_images(value: Any, images: list[Part]) -> Any:
    """A copy of a value in which each image in base64 has moved to `images`."""
    if isinstance(value, dict):
        return {key: _take_images(member, images) for key, member in value.items()}
    if isinstance(value, list):
        return [_take_images(element, images) for element in value]
    data = as_name(value) or ""
    data = data.partition(";base64,")[2] if data.startswith("data:image/") else data
    media_type = next((kind for start, kind in _IMAGE_STARTS.items() if data.startswith(start)), None)
    if not media_type or len(data) < _SHORTEST_IMAGE or " " in data or decode_media(data) is None:
        return value
    images.append(Media(kind="image", media_type=media_type, data=data))
    return f"(image {len(images)}, shown below)"


def flatten_parts(parts: tuple[Part, ...], *, in_result: bool = False) -> Iterator[tuple[Part, bool]]:
    """Yield parts, and after a tool's result those inside it, each with whether it is inside one."""
    for part in parts:
        yield part, in_result
        if isinstance(part, ToolResult):
            yield from flatten_parts(part.parts, in_result=True)


def part_text(part: Part, *, in_result: bool) -> str:
    """All that a part shows as text."""
    match part:
        case Text(text):
            return indent_json(text) if in_result else text
        case Reasoning(text) | Refusal(text):
            return text
        case ToolCall(arguments=value) | Other(value=value):
            return indent_json(value) if isinstance(value, str) else json_text(value)
        case Media():
            return part.url or part.file_id or ""
        case ToolResult():
            return ""


def json_text(value: Any) -> str:
    """Format a value as JSON here, since a browser would round a large integer."""
    return indent_json(json.dumps(value, ensure_ascii=False))


def indent_json(text: str) -> str:
    """Indent JSON without respelling its values. Any other text is returned as it is."""
    try:
        return msgspec.json.format(text)
    except (msgspec.DecodeError, RecursionError):
        return text


def _part_view(part: Part, address: str, quotes: Quotes, *, in_result: bool) -> PartView:
    content = excerpt(part_text(part, in_result=in_result), address, quotes=quotes)
    view = PartView(kind="text", content=content, in_result=in_result)
    match part:
        case Reasoning():
            view.kind = "reasoning"
        case Refusal():
            view.kind = "refusal"
        case ToolCall():
            view.kind, view.name, view.call_id = "tool_call", _clip_name(part.name), _clip_name(part.id)
        case ToolResult():
            view.kind, view.name, view.call_id = "tool_result", _clip_name(part.name), _clip_name(part.call_id)
            view.is_error = part.is_error
        case Other():
            view.kind, view.name = "other", _clip_name(part.kind)
        case Media():
            view.kind, view.name, view.media = part.kind, _clip_name(part.name), _media_view(part, f"{address}/media")
            view.media.marked = _is_quoted(part, quotes)
    return view


def _media_view(media: Media, address: str) -> MediaView:
    media_type = _clip_name(media.media_type)
    if not media.data:
        return MediaView(media_type)
    if (data := decode_media(media.data)) is None:
        return MediaView(media_type, damaged=True)
    return MediaView(media_type, address, len(data), (media_type or "").lower() in RASTER_TYPES)


def _clip_name(name: str | None) -> str | None:
    return name and name[:_LONGEST_NAME]


def make_row(record: Record) -> RecordRow:
    execution, prompt, unmeasured = record.execution, record.prompt, is_unmeasured(record.evaluation.scores)
    return RecordRow(
        id=record.id,
        created_at=record.created_at,
        kind=record.kind,
        outcome=record.outcome,
        status=record.status,
        model=clipped(
            execution.resolved_model or execution.served_model or execution.requested_model or "", _LONGEST_NAME
        ),
        scenario=clipped(record.scenario, _LONGEST_NAME),
        prompt=prompt.name and "@".join(filter(None, (prompt.name, prompt.version))),
        question=record.preview.question,
        answer=record.preview.answer,
        error=clipped(record.error_message or record.error_code or "", _LONGEST_NAME),
        latency_ms=record.timing.latency_ms,
        cost_usd=record.cost.usd,
        estimated=is_estimated(record),
        score=None if unmeasured else record.evaluation.reliability_score,
        unmeasured=unmeasured,
        tags=[clipped(tag, _LONGEST_NAME) for tag in record.tags[:_MAX_TAGS]],
        session=record.session,
        votes=tally_votes(record.feedback),
    )
