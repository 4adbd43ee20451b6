"""The hooks that follow a suite that uses the mark."""

import contextlib
import inspect
import os
from collections import defaultdict
from collections.abc import Generator
from pathlib import Path

import pytest

from playhead.errors import PlayheadError
from playhead.pytest_plugin.gateway import GatewayPort, reset_leftover_urls
from playhead.pytest_plugin.per_test import (
    Outcome,
    PlaybackPerTest,
    find_orphans,
    folder_of,
    folder_of_setup,
    is_marked,
    options_of,
)
from playhead.pytest_plugin.sources import find_recorded_providers
from playhead.pytest_plugin.summary import FixtureUsage
from playhead.server.guard import Guard
from playhead.settings import Settings
from playhead.settings.environment import pointed_at, stand_ins, variables_set, with_upstreams_from_environment
from playhead.text import safe

_STRAY_MISS = (
    "A model call was made outside any test, such as at import time, and playback refused it. "
    "Move it into a marked test, or a pytest fixture that one uses."
)


class SessionHooks:
    """Points the SDKs at the gateway while tests are collected and while a marked test runs, and reports misses."""

    def __init__(self, config: pytest.Config, mode: str, settings: Settings) -> None:
        self._mode, self._settings = mode, settings
        self._port = GatewayPort(settings, offline=mode == "playback")
        self._environment = dict(os.environ)
        self._redirections = contextlib.ExitStack()
        self._collected: defaultdict[Path, list[pytest.Item]] = defaultdict(list)
        self._test: PlaybackPerTest | None = None
        self._setups: dict[pytest.FixtureDef[object], PlaybackPerTest] = {}
        self._playing: list[PlaybackPerTest] = []
        """The playbacks that are open, of which the last answers."""
        self._played: list[PlaybackPerTest] = []
        """The playbacks that had a part in the current test."""
        self._reports: list[pytest.TestReport] = []
        self._guard = Guard(settings, self._port.url, offline=mode == "playback")
        self._suite_providers = find_recorded_providers(config) if mode == "playback" else set()
        """A client that is made at import, or by a pytest fixture of wide scope, may serve any test."""
        self._bypasses_reported = 0
        self._live_hosts: list[str] = []
        config.add_cleanup(self._guard.close)
        config.add_cleanup(self._port.close)
        config.add_cleanup(self._redirections.close)
        self._redirect()

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self) -> None:
        """Restore the variables before workers inherit them, since workers have gateways of their own."""
        self._redirections.close()

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        """Redirect again for each module, since what was imported before may have set a base URL."""
        if isinstance(collector, pytest.Module):
            self._redirections.close()
            self._redirect()

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected[item.path].append(item)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        self._redirections.close()
        reset_leftover_urls(self._port.url, self._environment)
        with self._redirections:
            return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._port.offline = self._mode == "playback" and is_marked(item)
        if not is_marked(item):
            return
        try:
            self._test = PlaybackPerTest(folder_of(item), options_of(item), self._mode, self._settings)
        except PlayheadError as error:
            raise pytest.fail.Exception(safe(str(error)), pytrace=False) from None
        self._port.start()
        self._play(self._test)
        self._redirect()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        if fixturedef.scope == "function":
            value = yield
        else:
            # Even for an unmarked test, since a marked one may be the next to use the client that this makes.
            with self._point_at_gateway(), self._play_for_setup(fixturedef, request):
                value = yield
        if self._test:
            # The fixture may have set or removed a base URL, and will expect to find its own value when it ends.
            again = self._redirections.enter_context(contextlib.ExitStack())
            again.enter_context(self._point_at_gateway())
            request.addfinalizer(again.close)
        return value

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[object]) -> None:
        if (playback := self._setups.pop(fixturedef, None)) in self._playing:
            self._pause()
            playback.ended = True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._played and report.when == "teardown":
            self._port.wait_until_idle()
        if misses := [miss for playback in self._played for miss in playback.new_misses()]:
            _fail(report, "\n\n".join(dict.fromkeys(misses)))
        if self._test and (stopped := self._take_bypasses()):
            _fail(report, "\n\n".join(dict.fromkeys(stopped)))
        if self._test and report.when == "call" and self._port.stray_misses:
            self._port.stray_misses.clear()
            _fail(report, _STRAY_MISS)
        self._reports.append(report)
        if report.when == "teardown":
            self._finish(item, report)
        return report

    def _take_bypasses(self) -> list[str]:
        """Note the hosts that were reached since the last report, and describe the connections that were stopped."""
        new = self._guard.found()[self._bypasses_reported :]
        self._bypasses_reported += len(new)
        self._live_hosts += [each.base_url(self._settings) for each in set(new) if each.event == "live"]
        return [each.describe_stop() for each in new if each.event == "stopped"]

    def _finish(self, test: pytest.Item, report: pytest.TestReport) -> None:
        usage = FixtureUsage(orphans=self._orphans_beside(test), live_hosts=self._live_hosts)
        self._live_hosts = []
        if self._test:
            self._pause()
            self._test.ended, self._test = True, None
        played, outcome = self._played, _sum_up(self._reports)
        self._played, self._reports = [], []
        try:
            for playback in played:
                playback.outcome = playback.outcome or outcome
                if playback.ended:
                    playback.settle(usage)
        except PlayheadError as error:
            _fail(report, str(error))
        usage.attach_to(report)

    @contextlib.contextmanager
    def _play_for_setup(self, fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest) -> Generator[None]:
        """Give a pytest fixture that outlasts a test a playback of its own, for its set-up and its teardown."""
        if self._test is None:
            yield
            return
        folder = folder_of_setup(request, Path(inspect.getfile(inspect.unwrap(fixturedef.func))))
        playback = self._setups[fixturedef] = PlaybackPerTest(folder, self._test.options, self._mode, self._settings)
        self._play(playback)
        try:
            yield
        finally:
            self._pause()
        # The last finalizer to be added is the first to run.
        request.addfinalizer(lambda: self._play(playback))

    def _play(self, playback: PlaybackPerTest) -> None:
        self._playing.append(playback)
        if playback not in self._played:
            self._played.append(playback)
        self._port.player = playback.player

    def _pause(self) -> None:
        self._playing.pop()
        self._port.player = self._playing[-1].player if self._playing else None

    def _orphans_beside(self, test: pytest.Item) -> list[str]:
        config = test.config
        tests = self._collected.pop(test.path, None)
        if tests is None or config.getoption("lf", False) or any("::" in argument for argument in config.args):
            return []
        return [str(folder) for folder in find_orphans(test.path, filter(is_marked, tests))]

    def _redirect(self) -> None:
        """Point the SDKs at the gateway, and guard against clients that go elsewhere."""
        self._redirections.enter_context(self._point_at_gateway())
        with contextlib.suppress(PlayheadError):
            self._guard.follow(with_upstreams_from_environment(self._settings))
        self._redirections.enter_context(variables_set(self._guard.variables(), keep_changes=True))
        self._redirections.enter_context(self._guard.in_this_process(self._port.play_now))

    def _point_at_gateway(self) -> contextlib.AbstractContextManager[None]:
        """Point the SDKs at the gateway. A variable that the suite changes meanwhile keeps the suite's value."""
        url = self._port.url
        providers = self._port.player.index.providers if self._port.player else self._suite_providers
        return variables_set(
            pointed_at(url) | (stand_ins(url, providers) if self._mode == "playback" else {}), keep_changes=True
        )


def _sum_up(reports: list[pytest.TestReport]) -> Outcome:
    """Sum up a test's reports. A test that fails as `xfail` expects counts as passed."""
    if any(report.failed for report in reports):
        return "failed"
    calls = [report for report in reports if report.when == "call"]
    return "passed" if calls and (calls[-1].passed or hasattr(calls[-1], "wasxfail")) else "skipped"


def _fail(report: pytest.TestReport, reason: str) -> None:
    if report.failed:
        report.sections.append(("playhead", safe(reason)))
    else:
        report.outcome, report.longrepr = "failed", safe(reason)
        vars(report).pop("wasxfail", None)
