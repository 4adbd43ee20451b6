"""`playhead serve`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from playhead.cli.options import Config, Json
from playhead.cli.output import tell, write_json

if TYPE_CHECKING:
    from playhead.settings import Settings


def serve(
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The loopback address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The port to listen on; 0 takes a free one.")
    ] = 8642,
    workers: Annotated[int, typer.Option(metavar="N", min=1, max=256, help="How many processes relay calls.")] = 1,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Run the gateway until it is stopped.

    Point an SDK's base URL at it, and each model call is relayed and recorded. With --json, it writes its address
    once it listens.
    """
    from playhead.server import serve as server

    server.serve(config, host=host, port=port, workers=workers, on_listening=_write_address if as_json else _welcome)


def _write_address(url: str, settings: "Settings") -> None:
    write_json({"url": url, "store": str(settings.store_path)})
    sys.stdout.flush()


def _welcome(url: str, settings: "Settings") -> None:
    from playhead.settings.providers import BUILT_IN

    own = [name for name in settings.providers if name not in BUILT_IN or not BUILT_IN[name].base_url]
    base_urls = {"OpenAI": f"{url}/v1", "Anthropic, Gemini": url} | {name: f"{url}/p/{name}" for name in own}
    width = max(map(len, base_urls))
    tell(f"Playhead is listening on {url}, and recording to {settings.store_path}")
    tell("Give your SDK its base URL:")
    for name, base_url in base_urls.items():
        tell(f"  {name:{width}}  {base_url}")
    tell("`playhead ls` lists the calls. Ctrl-C stops the gateway.")
