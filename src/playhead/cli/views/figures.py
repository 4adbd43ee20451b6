"""A table of names and their figures."""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions
from rich.text import Text

from playhead.text import one_line

_GAP = "  "
_LEAST_NAME = 8


class FigureTable:
    """A Rich view with a line for each row. Where room is short the name is cut, never a figure."""

    def __init__(self, titles: Sequence[str]) -> None:
        self._rows: list[tuple[list[str], str]] = []
        self.add(titles, style="bold")

    def add(self, cells: Sequence[str], *, style: str = "") -> None:
        self._rows.append(([one_line(cell) for cell in cells], style))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        wanted, *widths = [max(map(cell_len, column)) for column in zip(*[row for row, _ in self._rows], strict=True)]
        room = max(options.max_width - sum(widths) - len(_GAP) * len(widths), _LEAST_NAME)
        for (name, *figures), style in self._rows:
            line = Text(name, style, overflow="ellipsis")
            line.align("left", min(wanted, room))
            for figure, width in zip(figures, widths, strict=True):
                line.append(_GAP + figure.rjust(width))
            yield line
