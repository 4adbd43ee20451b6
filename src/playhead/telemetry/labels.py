"""Keep the number of series bounded, though callers can invent models and scenarios."""

from collections import Counter
from collections.abc import Collection, Sequence

import msgspec
from sqlalchemy import Connection

from playhead.store import notes
from playhead.store.database import Database
from playhead.store.rollups import RollupKey
from playhead.text import clipped

NAMES = ("provider", "model", "scenario")

Labels = tuple[str, ...]

_MOST = (20, 40, 100)
"""How many providers, pairs of provider and model, and triples with a scenario get their own names."""
_LONGEST = 100
_NOTE = "metric-labels"


def labels_for(database: Database, recipes: Sequence[RollupKey]) -> list[Labels]:
    """Names are given out first come, first served, and noted for good, so no call ever moves between series."""
    wanted = [
        tuple(clipped(name or "unknown", _LONGEST) for name in (recipe.provider, recipe.model, recipe.scenario))
        for recipe in recipes
    ]
    with database.reading() as connection:
        named = _noted(connection)
    if _admitting(named, wanted) != named:
        with database.writing() as connection:
            named = _admitting(_noted(connection), wanted)
            notes.put(connection, _NOTE, msgspec.json.encode(named))
    return [
        tuple(name if labels[:depth] in named else "other" for depth, name in enumerate(labels, 1)) for labels in wanted
    ]


def forget_scenarios(connection: Connection, scenarios: Collection[str]) -> None:
    """Give up the series of these scenarios."""
    gone = {(clipped(name, _LONGEST),) for name in scenarios}
    kept = [labels for labels in _noted(connection) if labels[NAMES.index("scenario") :] not in gone]
    notes.put(connection, _NOTE, msgspec.json.encode(kept))


def _noted(connection: Connection) -> set[Labels]:
    return msgspec.json.decode(notes.get(connection, _NOTE) or b"[]", type=set[Labels])


def _admitting(named: set[Labels], wanted: list[Labels]) -> set[Labels]:
    named, taken = set(named), Counter(map(len, named))
    for labels in wanted:
        for depth, most in enumerate(_MOST, 1):
            if labels[:depth] not in named:
                if taken[depth] >= most:
                    break
                named.add(labels[:depth])
                taken[depth] += 1
    return named
