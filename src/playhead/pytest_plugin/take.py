"""One run of a test against its fixtures: what it may play, what it missed, and what is saved of its live calls."""

from pathlib import Path
from typing import Literal

from playhead.errors import FixtureError
from playhead.exchange import Exchange
from playhead.fixtures.files import fixture_files, write_fixture
from playhead.fixtures.fixture import Expect
from playhead.fixtures.playback import FixtureIndex, MatchRules, Player
from playhead.fixtures.promote import warnings_of
from playhead.fixtures.redaction import redacted_fixture
from playhead.prompts.registry import Registry
from playhead.pytest_plugin.marks import MarkOptions
from playhead.pytest_plugin.summary import FixtureUsage
from playhead.settings import Settings
from playhead.wire.reading import read_exchange

_WAYS_FORWARD = (
    "Run with --playhead=fill to record what is missing, or --playhead=record to record everything again; "
    "or leave the difference out with the mark's ignore_fields or ignore_patterns."
)

Outcome = Literal["passed", "failed", "skipped"]


class PlaybackPerTest:
    def __init__(self, folder: Path, options: MarkOptions, mode: str, settings: Settings) -> None:
        self.options = options
        self.ended = False
        self.outcome: Outcome | None = None
        """That of the test in which it began."""
        self._folder, self._settings = folder, settings
        self._prompts = Registry(settings, strict=True)
        self._live: list[Exchange] = []
        self._misses_told = 0
        own = fixture_files(folder) if folder.is_dir() else []
        self._kept, self._replaced = ([], own) if mode == "record" else (own, [])
        self._offered = {str(folder): self._kept}
        if options.path:
            self._offered[options.path] = fixture_files(options.path)
        usual = settings.fixtures
        library = FixtureIndex(
            sorted({path for paths in self._offered.values() for path in paths}.difference(self._replaced)),
            MatchRules(
                fields=usual.ignore_fields + options.ignore_fields,
                patterns=usual.ignore_patterns + options.ignore_patterns,
            ),
            prompts=self._prompts,
            strict=not options.allow_repeats,
        )
        timing = usual.timing if options.timing is None else options.timing
        on_miss: Literal["refuse", "live"] = "refuse" if mode == "playback" else "live"
        self.deck = Player(library, on_miss, self._live.append, timing=timing, advice=_WAYS_FORWARD)

    def new_misses(self) -> list[str]:
        misses = self.deck.library.misses[self._misses_told :]
        self._misses_told += len(misses)
        return [f"{miss}\n{_WAYS_FORWARD}" for miss in misses]

    def settle(self, notes: FixtureUsage) -> None:
        if self.outcome != "skipped":
            unused = set(self.deck.library.unused)
            notes.unused |= {root: [*map(str, unused.intersection(paths))] for root, paths in self._offered.items()}
        if self.outcome == "passed":
            self._save(notes)
        else:
            notes.discarded += len(self._live)

    def _save(self, notes: FixtureUsage) -> None:
        """Files are numbered, so that recording again shows in a pull request as edits to the same ones."""
        last = max((int(path.stem) for path in self._kept if path.stem.isdecimal()), default=0)
        in_order = enumerate(sorted(self._live, key=lambda exchange: exchange.started_us), last + 1)
        new = {self._folder / f"{number:03}.json": exchange for number, exchange in in_order}
        for path, exchange in new.items():
            fixture = redacted_fixture(exchange, self._prompts)
            write_fixture(fixture, path)
            notes.recorded[str(path)] = [
                *warnings_of(fixture, read_exchange(exchange).record, Expect(), self._settings)
            ]
        for path in set(self._replaced).difference(new):
            try:
                path.unlink()
            except OSError as error:
                raise FixtureError(f"Cannot remove the old fixture {path}: {error.strerror}. Delete it.") from None
