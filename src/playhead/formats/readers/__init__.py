"""The formats that can be imported."""

from playhead.formats.inputs.files import InputFile
from playhead.formats.readers import fixtures, ghostpilot, har, jsonl, langfuse, maester, otlp, posted, vcrpy
from playhead.formats.readers.reader import Context, Reader

__all__ = ["READERS", "Context", "Reader", "is_companion"]

READERS: tuple[Reader, ...] = (jsonl, fixtures, vcrpy, har, otlp, langfuse, maester, ghostpilot, posted)


def is_companion(file: InputFile) -> bool:
    """Whether a file belongs with another that holds the calls, and so is passed over in silence."""
    return ghostpilot.is_companion(file) or jsonl.is_companion(file)
