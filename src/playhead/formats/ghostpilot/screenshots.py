"""The images that a recording's rows point to."""

import base64
from pathlib import PureWindowsPath

from playhead.conversation import Media
from playhead.formats.entries import Entry, Unreadable
from playhead.formats.inputs.files import InputFile
from playhead.wire.documents import as_text

_TYPES = {".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".png": "image/png", ".webp": "image/webp"}
_PNG = b"\x89PNG"


def is_companion(file: InputFile) -> bool:
    """Whether a file is a screenshot or an empty transcript: parts of a recording that no content gives away."""
    path = PureWindowsPath(file.name)
    if path.name.endswith("transcript.jsonl"):
        return file.size == 0
    return path.parent.name.endswith("screenshots") and path.stem.isdecimal() and path.suffix.lower() in _TYPES


def image(row: Entry, file: InputFile) -> Media:
    """Only an image inside the recording is read: the files beside it hold keys and speech."""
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
