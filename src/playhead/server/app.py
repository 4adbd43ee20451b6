"""The application, which sends each request to the gateway, or to the pages and the JSON API."""

import contextlib
import os
import secrets
from contextvars import ContextVar
from typing import TYPE_CHECKING

from msgspec.structs import replace

from playhead.errors import option
from playhead.exchange import Exchange
from playhead.gateway import Call, CallRefused
from playhead.gateway.core import Gateway
from playhead.gateway.headers import labels_of
from playhead.gateway.recorder import Counts
from playhead.server.auth import SESSION_PATH, Access, remove_token
from playhead.server.caller import BufferedCaller, HttpCaller
from playhead.server.routing import (
    RequestRoute,
    check_request,
    choose_error_api,
    find_destination,
    is_model_call,
    leads_to_provider,
)
from playhead.server.web_proxy import InProcessSite, ProxiedSite
from playhead.settings import Settings
from playhead.settings.google_sign_in import TOKEN_PATH, TOKEN_REPLY
from playhead.settings.watch import Adjust
from playhead.spans import LOOKUP_PATH, RECORD_PATH, Lookup, LookupReply, ToolSpan
from playhead.store.folder import spool_folder
from playhead.store.health import check_indexing

if TYPE_CHECKING:
    from playhead.fixtures.playback.player import Player

_player_that_missed: "ContextVar[Player | None]" = ContextVar("player", default=None)
"""The player that had no fixture for the call that this task serves."""


def new_via() -> str:
    """Make a Via header that marks one server's requests, by which it knows them if they come back."""
    return f"1.1 {secrets.token_hex(6)}"


class Application:
    """Serves one store. Calls with no session of their own are filed under `session`.

    With a `player`, which may be swapped at any time, it answers from fixtures, and touches the store only once a call
    goes live. With `relay_only`, model calls too are passed on as they are, with no record.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        via: str | None = None,
        session: str | None = None,
        adjust: Adjust | None = None,
        player: "Player | None" = None,
        relay_only: bool = False,
        gateway: Gateway | None = None,
        site: ProxiedSite | None = None,
        access: Access | None = None,
        counts: Counts | None = None,
    ) -> None:
        self.player, self._relay_only = player, relay_only
        self.counts = gateway.recorder.counts if gateway else counts or Counts()
        self._settings, self._session, self._adjust = settings, session, adjust
        self._via = via or new_via()
        self._access = access or Access(settings, "program")
        self._site = site or InProcessSite(settings, adjust, session, self.counts)
        self._gateway = gateway
        if not player:
            self._ensure_gateway()

    @property
    def settings(self) -> Settings:
        return self._gateway.settings if self._gateway else self._settings

    @property
    def relayed_endpoints(self) -> dict[str, int]:
        return dict(self._gateway.recorder.relayed) if self._gateway else {}

    def reread_settings(self) -> None:
        """Read the settings file again, and apply its changes or report its faults."""
        if self._gateway:
            self._gateway.watcher.reread()

    async def handle(self, caller: HttpCaller) -> None:
        await self._handle(caller, self.player, self._gateway.refresh() if self._gateway else self._settings)

    def play_now(self, caller: BufferedCaller, player: "Player") -> bool:
        """Answer a model call on any thread, with no event loop, if nothing in it waits. Return whether it did."""
        if not (player.is_instant and is_model_call(caller.method, caller.target)):
            return False
        with contextlib.suppress(StopIteration):
            self._handle(caller, player, self.settings).send(None)
            raise RuntimeError("Playback waited for something.")
        return True

    async def _handle(self, caller: HttpCaller, player: "Player | None", settings: Settings) -> None:
        is_for_provider, token, access = leads_to_provider(caller.target), remove_token(caller), self._access
        # Beyond loopback every request needs a token, which no page elsewhere has, so any name may lead here.
        hosts = settings.server.allowed_hosts or (None if access.audience == "network" else ())
        has_nothing_to_guard = player is not None and player.offline and access.audience != "network"
        is_for_tool = caller.method == "POST" and caller.target in (LOOKUP_PATH, RECORD_PATH)
        try:
            check_request(
                caller.headers, allowed_hosts=hosts, via=self._via, is_for_provider=is_for_provider or is_for_tool
            )
            if is_for_tool and caller.target == LOOKUP_PATH and player is None and self._ensure_gateway().tools is None:
                # A live gateway has nothing to tell, and a missing token must not stop an application's tools.
                return await caller.answer(LookupReply(run=True))
            if not has_nothing_to_guard:
                access.admit(caller, token)
            if is_for_provider:
                return await self._forward(caller, player, token)
            if is_for_tool:
                return await self._answer_tool(caller, player, token)
            if (path := caller.path) == "/healthz":
                return await self._answer_health(
                    caller, in_detail=has_nothing_to_guard or access.may_see_health(caller, token)
                )
            if path == SESSION_PATH:
                return await (
                    caller.answer({"required": False}) if has_nothing_to_guard else access.answer_session(caller, token)
                )
            if player and player.offline:
                if path == TOKEN_PATH:
                    return await caller.answer(TOKEN_REPLY)
                raise CallRefused(
                    404,
                    "playback_only",
                    "Playhead is playing back fixtures, so it has no records to show. "
                    f"Start it without {option('playback')} for those.",
                )
            if (caller.method, path) == ("GET", "/metrics"):
                from playhead.server.metrics import answer_scrape

                return await answer_scrape(caller, self._site, self.counts, settings)
            return await self._site.serve(caller)
        except CallRefused as refusal:
            self.counts.add("refused")
            if not caller.status:
                await caller.refuse(refusal, choose_error_api(caller.target, caller.headers, settings))
            return None

    async def _forward(self, caller: HttpCaller, player: "Player | None", token: str | None) -> None:
        """Read a request for a provider, and answer it as a model call or relay it without a record."""
        # A fixture answers whatever the provider, so that is settled only for a request that goes live.
        provider, path, api = self._find_destination(caller, offline=player is not None)
        body = await caller.read_body(self.settings.server.max_body_bytes)
        if body is None:
            return
        received = caller.as_received(body)
        if api is None or self._relay_only:
            if player:
                if await player.open_conversation(caller.method, path, caller):
                    return
                player.check_relay(caller.method, path)
                provider = self._find_destination(caller).provider
            gateway = self._ensure_gateway()
            await caller.run_until_hang_up(
                gateway.pass_through(
                    caller.method, provider, path, caller.headers, body, caller, self._session, received
                )
            )
            return
        call = Call(
            api=api,
            provider=provider,
            path=path,
            headers=caller.headers,
            body=body,
            labels=labels_of(caller.headers, self._session),
            secrets=(token,) if token else (),
            received=received,
            routable=not caller.target.startswith("/p/"),
        )
        await caller.run_until_hang_up(self._answer(call, caller, player))

    async def _answer(self, call: Call, caller: HttpCaller, player: "Player | None") -> None:
        """Answer a model call from a fixture if there is one, and otherwise through the gateway."""
        if player:
            if await player.answer(call, caller, self.settings):
                return
            call = replace(call, provider=self._find_destination(caller).provider)
        _player_that_missed.set(player)
        await self._ensure_gateway().send(call, caller)

    async def _answer_tool(self, caller: HttpCaller, player: "Player | None", token: str | None) -> None:
        """Give a marked tool its recorded result, or record the one that it had live."""
        limit = self.settings.server.max_body_bytes
        if caller.target == LOOKUP_PATH:
            asked, results = await caller.read_json(Lookup, limit), self._gateway.tools if self._gateway else None
            span = None if player or results is None else results.take(asked)
            return await caller.answer(player.answer_tool(asked) if player else LookupReply(span=span))
        span = await caller.read_json(ToolSpan, limit)
        if not (self._relay_only or (player and player.offline)):
            gateway = self._ensure_gateway()
            kept = gateway.recorder.write_span(span, caller.headers, gateway.config, self._session, token)
            if player and kept:
                player.live_tools.append(kept)
        return await caller.answer({})

    def _find_destination(self, caller: HttpCaller, *, offline: bool = False) -> RequestRoute:
        return find_destination(caller.method, caller.target, caller.headers, self.settings, offline=offline)

    def _ensure_gateway(self) -> Gateway:
        if self._gateway is None:
            self._gateway = Gateway(self._settings, via=self._via, adjust=self._adjust, counts=self.counts)
            if self.player:
                self._gateway.recorder.listeners.append(_tell_player)
        return self._gateway

    async def _answer_health(self, caller: HttpCaller, *, in_detail: bool) -> None:
        recorder, failing = self._gateway.recorder if self._gateway else None, self.counts.failing
        has_indexer = isinstance(self._site, ProxiedSite) and self.player is None
        indexing = check_indexing(spool_folder(self.settings), has_indexer=has_indexer)
        status = {"status": "degraded" if failing or indexing.error or indexing.lost else "ok"}
        details = {
            "recording": recorder is not None and not failing,
            "error": (recorder.fault or "Another worker cannot write.") if recorder and failing else None,
            "indexing_error": indexing.error,
            "lost": indexing.lost,
            "settings_error": self._gateway.watcher.fault if self._gateway else None,
            "worker": os.getpid(),
            **self.counts.totals(),
            "relayed_endpoints": self.relayed_endpoints,
        }
        await caller.answer(status | details if in_detail else status)

    async def close(self) -> None:
        if self._gateway:
            await self._gateway.aclose()
        await self._site.close()


def _tell_player(exchange: Exchange) -> None:
    if (player := _player_that_missed.get()) and player.on_recorded:
        player.on_recorded(exchange)
