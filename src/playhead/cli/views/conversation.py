"""A request and its answer, drawn as the conversation that they are."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.text import Text as Line

from playhead.conversation import (
    Answer,
    Conversation,
    Media,
    Message,
    Other,
    Part,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    ToolResult,
)
from playhead.text import counted, format_size, one_line, safe

_ROLE_STYLES = {"system": "bold magenta", "user": "bold blue", "assistant": "bold green", "tool": "bold yellow"}
_FIRST_MESSAGES, _LAST_MESSAGES = 2, 8
_HISTORY_LINES = 12
_ANSWER_LINES = 80
_CHARACTERS_A_LINE = 100
_LONG_TEXT = 2000


def conversation_view(conversation: Conversation, answer: Answer, *, full: bool) -> Iterator[RenderableType]:
    """The messages and then the answer. Without `full`, a long history loses its middle, and a long part its end."""
    messages = tuple(_name_tool_results(conversation.messages))
    hidden = len(messages) - _FIRST_MESSAGES - _LAST_MESSAGES
    folded = range(_FIRST_MESSAGES, _FIRST_MESSAGES + hidden) if hidden > 1 and not full else range(0)
    for number, message in enumerate(messages):
        if number not in folded:
            yield from _message_view(message.role, message, None if full else _HISTORY_LINES)
        elif number == folded.start:
            yield Line(f"\n… {counted(hidden, 'more message')} (--full shows them)", "dim")
    if answer.parts:
        yield from _message_view("answer", Message("assistant", answer.parts), None if full else _ANSWER_LINES)


def as_json_text(value: Any) -> str:
    """A recorded value on one line, with every digit of its numbers."""
    return json.dumps(value, ensure_ascii=False)


class Indented:
    """Recorded text that keeps its indent, and any `margin` after it, when it wraps. A `bullet` begins line one."""

    def __init__(
        self, text: str | Line, style: str = "", *, depth: int = 1, margin: str = "", bullet: Line | None = None
    ) -> None:
        self._text = Line(safe(text).expandtabs(4), style) if isinstance(text, str) else text
        self._indent, self._bullet = Line("  " * depth + margin, "dim"), bullet

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Line | Segment]:
        width = max(options.max_width - len(self._indent), 1)
        if len(self._text) < _LONG_TEXT or self._text.spans or self._bullet:
            yield from self._wrap(self._text, console, width)
            return
        # Rich takes seconds for each megabyte, so it is left only the lines whose characters differ in width.
        row = re.compile(rf".{{0,{width - 1}}}\S(?!\S)\s*|.{{1,{width}}}")
        style, end = console.get_style(self._text.style), Segment.line()
        indent, blank = (
            Segment(each, console.get_style("dim")) for each in (self._indent.plain, self._indent.plain.rstrip())
        )
        for line in self._text.plain.split("\n"):
            if line.isascii() or all(cell_len(character) == 1 for character in set(line)):
                for text in map(str.rstrip, row.findall(line) or [""]):
                    yield from (indent, Segment(text, style), end) if text else (blank, end)
            else:
                yield from self._wrap(Line(line, style), console, width)

    def _wrap(self, text: Line, console: Console, width: int) -> Iterator[Line]:
        for number, line in enumerate(text.wrap(console, width, tab_size=4)):
            indented = Line.assemble(self._bullet if self._bullet and not number else self._indent, line)
            indented.rstrip()
            yield indented


def _name_tool_results(messages: Iterable[Message]) -> Iterator[Message]:
    """Give each tool result its tool's name. Most APIs link the two only by an id, which tells a reader nothing."""
    names: dict[str | None, str] = {}
    for message in messages:
        names |= {part.id: part.name for part in message.parts if isinstance(part, ToolCall)}
        parts = [
            replace(part, name=part.name or names.get(part.call_id)) if isinstance(part, ToolResult) else part
            for part in message.parts
        ]
        yield Message(message.role, tuple(parts))


def _message_view(title: str, message: Message, most_lines: int | None) -> Iterator[RenderableType]:
    yield Line(f"\n{title}", _ROLE_STYLES[message.role])
    for part in message.parts:
        yield from part_view(part, most_lines, depth=1)


def part_view(part: Part, most_lines: int | None, depth: int) -> Iterator[RenderableType]:
    text, style = _describe_part(part)
    shown = "\n".join(text[: most_lines * _CHARACTERS_A_LINE].split("\n")[:most_lines]) if most_lines else text
    # Without colour, nothing else would show where the reasoning ends and the answer begins.
    yield Indented(shown, style, depth=depth, margin="│ " if isinstance(part, Reasoning) else "")
    if left_out := len(text) - len(shown):
        yield Indented(f"… {counted(left_out, 'more character')} (--full shows them)", "dim", depth=depth)
    if isinstance(part, ToolResult):
        for inner in part.parts:
            yield from part_view(inner, most_lines, depth + 1)


def _describe_part(part: Part) -> tuple[str, str]:
    """A part's text, and the style that marks its kind."""
    match part:
        case Text(text):
            return text.strip("\r\n"), ""
        case Reasoning(text):
            return f"(reasoning) {text.strip()}" if text else "(reasoning, not readable)", "dim"
        case Refusal(text):
            return f"(refusal) {text}", "red"
        case ToolCall(name=name, arguments=arguments):
            return f"→ {name}({arguments if isinstance(arguments, str) else as_json_text(arguments)})", "yellow"
        case ToolResult(is_error=failed):
            source = part.name or part.call_id or "a tool"
            return (f"← error from {source}", "red") if failed else (f"← result of {source}", "yellow")
        case Media():
            return _describe_media(part), "cyan"
        case Other(kind, value):
            return f"[{kind}] {as_json_text(value)}", "dim"


def _describe_media(media: Media) -> str:
    size = format_size(len(media.data) * 3 // 4) if media.data else None
    facts = ", ".join(filter(None, [media.name, media.media_type, size, media.url, media.file_id]))
    return f"[{media.kind}: {one_line(facts)}]" if facts else f"[{media.kind}]"
