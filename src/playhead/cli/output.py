"""How commands write: data to standard output, everything else to standard error."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any

from playhead.json_output import to_json
from playhead.progress import Progress
from playhead.text import safe

if TYPE_CHECKING:
    from rich.console import RenderableType


_BAR_AFTER_S = 0.5
_LINE_EVERY_S = 3.0


def display(*views: "RenderableType") -> None:
    """Draw each view on standard output. No string in it is read as markup or as an emoji code."""
    from playhead.cli.views.console import Terminal

    terminal = Terminal()
    for view in views:
        terminal.print(view)


def write_json(value: Any) -> None:
    """One line of JSON on standard output, from plain values or Structs."""
    sys.stdout.buffer.write(to_json(value) + b"\n")


def tell(message: str) -> None:
    """A message for people, on standard error. It is not wrapped, so a command in it can be copied."""
    sys.stdout.flush()
    print(safe(message), file=sys.stderr, flush=True)


@contextmanager
def progress(label: str) -> Iterator[Progress]:
    """Give a `(done, total)` callback. Work that lasts gets a bar on a terminal, and a line now and then elsewhere."""
    on_terminal = sys.stderr.isatty()
    due = time.monotonic() + (_BAR_AFTER_S if on_terminal else _LINE_EVERY_S)
    move_bar = None

    def report(done: int, total: int) -> None:
        nonlocal due, move_bar
        if time.monotonic() < due:
            return
        if on_terminal:
            from playhead.cli.views.console import progress_bar

            move_bar = move_bar or stack.enter_context(progress_bar(label))
            move_bar(done, total)
        else:
            tell(f"{label}: {done / max(total, 1):.0%}")
            due = time.monotonic() + _LINE_EVERY_S

    with ExitStack() as stack:
        yield report


def display_unwrapped(lines: Iterable["RenderableType"]) -> None:
    """A path that is folded in a CI log can be neither copied nor searched for."""
    from playhead.cli.views.console import Terminal

    terminal = Terminal()
    for line in lines:
        terminal.print(line, soft_wrap=True)


@contextmanager
def prints_aside() -> Iterator[None]:
    """Send what an application prints, or a program that it starts, to standard error."""
    sys.stdout.flush()
    output = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(output, 1)
        os.close(output)
