"""Pair the rows of llm.jsonl, which have no ids, into turns."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from playhead.formats.entries import Entry, Skipped
from playhead.wire.documents import as_text

Kind = Literal["text", "vision"]
Models = dict[Kind, str | None]

_STATUS_LINE = re.compile(r"\A\s*📸\ufe0f? ?识图中[….]*\s*")
_FAILURE_MARK = re.compile(r"\n\[(?:⏹ stopped|⚠\ufe0f? (?:[^\[\]]|\[[^\[\]]*\])*+)\]")
_LONGEST_CALL_S = 120


@dataclass
class GhostPilotTurn:
    """`is_guess` says that another question was open, and that the answer does not show which it belongs to."""

    kind: Kind
    question: Entry
    screenshot: Entry | None = None
    answer: Entry | None = None
    is_guess: bool = False
    follows_failure: bool = False

    def spoken(self, content: str) -> str:
        """The model's words. The app logs its window, with its status line and what a failed call left there."""
        if self.kind == "vision":
            return _STATUS_LINE.sub("", content)
        return _FAILURE_MARK.split(content)[-1] if self.follows_failure else content


def word(row: Entry, key: str) -> str:
    return as_text(row.at(key).data).strip().lower()


def turns(rows: Iterator[Entry], models: Models) -> Iterator[GhostPilotTurn | Skipped]:
    """The app runs one call of each kind at a time, so a question ends the wait of the last one of its kind."""
    waiting: dict[Kind, GhostPilotTurn] = {}
    # A screenshot goes to the next vision question, unless a waiting one has none of its own and is answered first.
    spare: Entry | None = None
    borrowed = False
    for row in rows:
        role = word(row, "role")
        if role == "user":
            kind: Kind = "vision" if word(row, "kind") == "vision" else "text"
            if dropped := waiting.pop(kind, None):
                yield dropped
            waiting[kind] = GhostPilotTurn(kind, row, follows_failure=dropped is not None)
            if kind == "vision":
                waiting[kind].screenshot, spare = spare, None
                borrowed = dropped is not None and dropped.screenshot is None
        elif role == "screenshot":
            if borrowed and "vision" in waiting:
                waiting["vision"].screenshot = None
            spare = row
        elif role == "assistant" and (turn := _answered(row, waiting, models)):
            del waiting[turn.kind]
            turn.answer = row
            if turn.kind == "vision" and turn.screenshot is None:
                turn.screenshot, spare = spare, None
            yield turn
        elif role == "assistant":
            yield Skipped(row.file, row.line, "this answer has no question")
        else:
            yield Skipped(row.file, row.line, "its role is not user, screenshot or assistant")
    yield from waiting.values()


def _answered(answer: Entry, waiting: dict[Kind, GhostPilotTurn], models: Models) -> GhostPilotTurn | None:
    if _STATUS_LINE.match(as_text(answer.at("content").data)):
        return waiting.get("vision")
    if len(waiting) < 2:
        return next(iter(waiting.values()), None)
    model = answer.at("model").data
    if not (model or answer.at("tokens_in").data) or models["text"] != model == models["vision"]:
        return waiting["vision"]
    # Some versions answer screenshots with the text model too.
    is_stale = _seconds(waiting["vision"].question) - _seconds(waiting["text"].question) > _LONGEST_CALL_S
    turn = waiting["vision" if is_stale else "text"]
    turn.is_guess = True
    return turn


def _seconds(row: Entry) -> float:
    time = row.at("t").data
    return time if isinstance(time, int | float) else 0
