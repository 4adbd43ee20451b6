"""Hand each of a suite's requests to a gateway application."""

import contextlib
import secrets
import tempfile
from threading import Event, Lock
from typing import Protocol

from msgspec.structs import replace

from playhead.fixtures.playback.index import Miss
from playhead.fixtures.playback.player import Player
from playhead.server.app import Application, new_via
from playhead.server.caller import BufferedCaller, HttpCaller
from playhead.settings import Settings
from playhead.settings.environment import upstream_variables, with_upstreams_from_environment
from playhead.settings.schema import StoreSettings

_NO_TEST = "This call was made outside any test. Move it into a marked test, or a pytest fixture that one uses."


class DispatchState(Protocol):
    """The state that the suite's thread shares with the server's. `idle` is set while no call is in flight."""

    settings: Settings
    player: Player | None
    offline: bool
    idle: Event
    stray_misses: list[Miss]


class Dispatcher:
    """A handler that keeps one `Application` for each set of upstreams that the variables have named."""

    def __init__(self, state: DispatchState) -> None:
        self._state = state
        self._via, self._session = new_via(), f"pytest-{secrets.token_hex(4)}"
        self._applications: dict[tuple[object, ...], Application] = {}
        self._open = contextlib.AsyncExitStack()
        self._making = Lock()
        self._in_flight = 0

    async def close(self) -> None:
        await self._open.aclose()

    async def handle(self, caller: HttpCaller) -> None:
        state = self._state
        player = state.player
        if player is None and state.offline:
            player = Player(advice=_NO_TEST)
            player.index.misses = state.stray_misses
        application = self._ensure_application(player)
        application.player = player
        self._in_flight += 1
        state.idle.clear()
        try:
            await application.handle(caller)
        finally:
            self._in_flight -= 1
            if not self._in_flight:
                state.idle.set()

    def play_now(self, caller: BufferedCaller, player: Player) -> bool:
        return self._ensure_application(player).play_now(caller, player)

    def _ensure_application(self, player: Player | None) -> Application:
        key = (player is None, *upstream_variables().items())
        with self._making:
            if key not in self._applications:
                self._applications[key] = self._new_application(player)
        return self._applications[key]

    def _new_application(self, player: Player | None) -> Application:
        adjust = with_upstreams_from_environment
        settings = adjust(self._state.settings)
        if player is None:
            # A gateway always makes its store, and an unmarked test must leave none in the project.
            scratch = self._open.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            settings = replace(settings, store=StoreSettings(path=scratch))
        application = Application(
            settings, via=self._via, session=self._session, adjust=adjust, player=player, relay_only=player is None
        )
        self._open.push_async_callback(application.close)
        return application
