"""The command that serves a coding agent."""

import importlib.util
import sys
from typing import Annotated

import typer

from playhead.cli.common import Config, Json
from playhead.cli.output import tell
from playhead.errors import PlayheadError


def mcp(
    max_cost: Annotated[
        str | None,
        typer.Option(metavar="USD", help="The most that all experiments together may spend. Without it, none runs."),
    ] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Give a coding agent these commands as tools, over MCP on standard input and output.

    The tools are find (or ls), show, diff, stats, triage, replay, explain, impact and promote. None runs a program,
    erases a record, or writes outside the fixtures folder.
    """
    if importlib.util.find_spec("mcp") is None:
        raise PlayheadError("The MCP server needs an extra. Install it with: pip install 'playhead[mcp]'")
    from playhead.mcp.server import serve

    if sys.stdin.isatty():
        tell("Waiting for an MCP client. Add this command to your coding agent, which starts it. Ctrl-D ends it.")
    serve(config, max_cost)
