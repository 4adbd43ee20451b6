"""`playhead serve`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from playhead.cli.logs import LogFormat, LogLevel, announce, server_log
from playhead.cli.options import Config, Json
from playhead.cli.output import write_json
from playhead.cli.playback import IgnoreFields, IgnorePatterns, PlayFrom, Timing, playback_of
from playhead.text import counted

if TYPE_CHECKING:
    from playhead.server.serve import Listening

USUAL_PORT = 8642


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

    playback = playback_of(play_from, ignore_fields, ignore_patterns, timing=timing)
    on_listening = _write_address if as_json else _welcome
    with server_log(config, log_format, log_level):
        server.serve(config, host=host, port=port, workers=workers, playback=playback, on_listening=on_listening)


def _write_address(server: "Listening") -> None:
    write_json({"url": server.url, "store": None if server.deck else str(server.settings.store_path)})
    sys.stdout.flush()


def invitation(server: "Listening", page: str = "/") -> str:
    """A page's address. On a terminal it signs a browser in; anywhere else it could end up in a log, so it does not."""
    from playhead.settings.hosts import browsable

    link = browsable(server.url) + page
    if server.owner is None:
        return link
    if sys.stderr.isatty():
        return f"{link}{'&' if '?' in page else '?'}token={server.owner.ensure()}"
    if server.owner.is_saved:
        return f"{link} (sign in with the token in {server.owner.path})"
    return f"{link} ({server.owner.path} cannot be written, so start Playhead in a terminal for a link that signs in)"


def _welcome(server: "Listening") -> None:
    from playhead.settings.providers import BUILT_IN

    url, settings, deck, _ = server
    own = [name for name in settings.providers if name not in BUILT_IN or not BUILT_IN[name].base_url]
    base_urls = {"OpenAI": f"{url}/v1", "Anthropic, Gemini": url} | {name: f"{url}/p/{name}" for name in own}
    width = max(map(len, base_urls))
    doing = f"playing back {counted(deck.library.size, 'fixture')}" if deck else f"recording to {settings.store_path}"
    hint = "Nothing is sent to a provider or recorded." if deck else "`playhead ls` lists the calls."
    announce(
        f"Playhead is listening on {url}, and {doing}",
        f"Its pages are at {invitation(server)}",
        "Give your SDK its base URL:",
        *(f"  {name:{width}}  {base_url}" for name, base_url in base_urls.items()),
        f"{hint} Ctrl-C stops the gateway.",
    )
