"""GhostPilot's recordings. The calls are in llm.jsonl; meta.json and the screenshots lie beside it."""

from collections.abc import Iterator
from functools import partial
from itertools import filterfalse
from typing import Any

from msgspec.structs import replace

from playhead.conversation import Answer, Conversation, Media, Message, Text
from playhead.exchange import Exchange, Labels, stable_id
from playhead.formats.entries import Entry, FoundCall, RepeatCounter, Skipped, Unreadable, attempt
from playhead.formats.ghostpilot.late_prompts import LatePrompts
from playhead.formats.ghostpilot.prompts import SystemPrompts
from playhead.formats.ghostpilot.screenshots import image
from playhead.formats.ghostpilot.turns import GhostPilotTurn, Models, turns, word
from playhead.formats.inputs.files import InputFile
from playhead.formats.readers.reader import Context
from playhead.formats.rebuild import rebuilt
from playhead.formats.reported import cost_note, count, label, text
from playhead.formats.times import microseconds
from playhead.record import Usage
from playhead.wire import provenance
from playhead.wire.documents import as_object, parse_object

NAME = "ghostpilot"

_NEVER_KEPT = ("the retrieved context", "the earlier turns", "the parameters")
_GUESSED = "A text and a vision question were both open, and the recording does not say which this answer belongs to."


def recognises(data: Any) -> bool:
    row = as_object(data)
    return _holds_no_call(row) or ("t" in row and "role" in row and ("content" in row or "path" in row))


def read(entries: Iterator[Entry], file: InputFile, context: Context) -> Iterator[FoundCall | Skipped]:
    recording = _GhostPilotRecording(file, context)
    for turn in turns(filterfalse(lambda entry: _holds_no_call(as_object(entry.data)), entries), recording.models):
        if isinstance(turn, Skipped):
            yield turn
        elif turn.answer is None:
            yield Skipped(turn.question.file, turn.question.line, "this question has no answer")
        else:
            images: tuple[Media, ...] = ()
            if row := turn.screenshot:
                try:
                    images = (image(row, file),)
                except Unreadable as error:
                    yield Skipped(row.file, row.line, f"the turn comes in without this screenshot: {error}")
            yield attempt(turn.question, partial(recording.exchange, turn, turn.answer, images))


def _holds_no_call(row: dict[str, Any]) -> bool:
    """Whether this is speech from transcript.jsonl, or meta.json."""
    is_meta = "started_at" in row and row.keys() <= {"started_at", "ended_at", "duration_sec", "config"}
    return is_meta or row.keys() >= {"started_at", "duration_sec", "config"} or row.keys() == {"t", "type", "text"}


def _models(file: InputFile) -> Models:
    """The rest of the settings may hold keys, and is never read. A crash leaves no meta.json."""
    try:
        config = as_object(as_object(parse_object(file.beside("meta.json").read())).get("config"))
    except Unreadable:
        config = {}
    return {"text": label(config.get("TEXT_MODEL")), "vision": label(config.get("VISION_MODEL"))}


class _GhostPilotRecording:
    """What the turns of one llm.jsonl share."""

    def __init__(self, file: InputFile, context: Context) -> None:
        self._file, self._settings = file, context.settings
        self._prompts = SystemPrompts(context.prompts, context.settings)
        self._repeats, self._late_prompts = RepeatCounter(), LatePrompts(context.store)
        self.models = _models(file)

    def exchange(self, turn: GhostPilotTurn, reply: Entry, images: tuple[Media, ...], row: Entry) -> Exchange:
        question, content = text(row, "content"), text(reply, "content")
        asked, answered = microseconds(row.at("t").data), microseconds(reply.at("t").data)
        scenario, spoken = label(word(row, "q_type")), turn.spoken(content)
        prompt = self._prompts.get(scenario or "")
        system = (Message("system", (Text(prompt.text),)),) if prompt.text else ()
        words = (Text(question),) if question or not images else ()
        # The app writes 0 for a count that it was not told.
        tokens_in, tokens_out = (count(reply, key) or None for key in ("tokens_in", "tokens_out"))
        missing = {
            provenance.SYSTEM_PROMPT: not system,
            "the screenshot": turn.kind == "vision" and not images,
            "the time of the call": not (asked or answered),
        }
        exchange = rebuilt(
            id=self._repeats.own_id(stable_id(NAME, asked, question, content)),
            format=NAME,
            settings=self._settings,
            started_us=asked or answered or self._file.modified_us,
            latency_us=answered - asked if asked and answered and answered >= asked else None,
            conversation=Conversation(
                model=label(reply.at("model").data) or self.models[turn.kind],
                messages=(*system, Message("user", (*words, *images))),
            ),
            answer=Answer(
                parts=(Text(spoken),) if spoken else (), usage=Usage(input_tokens=tokens_in, output_tokens=tokens_out)
            ),
            labels=Labels(scenario=scenario, session=label(self._file.folder_name)),
            prompt=prompt.use,
            lacks=(*[what for what, is_missing in missing.items() if is_missing], *_NEVER_KEPT),
        )
        if system:
            self._late_prompts.check(exchange)
        notes = (*cost_note("GhostPilot", reply.at("cost_usd").data), *([_GUESSED] if turn.is_guess else []))
        return replace(exchange, notes=(*exchange.notes, *notes))
