"""What `replay` shows to people."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from playhead.cli.views.diff import answer_view, fraction, hints_view, left_out
from playhead.cli.views.tables import FigureTable, line_table
from playhead.evaluators.definition import is_unmeasured
from playhead.experiments.comparison import ComparedRecord
from playhead.experiments.results import Replay, ReplayResult
from playhead.experiments.text_diff import json_changes, word_diff
from playhead.fixtures.sharing.replay import SharedReplayResult
from playhead.record import Record, Score
from playhead.store.store import Store
from playhead.text import UNKNOWN, clipped, counted, format_duration, format_money, one_line, safe, short_id
from playhead.wire.failures import describe_failure

_MOST_ROWS = 20
_LONGEST_CODE = 32


def replay_view(result: ReplayResult, store: Store) -> Iterator[RenderableType]:
    """Show a headline, a row for each replay, the diff of the most different one, and the hints."""
    summary, original = result.summary, ComparedRecord.load(store, result.original)
    yield Text(_replay_headline(result, has_answer=original.has_answer), "bold")
    if stored := summary.replays - summary.sent:
        yield Text(f"{counted(stored, 'replay')} stored under this key, and {summary.sent} sent now.", "dim")
    if summary.calls > summary.sent:
        total = "" if summary.total_cost_usd is None else f", for {format_money(summary.total_cost_usd)}"
        yield Text(f"{counted(summary.calls, 'call')} in all{total}.", "dim")
    if summary.stopped:
        yield Text(f"Stopped early. {one_line(summary.stopped)}", "yellow")

    by_interest = sorted(result.replays, key=_rank_by_interest, reverse=True)
    shown = {replay.id for replay in by_interest[:_MOST_ROWS]}
    rows = [
        _row(store.get(replay.id), replay, replay.comparison.replayed_reliability_score, replay.scores)
        for replay in result.replays
        if replay.id in shown
    ]
    yield Text()
    original_score = by_interest[0].comparison.original_reliability_score
    table = [_row(original.record, None, original_score, result.original_scores), *rows]
    titles = [title for title in table[0] if any(row[title].plain != UNKNOWN for row in table)]
    yield line_table(titles, [[row[title] for title in titles] for row in table])
    yield from left_out(summary.replays - len(rows), "replay")

    furthest = ComparedRecord.load(store, by_interest[0].id)
    if furthest.text is not None:
        yield from answer_view(
            f"{short_id(result.original)} → {short_id(furthest.record.id)}",
            word_diff(original.text or "", furthest.text),
            json_changes(original.tool_calls, furthest.tool_calls),
        )
    yield from hints_view([replay.comparison for replay in result.replays], summary.no_similarity_reason)


def _replay_headline(result: ReplayResult, *, has_answer: bool) -> str:
    nothing_to_compare = "Its answer has no text to compare." if has_answer else "The original's answer was not kept."
    summary, original = result.summary, short_id(result.original)
    if summary.replays == 1:
        comparison = result.replays[0].comparison
        if summary.errors:
            return f"The replay of {original} failed."
        if comparison.content_exact_match is None:
            return f"The replay of {original} succeeded. {nothing_to_compare}"
        answer = "the same answer" if comparison.same_answer else "a different answer"
        flag = ", flagged as degraded" if summary.degraded else ", which does not pass" if summary.failed else ""
        return f"The replay of {original} gave {answer}{flag}."
    is_unchecked = any(is_unmeasured(replay.scores) for replay in result.replays)
    facts = [
        f"{summary.exact_matches:,} the same as the original" if has_answer else "no recorded answer to compare",
        summary.distinct_answers > 1 and f"{summary.distinct_answers:,} distinct answers",
        summary.errors and f"{summary.errors:,} failed",
        summary.failed > summary.errors and f"{summary.passed:,} {'well formed' if is_unchecked else 'passed'}",
        (unscored := summary.replays - summary.passed - summary.failed) and f"{unscored:,} with no score",
        summary.degraded and f"{summary.degraded:,} degraded",
        summary.mean_similarity is not None and f"mean similarity {summary.mean_similarity:.2f}",
        summary.cost_usd is not None and format_money(summary.cost_usd),
    ]
    return f"{summary.replays:,} replays of {original}: {', '.join(fact for fact in facts if fact)}."


def _rank_by_interest(replay: Replay) -> tuple[bool, bool, float, int]:
    """Return a sort key that is larger for a replay that is more worth a look."""
    comparison = replay.comparison
    similarity = comparison.semantic_similarity_score
    unlikeness = 0 if similarity is None else 1 - similarity
    other_tools = comparison.same_tool_calls is False
    bad = comparison.flagged_as_degraded or replay.passed is False
    return bad, other_tools, unlikeness, comparison.levenshtein_distance or 0


def _row(record: Record, replay: Replay | None, score: float | None, scores: Sequence[Score]) -> dict[str, Text]:
    """Make the cells of a replay, or of the original record if `replay` is None."""
    comparison = replay.comparison if replay else None
    similarity = comparison.semantic_similarity_score if comparison else None
    length = comparison.content_length_delta if comparison else None
    answer = record.preview.answer if record.outcome == "ok" else describe_failure(record)
    return {
        "ID": Text(short_id(record.id), "cyan"),
        "RESULT": _result(record, replay) if replay else Text("original", "dim"),
        "SCORE": Text(fraction(None if is_unmeasured(scores) else score)),
        "SIMILARITY": Text(fraction(similarity)),
        "LENGTH": Text(UNKNOWN if length is None else f"{length:+,}"),
        "TOOK": Text(format_duration(record.timing.latency_ms)),
        "COST": Text(format_money(record.cost.usd)),
        "ANSWER": Text(one_line(answer) or UNKNOWN),
    }


def _result(record: Record, replay: Replay) -> Text:
    comparison = replay.comparison
    if record.outcome != "ok":
        return Text("failed", "red")
    if comparison.flagged_as_degraded:
        return Text("degraded", "red")
    if replay.passed is False:
        return Text("low score", "red")
    if replay.passed is None:
        return Text("no score", "yellow")
    if comparison.content_exact_match is None:
        return Text("ok", "green")
    return Text("same", "green") if comparison.same_answer else Text("differs", "yellow")


def incident_view(result: SharedReplayResult) -> Iterator[RenderableType]:
    table = FigureTable(["REPLAY", "OUTCOME", "STATUS", "ERROR", "LATENCY"])
    for each in result.replays:
        code = clipped(each.error_code or UNKNOWN, _LONGEST_CODE)
        cells = [short_id(each.id), each.outcome, str(each.status or UNKNOWN), code, format_duration(each.latency_ms)]
        table.add(cells, style="red" if each.reproduced else "")
    yield table
    yield ""
    yield _verdict(result)
    if result.small:
        yield "As this fixture is a rate limit, the request was a small one."
    if result.stopped:
        yield f"Stopped early. {safe(result.stopped)}"


def _verdict(result: SharedReplayResult) -> str:
    tries = counted(len(result.replays), "replay")
    if result.reproduced is None:
        return "This fixture shows no failure to reproduce."
    if result.reproduced:
        return f"The failure reproduced in {sum(each.reproduced for each in result.replays)} of {tries}."
    return f"The failure did not reproduce in {tries}. `playhead run --playback` reproduces it offline."
