"""The `playhead demo` command, which runs real commands on a simulated provider."""

import contextlib
import io
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import msgspec
import typer
from typer.core import TyperGroup

from playhead.cli.common import Config, Json
from playhead.cli.output import display, tell, write_json
from playhead.cli.serve import USUAL_PORT, make_link
from playhead.errors import PlayheadError

if TYPE_CHECKING:
    from playhead.demo.shop import Shop
    from playhead.demo.story import DemoStep


def demo(
    context: typer.Context,
    port: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, max=65535, help="The port for the pages; by default 8642, or a free one."),
    ] = None,
    no_serve: Annotated[bool, typer.Option("--no-serve", help="End after the story, with nothing running.")] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """See Playhead at work, with no key and no network.

    On a simulated provider, it goes from thumbs down to groups of failures, their causes, a fix and a test. Then it
    serves the pages until Ctrl-C. With --json, it ends after the story. Your settings and records are not used.
    """
    from playhead.demo.shop import scratch_shop
    from playhead.demo.story import story

    present = _write_step if as_json else _display_step
    pages_port = None if no_serve or as_json else _pick_port(port)
    with scratch_shop() as shop:
        for step in story(shop):
            present(context, step, shop.config)
        if pages_port is not None:
            _serve(shop, pages_port)


def _pick_port(asked: int | None) -> int:
    """Pick the port before the story starts, so that one in use is refused at once."""
    from playhead.server.listen import listen

    port = USUAL_PORT if asked is None else asked
    try:
        listen("127.0.0.1", port).close()
    except PlayheadError:
        if asked is not None:
            raise
        return 0
    return port


def _serve(shop: "Shop", port: int) -> None:
    from playhead.demo.story import FIRST_PAGE, things_to_try
    from playhead.server.serve import Listening, serve

    def invite(server: Listening) -> None:
        for line in things_to_try(shop, make_link(server, FIRST_PAGE)):
            tell(line)

    shop.provider.paced = True
    with contextlib.suppress(KeyboardInterrupt):
        serve(shop.config, port=port, on_listening=invite)


def _display_step(context: typer.Context, step: "DemoStep", scratch: Path) -> None:
    from playhead.cli.views.conversation import Indented

    display(Indented(step.says, "bold", depth=0), "")
    if step.command:
        display(Indented(f"$ {_format_command(step)}", "green", depth=0))
        _run(context, scratch, *step.command)
        display("")


def _write_step(context: typer.Context, step: "DemoStep", scratch: Path) -> None:
    written = io.BytesIO()
    with io.TextIOWrapper(written, encoding="utf-8") as stdout:
        if step.command:
            with contextlib.redirect_stdout(stdout):
                _run(context, scratch, *step.command, "--json")
        output = [msgspec.Raw(line) for line in written.getvalue().splitlines()]
    write_json({"says": step.says, "command": _format_command(step) if step.command else None, "output": output})


def _format_command(step: "DemoStep") -> str:
    return shlex.join(["playhead", *step.command])


def _run(context: typer.Context, config: Path, name: str, *arguments: str) -> None:
    """Run the real command, so that the demo cannot show what a user would not get."""
    root = context.find_root()
    command = cast(TyperGroup, root.command).commands[name]
    words = [*arguments, "--config", str(config)]
    with contextlib.chdir(config.parent), command.make_context(name, words, parent=root) as own_context:
        command.invoke(own_context)
