"""GhostPilot's recordings. The calls are in llm.jsonl; meta.json and the screenshots lie beside it."""

import base64
import logging
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import PureWindowsPath
from typing import Any, Literal

from msgspec.structs import replace

from playhead.conversation import Answer, Conversation, Media, Message, Text
from playhead.errors import PromptError, RecordNotFound
from playhead.exchange import Exchange, Labels, PromptUse, stable_id
from playhead.files import read_text
from playhead.formats.entries import Entry, FoundCall, RepeatCounter, Skipped, Unreadable, convert_entry
from playhead.formats.fields import note_cost, read_count, read_label, read_microseconds, read_text_field
from playhead.formats.inputs.files import InputFile
from playhead.formats.readers.reader import Context
from playhead.formats.rebuild import rebuild_exchange
from playhead.prompts.archive import Archive
from playhead.prompts.registry import is_name
from playhead.prompts.template import parse_template
from playhead.record import Usage
from playhead.wire import provenance
from playhead.wire.apis.base import GAP, SYSTEM_ROLES
from playhead.wire.json_values import as_object, as_text, parse_object
from playhead.wire.provenance import SYSTEM_PROMPT, lacks

log = logging.getLogger(__name__)


_TYPES = {".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".png": "image/png", ".webp": "image/webp"}
_PNG = b"\x89PNG"

Kind = Literal["text", "vision"]
Models = dict[Kind, str | None]
_STATUS_LINE = re.compile(r"\A\s*📸\ufe0f? ?识图中[….]*\s*")
_FAILURE_MARK = re.compile(r"\n\[(?:⏹ stopped|⚠\ufe0f? (?:[^\[\]]|\[[^\[\]]*\])*+)\]")
_LONGEST_CALL_S = 120

NAME = "ghostpilot"
_NEVER_KEPT = ("the retrieved context", "the earlier turns", "the parameters")
_GUESSED = "A text and a vision question were both open, and the recording does not say which this answer belongs to."


@dataclass
class GhostPilotTurn:
    """A question and its answer. `is_guess` is true if the answer could also belong to another open question."""

    kind: Kind
    question: Entry
    screenshot: Entry | None = None
    answer: Entry | None = None
    is_guess: bool = False
    follows_failure: bool = False

    def extract_answer(self, content: str) -> str:
        """Return the model's words. The app also logs its status line, and what a failed call left behind."""
        if self.kind == "vision":
            return _STATUS_LINE.sub("", content)
        return _FAILURE_MARK.split(content)[-1] if self.follows_failure else content


def recognises(data: Any) -> bool:
    row = as_object(data)
    return _holds_no_call(row) or ("t" in row and "role" in row and ("content" in row or "path" in row))


def is_companion(file: InputFile) -> bool:
    """Whether a file is a screenshot or an empty transcript. These cannot be recognised by their content."""
    path = PureWindowsPath(file.name)
    if path.name.endswith("transcript.jsonl"):
        return file.size == 0
    return path.parent.name.endswith("screenshots") and path.stem.isdecimal() and path.suffix.lower() in _TYPES


def read(entries: Iterator[Entry], file: InputFile, context: Context) -> Iterator[FoundCall | Skipped]:
    recording = _GhostPilotRecording(file, context)
    rows = (entry for entry in entries if not _holds_no_call(as_object(entry.data)))
    for turn in _pair_turns(rows, recording.models):
        if isinstance(turn, Skipped):
            yield turn
        elif turn.answer is None:
            yield Skipped(turn.question.file, turn.question.line, "this question has no answer")
        else:
            images: tuple[Media, ...] = ()
            if row := turn.screenshot:
                try:
                    images = (_read_image(row, file),)
                except Unreadable as error:
                    yield Skipped(row.file, row.line, f"the turn comes in without this screenshot: {error}")
            yield convert_entry(turn.question, partial(recording.rebuild, turn, turn.answer, images))


def _read_image(row: Entry, file: InputFile) -> Media:
    """Read a screenshot, but only from inside the recording: the files beside it hold keys and speech."""
    # This flavour takes either slash, and knows drives.
    path = PureWindowsPath(as_text(row.at("path").data).strip())
    if path.anchor or ".." in path.parts:
        raise Unreadable("its path leaves the recording")
    if (media_type := _TYPES.get(path.suffix.lower())) is None:
        raise Unreadable("its path names no image")
    data = file.beside(path.as_posix()).read()
    if not data:
        raise Unreadable("its file is empty")
    # The app names every screenshot .jpg, whatever it holds.
    media_type = "image/png" if data.startswith(_PNG) else media_type
    return Media(kind="image", media_type=media_type, data=base64.b64encode(data).decode())


def _read_word(row: Entry, key: str) -> str:
    return as_text(row.at(key).data).strip().lower()


def _pair_turns(rows: Iterator[Entry], models: Models) -> Iterator[GhostPilotTurn | Skipped]:
    """Pair questions with answers. The app runs one call of each kind at a time, so a new question ends the last."""
    waiting: dict[Kind, GhostPilotTurn] = {}
    # A screenshot goes to the next vision question, unless a waiting one has none of its own and is answered first.
    spare: Entry | None = None
    borrowed = False
    for row in rows:
        role = _read_word(row, "role")
        if role == "user":
            kind: Kind = "vision" if _read_word(row, "kind") == "vision" else "text"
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
        elif role == "assistant" and (turn := _find_answered(row, waiting, models)):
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


def _find_answered(answer: Entry, waiting: dict[Kind, GhostPilotTurn], models: Models) -> GhostPilotTurn | None:
    if _STATUS_LINE.match(as_text(answer.at("content").data)):
        return waiting.get("vision")
    if len(waiting) < 2:
        return next(iter(waiting.values()), None)
    model = answer.at("model").data
    if not (model or answer.at("tokens_in").data) or models["text"] != model == models["vision"]:
        return waiting["vision"]
    # Some versions answer screenshots with the text model too.
    is_stale = _read_seconds(waiting["vision"].question) - _read_seconds(waiting["text"].question) > _LONGEST_CALL_S
    turn = waiting["vision" if is_stale else "text"]
    turn.is_guess = True
    return turn


def _read_seconds(row: Entry) -> float:
    time = row.at("t").data
    return time if isinstance(time, int | float) else 0


def _holds_no_call(row: dict[str, Any]) -> bool:
    """Whether this is speech from transcript.jsonl, or meta.json."""
    is_meta = "started_at" in row and row.keys() <= {"started_at", "ended_at", "duration_sec", "config"}
    return is_meta or row.keys() >= {"started_at", "duration_sec", "config"} or row.keys() == {"t", "type", "text"}


def _read_models(file: InputFile) -> Models:
    """Read the models from meta.json, if a crash has not lost it. Other settings may hold keys, and are never read."""
    try:
        config = as_object(as_object(parse_object(file.beside("meta.json").read())).get("config"))
    except Unreadable:
        config = {}
    return {"text": read_label(config.get("TEXT_MODEL")), "vision": read_label(config.get("VISION_MODEL"))}


class _GhostPilotRecording:
    """What the turns of one llm.jsonl share."""

    def __init__(self, file: InputFile, context: Context) -> None:
        self._file, self._store, self._settings, self._folder = file, context.store, context.settings, context.prompts
        # A prompt's name comes from the recording, so it is only compared with these names, and never made a path.
        self._prompt_files = (
            {path.name.lower(): path for path in sorted(self._folder.iterdir())} if self._folder else {}
        )
        self._find_prompt = cache(self._load_prompt)
        self._repeats, self._has_warned = RepeatCounter(), False
        self.models = _read_models(file)

    def rebuild(self, turn: GhostPilotTurn, reply: Entry, images: tuple[Media, ...], row: Entry) -> Exchange:
        question, content = read_text_field(row, "content"), read_text_field(reply, "content")
        asked, answered = read_microseconds(row.at("t").data), read_microseconds(reply.at("t").data)
        scenario, spoken = read_label(_read_word(row, "q_type")), turn.extract_answer(content)
        prompt, prompt_text = self._find_prompt(scenario or "")
        system = (Message("system", (Text(prompt_text),)),) if prompt_text else ()
        words = (Text(question),) if question or not images else ()
        # The app writes 0 for a count that it was not told.
        tokens_in, tokens_out = (read_count(reply, key) or None for key in ("tokens_in", "tokens_out"))
        missing = {
            provenance.SYSTEM_PROMPT: not system,
            "the screenshot": turn.kind == "vision" and not images,
            "the time of the call": not (asked or answered),
        }
        exchange = rebuild_exchange(
            id=self._repeats.make_unique(stable_id(NAME, asked, question, content)),
            format=NAME,
            settings=self._settings,
            started_us=asked or answered or self._file.modified_us,
            latency_us=answered - asked if asked and answered and answered >= asked else None,
            conversation=Conversation(
                model=read_label(reply.at("model").data) or self.models[turn.kind],
                messages=(*system, Message("user", (*words, *images))),
            ),
            answer=Answer(
                parts=(Text(spoken),) if spoken else (), usage=Usage(input_tokens=tokens_in, output_tokens=tokens_out)
            ),
            labels=Labels(scenario=scenario, session=read_label(self._file.folder_name)),
            prompt=prompt,
            lacks=(*[what for what, is_missing in missing.items() if is_missing], *_NEVER_KEPT),
        )
        if system and not self._has_warned:
            self._warn_of_late_prompt(exchange)
        notes = (*note_cost("GhostPilot", reply.at("cost_usd").data), *([_GUESSED] if turn.is_guess else []))
        return replace(exchange, notes=(*exchange.notes, *notes))

    def _load_prompt(self, name: str) -> tuple[PromptUse | None, str]:
        """Return a system prompt's name and version, and its text, as far as each is known."""
        if not is_name(name):
            return None, ""
        named, path = PromptUse(name=name, version="", template_hash=""), self._prompt_files.get(f"{name.lower()}.md")
        text = read_text(path).strip() if path and os.path.isfile(path) else ""  # noqa: PTH113 (never raises)
        if not text:
            if self._folder:
                log.warning("%s has no text in %s.md, so those turns lack their system prompt.", self._folder, name)
            return named, ""
        with suppress(PromptError):
            template = parse_template(name, text)
            if all(section.role in SYSTEM_ROLES for section in template.sections):
                rendered = GAP.join(message.text for message in template.render({}))
                Archive(self._settings).add_imported(template, datetime.now(UTC))
                return template.use({}), rendered
        # To the app, braces and lines such as "User:" are plain text.
        return named, text

    def _warn_of_late_prompt(self, exchange: Exchange) -> None:
        """Warn if the call was imported before without the prompt that is now given."""
        with suppress(RecordNotFound):
            kept = self._store.exchange(exchange.id)
            if kept.prompt != exchange.prompt or lacks(kept.source, SYSTEM_PROMPT):
                self._has_warned = True
                log.warning(
                    "%s was imported before without these prompts, and records never change. To replay it with one, "
                    "run `playhead impact %s --prompt-file FILE`. To have them in the records, import it in a new "
                    "project.",
                    kept.labels.session,
                    shlex.quote(f"session:{kept.labels.session}"),
                )
