"""One session as a zip: its JSON Lines, and a transcript with images for whoever has no Playhead."""

import shutil
import zipfile
from collections.abc import Iterator
from itertools import chain
from tempfile import TemporaryFile
from typing import IO

from playhead.errors import PlayheadError
from playhead.formats.lines import SESSION_LINES, SESSION_README, SESSION_TRANSCRIPT
from playhead.formats.writers.jsonl import LineWriter
from playhead.formats.writers.transcript import Transcript
from playhead.formats.writers.writer import Output, with_exchanges
from playhead.ingest.derive import completed
from playhead.ingest.store import Store
from playhead.record import Record
from playhead.text import clipped

NAME = "zip"
SUFFIX = ".zip"

_README = f"""\
This is one session of calls to language models, recorded by Playhead.

{SESSION_TRANSCRIPT}   The conversation, to read in any editor or Markdown viewer.
image-*         The images in it, if there are any.
{SESSION_LINES}   Every call, a line each, with the exact bytes that were sent and received.

To search, replay or explain these calls, run: playhead import THIS.zip

Credentials are masked. Everything else that was said is here, so share it with care.
"""


def write(records: Iterator[Record], store: Store, output: Output) -> None:
    if (first := next(records, None)) is None:
        return
    lines = LineWriter(store.settings)
    # A zip takes one member at a time, and three grow together.
    with zipfile.ZipFile(output.open(), "w") as archive, TemporaryFile() as data, TemporaryFile() as text:

        def member(name: str) -> zipfile.ZipInfo:
            info = zipfile.ZipInfo(name, _time_of(first))
            info.compress_type, info.external_attr = zipfile.ZIP_DEFLATED, 0o100644 << 16
            return info

        archive.writestr(member(SESSION_README), _README)
        transcript = Transcript(lambda name, image: archive.writestr(member(name), image))
        text.write(transcript.heading(first.session))
        for summary, exchange in with_exchanges(_of_session(first, records), store, output):
            reading = completed(summary, exchange)
            data.write(lines.line(reading.record, exchange))
            text.write(transcript.call(reading))
        _copy(text, archive, member(SESSION_TRANSCRIPT))
        _copy(data, archive, member(SESSION_LINES))


def _of_session(first: Record, others: Iterator[Record]) -> Iterator[Record]:
    for record in chain([first], others):
        if record.session != first.session:
            names = [repr(clipped(name, 60)) if name else "none" for name in (first.session, record.session)]
            raise PlayheadError(
                f"A zip holds one session, but these calls are of several, such as {names[0]} and {names[1]}."
                " Add session:NAME to the filter (`playhead stats --by session` lists them), or export to .jsonl."
            )
        yield record


def _time_of(record: Record) -> tuple[int, int, int, int, int, int]:
    at = record.created_at
    return min(max(at.year, 1980), 2107), at.month, at.day, at.hour, at.minute, at.second


def _copy(file: IO[bytes], archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    # With the size known, only a member that needs it gets the 64-bit form, which older tools cannot open.
    member.file_size = file.tell()
    file.seek(0)
    with archive.open(member, "w") as target:
        shutil.copyfileobj(file, target)
