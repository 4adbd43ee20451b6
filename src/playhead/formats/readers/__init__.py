"""The formats that can be imported."""

from playhead.formats.readers import fixtures, ghostpilot, har, langfuse, maester, otlp, own, posted, vcrpy
from playhead.formats.readers.reader import Context, Reader

__all__ = ["READERS", "Context", "Reader"]

READERS: tuple[Reader, ...] = (own, fixtures, vcrpy, har, otlp, langfuse, maester, ghostpilot, posted)
