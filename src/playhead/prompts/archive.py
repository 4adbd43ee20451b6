"""Every template that was used, kept in the store's folder so that it outlives its file.

Drafts and imported texts are among them. A text that served a live call from this machine's prompts folder also has a
`.saved` file, which stays on this machine, and a `.json` file whose name starts with `saved-`, which a fleet shares.
"""

import contextlib
import logging
import os
import re
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import msgspec

from playhead.errors import PromptError
from playhead.files import write_whole
from playhead.prompts.template import HASH_PREFIX, Template, parse_template
from playhead.settings import Settings
from playhead.wire.masking.credentials import is_placeholder

log = logging.getLogger(__name__)

_HASH = re.compile(HASH_PREFIX + "([0-9a-f]{64})")


class PromptVersion(NamedTuple):
    """A template, and when it was first used, if ever."""

    template: Template
    first_used: datetime | None


class _ArchiveFile(msgspec.Struct, frozen=True, kw_only=True):
    schema_version: int = 1
    name: str
    hash: str
    first_used: datetime
    text: str
    imported: bool = False


class _Saved(msgspec.Struct, frozen=True, kw_only=True):
    schema_version: int = 1
    at: datetime


class Archive:
    """The archive's folder, with a file for each name and hash. Each is written whole, so workers need no lock."""

    def __init__(self, settings: Settings) -> None:
        self._folder = settings.store_path / "prompts"
        # A very short key would match ordinary words.
        self._keys = [key for key in settings.provider_keys if len(key) >= 8 and not is_placeholder(key)]
        self._failing = False

    def add(self, template: Template) -> bool:
        """Keep a template. Returns whether it is new."""
        path = self._path(template.name, template.hash)
        return not os.path.exists(path) and self._write(path, template)  # noqa: PTH110 (never raises)

    def add_imported(self, template: Template, first_used: datetime) -> None:
        """Keep a template that was used with another store."""
        if not os.path.exists(path := self._path(template.name, template.hash)):  # noqa: PTH110 (never raises)
            self._write(path, template, first_used)

    def is_imported(self, template: Template) -> bool:
        with contextlib.suppress(OSError, ValueError):
            data = self._path(template.name, template.hash).read_bytes()
            return msgspec.json.decode(data, type=_ArchiveFile).imported
        return False

    def version(self, name: str, template_hash: str) -> PromptVersion | None:
        return _read(self._path(name, template_hash)) if _HASH.fullmatch(template_hash) else None

    def set_last_good(self, template: Template) -> None:
        """Store the text that every worker goes on using if the prompt's file breaks."""
        self._write(self._last_good_path(template.name), template)

    def mark_saved(self, template: Template, at: datetime | None = None) -> None:
        """Note that a text came into force from the prompts folder at this time, which by default is now."""
        data = msgspec.json.encode(_Saved(at=at or datetime.now(UTC)))
        for path in self._saved_paths(template):
            self._put(path, data)

    def saved_at(self, template: Template) -> datetime | None:
        """When a text last came into force from this machine's prompts folder."""
        with contextlib.suppress(OSError, ValueError):
            return msgspec.json.decode(self._saved_paths(template)[0].read_bytes(), type=_Saved).at
        return None

    def is_saved_in_fleet(self, template: Template) -> bool:
        return os.path.exists(self._saved_paths(template)[1])  # noqa: PTH110 (never raises)

    def _saved_paths(self, template: Template) -> tuple[Path, Path]:
        path = self._path(template.name, template.hash)
        return path.with_suffix(".saved"), path.with_name(f"saved-{path.name}")

    def last_good(self, name: str) -> Template | None:
        version = _read(self._last_good_path(name))
        return version.template if version else None

    def by_hash(self, template_hash: str) -> Template | None:
        found = _HASH.fullmatch(template_hash)
        return (
            next((version.template for version in self._read_matching(f"*-{found[1]}.json")), None) if found else None
        )

    def versions(self, name: str | None = None) -> list[PromptVersion]:
        """The versions of one prompt or of all, oldest first."""
        return self._read_matching("*.json" if name is None else f"{_hash_name(name)}-*.json")

    def drafts(self) -> list[tuple[Template, Path]]:
        """The texts that are not marked as having been in a prompts folder, each with its file."""
        return [
            (template, self._path(template.name, template.hash))
            for template, _ in self.versions()
            if not (self.saved_at(template) or self.is_saved_in_fleet(template))
            and not ((in_force := self.last_good(template.name)) and in_force.hash == template.hash)
        ]

    def _read_matching(self, pattern: str) -> list[PromptVersion]:
        versions = filter(None, map(_read, self._folder.glob(pattern)))
        return sorted(versions, key=lambda version: (version.first_used, version.template.hash))

    def _path(self, name: str, template_hash: str) -> Path:
        return self._folder / f"{_hash_name(name)}-{template_hash.removeprefix(HASH_PREFIX)}.json"

    def _last_good_path(self, name: str) -> Path:
        return self._folder / f"{_hash_name(name)}.good"

    def _write(self, path: Path, template: Template, used_elsewhere: datetime | None = None) -> bool:
        text = template.text
        for key in self._keys:
            text = text.replace(key, "x" * len(key))  # An asterisk would begin an alias in the front matter.
        first_used, imported = used_elsewhere or datetime.now(UTC), used_elsewhere is not None
        entry = _ArchiveFile(
            name=template.name, hash=template.hash, first_used=first_used, text=text, imported=imported
        )
        return self._put(path, msgspec.json.encode(entry))

    def _put(self, path: Path, data: bytes) -> bool:
        try:
            # `render` may get here before any gateway has made the store.
            self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            (self._folder / ".gitignore").write_text("*\n", encoding="utf-8")
            write_whole(path, data)
        except OSError as error:
            if not self._failing:
                log.warning("Cannot keep prompts in %s: %s. Calls go on.", self._folder, error.strerror)
            self._failing = True
        else:
            self._failing = False
        return not self._failing


def _hash_name(name: str) -> str:
    """A file name for a prompt's name that is valid on any file system, whatever its letter case or length."""
    return sha256(name.encode()).hexdigest()[:16]


def _read(path: Path) -> PromptVersion | None:
    try:
        entry = msgspec.json.decode(path.read_bytes(), type=_ArchiveFile)
        template = parse_template(entry.name, entry.text)
    except (OSError, ValueError, PromptError):
        return None
    # A text in which a key was masked still answers to its original hash.
    return PromptVersion(msgspec.structs.replace(template, hash=entry.hash), entry.first_used)
