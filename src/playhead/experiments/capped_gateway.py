"""The gateway that an application calls during a trial. It keeps the experiment's caps."""

import asyncio
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from playhead.errors import ToolNotRecorded
from playhead.exchange import Exchange, Origin
from playhead.experiments.cost import Stopped
from playhead.experiments.runner import TrialRunner
from playhead.gateway import Call, CallRefused
from playhead.gateway.call import NOBODY, Caller
from playhead.gateway.content_encoding import plain_body
from playhead.gateway.core import Gateway
from playhead.settings import Settings
from playhead.spans import ToolResults, ToolSpan, describe_miss
from playhead.wire import APIS
from playhead.wire.json_values import parse_object
from playhead.wire.parse import ParsedCall

_POLL_S = 0.005


class CappedGateway(Gateway):
    """Sends an application's calls within the runner's limit, and records them as replays of `like`."""

    def __init__(self, settings: Settings, runner: TrialRunner) -> None:
        super().__init__(settings)
        self.recorder.listeners += [runner.charge, self._remember]
        self._runner, self._under_way = runner, 0
        self.recorded_tools: Sequence[ToolSpan] = ()
        """What marked tools get in each later trial."""
        self.begin(None)

    def begin(self, like: ParsedCall | None) -> None:
        """Start on another trial."""
        self._like = like
        self.tools = ToolResults(self.recorded_tools)
        self.last: Exchange | None = None
        """The trial's last call, even if its caller hung up, as SDKs do at a stream's last event."""
        self.steps: list[Exchange] = []
        self.stopped: Stopped | None = None

    async def wait_until_idle(self) -> None:
        """Wait, from any event loop, until the calls under way are recorded."""
        while self._under_way:
            await asyncio.sleep(_POLL_S)

    def require_tool_results(self) -> None:
        """Raise `ToolNotRecorded` if a marked tool had no result, whatever the application made of that."""
        if self.tools and self.tools.misses:
            raise ToolNotRecorded(describe_miss(self.tools.misses[0]))

    def refresh(self) -> Settings:
        """The settings hold still for the whole run."""
        return self.settings

    async def send(self, call: Call, caller: Caller = NOBODY) -> Exchange:
        origin = Origin(kind="replay", replay_of=self._like.record.id if self._like else None)
        return await self.send_as(call, caller, self._like, origin)

    async def send_as(self, call: Call, caller: Caller, like: ParsedCall | None, origin: Origin) -> Exchange:
        """Send a call of about the size of `like`, and record it with this origin."""
        if self.tools and self.tools.misses:  # The trial is unknown already, so further calls would buy nothing.
            raise CallRefused(400, ToolNotRecorded.code, describe_miss(self.tools.misses[0]))
        call = self._config.prompting.apply(call, plain_body(call, self.settings.server.max_body_bytes))
        call = replace(call, origin=origin)
        routed = replace(call, route=call.route or route_of(call, self.settings))
        self._under_way += 1
        try:
            return await self._runner.send(routed, like, partial(super().send, call, caller))
        except Stopped as stop:
            self.stopped = stop
            raise CallRefused(402, "cap_reached", str(stop)) from None
        except CallRefused as refusal:
            # A spent budget is a cap too, and no fault of the application's.
            if refusal.code == "budget_exceeded":
                self.stopped = Stopped(str(refusal), code=refusal.code)
            raise
        finally:
            self._under_way -= 1

    def _remember(self, exchange: Exchange) -> None:
        # An application may embed the answer last, to remember it.
        if not APIS[exchange.api].is_embedding or exchange.status != 200:
            self.last = exchange
            self.steps.append(exchange)


def route_of(call: Call, settings: Settings) -> str | None:
    """The route that a call's model names."""
    model = call.api.model_of(call.path, parse_object(call.body) or {})
    return model if call.routable and model in settings.routes else None
