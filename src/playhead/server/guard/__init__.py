"""Catch the model calls that no base-URL variable leads to the gateway."""

import contextlib
import functools
import io
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Literal, Self, cast

import msgspec

from playhead.exchange import header_text
from playhead.server.guard import hooks
from playhead.server.guard.rules import make_rules
from playhead.settings import Settings

if TYPE_CHECKING:
    from playhead.server.caller import BufferedCaller

_FOLDER = Path(__file__).parent

Event = Literal["live", "redirected", "stopped"]


class Bypass(msgspec.Struct, frozen=True):
    """A request that was not addressed to the gateway. It went live, or playback redirected or stopped it."""

    event: Event
    url: str
    """With no query. Only `host:port`, where a connection was all that could be seen."""

    def base_url(self, settings: Settings) -> str:
        """The base URL that a provider for this request would have."""
        from playhead.gateway.urls import place_of

        try:
            return place_of(self.url, msgspec.structs.replace(settings, providers={})).base_url
        except ValueError:
            return self.url

    def describe_stop(self) -> str:
        return (
            f"Playback stopped a connection to {self.url}, which it cannot answer from fixtures. Give that client "
            "the gateway's base URL, or add the host to allow_hosts under [fixtures] in playhead.toml."
        )


class Guard:
    """The rules for one gateway, and the file in which hooks report. It must be closed."""

    def __init__(self, settings: Settings, gateway: str, *, offline: bool) -> None:
        self._reports: BinaryIO = io.BytesIO()
        name = ""
        # Playback must work where nothing can be written. Hooks then still act, but cannot report.
        with contextlib.suppress(OSError):
            descriptor, name = tempfile.mkstemp(prefix="playhead-guard-")
            self._reports = os.fdopen(descriptor, "rb")
        self._rules = make_rules(settings, gateway, name, offline=offline)
        self._found: list[Bypass] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    def close(self) -> None:
        self.found()
        self._reports.close()
        with contextlib.suppress(OSError):
            Path(self._rules.report).unlink()

    def follow(self, settings: Settings) -> None:
        """Make the rules again, for providers that may have changed."""
        self._rules = make_rules(settings, self._rules.gateway, self._rules.report, offline=self._rules.offline)

    def variables(self) -> dict[str, str]:
        """The variables with which Python and Node load the hooks."""
        startup, preload = str(_FOLDER / "startup"), f'--require "{(_FOLDER / "hooks.cjs").as_posix()}"'
        # An empty entry stands for the working folder.
        own = os.environ.get("PYTHONPATH")
        folders = [each for each in own.split(os.pathsep) if each != startup] if own else []
        return {
            hooks.RULES_VARIABLE: msgspec.json.encode(self._rules).decode(),
            "PYTHONPATH": os.pathsep.join([startup, *folders]),
            # The hooks come first, so that they lie below a mock or a tracer that the program preloads.
            "NODE_OPTIONS": f"{preload} {os.environ.get('NODE_OPTIONS', '').replace(preload, '').strip()}".strip(),
        }

    @contextlib.contextmanager
    def in_this_process(self, play: "Callable[[BufferedCaller], bool] | None" = None) -> Iterator[None]:
        """Apply the rules here too. `play` is offered requests for the gateway, and returns whether it answered."""
        stack, rules = hooks.install(), msgspec.structs.asdict(self._rules)
        if play:
            rules[hooks.PLAY] = functools.partial(_offer, play, os.getpid())
        stack.append(rules)
        try:
            yield
        finally:
            stack.remove(rules)

    def admits(self, address: str) -> bool:
        """Whether playback lets a connection to `host:port` be made. One that it does not is noted."""
        if is_stopped := self._rules.stops(address):
            self._found.append(Bypass("stopped", address))
        return not is_stopped

    def found(self) -> list[Bypass]:
        """Every request found so far, in order."""
        for line in () if self._reports.closed else self._reports.readlines():
            event, _, url = line.decode(errors="replace").strip().partition(" ")
            self._found.append(Bypass(cast(Event, event), url))
        return self._found


def _offer(
    play: "Callable[[BufferedCaller], bool]",
    process: int,
    method: bytes,
    target: bytes,
    fields: list[tuple[bytes, bytes]],
    body: bytes,
) -> "BufferedCaller | None":
    from playhead.server.caller import BufferedCaller

    if os.getpid() != process:  # A forked child has only a copy of the fixtures, whose misses nobody would see.
        return None
    headers = tuple([(name.decode("latin-1").lower(), header_text(value)) for name, value in fields])
    caller = BufferedCaller(method.decode(), target.decode("latin-1"), headers, body)
    return caller if play(caller) else None
