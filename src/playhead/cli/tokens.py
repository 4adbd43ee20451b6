"""The `playhead tokens` commands, which say who may use a server."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from playhead.cli.common import Config, Json
from playhead.cli.output import tell, write_json
from playhead.text import format_time, one_line

if TYPE_CHECKING:
    from playhead.server.tokens import Tokens

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Say who may use a server.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="Who or what holds the token.")]
Role = Literal["gateway", "read", "admin"]


@app.command()
def create(
    name: Name,
    role: Annotated[Role, typer.Option(case_sensitive=False, help="Call the gateway, read records, or do everything.")],
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Make a token and print it, once. From the first one on, model calls to `playhead serve` need a token too."""
    secret = _load_tokens(config).create(name, role)
    if as_json:
        write_json({"name": name, "role": role, "token": secret})
    else:
        print(secret)
        tell("Keep it now: only its hash is stored. Send it in the x-playhead-token header, or sign in with it.")


@app.command()
def ls(as_json: Json = False, config: Config = None) -> None:
    """List the tokens' names and roles."""
    tokens = _load_tokens(config).list()
    for token in tokens:
        if as_json:
            write_json({"name": token.name, "role": token.role, "created_at": token.created_at})
        else:
            print(f"{token.role:8} {format_time(token.created_at):13} {one_line(token.name)}")
    if not tokens and not as_json:
        tell("There are no tokens but the owner's. Make one with `playhead tokens create NAME --role admin`.")


@app.command()
def revoke(name: Name, as_json: Json = False, config: Config = None) -> None:
    """End a token. A running server refuses it from the next request on."""
    _load_tokens(config).revoke(name)
    if as_json:
        write_json({"revoked": name})
    else:
        tell(f"The token {name!r} is revoked.")


def _load_tokens(config: Path | None) -> "Tokens":
    from playhead.server.tokens import Tokens
    from playhead.settings import load_settings

    return Tokens(load_settings(config))
