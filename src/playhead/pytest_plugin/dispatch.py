"""Hand each request to an application that has the upstreams which the suite's variables name at that moment."""

import contextlib
import secrets
import tempfile
from threading import Event
from typing import Protocol

from msgspec.structs import replace

from playhead.fixtures.playback import Miss, Player
from playhead.server.app import Application, new_via
from playhead.server.asgi import Message, Receive, Send
from playhead.settings import Settings
from playhead.settings.environment import upstream_variables, with_upstreams_from_environment
from playhead.settings.schema import StoreSettings

_NO_TEST = "This call was made outside any test. Move it into a marked test, or a pytest fixture that one uses."


class DispatchState(Protocol):
    """What the suite's thread sets, and the event by which it knows that no call is under way."""

    settings: Settings
    deck: Player | None
    offline: bool
    idle: Event
    stray_misses: list[Miss]


class Dispatcher:
    def __init__(self, controls: DispatchState) -> None:
        self._controls = controls
        self._via, self._session = new_via(), f"pytest-{secrets.token_hex(4)}"
        self._applications: dict[tuple[object, ...], Application] = {}
        self._open = contextlib.AsyncExitStack()
        self._under_way = 0

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._live(receive, send)
        controls = self._controls
        deck = controls.deck
        if deck is None and controls.offline:
            deck = Player(advice=_NO_TEST)
            deck.library.misses = controls.stray_misses
        key = (deck is None, *upstream_variables().items())
        if key not in self._applications:
            self._applications[key] = self._new_application(deck)
        application = self._applications[key]
        application.deck = deck
        self._under_way += 1
        controls.idle.clear()
        try:
            return await application(scope, receive, send)
        finally:
            self._under_way -= 1
            if not self._under_way:
                controls.idle.set()

    def _new_application(self, deck: Player | None) -> Application:
        adjust = with_upstreams_from_environment
        settings = adjust(self._controls.settings)
        if deck is None:
            # A gateway always makes its store, and an unmarked test must leave none in the project.
            scratch = self._open.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            settings = replace(settings, store=StoreSettings(path=scratch))
        application = Application(
            settings, via=self._via, session=self._session, adjust=adjust, deck=deck, relay_only=deck is None
        )
        self._open.push_async_callback(application.close)
        return application

    async def _live(self, receive: Receive, send: Send) -> None:
        async with self._open:
            await receive()
            await send({"type": "lifespan.startup.complete"})
            await receive()
        await send({"type": "lifespan.shutdown.complete"})
