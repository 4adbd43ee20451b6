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
from functools import partial
from itertools import filterfalse
from pathlib import Path, PureWindowsPath
from typing import Any, Literal, NamedTuple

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
from playhead.settings import Settings
from playhead.store.store import Store
from playhead.wire import provenance
from playhead.wire.apis.base import GAP, SYSTEM_ROLES
from playhead.wire.json_values import as_object, as_text, parse_object
from playhead.wire.provenance import SYSTEM_PROMPT, lacks

log = logging.getLogger(__name__)


class LatePrompts:
    """Warns, once for a recording, if it was imported before without the prompts that are now given."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._told = False

    def check(self, again: Exchange) -> None:
        if self._told:
            return
        try:
            kept = self._store.exchange(again.id)
        except RecordNotFound:
            return
        if kept.prompt != again.prompt or lacks(kept.source, SYSTEM_PROMPT):
            self._told = True
            log.warning(
                "%s was imported before without these prompts, and records never change. To replay it with one, run "
                "`playhead impact %s --prompt-file FILE`. To have them in the records, import it in a new project.",
                kept.labels.session,
                shlex.quote(f"session:{kept.labels.session}"),
            )


class SystemPrompt(NamedTuple):
    """What is known of a turn's prompt: nothing, its name, or its text too."""

    use: PromptUse | None = None
    text: str | None = None


class SystemPrompts:
    """Reads each file once. A name comes from the recording, so it is only ever compared with the folder's own."""

    def __init__(self, folder: Path | None, settings: Settings) -> None:
        self._folder, self._settings = folder, settings
        self._files = {path.name.lower(): path for path in sorted(folder.iterdir())} if folder else {}
        self._known: dict[str, SystemPrompt] = {}

    def get(self, name: str) -> SystemPrompt:
        if name not in self._known:
            self._known[name] = self._load(name) if is_name(name) else SystemPrompt()
        return self._known[name]

    def _load(self, name: str) -> SystemPrompt:
        named, text = PromptUse(name=name, version="", template_hash=""), self._text(name)
        if not text:
            if self._folder:
                log.warning("%s has no text in %s.md, so those turns lack their system prompt.", self._folder, name)
            return SystemPrompt(named)
        with suppress(PromptError):
            template = parse_template(name, text)
            if all(section.role in SYSTEM_ROLES for section in template.sections):
                rendered = GAP.join(message.text for message in template.render({}))
                Archive(self._settings).add_imported(template, datetime.now(UTC))
                return SystemPrompt(template.use({}), rendered)
        # To the app, braces and lines such as "User:" are plain text.
        return SystemPrompt(named, text)

    def _text(self, name: str) -> str:
        path = self._files.get(f"{name.lower()}.md")
        if path is None or not os.path.isfile(path):  # noqa: PTH113 (never raises)
            return ""
        return read_text(path).strip()


_TYPES = {".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".png": "image/png", ".webp": "image/webp"}
_PNG = b"\x89PNG"


def is_companion(file: InputFile) -> bool:
    """Whether a file is a screenshot or an empty transcript: parts of a recording that no content gives away."""
    path = PureWindowsPath(file.name)
    if path.name.endswith("transcript.jsonl"):
        return file.size == 0
    return path.parent.name.endswith("screenshots") and path.stem.isdecimal() and path.suffix.lower() in _TYPES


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


NAME = "ghostpilot"

_NEVER_KEPT = ("the retrieved context", "the earlier turns", "the parameters")
_GUESSED = "A text and a vision question were both open, and the recording does not say which this answer belongs to."


def recognises(data: Any) -> bool:
    row = as_object(data)
    return _holds_no_call(row) or ("t" in row and "role" in row and ("content" in row or "path" in row))


def read(entries: Iterator[Entry], file: InputFile, context: Context) -> Iterator[FoundCall | Skipped]:
    recording = _GhostPilotRecording(file, context)
    for turn in _pair_turns(
        filterfalse(lambda entry: _holds_no_call(as_object(entry.data)), entries), recording.models
    ):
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
            yield convert_entry(turn.question, partial(recording.exchange, turn, turn.answer, images))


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
        self._file, self._settings = file, context.settings
        self._prompts = SystemPrompts(context.prompts, context.settings)
        self._repeats, self._late_prompts = RepeatCounter(), LatePrompts(context.store)
        self.models = _read_models(file)

    def exchange(self, turn: GhostPilotTurn, reply: Entry, images: tuple[Media, ...], row: Entry) -> Exchange:
        question, content = read_text_field(row, "content"), read_text_field(reply, "content")
        asked, answered = read_microseconds(row.at("t").data), read_microseconds(reply.at("t").data)
        scenario, spoken = read_label(_read_word(row, "q_type")), turn.spoken(content)
        prompt = self._prompts.get(scenario or "")
        system = (Message("system", (Text(prompt.text),)),) if prompt.text else ()
        words = (Text(question),) if question or not images else ()
        # The app writes 0 for a count that it was not told.
        tokens_in, tokens_out = (read_count(reply, key) or None for key in ("tokens_in", "tokens_out"))
        missing = {
            provenance.SYSTEM_PROMPT: not system,
            "the screenshot": turn.kind == "vision" and not images,
            "the time of the call": not (asked or answered),
        }
        exchange = rebuild_exchange(
            id=self._repeats.own_id(stable_id(NAME, asked, question, content)),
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
            prompt=prompt.use,
            lacks=(*[what for what, is_missing in missing.items() if is_missing], *_NEVER_KEPT),
        )
        if system:
            self._late_prompts.check(exchange)
        notes = (*note_cost("GhostPilot", reply.at("cost_usd").data), *([_GUESSED] if turn.is_guess else []))
        return replace(exchange, notes=(*exchange.notes, *notes))
