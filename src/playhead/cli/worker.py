"""`playhead worker`."""

from typing import Annotated

import typer

from playhead.cli.logs import LogFormat, LogLevel, announce, server_log
from playhead.cli.options import Config, Json
from playhead.cli.output import write_json
from playhead.text import counted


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
    from playhead import fleet
    from playhead.server.worker import run_worker
    from playhead.settings import load_settings

    settings = load_settings(config)
    if not retry_dead:
        source = "the queue" if settings.store.queue else f"the spool in {settings.store_path}"
        with server_log(config, log_format, log_level):
            run_worker(
                settings, on_start=lambda: announce(f"Playhead is indexing calls from {source}.", "Ctrl-C stops it.")
            )
    elif as_json:
        write_json({"retried": fleet.retry_dead(settings)})
    else:
        print(f"Put {counted(fleet.retry_dead(settings), 'dead letter')} back on the queue.")
