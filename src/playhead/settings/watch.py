"""Follow edits to the settings while a process runs."""

import logging
import os
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec

from playhead.errors import PlayheadError
from playhead.settings.load import FILE_NAME, load_settings
from playhead.settings.schema import Settings

log = logging.getLogger("playhead")

Adjust = Callable[[Settings], Settings]
_Stamp = tuple[int, int, int] | None


class Watcher:
    """Gives the settings in force. A broken edit is reported once, and the last good settings stay.

    `accept` may adjust new settings or raise `PlayheadError`; `also` names other files that they depend on.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        accept: Adjust | None = None,
        also: Callable[[Settings], Iterable[Path]] = lambda settings: (),
    ) -> None:
        self.fault: str | None = None
        """What is wrong with the file as it is now."""
        self._settings, self._accept, self._also = settings, accept, also
        self._file = settings.file or settings.root / FILE_NAME
        self._stamps: list[_Stamp] = []
        self._watch(settings)

    def current(self) -> Settings:
        """The settings in force, as the same object until a file changes. It costs a `stat` of each file."""
        stamps = [stamp_of(path) for path in self._paths]
        if stamps != self._stamps:
            self._stamps = stamps
            self._reload(stamps[0])
        return self._settings

    def reread(self) -> Settings:
        """Load the settings again, in case they changed before this watcher was made."""
        self._stamps = []
        return self.current()

    def _watch(self, settings: Settings) -> None:
        self._paths = [str(path) for path in (self._file, *self._also(settings))]
        self._stamps = [stamp_of(path) for path in self._paths]

    def _reload(self, stamp: _Stamp) -> None:
        old = self._settings
        # An editor empties or removes the file as it saves, and the defaults would send calls to the public providers.
        if old.file and (stamp is None or stamp[2] == 0):
            return
        try:
            new = load_settings(self._file) if stamp else old
            if new.store != old.store:
                log.warning("The change under [store] takes effect when Playhead next starts.")
            new = msgspec.structs.replace(new, store=old.store)
            self._watch(new)
            self._stamps[0] = stamp
            self._settings, self.fault = self._accept(new) if self._accept else new, None
        except PlayheadError as error:
            self.fault = str(error)
            log.error("%s The last good settings stay in force.", error)


def stamp_of(path: str) -> _Stamp:
    """A value that changes whenever the file does, or None if there is no file."""
    try:
        found = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return found.st_mtime_ns, found.st_ino, found.st_size
