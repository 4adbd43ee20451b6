"""What became of a server's requests, counted in memory that its workers share, which no full disk can stop."""

import os
from typing import Literal, Self, get_args

Fate = Literal["recorded", "unrecorded", "excluded", "refused", "relayed"]

_COLUMNS = {fate: column for column, fate in enumerate(get_args(Fate), 1)}
_SHARED_ROWS = 1021
"""A process adds to the row that its id picks, so there is no lock for a killed worker to leave held."""


class Counts:
    """The first cell says whether writing fails. Rows of counts follow it."""

    def __init__(self) -> None:
        self._rows = 1
        self._cells = [0] * (1 + len(_COLUMNS))

    @classmethod
    def shared(cls) -> Self:
        """Counts to hand to workers as they are spawned."""
        from multiprocessing.sharedctypes import RawArray

        counts = cls()
        counts._rows = _SHARED_ROWS
        counts._cells = RawArray("q", 1 + _SHARED_ROWS * len(_COLUMNS))
        return counts

    def add(self, fate: Fate) -> None:
        self._cells[os.getpid() % self._rows * len(_COLUMNS) + _COLUMNS[fate]] += 1

    def total(self, fate: Fate) -> int:
        return sum(self._cells[_COLUMNS[fate] :: len(_COLUMNS)])

    def totals(self) -> dict[str, int]:
        return {fate: self.total(fate) for fate in _COLUMNS}

    @property
    def failing(self) -> bool:
        """Whether the latest write to the spool, by any worker, failed."""
        return bool(self._cells[0])

    @failing.setter
    def failing(self, failing: bool) -> None:
        self._cells[0] = failing
