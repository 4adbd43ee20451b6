"""Rich, set up for text that came from elsewhere."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console


class Terminal(Console):
    """A console that takes every string literally."""

    def __init__(self, *, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, emoji=False, highlight=False)

    def on_broken_pipe(self) -> None:
        # Rich would exit with 1, which means that a check failed.
        raise BrokenPipeError


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on standard error that is gone afterwards."""
    from rich.progress import Progress

    with Progress(console=Terminal(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label)
        yield lambda done, total: bar.update(task, completed=done, total=total)
