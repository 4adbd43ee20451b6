"""Load and save a prompt's file for an editor. A save is refused if the file has changed since it was loaded."""

import json
import os
from collections import Counter, defaultdict, deque
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import filelock
import msgspec

from playhead.errors import PromptError
from playhead.files import decode_text, report_os_errors, write_whole
from playhead.prompts.registry import Registry
from playhead.prompts.template import LINE_END, parse_template
from playhead.settings import Settings
from playhead.wire.json_values import clean

_LOCK_TIMEOUT_S = 10


class PromptChanged(PromptError):
    """The file is no longer the one that was loaded."""


class PromptFile(msgspec.Struct, frozen=True):
    """A prompt's file, with line feeds in `text`. `hash` covers its bytes, and is None if there is no file."""

    name: str
    path: str
    text: str
    hash: str | None


def load_prompt(settings: Settings, name: str) -> PromptFile:
    """The file as it is now, even if it does not parse."""
    path = Registry(settings).path_of(name)
    data = _read(path)
    text = LINE_END.sub("\n", decode_text(data or b"", path, PromptError))
    root = settings.root.resolve()
    shown = path.relative_to(root) if path.is_relative_to(root) else path
    return PromptFile(name, shown.as_posix(), text, _hash(data))


def save_prompt(settings: Settings, name: str, text: str, *, loaded_hash: str | None) -> PromptFile:
    """Write a text that parses, whole or not at all, with the file's own line ends and encoding."""
    path = Registry(settings).path_of(name)
    parse_template(name, text, is_typed=True)
    with report_os_errors("write", path, PromptError):
        settings.store_path.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The lock is in the store, so that git never sees it.
        with filelock.FileLock(settings.store_path / "saving.lock", timeout=_LOCK_TIMEOUT_S, mode=0o600):
            old = _read(path)
            if _hash(old) != loaded_hash:
                raise PromptChanged(f"{path} has changed since it was loaded, so nothing was saved. Load it again.")
            path.parent.mkdir(parents=True, exist_ok=True)
            # Renaming over a file would not respect its being read-only.
            if path.exists() and not os.access(path, os.W_OK):
                raise PermissionError("it is read-only")
            write_whole(path, _encode_like(old or b"", text), private=False)
            return load_prompt(settings, name)


def _read(path: Path) -> bytes | None:
    with report_os_errors("read", path, PromptError), suppress(FileNotFoundError):
        return path.read_bytes()
    return None


def _hash(data: bytes | None) -> str | None:
    return None if data is None else sha256(data).hexdigest()


def _encode_like(old: bytes, text: str) -> bytes:
    encoding = json.detect_encoding(old)
    before = old.decode(encoding, "replace")
    lines, ends = LINE_END.split(before), LINE_END.findall(before)
    usual = Counter(ends or "\n").most_common(1)[0][0]
    *new, last = LINE_END.split(clean(text).removeprefix("\ufeff"))
    # A line that stays keeps its own end. Counting from the bottom first tells equal lines apart.
    tail = []
    while new and ends and new[-1] == lines[len(ends) - 1]:
        tail.append(new.pop() + ends.pop())
    kept: defaultdict[str, deque[str]] = defaultdict(deque)
    for line, end in zip(lines, ends, strict=False):
        kept[line].append(end)
    head = [line + (kept[line].popleft() if kept[line] else usual) for line in new]
    return "".join([*head, *reversed(tail), last]).encode(encoding)
