"""The spool's format on disk.

A segment is a run of frames. A frame is a header and a MessagePack payload; the header is, in little-endian order,
`MAGIC`, the format version (1 byte), the kind (1), the payload's length (4) and CRC-32 (4), and a CRC-32 of all that.
Every version keeps this header, so that a frame from a later one is never taken for damage.
"""

import errno
import os
import struct
import time
import zlib
from pathlib import Path
from typing import NamedTuple

import msgspec

from playhead.errors import StoreError
from playhead.exchange import Exchange

SUFFIX = ".spool"
MAGIC = b"\xf5PHD"
VERSION = 1
MAX_PAYLOAD = 3 << 30
"""Room for a request and a response of 1 GB each."""

_FIELDS = struct.Struct("<4sBBII")
HEADER_SIZE = _FIELDS.size + 4

_EXCHANGE_KIND = 1
_DECODER = msgspec.msgpack.Decoder(Exchange)
_ENCODER = msgspec.msgpack.Encoder()


class FrameHeader(NamedTuple):
    magic: bytes
    version: int
    kind: int
    length: int
    checksum: int


def make_segment_path(folder: Path) -> Path:
    """A path for a new segment. Its name starts with the time, so that names sort oldest first."""
    return folder / f"{time.time_ns():020}-{os.urandom(6).hex()}{SUFFIX}"


def compute_seed(segment: Path) -> int:
    """The seed of a segment's header checksums, so that a frame inside a recorded body is never taken for one."""
    return zlib.crc32(os.fsencode(segment.name))


def get_lock_path(segment: Path) -> Path:
    """The segment's lock. It is a file of its own, because on Windows a lock on the segment would keep readers out."""
    return segment.with_suffix(".lock")


def get_seal_request_path(segment: Path) -> Path:
    """The file that asks a segment's writer to seal it and begin another."""
    return segment.with_suffix(".seal")


def open_private(path: str, flags: int) -> int:
    """An `opener` for files that only their owner may read."""
    return os.open(path, flags, 0o600)


def encode(item: Exchange) -> bytearray:
    """Encode an exchange as a frame that lacks only its `stamp`."""
    frame = bytearray(HEADER_SIZE)
    _ENCODER.encode_into(item, frame, HEADER_SIZE)
    payload = memoryview(frame)[HEADER_SIZE:]
    if len(payload) > MAX_PAYLOAD:
        raise OSError(errno.EFBIG, f"The spool takes records of up to {MAX_PAYLOAD >> 30} GB")
    _FIELDS.pack_into(frame, 0, MAGIC, VERSION, _EXCHANGE_KIND, len(payload), zlib.crc32(payload))
    return frame


def stamp(frame: bytearray, seed: int) -> None:
    """Finish the header, for the segment that has this seed."""
    frame[_FIELDS.size : HEADER_SIZE] = _compute_checksum(frame, seed)


def read_header(data: bytes, seed: int) -> FrameHeader | None:
    """Parse a header. None unless `data` is a whole, undamaged header of this segment."""
    if data.startswith(MAGIC) and data[_FIELDS.size :] == _compute_checksum(data, seed):
        return FrameHeader(*_FIELDS.unpack_from(data))
    return None


def decode(header: FrameHeader, payload: bytes) -> Exchange | None:
    """Decode a frame's exchange. None if the payload is damaged."""
    if header.version > VERSION or header.kind != _EXCHANGE_KIND:
        raise StoreError(
            f"The spool holds records from a newer Playhead (format {header.version}, kind {header.kind}). "
            "Upgrade Playhead to read them; they are kept until then."
        )
    if zlib.crc32(payload) != header.checksum:
        return None
    try:
        return _DECODER.decode(payload)
    except msgspec.DecodeError:
        return None


def _compute_checksum(header: bytes | bytearray, seed: int) -> bytes:
    return zlib.crc32(header[: _FIELDS.size], seed).to_bytes(4, "little")
