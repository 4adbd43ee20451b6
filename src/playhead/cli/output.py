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


def display(*views: "RenderableType", wrap: bool = True) -> None:
    """Draw each view on standard output. No string in it is read as markup or as an emoji code.

    Turn `wrap` off for what goes into a CI log, where a folded path can be neither copied nor searched for.
    """
    from playhead.cli.views.console import Terminal

    terminal = Terminal()
    for view in views:
        terminal.print(view, soft_wrap=not wrap)


def write_json(*values: Any) -> None:
    """Write each plain value or Struct as one line of JSON on standard output."""
    for value in values:
        sys.stdout.buffer.write(to_json(value) + b"\n")


def write_result(value: Any, text: str, *, as_json: bool) -> None:
    """Write a command's result on standard output: `value` for programs, or `text` for people."""
    if as_json:
        write_json(value)
    else:
        print(text)


def display_result(value: Any, views: Iterable["RenderableType"], *, as_json: bool, wrap: bool = True) -> None:
    """Like `write_result`, for a result that is drawn. A generator of views runs only if they are needed."""
    if as_json:
        write_json(value)
    else:
        display(*views, wrap=wrap)


def tell(message: str) -> None:
    """Write a message for people on standard error. It is not wrapped, so a command in it can be copied."""
    sys.stdout.flush()
    print(safe(message), file=sys.stderr, flush=True)


@contextmanager
def progress(label: str) -> Iterator[Progress]:
    """Give a `(done, total)` callback. Work that lasts gets a bar on a terminal, and a line now and then elsewhere."""
    on_terminal = sys.stderr.isatty()
    due = time.monotonic() + (_BAR_AFTER_S if on_terminal else _LINE_EVERY_S)
    move_bar, last_line = None, None

    def report(done: int, total: int) -> None:
        nonlocal due, move_bar, last_line
        if time.monotonic() < due:
            return
        if on_terminal:
            from playhead.cli.views.console import progress_bar

            move_bar = move_bar or stack.enter_context(progress_bar(label))
            move_bar(done, total)
        elif (line := f"{label}: {done / max(total, 1):.0%}") != last_line:
            tell(line)
            due, last_line = time.monotonic() + _LINE_EVERY_S, line

    with ExitStack() as stack:
        yield report


@contextmanager
def divert_stdout() -> Iterator[None]:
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
