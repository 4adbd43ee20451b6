"""`playhead serve`."""

from typing import Annotated

import typer

from playhead.cli.options import Config, Json


def serve(
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="The port to listen on.")] = 8642,
    workers: Annotated[int, typer.Option(metavar="N", min=1, max=256, help="How many processes relay calls.")] = 1,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Run the gateway until it is stopped.

    Point an SDK's base URL at it, and each model call is relayed and recorded.
    """
    from playhead.server import serve as server

    server.serve(config, host=host, port=port, workers=workers)
