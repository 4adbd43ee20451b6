"""A gateway for the length of a `with` block, in a thread of this process."""

import contextlib
import logging
import os
import secrets
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from playhead.errors import FixtureError, log_faults
from playhead.evaluators import definitions_of
from playhead.filters import Filter, Term
from playhead.progress import Progress
from playhead.record import Record
from playhead.server.app import Application
from playhead.server.auth import Access
from playhead.server.caller import BufferedCaller
from playhead.server.error_replies import ErrorCounter
from playhead.server.guard import Guard
from playhead.server.listen import serve_in_thread
from playhead.server.tokens import OwnerToken
from playhead.settings import Settings, load_settings
from playhead.settings.environment import (
    guarding_tools,
    pointed_at,
    stand_ins,
    variables_set,
    with_upstreams_from_environment,
)
from playhead.settings.watch import Adjust
from playhead.text import counted

if TYPE_CHECKING:
    from playhead.fixtures.playback.player import Player

log = logging.getLogger("playhead")

_SCORING_TIMEOUT_S = 60.0


class Recording:
    """A running gateway. Its counts and records stay readable after it has stopped."""

    def __init__(
        self,
        application: Application,
        url: str,
        session: str,
        adjust: Adjust | None,
        token: str | None,
        guard: Guard,
        errors: ErrorCounter,
    ) -> None:
        self.url = url
        """The gateway's address. OpenAI's SDK takes this with `/v1`; Anthropic's and Gemini's take it as it is."""
        self.token = token
        """The owner's token, which the pages and the JSON API need. None under playback, which has no records."""
        self.session = session
        """The session of every call that names none itself."""
        self._player = application.player
        self.environment = pointed_at(url) | (
            stand_ins(url, self._player.index.providers) if self._player and self._player.offline else {}
        )
        """The variables that point the SDKs here."""
        self.environment |= guard.variables()
        self._guard, self._errors = guard, errors
        self._application, self._adjust, self._began = application, adjust, datetime.now(UTC)

    @property
    def recorded(self) -> int:
        """How many calls were recorded."""
        return self._application.counts.total("recorded")

    @property
    def relayed(self) -> int:
        """How many requests went to other endpoints, such as model lists, which leave no record."""
        return self._application.counts.total("relayed")

    @property
    def unrecorded(self) -> int:
        """How many calls could not be written to the store."""
        return self._application.counts.total("unrecorded")

    @property
    def excluded(self) -> int:
        """How many calls a capture rule, or their own header, kept out of the store."""
        return self._application.counts.total("excluded")

    @property
    def refused(self) -> int:
        """How many requests Playhead answered itself, with an error."""
        return self._application.counts.total("refused")

    @property
    def played(self) -> int:
        """How many calls were answered from fixtures."""
        return self._player.index.played if self._player else 0

    @property
    def misses(self) -> list[str]:
        """For each request that no fixture answered, the reason."""
        stopped = [each.describe_stop() for each in self._guard.found() if each.event == "stopped"]
        return [*(miss.message for miss in self._player.index.misses), *stopped] if self._player else []

    @property
    def direct(self) -> dict[str, int]:
        """How many requests were addressed straight to each model host. Under playback, none of them reached it."""
        hosts: Counter[str] = Counter()
        for bypass, count in Counter(self._guard.found()).items():
            hosts[bypass.base_url(self._application.settings)] += count
        return dict(hosts)

    @property
    def unused(self) -> list[Path]:
        """The fixtures that were not played."""
        return self._player.index.unused if self._player else []

    def records(self) -> list[Record]:
        """The calls of this session, oldest first."""
        if self._player and not self.recorded:
            return []

        from playhead.store.store import Store

        with Store(self._application.settings) as store:
            return list(store.find(Filter((Term("session", "=", self.session),))))[::-1]

    def wait_for_scores(self, *, timeout_s: float = _SCORING_TIMEOUT_S, progress: Progress | None = None) -> int:
        """Run the judges and Python evaluators on the calls so far, and give the number of scores still pending."""
        settings = self._application.settings
        if not self.recorded or not any(each.reads_history for each in definitions_of(settings)):
            return 0

        from playhead.scoring.background import finish_scores
        from playhead.store.store import Store

        with Store(settings) as store:
            store.catch_up()
        # By time, since a call may name a session of its own.
        own = Filter((Term("time", ">=", self._began),))
        return finish_scores(settings, own, patience_s=timeout_s, adjust=self._adjust, progress=progress).pending

    def _play_now(self, caller: BufferedCaller) -> bool:
        return self._player is not None and self._application.play_now(caller, self._player)


def finish_scoring(running: Recording, progress: Progress | None = None) -> int:
    """Wait for scores at the end of a program. A failure to score is logged, so that it does not fail the program."""
    with log_faults("Scores stay pending."):
        return running.wait_for_scores(progress=progress)
    return 0


@contextlib.contextmanager
def recording(
    *,
    config: str | os.PathLike[str] | None = None,
    session: str | None = None,
    environment: bool = True,
    playback: str | os.PathLike[str] | None = None,
    allow_misses: bool = False,
) -> Iterator[Recording]:
    """Run a gateway on a free port, and record every call made through it.

    Unless `environment` is false, the SDKs' base-URL variables point at it until the block ends, so clients made
    inside the block are recorded. Values that those variables already had become the upstreams. At its end, the
    block waits up to a minute for any judges and Python evaluators.

    With `playback`, a folder of fixtures or one file, calls are answered from there, and none is sent or recorded.
    If a request had no fixture, the block raises `FixtureError` at its end, unless `allow_misses`.
    """
    settings, adjust = load_settings(config), with_upstreams_from_environment if environment else None
    player = None
    if playback is not None:
        from playhead.fixtures.playback.player import PlaybackOptions

        player = PlaybackOptions(os.fspath(playback)).load_player(settings)
    with (
        running_gateway(adjust(settings) if adjust else settings, session, adjust, player) as running,
        variables_set(running.environment if environment else guarding_tools(running.url) if player else {}),
        running._guard.in_this_process(running._play_now) if environment else contextlib.nullcontext(),
    ):
        yield running
    if running.direct and not player:
        log.warning("Calls that went straight to %s were not recorded.", ", ".join(running.direct))
    if running.misses and not allow_misses:
        raise FixtureError(
            f"Playback had no fixture for {counted(len(running.misses), 'request')}. "
            f"Record the call and promote it, or pass allow_misses=True.\n{running.misses[0]}"
        )
    if pending := finish_scoring(running):
        log.warning("Scores still pending: %d. `playhead score` finishes them.", pending)


@contextlib.contextmanager
def running_gateway(
    settings: Settings,
    session: str | None,
    adjust: Adjust | None,
    player: "Player | None" = None,
) -> Iterator[Recording]:
    session = session or f"run-{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    owner = OwnerToken(settings)
    token = None if player and player.offline else owner.ensure()
    access = Access(settings, "program", owner)
    application = Application(settings, session=session, adjust=adjust, player=player, access=access)
    errors = ErrorCounter(application)
    with serve_in_thread(errors) as url, Guard(settings, url, offline=bool(player and player.offline)) as guard:
        yield Recording(application, url, session, adjust, token, guard, errors)
