"""What the views of `replay` and `diff` share."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from playhead.cli.views.changes import Item, changes_view, left_out, words_view
from playhead.experiments.results import Change, Comparison, DiffSpan
from playhead.text import UNKNOWN, one_line

_MOST_HINTS = 10


def fraction(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.2f}"


def answer_view(which: str, words: Sequence[DiffSpan], tool_calls: Sequence[Change]) -> Iterator[RenderableType]:
    if any(span.kind != "same" for span in words):
        yield heading(f"Answer {which}")
        yield Item(words_view(words))
    if tool_calls:
        yield heading(f"Tool calls {which}")
        yield from changes_view(tool_calls)


def hints_view(comparisons: Sequence[Comparison]) -> Iterator[RenderableType]:
    counts = Counter(hint for comparison in comparisons for hint in comparison.hints)
    if counts:
        yield heading("Hints")
    for hint, count in counts.most_common(_MOST_HINTS):
        share = f" ({count} of {len(comparisons)})" if count < len(comparisons) else ""
        yield Item(Text.assemble(one_line(hint), (share, "dim")), "- ")
    yield from left_out(len(counts) - _MOST_HINTS, "hint")


def no_similarity_view(reason: str | None) -> Iterator[RenderableType]:
    if reason:
        yield Text(f"\nNo similarity score. {one_line(reason)}", "dim")


def heading(title: str) -> Text:
    return Text(f"\n{title.strip()}", "bold")
