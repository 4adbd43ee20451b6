"""Differences between records, as `diff` and `replay` show them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal

from msgspec import UNSET
from rich.console import RenderableType
from rich.text import Text

from playhead.cli.views.conversation import Indented, as_json_text
from playhead.experiments.results import Change, Comparison, Difference, DiffSpan, MessageChange
from playhead.experiments.text_diff import shares_little, word_diff
from playhead.text import UNKNOWN, counted, format_duration, format_money, one_line, safe, short_id

_MARKS = {"same": ("", "", ""), "removed": ("[-", "-]", "red"), "added": ("{+", "+}", "green")}
_CONTEXT = 60
"""The characters kept on each side of a change."""
_LONGEST_SPAN = 800
_LONGEST_DIFF = 4000
_MOST_CHANGES = 30
_MOST_HINTS = 10
_MOST_MESSAGES = 12


class Item(Indented):
    """Styled text under a heading. Where it wraps, it lines up after its `bullet`."""

    def __init__(self, text: Text, bullet: str = "  ") -> None:
        super().__init__(text, depth=0, margin=" " * len(bullet), bullet=Text(bullet))


def heading(title: str) -> Text:
    return Text(f"\n{title.strip()}", "bold")


def fraction(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.2f}"


def left_out(count: int, noun: str) -> Iterator[RenderableType]:
    """Say how many items did not fit, if any."""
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
        drawn.append(Text.assemble(opening, _fold(span.text, head, tail), closing, style=style))
    return drawn


def changes_view(changes: Sequence[Change]) -> Iterator[RenderableType]:
    """A line for each JSON value that differs."""
    for change in changes[:_MOST_CHANGES]:
        yield Item(Text.assemble((one_line(change.path), "cyan"), ": ", words_view(_value_spans(change))))
    yield from left_out(len(changes) - _MOST_CHANGES, "change")


def _value_spans(change: Change) -> Sequence[DiffSpan]:
    old, new = ("" if value is UNSET else as_json_text(value) for value in (change.old, change.new))
    if isinstance(change.old, str) and isinstance(change.new, str) and len(old) > _CONTEXT:
        return word_diff(old, new)
    return [span for span in (DiffSpan("removed", old), DiffSpan("added", new)) if span.text]


def _fold(text: str, head: int, tail: int) -> Text:
    """The text with only about `head` characters of its start and `tail` of its end, cut between words."""
    if len(text) <= head + tail + _CONTEXT:
        return Text(safe(text))
    start, end = text[:head], text[len(text) - tail :]
    start, end = start.rpartition(" ")[0] or start, end.partition(" ")[2] or end
    note = f"(… {len(text) - len(start) - len(end):,} characters …)"
    return Text(" ").join(piece for piece in (Text(safe(start)), Text(note, "dim"), Text(safe(end))) if piece)


def answer_view(which: str, words: Sequence[DiffSpan], tool_calls: Sequence[Change]) -> Iterator[RenderableType]:
    if any(span.kind != "same" for span in words):
        yield heading(f"Answer {which}")
        yield Item(words_view(words))
    if tool_calls:
        yield heading(f"Tool calls {which}")
        yield from changes_view(tool_calls)


def hints_view(comparisons: Sequence[Comparison], no_similarity_reason: str | None) -> Iterator[RenderableType]:
    counts = Counter(hint for comparison in comparisons for hint in comparison.hints)
    if counts:
        yield heading("Hints")
    for hint, count in counts.most_common(_MOST_HINTS):
        share = f" ({count} of {len(comparisons)})" if count < len(comparisons) else ""
        yield Item(Text.assemble(one_line(hint), (share, "dim")), "- ")
    yield from left_out(len(counts) - _MOST_HINTS, "hint")
    if no_similarity_reason:
        yield Text(f"\nNo similarity score. {one_line(no_similarity_reason)}", "dim")


def difference_view(difference: Difference) -> Iterator[RenderableType]:
    """A headline, then what changed in the recipe, in the messages and in the answer."""
    comparison = difference.comparison
    yield Text(_difference_headline(difference), "bold")
    if measures := _measures(comparison, difference.costs_usd):
        yield Text(measures, "dim")
    if difference.recipe:
        yield heading("Recipe")
        yield from changes_view(difference.recipe)
    if difference.template:
        yield heading("Template")
        yield Item(words_view(difference.template))
    for message in difference.messages[:_MOST_MESSAGES]:
        yield heading(_message_title(message))
        yield Item(words_view(message.words))
    yield from left_out(len(difference.messages) - _MOST_MESSAGES, "message")
    yield from answer_view("", difference.answer, difference.tool_calls)
    yield from hints_view([comparison], difference.no_similarity_reason)


def _difference_headline(difference: Difference) -> str:
    differs = {
        "recipe": bool(difference.recipe),
        "messages": bool(difference.messages),
        "answer": difference.comparison.content_exact_match is False,
        "tool calls": bool(difference.tool_calls),
    }
    pair = f"{short_id(difference.a)} and {short_id(difference.b)}"
    if parts := [part for part, changed in differs.items() if changed]:
        return f"{pair} differ in: {', '.join(parts)}."
    if difference.comparison.content_exact_match is None:
        return f"{pair} have the same recipe and messages, and no answer text to compare."
    return f"{pair} have the same recipe, messages and answer."


def _measures(comparison: Comparison, costs: Sequence[Decimal | None]) -> str:
    similarity, length = comparison.semantic_similarity_score, comparison.content_length_delta
    latency, cost = comparison.latency_delta_ms, comparison.cost_delta_usd
    scores = comparison.original_reliability_score, comparison.replayed_reliability_score
    measures = [
        similarity is not None and f"similarity {similarity:.2f}",
        length and f"length {length:+,}",
        latency and abs(latency) >= 1 and f"{format_duration(abs(latency))} {'slower' if latency > 0 else 'faster'}",
        cost and f"{format_money(abs(cost))} {'dearer' if cost > 0 else 'cheaper'}",
        any(costs) and f"cost {' → '.join(map(format_money, costs))}",
        scores[0] != scores[1] and f"score {' → '.join(map(fraction, scores))}",
    ]
    return ", ".join(measure for measure in measures if measure)


def _message_title(message: MessageChange) -> str:
    if message.new_index is None:
        return f"Message {(message.old_index or 0) + 1} ({message.role}), removed"
    return f"Message {message.new_index + 1} ({message.role}){', added' if message.old_index is None else ''}"
