"""Write docs/commands.md from the commands' own help. Run it after changing a command."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from playhead.cli import app

PAGE = Path(__file__).parents[1] / "docs" / "commands.md"
INTRODUCTION = """\
# Commands

<!-- Written by scripts/command_reference.py. Change a command's help, then run that. -->

Data goes to standard output, as UTF-8. Progress, warnings and errors go to standard error.
With `--json`, standard output holds JSON alone: one object, or one a line for a list.

| Exit status | Meaning |
|---|---|
| 0 | Fine |
| 1 | A check failed |
| 2 | Wrong use, or a refusal |
| 130 | Stopped with Ctrl-C |
| 141 | Whatever read the output closed the pipe |
"""


def render() -> str:
    return "\n".join([INTRODUCTION, *_sections(typer.main.get_command(app), "playhead", None)])


def _sections(command: Any, name: str, parent: typer.Context | None) -> Iterator[str]:
    context = typer.Context(command, parent, name, terminal_width=110)
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    if hasattr(command, "commands"):
        for inner in command.list_commands(context):
            yield from _sections(command.commands[inner], inner, context)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8", newline="\n")
