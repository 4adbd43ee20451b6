"""The files in an archive or a compressed file. Nothing is ever unpacked to disk."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import IO, Any

import zstandard

from playhead.formats.entries import Skipped, Unreadable
from playhead.formats.inputs.files import FILE_FAULTS, InputFile, explain_error, is_clutter
from playhead.formats.inputs.limits import ExpansionLimit, meter_stream, read_whole

MOST_WRAPPINGS = 4

_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda stream: zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True),
}


def unpack(file: InputFile, on_read: Callable[[int], None]) -> Iterator[InputFile | Skipped]:
    """Yield the file, or the files packed inside it. Each can be opened once, until the next is asked for.

    `on_read` gets the position in the outermost file.
    """
    limit = ExpansionLimit(file.size)

    def note(position: int) -> None:
        limit.packed = max(limit.packed, position)
        on_read(position)

    return _unpack(file, limit, note, 0)


def _unpack(
    file: InputFile, limit: ExpansionLimit, on_read: Callable[[int], None], depth: int
) -> Iterator[InputFile | Skipped]:
    try:
        if depth > MOST_WRAPPINGS:
            raise Unreadable(f"it is packed more than {MOST_WRAPPINGS} times over. Unpack it first")
        with file.open() as raw:
            stream = meter_stream(raw, on_read)
            head = stream.peek()
            if unpack := next((unpack for magic, unpack in _UNPACKERS.items() if head.startswith(magic)), None):
                yield from _unpack(replace(file, open=partial(unpack, stream)), limit, limit.make_meter(), depth + 1)
            elif (is_zip := head.startswith((b"PK\3\4", b"PK\5\6"))) or head[257:262] == b"ustar":
                # Archives are read out of order, which is quick only on a disk or in memory.
                archive = stream if depth == 0 and stream.seekable() else io.BytesIO(read_whole(stream))
                for member in (_unpack_zip if is_zip else _unpack_tar)(file, archive, limit):
                    yield from _unpack(member, limit, lambda _: None, depth + 1)
            else:
                yield replace(file, open=lambda: nullcontext(stream))
    except FILE_FAULTS as error:
        yield Skipped(file.name, None, explain_error(error))


def _unpack_zip(file: InputFile, stream: IO[bytes], limit: ExpansionLimit) -> Iterator[InputFile]:
    with zipfile.ZipFile(stream) as archive:
        members = [each for each in archive.infolist() if not each.filename.endswith(("/", "\\"))]
        if any(each.flag_bits & 1 for each in members):
            raise Unreadable("it needs a password. Unpack it, and import its files")
        # zipfile bounds what one read expands to for these two methods only.
        if any(each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for each in members):
            raise NotImplementedError
        listed = [(each.filename, each.file_size, partial(archive.open, each)) for each in members]
        yield from _list_members(file, listed, limit)


def _unpack_tar(file: InputFile, stream: IO[bytes], limit: ExpansionLimit) -> Iterator[InputFile]:
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        listed = [(each.name, each.size, partial(archive.extractfile, each)) for each in archive if each.isreg()]
        yield from _list_members(file, listed, limit)


def _list_members(file: InputFile, listed: list[tuple[str, int, Any]], limit: ExpansionLimit) -> Iterator[InputFile]:
    limit.spend(sum(size for _, size, _ in listed))
    by_path: dict[PurePosixPath, InputFile] = {}
    members = []
    stem = PurePosixPath(file.name.replace("\\", "/")).name.partition(".")[0]
    for name, size, open in listed:
        path = PurePosixPath(name.replace("\\", "/"))
        find = partial(lambda folder, relative: by_path.get(folder / relative), path.parent)
        by_path[path] = InputFile(f"{file.name}/{path}", open, size, path.parent.name or stem, file.modified_us, find)
        if not any(is_clutter(part) and part != ".." for part in path.parts):
            members.append(by_path[path])
    return iter(members)
