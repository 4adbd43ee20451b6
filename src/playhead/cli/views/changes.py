"""Differences in words and in JSON values, drawn so that they can be read without colour too."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import UNSET
from rich.console import Console, ConsoleOptions, RenderableType
from rich.text import Text

from playhead.cli.views.conversation import as_json_text
from playhead.experiments.results import Change, DiffSpan
from playhead.experiments.words import shares_little, word_diff
from playhead.text import counted, one_line, safe

_MARKS = {"same": ("", "", ""), "removed": ("[-", "-]", "red"), "added": ("{+", "+}", "green")}
_CONTEXT = 60
"""The characters kept on each side of a change."""
_LONGEST_SPAN = 800
_LONGEST_DIFF = 4000
_MOST_CHANGES = 30


class Item:
    """Styled text under a heading. Where it wraps, it lines up after its `bullet`."""

    def __init__(self, text: Text, bullet: str = "  ") -> None:
        self._text, self._bullet = text, bullet

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        lines = self._text.wrap(console, max(options.max_width - len(self._bullet), 1), tab_size=4)
        for number, line in enumerate(lines):
            whole = Text(" " * len(self._bullet) if number else self._bullet) + line
            whole.rstrip()
            yield whole


def left_out(count: int, noun: str) -> Iterator[RenderableType]:
    """A line about what did not fit, if anything."""
    if count > 0:
        yield Item(Text(f"… {counted(count, f'more {noun}')} (--json has all)", "dim"))


def words_view(spans: Sequence[DiffSpan]) -> Text:
    """A word diff as `[-old-]{+new+}`, with long unchanged stretches folded."""
    old, new = ("".join(span.text for span in spans if span.kind != absent) for absent in ("added", "removed"))
    if min(len(old), len(new)) > _CONTEXT and shares_little(spans):
        spans = [DiffSpan("removed", old), DiffSpan("same", "\n"), DiffSpan("added", new)]
    drawn = Text()
    for place, span in enumerate(spans):
        if len(drawn) > _LONGEST_DIFF:
            drawn.append("\n… (`playhead diff --json` has the rest)", "dim")
            break
        opening, closing, style = _MARKS[span.kind]
        if span.kind == "same":
            head, tail = _CONTEXT if place > 0 else 0, _CONTEXT if place < len(spans) - 1 else 0
        else:
            head = tail = _LONGEST_SPAN // 2
        drawn.append(Text.assemble(opening, _folded(span.text, head, tail), closing, style=style))
    return drawn


def changes_view(changes: Sequence[Change]) -> Iterator[RenderableType]:
    """A line for each JSON value that differs."""
    for change in changes[:_MOST_CHANGES]:
        yield Item(Text.assemble((one_line(change.path), "cyan"), ": ", words_view(_value_spans(change))))
    yield from left_out(len(changes) - _MOST_CHANGES, "change")


def _value_spans(change: Change) -> Sequence[DiffSpan]:
    old, new = _as_text(change.old), _as_text(change.new)
    if isinstance(change.old, str) and isinstance(change.new, str) and len(old) > _CONTEXT:
        return word_diff(old, new)
    return [span for span in (DiffSpan("removed", old), DiffSpan("added", new)) if span.text]


def _as_text(value: Any) -> str:
    return "" if value is UNSET else as_json_text(value)


def _folded(text: str, head: int, tail: int) -> Text:
    """The text with only about `head` characters of its start and `tail` of its end, cut between words."""
    if len(text) <= head + tail + _CONTEXT:
        return Text(safe(text))
    start, end = text[:head], text[len(text) - tail :]
    start, end = start.rpartition(" ")[0] or start, end.partition(" ")[2] or end
    note = f"(… {len(text) - len(start) - len(end):,} characters …)"
    return Text(" ").join(piece for piece in (Text(safe(start)), Text(note, "dim"), Text(safe(end))) if piece)
