"""Commands that run a gateway or a worker: serve, run and worker."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from playhead.cli.common import REFUSED, Config, Json
from playhead.cli.output import progress, tell, write_json, write_result
from playhead.cli.run_summary import describe_playback, describe_recording
from playhead.errors import PlayheadError
from playhead.telemetry.logs import FORMAT_VARIABLE, LEVEL_VARIABLE, logs_json, start_logging
from playhead.text import counted

if TYPE_CHECKING:
    from playhead.fixtures.playback.player import PlaybackOptions
    from playhead.server.serve import Listening

log = logging.getLogger("playhead")
USUAL_PORT = 8642

LogFormat = Annotated[
    Literal["plain", "json"] | None,
    typer.Option(envvar=FORMAT_VARIABLE, case_sensitive=False, help="How to write the log, on standard error."),
]
LogLevel = Annotated[
    Literal["info", "warning", "error"] | None,
    typer.Option(envvar=LEVEL_VARIABLE, case_sensitive=False, help="The least to log; info adds a line a call."),
]
PlayFrom = Annotated[
    str | None,
    typer.Option("--playback", metavar="DIR", help="Answer from this folder, fixture or exported zip, offline."),
]
IgnoreFields = Annotated[
    list[str] | None,
    typer.Option(
        "--ignore-field", metavar="FIELD", help="A name, or a path such as messages.*.id, that a match ignores."
    ),
]
IgnorePatterns = Annotated[
    list[str] | None,
    typer.Option(
        "--ignore-pattern",
        metavar="PATTERN",
        help="Text that a match ignores: date, time, datetime, uuid or a regular expression.",
    ),
]
Timing = Annotated[bool, typer.Option("--timing", help="Play each reply as slowly as it was recorded.")]


@contextlib.contextmanager
def _log_as_server(config: Path | None, format: str | None, level: str | None) -> Iterator[None]:
    """Log as a server does, in this process and those it starts. The options come before the settings."""
    from playhead.settings import load_settings
    from playhead.settings.environment import variables_set

    usual, usual_level = log.handlers, log.level
    # The command reads the settings again, and their warnings are logged then, in the right format.
    log.handlers = [logging.NullHandler()]
    try:
        chosen = load_settings(config).telemetry
        with variables_set({FORMAT_VARIABLE: format or chosen.log_format, LEVEL_VARIABLE: level or chosen.log_level}):
            handler = start_logging()
            try:
                yield
            except PlayheadError as error:
                if not logs_json():
                    raise
                log.error("%s", error)
                raise typer.Exit(REFUSED) from None
            finally:
                logging.getLogger().removeHandler(handler)
    finally:
        log.handlers = usual
        log.setLevel(usual_level)


def _announce(headline: str, *advice: str) -> None:
    """Say that a server has started, whatever the level. A JSON log leaves out the advice, which is for people."""
    if logs_json():
        log.handle(log.makeRecord(log.name, logging.INFO, __file__, 0, headline, (), None))
    else:
        tell("\n".join((headline, *advice)))


def _parse_playback(
    path: str | None, fields: list[str] | None, patterns: list[str] | None, *, timing: bool
) -> "PlaybackOptions | None":
    """Gather the options for playback, or return None if none was given."""
    if path is None and not (fields or patterns or timing):
        return None
    if not path:
        raise PlayheadError("There is nothing to play back. Name a folder of fixtures, as in --playback tests/fixtures")
    from playhead.fixtures.playback.player import PlaybackOptions

    return PlaybackOptions(path, tuple(fields or ()), tuple(patterns or ()), timing)


def serve(
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The address to listen on. Beyond loopback, it needs tokens.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The port to listen on; 0 takes a free one.")
    ] = USUAL_PORT,
    workers: Annotated[int, typer.Option(metavar="N", min=1, max=256, help="How many processes relay calls.")] = 1,
    play_from: PlayFrom = None,
    ignore_fields: IgnoreFields = None,
    ignore_patterns: IgnorePatterns = None,
    timing: Timing = False,
    log_format: LogFormat = None,
    log_level: LogLevel = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Run the gateway and its pages until stopped.

    Point an SDK's base URL at it, and each model call is relayed and recorded. With --playback, calls are answered
    from fixtures instead. With --json, it writes its address once it listens.
    """
    from playhead.server import serve as server

    playback = _parse_playback(play_from, ignore_fields, ignore_patterns, timing=timing)
    on_listening = _write_address if as_json else _welcome
    with _log_as_server(config, log_format, log_level):
        server.serve(config, host=host, port=port, workers=workers, playback=playback, on_listening=on_listening)


def _write_address(server: "Listening") -> None:
    write_json({"url": server.url, "store": None if server.player else str(server.settings.store_path)})
    sys.stdout.flush()


def make_link(server: "Listening", page: str = "/") -> str:
    """Return a link to a page. It holds a sign-in token only on a terminal, since other output may reach a log."""
    from playhead.settings.validation import to_browser_url

    link = to_browser_url(server.url) + page
    if server.owner is None:
        return link
    if sys.stderr.isatty():
        return f"{link}{'&' if '?' in page else '?'}token={server.owner.ensure()}"
    if server.owner.is_saved:
        return f"{link} (sign in with the token in {server.owner.path})"
    return f"{link} ({server.owner.path} cannot be written, so start Playhead in a terminal for a link that signs in)"


def _welcome(server: "Listening") -> None:
    from playhead.settings.providers import BUILT_IN

    url, settings, player, _ = server
    own = [name for name in settings.providers if name not in BUILT_IN or not BUILT_IN[name].base_url]
    base_urls = {"OpenAI": f"{url}/v1", "Anthropic, Gemini": url} | {name: f"{url}/p/{name}" for name in own}
    width = max(map(len, base_urls))
    doing = f"playing back {counted(player.index.size, 'fixture')}" if player else f"recording to {settings.store_path}"
    hint = "Nothing is sent to a provider or recorded." if player else "`playhead ls` lists the calls."
    _announce(
        f"Playhead is listening on {url}, and {doing}",
        f"Its pages are at {make_link(server)}",
        "Give your SDK its base URL:",
        *(f"  {name:{width}}  {base_url}" for name, base_url in base_urls.items()),
        f"{hint} Ctrl-C stops the gateway.",
    )


def run(
    command: Annotated[list[str], typer.Argument(metavar="COMMAND", help="The program and its arguments.")],
    session: Annotated[
        str | None, typer.Option(metavar="NAME", help="The session of the calls. By default, a new one.")
    ] = None,
    play_from: PlayFrom = None,
    ignore_fields: IgnoreFields = None,
    ignore_patterns: IgnorePatterns = None,
    timing: Timing = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Run a program and record its model calls.

    For example: playhead run -- python app.py

    The SDKs' base-URL variables point at a gateway for as long as the program runs, and values that were already set
    become the upstreams. Exits as the program did. With --json, the program's output goes to standard error.
    With --playback, calls are answered from fixtures, with no key and no network. A miss, or a run that plays
    nothing, exits with 1 even if the program succeeds.
    """
    from playhead.server.run import run_program

    playback = _parse_playback(play_from, ignore_fields, ignore_patterns, timing=timing)
    with progress("Scoring") as report:
        result = run_program(
            command, config=config, session=session, playback=playback, stdout_to_stderr=as_json, progress=report
        )
    tell("\n".join(describe_playback(result) if playback else describe_recording(result, config)))
    if as_json:
        write_json(result)
    raise typer.Exit(result.exit_code)


def worker(
    retry_dead: Annotated[
        bool, typer.Option("--retry-dead", help="Put the dead letters back on the queue, and exit.")
    ] = False,
    log_format: LogFormat = None,
    log_level: LogLevel = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Index, judge, prune and watch for alerts until stopped.

    With [store] queue, it indexes the calls that gateways announce, and any number of workers share the work.
    Without one, it indexes this machine's spool.
    """
    from playhead.fleet import consume
    from playhead.server.worker import run_worker
    from playhead.settings import load_settings

    settings = load_settings(config)
    if not retry_dead:
        source = "the queue" if settings.store.queue else f"the spool in {settings.store_path}"
        with _log_as_server(config, log_format, log_level):
            run_worker(
                settings, on_start=lambda: _announce(f"Playhead is indexing calls from {source}.", "Ctrl-C stops it.")
            )
    else:
        retried = consume.retry_dead(settings)
        write_result({"retried": retried}, f"Put {counted(retried, 'dead letter')} back on the queue.", as_json=as_json)
