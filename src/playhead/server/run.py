"""`playhead run`: a program, with its SDKs pointed at a gateway."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import msgspec

from playhead.errors import PlayheadError
from playhead.progress import Progress
from playhead.server.codex import point_codex_at
from playhead.server.guard.proxy import refusing_proxy
from playhead.server.indexer_process import background_indexer
from playhead.server.process import allow_many_connections
from playhead.server.program import find_program
from playhead.server.recording import finish_scoring, running_gateway
from playhead.settings import load_settings
from playhead.settings.environment import environment_with, upstream_variables, with_upstreams_from_environment

if TYPE_CHECKING:
    from playhead.fixtures.playback.player import PlaybackOptions


class ErrorReply(msgspec.Struct, frozen=True):
    """An error status that the program got, from a provider or from Playhead, and how often."""

    status: int
    method: str
    path: str
    reason: str | None
    """Why Playhead gave the error, if it was not the provider's."""
    count: int


class DirectHost(msgspec.Struct, frozen=True):
    """A model host to which the program addressed requests itself, and how many."""

    base_url: str
    count: int


class RunResult(msgspec.Struct, frozen=True, kw_only=True):
    """How a program ended, and what became of its requests."""

    exit_code: int
    """The program's, or 1 where it succeeded under playback although a request missed or none was played."""
    session: str
    recorded: int
    relayed: int
    unrecorded: int
    excluded: int
    refused: int
    relayed_endpoints: dict[str, int]
    errors: list[ErrorReply]
    direct: list[DirectHost]
    """While recording, these were reached and not recorded. Under playback they were not reached."""
    pending_scores: int
    base_urls: dict[str, str]
    """The variables that chose an upstream, which a replay needs as they were."""
    played: int
    misses: list[str]
    unused: list[str]
    """The fixtures that were not played."""


def run_program(
    command: list[str],
    *,
    config: str | os.PathLike[str] | None = None,
    session: str | None = None,
    playback: "PlaybackOptions | None" = None,
    stdout_to_stderr: bool = False,
    progress: Progress | None = None,
) -> RunResult:
    """Run a program and record its calls. `progress` follows the scoring that is left when it has ended."""
    settings = with_upstreams_from_environment(load_settings(config))
    program = find_program(command[0], "playhead run -- python app.py")
    allow_many_connections()
    player = playback.load_player(settings) if playback else None
    with contextlib.nullcontext() if player else background_indexer(settings, adjust=with_upstreams_from_environment):
        with (
            running_gateway(settings, session, with_upstreams_from_environment, player) as running,
            contextlib.ExitStack() as stack,
        ):
            proxy = stack.enter_context(refusing_proxy(running._guard.admits)) if player else {}
            try:
                child = subprocess.Popen(
                    point_codex_at(running.environment["OPENAI_BASE_URL"], [program, *command[1:]]),
                    env=environment_with(running.environment | proxy),
                    stdout=2 if stdout_to_stderr else None,
                )
            except OSError as error:
                raise PlayheadError(
                    f"Cannot run {command[0]!r}: {error.strerror}. Check that it is a program."
                ) from None
            with _forward_signals_to(child):
                code = child.wait()
        # While the indexer lasts, so that the judges' calls that it has under way are not paid for twice.
        pending_scores = finish_scoring(running, progress)
    if player and code == 0 and (running.misses or not running.played):
        code = 1
    return RunResult(
        exit_code=128 - code if code < 0 else code,
        session=running.session,
        recorded=running.recorded,
        relayed=running.relayed,
        unrecorded=running.unrecorded,
        excluded=running.excluded,
        refused=running.refused,
        relayed_endpoints=running._application.relayed_endpoints,
        errors=[ErrorReply(*key, count) for key, count in running._errors.counts.most_common()],
        direct=[DirectHost(*each) for each in running.direct.items()],
        pending_scores=pending_scores,
        base_urls=upstream_variables(),
        played=running.played,
        misses=running.misses,
        unused=[str(path) for path in running.unused],
    )


@contextlib.contextmanager
def _forward_signals_to(child: subprocess.Popen[bytes]) -> Iterator[None]:
    """Pass signals on to the program, which decides what they mean. The gateway stays for as long as it runs."""
    # Ctrl-C goes to every process in the foreground, and a second one would cut the program's clean-up short.
    in_terminal = sys.platform == "win32" or any(map(os.isatty, range(3)))

    def pass_on(number: int, frame: object) -> None:
        if number != signal.SIGINT or not in_terminal:
            child.send_signal(number)

    numbers = [signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if sys.platform != "win32" else [])]
    before = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
