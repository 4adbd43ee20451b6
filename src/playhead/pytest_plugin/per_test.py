"""One run of a test against its fixtures: what it may play, what it missed, and what is saved of its live calls."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec
import pytest

from playhead.errors import FixtureError, PlayheadError, did_you_mean
from playhead.exchange import Exchange
from playhead.fixtures.files import fixture_files, write_fixture
from playhead.fixtures.fixture import Expect
from playhead.fixtures.playback.index import FixtureIndex
from playhead.fixtures.playback.matching import MatchRules
from playhead.fixtures.playback.player import Player
from playhead.fixtures.promote import find_warnings
from playhead.fixtures.redaction import make_redacted_fixture
from playhead.fixtures.tool_results import FILE_NAME, read_results, write_results
from playhead.prompts.registry import Registry
from playhead.pytest_plugin.summary import FixtureUsage
from playhead.settings import Settings
from playhead.wire.parse import read_exchange

_ADVICE = (
    "Run with --playhead=fill to record what is missing, or --playhead=record to record everything again; "
    "or leave the difference out with the mark's ignore_fields or ignore_patterns."
)

Outcome = Literal["passed", "failed", "skipped"]

_LONGEST = 48
_PLAIN = re.compile(rf"(?!(con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9_]{{1,{_LONGEST}}}")
_SETUPS = "@setup"


class MarkOptions(msgspec.Struct, frozen=True, kw_only=True):
    """The arguments of the `playhead` mark."""

    path: str | None = None
    ignore_fields: tuple[str, ...] = ()
    ignore_patterns: tuple[str, ...] = ()
    timing: bool | None = None
    allow_repeats: bool = False


def is_marked(test: pytest.Item) -> bool:
    return test.get_closest_marker("playhead") is not None


def options_of(test: pytest.Item) -> MarkOptions:
    """Read a test's mark options. The nearest mark that gives an argument decides it."""
    given: dict[str, object] = {}
    for mark in test.iter_markers("playhead"):
        if len(mark.args) > 1:
            raise PlayheadError("The playhead mark takes one path. Give its other arguments by name.")
        given = dict(zip(["path"], mark.args, strict=False)) | dict(mark.kwargs) | given
    for name, value in given.items():
        if name not in MarkOptions.__struct_fields__:
            advice = did_you_mean(name, MarkOptions.__struct_fields__)
            raise PlayheadError(f"The playhead mark has no argument {name!r}. {advice}")
        if name.startswith("ignore_") and isinstance(value, str):
            given[name] = [value]
    if path := given.get("path"):
        given["path"] = _locate(str(path), test)
    try:
        return msgspec.convert(given, MarkOptions)
    except msgspec.ValidationError as error:
        raise PlayheadError(f"The playhead mark has a wrong argument: {error}.") from None


def _locate(path: str, test: pytest.Item) -> str:
    places: list[Path] = [test.path.parent, test.config.rootpath]
    for place in places:
        if (place / path).exists():
            return str((place / path).resolve())
    raise PlayheadError(
        f"The playhead mark names {path!r}, which is not in {' or '.join(dict.fromkeys(map(str, places)))}. "
        "Name fixtures that exist, or leave the path out and the test records its own."
    )


class PlaybackPerTest:
    """Plays one test's fixtures, and collects its live calls to save as new ones."""

    def __init__(self, folder: Path, options: MarkOptions, mode: str, settings: Settings) -> None:
        self.options = options
        self.ended = False
        self.outcome: Outcome | None = None
        """The outcome of the test in which this playback began."""
        self._folder, self._settings = folder, settings
        self._prompts = Registry(settings, strict=True)
        self._live: list[Exchange] = []
        self._misses_reported = 0
        own = fixture_files(folder) if folder.is_dir() else []
        self._kept, self._replaced = ([], own) if mode == "record" else (own, [])
        self._offered = {str(folder): self._kept}
        if options.path:
            self._offered[options.path] = fixture_files(options.path)
        usual = settings.fixtures
        index = FixtureIndex(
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
        self.player = Player(index, on_miss, self._live.append, timing=timing, advice=_ADVICE)

    def new_misses(self) -> list[str]:
        misses = self.player.index.misses[self._misses_reported :]
        self._misses_reported += len(misses)
        return [f"{miss}\n{_ADVICE}" for miss in misses]

    def settle(self, usage: FixtureUsage) -> None:
        """Note the unused fixtures, and save the live calls if the test passed."""
        if self.outcome != "skipped":
            unused = set(self.player.index.unused)
            usage.unused |= {root: [*map(str, unused.intersection(paths))] for root, paths in self._offered.items()}
        if self.outcome == "passed":
            self._save(usage)
        else:
            usage.discarded += len(self._live)

    def _save(self, usage: FixtureUsage) -> None:
        """Write the live calls as numbered files, so that recording again shows as edits to the same ones."""
        last = max((int(path.stem) for path in self._kept if path.stem.isdecimal()), default=0)
        in_order = enumerate(sorted(self._live, key=lambda exchange: exchange.started_us), last + 1)
        new = {self._folder / f"{number:03}.json": exchange for number, exchange in in_order}
        for path, exchange in new.items():
            fixture = make_redacted_fixture(exchange, self._prompts)
            write_fixture(fixture, path)
            warnings = find_warnings(fixture, read_exchange(exchange).record, Expect(), self._settings)
            usage.recorded[str(path)] = [warning.text for warning in warnings]
        written = set(new)
        if tools := self.player.live_tools:
            written.add(file := self._folder / FILE_NAME)
            write_results([*(read_results(file) if file in self._kept else ()), *tools], file)
        for path in set(self._replaced) - written:
            try:
                path.unlink()
            except OSError as error:
                raise FixtureError(f"Cannot remove the old fixture {path}: {error.strerror}. Delete it.") from None


def folder_of(test: pytest.Item) -> Path:
    return _folder_beside(test.path) / _make_portable("-".join(_names_in_file(test)))


def folder_of_setup(request: pytest.FixtureRequest, defined_in: Path) -> Path:
    """Return the folder of a pytest fixture that outlasts a test, whose calls belong to no one test."""
    node = request.node
    names = [*_names_in_file(node), str(request.fixturename)]
    if index := getattr(request, "param_index", 0):
        names.append(str(index))
    return _folder_beside(node.path if node.path.is_file() else defined_in) / _SETUPS / _make_portable("-".join(names))


def find_orphans(file: Path, tests: Iterable[pytest.Item]) -> list[Path]:
    """The folders that belong to none of a file's marked tests."""
    owned = {_SETUPS, *(folder_of(test).name for test in tests)}
    return sorted({path.parent for path in _folder_beside(file).glob("*/*.json") if path.parent.name not in owned})


def _folder_beside(file: Path) -> Path:
    return file.parent / "fixtures" / _make_portable(file.stem)


def _names_in_file(node: pytest.Item | pytest.Collector) -> list[str]:
    return [each.name for each in node.listchain() if isinstance(each, pytest.Class | pytest.Item)]


def _make_portable(name: str) -> str:
    """Make a file name that is short, legal everywhere, and distinct even where letter case is ignored."""
    if _PLAIN.fullmatch(name):
        return name
    digest = hashlib.sha256(ascii(name).encode()).hexdigest()[:10]
    return f"{re.sub(r'[^a-z0-9_]+', '-', name.lower())[: _LONGEST - len(digest) - 1].strip('-')}-{digest}"
