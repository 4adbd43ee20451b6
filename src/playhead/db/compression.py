"""zstd, with a context kept for each thread: making one costs more than compressing a message."""

import threading

from zstandard import ZstdCompressor, ZstdDecompressor


class _BodyCodecs(threading.local):
    def __init__(self) -> None:
        self.compressor = ZstdCompressor(level=1, write_checksum=True)
        self.decompressor = ZstdDecompressor()


_contexts = _BodyCodecs()


def compress(data: bytes | memoryview) -> bytes:
    return _contexts.compressor.compress(data)


def decompress(data: bytes) -> bytes:
    """Raises `ZstdError` for damaged data."""
    # Streaming, because the size that a damaged header claims must not be allocated.
    return _contexts.decompressor.decompressobj().decompress(data)
