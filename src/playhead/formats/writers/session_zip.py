"""One session or thread as a zip: its JSON Lines, its findings, and a transcript for whoever has no Playhead."""

import json
import shutil
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from hashlib import sha256
from itertools import chain
from tempfile import TemporaryFile
from typing import IO

from playhead.conversation import Media, Message, Other, Part, Reasoning, Refusal, Text, ToolCall, ToolResult
from playhead.errors import PlayheadError
from playhead.experiments.findings import encode_finding
from playhead.formats.findings import name_member, pack_findings
from playhead.formats.writers.jsonl import LineWriter
from playhead.formats.writers.writer import Output, with_exchanges
from playhead.record import Record
from playhead.store.derive import complete_record
from playhead.store.jsonl_schema import SESSION_LINES, SESSION_README, SESSION_TRANSCRIPT
from playhead.store.store import Store
from playhead.text import backtick_fence, clipped, code_span, counted, format_duration, format_money, safe
from playhead.threads.thread import load_thread
from playhead.wire.json_values import decode_media
from playhead.wire.parse import ParsedCall
from playhead.wire.provenance import describe_lacks

_SUFFIXES = {"image/png": "png", "image/jpeg": "jpg", "image/jpg": "jpg", "image/gif": "gif", "image/webp": "webp"}
"""The images that are saved. SVG is not among them, because it can hold a script."""

NAME = "zip"
SUFFIX = ".zip"
_TRIALS = "trials.jsonl"
_README = f"""\
This is one session or thread of calls to language models, recorded by Playhead.

{SESSION_TRANSCRIPT}   The conversation, to read in any editor or Markdown viewer.
image-*         The images in it, if there are any.
{SESSION_LINES}   Every call, a line each, with the exact bytes that were sent and received.
finding-*       What `playhead explain` found about these calls, if anything.
{_TRIALS}    The replays that those findings rest on.

To search, replay, fork or explain these calls, run: playhead import THIS.zip
To run the program on them offline: `playhead run --playback THIS.zip -- COMMAND`

Credentials are masked. Everything else that was said is here, so share it with care.
"""


def write(records: Iterator[Record], store: Store, output: Output) -> None:
    if (first := next(records, None)) is None:
        return
    lines, ids = LineWriter(store), set[str]()
    # A zip takes one member at a time, and three grow together.
    with zipfile.ZipFile(output.file, "w") as archive, TemporaryFile() as data, TemporaryFile() as text:

        def member(name: str) -> zipfile.ZipInfo:
            at = first.created_at
            info = zipfile.ZipInfo(
                name, (min(max(at.year, 1980), 2107), at.month, at.day, at.hour, at.minute, at.second)
            )
            info.compress_type, info.external_attr = zipfile.ZIP_DEFLATED, 0o100644 << 16
            return info

        archive.writestr(member(SESSION_README), _README)
        transcript = Transcript(lambda name, image: archive.writestr(member(name), image))
        title = f"Session {code_span(first.session)}" if first.session else "Calls without a session"
        text.write(f"# {title}\n".encode())
        for summary, exchange in with_exchanges(_check_one_group(first, records, store), store, output):
            parsed = complete_record(summary, exchange)
            data.write(lines.write_line(parsed.record, exchange))
            text.write(transcript.write_call(parsed))
            ids.add(summary.id)
        _copy(text, archive, member(SESSION_TRANSCRIPT))
        _copy(data, archive, member(SESSION_LINES))
        findings, trials = pack_findings(store, ids)
        for finding in findings:
            archive.writestr(member(name_member(finding)), encode_finding("explain", finding))
        if trials:
            data.seek(0)
            data.truncate()
            # A trial that is left out is not counted among the calls that were asked for.
            for summary, exchange in with_exchanges(iter(trials), store, Output(output.name, output.file)):
                data.write(lines.write_line(complete_record(summary, exchange).record, exchange))
            _copy(data, archive, member(_TRIALS))


def _check_one_group(first: Record, others: Iterator[Record], store: Store) -> Iterator[Record]:
    list_thread = cache(lambda: {step.record.id for step in load_thread(store, first.id).steps})
    for record in chain([first], others):
        shares_trace = record.trace_id and record.trace_id == first.trace_id
        if record.session != first.session and not shares_trace and record.id not in list_thread():
            names = [repr(clipped(name, 60)) if name else "none" for name in (first.session, record.session)]
            raise PlayheadError(
                f"A zip holds one session, but these calls are of several, such as {names[0]} and {names[1]}."
                " Add session:NAME to the filter (`playhead stats --by session` lists them) or thread:ID,"
                " or export to .jsonl."
            )
        yield record


def _copy(file: IO[bytes], archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    # With the size known, only a member that needs it gets the 64-bit form, which older tools cannot open.
    member.file_size = file.tell()
    file.seek(0)
    with archive.open(member, "w") as target:
        shutil.copyfileobj(file, target)


class Transcript:
    """A session in Markdown. Each call shows only what is new, since agents send their whole history every time."""

    def __init__(self, save_image: Callable[[str, bytes], None]) -> None:
        self._save_image = save_image
        self._images: dict[bytes, str] = {}
        self._shown: set[bytes] = set()
        self._calls = 0

    def write_call(self, parsed: ParsedCall) -> bytes:
        self._calls += 1
        return "".join([f"\n{block}\n" for block in self._write_blocks(parsed)]).encode()

    def _write_blocks(self, parsed: ParsedCall) -> Iterator[str]:
        conversation, answer, record = parsed
        yield f"## Call {self._calls}, {record.created_at:%Y-%m-%d %H:%M:%S} UTC"
        model = record.execution.resolved_model or record.execution.provider
        facts = [code_span(record.id), code_span(model), record.outcome]
        if record.timing.latency_ms is not None:
            facts.append(format_duration(record.timing.latency_ms))
        if record.cost.usd is not None:
            facts.append(format_money(record.cost.usd))
        if record.replay_of:
            facts.append(f"a replay of {code_span(record.replay_of)}")
        yield ", ".join(facts)
        if record.capture != "everything":
            yield "Only this call's metadata was kept."
            return
        if (source := record.source) and source.rebuilt:
            lacks = f" It lacks {code_span(describe_lacks(source))}." if source.lacks else ""
            yield f"This call was rebuilt from {code_span(source.format)}.{lacks}"
        reply = Message("assistant", answer.parts)
        *marks, last = _hash_history([*conversation.messages, reply])
        # The last message is shown even in a retry, to say what was answered.
        repeated = sum(mark in self._shown for mark in marks[:-1])
        self._shown.update(marks, [last])
        if repeated:
            yield f"After {counted(repeated, 'message')} shown above:"
        for message in conversation.messages[repeated:]:
            yield f"### {message.role.capitalize()}"
            yield from self._write_parts(message.parts)
        if answer.parts:
            yield "### Answer"
            yield from self._write_parts(answer.parts)
        if error := ": ".join(filter(None, [record.error_code, record.error_message])):
            yield from ("### Error", _write_code_block(error))
        for vote in record.feedback:
            yield f"### Thumb {vote.value}{f' by {code_span(vote.by)}' if vote.by else ''}"
            if vote.comment:
                yield _write_code_block(vote.comment)

    def _write_parts(self, parts: Iterable[Part]) -> Iterator[str]:
        for part in parts:
            match part:
                case Text(text) if text:
                    yield _write_code_block(text)
                case Reasoning(text) | Refusal(text) if text:
                    yield from (f"{type(part).__name__}:", _write_code_block(text))
                case ToolCall(name=name, arguments=arguments):
                    yield f"Calls {code_span(name)}:"
                    yield _write_code_block(json.dumps(arguments, ensure_ascii=False))
                case ToolResult(name=name, is_error=is_error):
                    yield f"{'Error' if is_error else 'Result'} of {code_span(name) if name else 'a tool'}:"
                    yield from self._write_parts(part.parts)
                case Media():
                    yield self._write_media(part)
                case Other(kind):
                    yield f"Not shown: {code_span(kind)}."

    def _write_media(self, media: Media) -> str:
        suffix = _SUFFIXES.get((media.media_type or "").lower())
        if not (suffix and (image := decode_media(media.data or ""))):
            where = media.name or media.url or media.file_id or media.media_type
            return f"Not shown: {media.kind}{f' {code_span(where[:200])}' if where else ''}."
        if (digest := sha256(image).digest()) not in self._images:
            self._images[digest] = f"image-{len(self._images) + 1:04}.{suffix}"
            self._save_image(self._images[digest], image)
        return f"![An image]({self._images[digest]})"


def _hash_history(messages: Iterable[Message]) -> Iterator[bytes]:
    """Hash the history up to each message. Ids and reasoning are ignored, as they change when sent back."""
    history = sha256()
    for message in messages:
        calls = [(part.name, part.arguments) for part in message.parts if isinstance(part, ToolCall)]
        history.update(ascii((message.text, calls) if message.role == "assistant" else message).encode())
        yield history.digest()


def _write_code_block(text: str) -> str:
    fence = backtick_fence(text, 3)
    return f"{fence}text\n{safe(text).rstrip()}\n{fence}"
