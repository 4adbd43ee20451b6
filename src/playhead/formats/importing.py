"""Import files: find them, recognise each by its content, and take in what it holds."""

import os
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from msgspec.structs import replace

from playhead.errors import PlayheadError
from playhead.files import describe_os_error
from playhead.formats.entries import Entry, FoundCall, Skipped, Unreadable
from playhead.formats.findings import is_finding, restore_findings
from playhead.formats.importer import Imported, Importer
from playhead.formats.inputs.archives import unpack
from playhead.formats.inputs.detect import read_values
from playhead.formats.inputs.files import FILE_FAULTS, InputFile, explain_error, list_files, open_standard_input
from playhead.formats.readers import READERS, Context, is_companion
from playhead.progress import Progress
from playhead.store.store import Store, store_or_default

UNKNOWN_FORMAT = "it is in no format that Playhead imports"

_VALUES_SAMPLED = 1000
_DATA_SUFFIX = re.compile(r"\.(json|jsonl|ndjson|har|ya?ml)(\.\w+)?$", re.IGNORECASE)


def import_records(
    *paths: str | os.PathLike[str],
    prompts: str | os.PathLike[str] | None = None,
    store: Store | None = None,
    progress: Progress | None = None,
) -> Imported:
    """Bring in the calls in files, folders and archives; `-` is standard input. Importing twice adds nothing.

    `prompts` is a folder of system prompts, for recordings that lack them. `progress` gets the bytes done and in all.
    """
    if prompts is not None and not os.path.isdir(prompts):  # noqa: PTH112 (never raises)
        raise PlayheadError(f"{prompts} is not a folder. Give the folder that holds the prompt files.")
    files = [file for path in paths for file in _list_files(path)]
    total, done = sum(file.size for file in files if isinstance(file, InputFile)), 0

    def on_read(position: int) -> None:
        if progress and total:
            progress(min(done + position, total), total)

    with store_or_default(store) as opened:
        opened.catch_up()
        importer, context = Importer(opened), Context(opened, None if prompts is None else Path(prompts))
        findings: list[tuple[str, bytes]] = []
        for file in files:
            for inner in [file] if isinstance(file, Skipped) else unpack(file, on_read):
                if isinstance(inner, Skipped):
                    importer.take([inner])
                elif is_finding(inner):
                    try:
                        findings.append((inner.name, inner.read()))
                    except Unreadable as error:
                        importer.take([Skipped(inner.name, None, str(error))])
                else:
                    importer.take(read_file(inner, context))
            done += 0 if isinstance(file, Skipped) else file.size
        importer.flush()
        restored = list(restore_findings(findings, opened))
        importer.take(skips := [each for each in restored if isinstance(each, Skipped)])
        return replace(importer.result(), findings=len(restored) - len(skips))


def _list_files(path: str | os.PathLike[str]) -> list[InputFile | Skipped]:
    if path == "-":
        return [open_standard_input()]
    try:
        return list(list_files(Path(path))) or [Skipped(str(path), None, "the folder holds no files", fault=False)]
    except OSError as error:
        raise PlayheadError(describe_os_error("read", error.filename, error)) from None


def read_file(file: InputFile, context: Context) -> Iterator[FoundCall | Skipped]:
    """The calls in one file that is not packed, and a reason for each entry that gave none."""
    if is_companion(file):
        return
    values, broken = _read_values(file), list[Skipped]()
    reader, head = None, []
    for value in islice(values, _VALUES_SAMPLED):
        head.append(value)
        if isinstance(value, Entry) and (reader := next((it for it in READERS if it.recognises(value.data)), None)):
            break
    if reader is None:
        # A README or a program in a folder is not broken JSON.
        is_data = file.is_named or _DATA_SUFFIX.search(file.name)
        faults = [value for value in head if is_data and isinstance(value, Skipped)]
        yield from faults[:1] or [Skipped(file.name, None, UNKNOWN_FORMAT, fault=False)]
        return

    def entries() -> Iterator[Entry]:
        for value in chain(head, values):
            if isinstance(value, Entry):
                yield value
            else:
                broken.append(value)

    for item in reader.read(entries(), file, context):
        yield from broken
        broken.clear()
        yield item
    yield from broken


def _read_values(file: InputFile) -> Iterator[Entry | Skipped]:
    """Read a file's values. If the file breaks off, the values before that point are kept."""
    try:
        yield from read_values(file)
    except FILE_FAULTS as error:
        yield Skipped(file.name, None, explain_error(error))
