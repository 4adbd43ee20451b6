"""What `diff` shows to people."""

from collections.abc import Iterator, Sequence
from decimal import Decimal

from rich.console import RenderableType
from rich.text import Text

from playhead.cli.views.changes import Item, changes_view, left_out, words_view
from playhead.cli.views.comparison import answer_view, fraction, heading, hints_view, no_similarity_view
from playhead.experiments.results import Comparison, Difference, MessageChange
from playhead.text import format_duration, format_money, short_id

_MOST_MESSAGES = 12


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
    yield from hints_view([comparison])
    yield from no_similarity_view(difference.no_similarity_reason)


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
