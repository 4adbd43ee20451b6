"""Ledgers: the files of charges, one for each budget and period, which the processes of a machine share."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from filelock import FileLock

_KEPT_AFTER_ITS_PERIOD = timedelta(days=1)
_HOLDER = re.compile(rb'[^,]*,[^,]*,("(?:[^"\\]|\\.)*+")')


class Period(NamedTuple):
    start: datetime
    end: datetime


def period_at(moment: datetime, length: Literal["day", "month"]) -> Period:
    day = datetime(moment.year, moment.month, moment.day, tzinfo=UTC)
    if length == "day":
        return Period(day, day + timedelta(days=1))
    first = day.replace(day=1)
    return Period(first, (first + timedelta(days=31)).replace(day=1))


class Charge(msgspec.Struct, frozen=True, array_like=True):
    """The cost of one call: `usd` is in its record, and `estimated` in none.

    `holder` is whose limit it counts against, in a budget that has several. `job` names a background call, whose
    estimate a later charge replaces.
    """

    ended_us: int
    usd: Decimal
    holder: str | None
    estimated: Decimal = Decimal(0)
    job: str = ""


class Total(msgspec.Struct, frozen=True, order=True):
    """The sum of so many charges."""

    charges: int = 0
    recorded: Decimal = Decimal(0)
    estimated: Decimal = Decimal(0)

    def __add__(self, other: "Total") -> "Total":
        return Total(self.charges + other.charges, self.recorded + other.recorded, self.estimated + other.estimated)


_decode = msgspec.json.Decoder(Charge).decode


class Ledger:
    """Its methods raise OSError."""

    def __init__(self, folder: Path, name: str, period: Period) -> None:
        self.path = folder / f"{period.end:%Y-%m-%d}-{name}.ledger"
        self.id: str | None = None
        """What tells it from other machines' ledgers: the microsecond of its first charge, once that has been read."""
        self._offset = 0

    def append(self, charge: Charge) -> None:
        # The first line break ends whatever a full disk left half written.
        line = b"\n%b\n" % msgspec.json.encode(charge)
        try:
            self._write(line)
        except FileNotFoundError:
            self.path.parent.mkdir(mode=0o700, exist_ok=True)
            self._write(line)

    def news(self) -> Iterator[Charge]:
        """The charges that have been appended, by any process, since the last reading."""
        try:
            size = self.path.stat().st_size
        except FileNotFoundError:
            size = 0
        if size < self._offset:
            self._offset = 0
        if size == self._offset:
            return
        with self.path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self._offset += len(line)
                if line != b"\n":
                    with contextlib.suppress(ValueError):
                        charge = _decode(line)
                        self.id = self.id or str(charge.ended_us)
                        yield charge

    def _write(self, line: bytes) -> None:
        # Appending is atomic everywhere but on Windows.
        turn = FileLock(self.path.with_suffix(".lock"), poll_interval=0.001) if os.name == "nt" else None
        with turn or contextlib.nullcontext(), self.path.open("ab") as file:
            file.write(line)


def oldest_kept(now: datetime) -> str:
    """A ledger whose name sorts before this is no longer needed."""
    return f"{now - _KEPT_AFTER_ITS_PERIOD:%Y-%m-%d}"


def remove_old_ledgers(folder: Path, now: datetime) -> None:
    oldest = oldest_kept(now)
    for path in folder.glob("*.ledger"):
        if path.name < oldest:
            path.unlink(missing_ok=True)
            path.with_suffix(".lock").unlink(missing_ok=True)


def holders_in(folder: Path) -> set[str]:
    """The names in the ledgers, which include those of calls that left no record."""
    written: set[bytes] = set()
    for path in folder.glob("*.ledger"):
        with contextlib.suppress(FileNotFoundError), path.open("rb") as lines:
            written.update(found[1] for line in lines if (found := _HOLDER.match(line)))
    names = set()
    for name in written:
        with contextlib.suppress(ValueError):
            names.add(msgspec.json.decode(name, type=str))
    return names


def blank_holders(folder: Path, holders: Collection[str]) -> None:
    """Write over these names and keep their charges. No byte moves, since gateways go on reading and appending."""
    names = {msgspec.json.encode(holder) for holder in holders}
    for path in folder.glob("*.ledger"):
        with path.open("rb") as lines, path.open("r+b") as file:
            start = 0
            for line in lines:
                if (found := _HOLDER.match(line)) and found[1] in names:
                    file.seek(start + found.start(1))
                    file.write(b'""'.ljust(len(found[1])))
                start += len(line)
