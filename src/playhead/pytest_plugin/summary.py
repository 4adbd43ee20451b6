"""The end of the terminal report. Its facts travel on test reports, which pytest-xdist brings from its workers."""

import dataclasses
import os
from pathlib import Path

import pytest

from playhead.settings.providers import BUILT_IN
from playhead.text import counted, safe

_MOST_LISTED = 20


@dataclasses.dataclass
class FixtureUsage:
    """What became of the fixtures of one test."""

    recorded: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    """Each new file, with its warnings."""
    discarded: int = 0
    unused: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    """By the folder that was offered, since other tests may use the rest of it."""
    orphans: list[str] = dataclasses.field(default_factory=list)
    live_hosts: list[str] = dataclasses.field(default_factory=list)
    """The model hosts that the test reached without the gateway."""

    def attach_to(self, report: pytest.TestReport) -> None:
        if self != FixtureUsage():
            vars(report)["playhead"] = dataclasses.asdict(self)


class TerminalSummary:
    def __init__(self, mode: str, root: Path) -> None:
        self._mode, self._root = mode, root
        self._all = FixtureUsage()

    def pytest_report_header(self) -> str:
        return f"playhead: {self._mode}"

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        notes, total = FixtureUsage(**getattr(report, "playhead", {})), self._all
        total.recorded |= notes.recorded
        total.discarded += notes.discarded
        total.orphans += notes.orphans
        total.live_hosts += notes.live_hosts
        for folder, unused in notes.unused.items():
            total.unused[folder] = list(set(unused).intersection(total.unused.get(folder, unused)))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        total = self._all
        unused = {path for paths in total.unused.values() for path in paths}
        lines = [
            *self._list_paths("Recorded", "fixture", set(total.recorded), terminalreporter),
            *self._list_paths("Unused:", "fixture", unused, terminalreporter),
            *self._list_paths("Unused, with no test of that name:", "folder", set(total.orphans), terminalreporter),
            *(f"Warning: {self._shorten(path)}: {text}" for path, texts in total.recorded.items() for text in texts),
        ]
        lines += [
            f"Warning: calls went straight to {host}, so they have no fixtures, and playback will fail them. "
            "Use the client's base-URL variable, or add a provider with that base_url to playhead.toml."
            for host in sorted(set(total.live_hosts))
        ]
        if total.discarded:
            lines.append(f"Not saved, since the test did not pass: {counted(total.discarded, 'live call')}.")
        has_key = any(os.environ.get(name) for provider in BUILT_IN.values() for name in provider.key_variables)
        if self._mode != "playback" and terminalreporter.stats.keys() & {"failed", "error"} and not has_key:
            lines.append("No provider's key is set. With --playhead=playback, marked tests need none.")
        if lines:
            terminalreporter.section(f"playhead: {self._mode}")
            terminalreporter.line(safe("\n".join(lines)))

    def _shorten(self, path: str) -> str:
        return path.removeprefix(f"{self._root}{os.sep}")

    def _list_paths(self, title: str, noun: str, paths: set[str], terminal: pytest.TerminalReporter) -> list[str]:
        shown = sorted(paths)[: None if terminal.verbosity > 0 else _MOST_LISTED]
        lines = [f"  {self._shorten(path)}" for path in shown]
        if len(shown) < len(paths):
            lines.append(f"  and {len(paths) - len(shown):,} more, which -v lists")
        return [f"{title} {counted(len(paths), noun)}", *lines] if paths else []
