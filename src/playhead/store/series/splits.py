"""The ways to group recipes, and the filter that selects a group."""

import re
from collections.abc import Collection
from typing import Literal

from playhead.store.rollups import RollupKey

Split = Literal["scenario", "model", "version"]


def name_of(recipe: RollupKey, by: Split) -> str | None:
    if by == "version":
        return " ".join(filter(None, (recipe.prompt, recipe.version))) or None
    return recipe.model if by == "model" else recipe.scenario


def filter_for(members: Collection[RollupKey], others: Collection[RollupKey], by: Split) -> str | None:
    """Selects the members and none of the others, if any filter can. A call may answer to several models' names."""
    held = [set(_terms(recipe, by)) for recipe in members]
    shared, used = set.intersection(*held), set.union(*held)
    naming = [each for each in _naming(next(iter(members)), by) if each in shared]
    excluded: list[str] = []
    for terms in sorted({tuple(_terms(recipe, by)) for recipe in others}):
        if set(naming) <= set(terms) and not set(excluded) & set(terms):
            if not (telling := [each for each in terms if each not in used]):
                return None
            excluded.append(telling[0])
    return " ".join([*naming, *[f"not:{each}" for each in excluded]])


def _naming(recipe: RollupKey, by: Split) -> list[str]:
    names = {"prompt": recipe.prompt, "version": recipe.version} if by == "version" else {by: name_of(recipe, by)}
    return [_term(field, name) for field, name in names.items() if name]


def _terms(recipe: RollupKey, by: Split) -> list[str]:
    """Those that the recipe's calls match, the broadest first."""
    naming = _naming(recipe, by)
    aliases = (recipe.requested_model, recipe.served_model) if by == "model" else ()
    anything = [f"{each.partition(':')[0]}:*" for each in naming]
    return [*anything, *naming, *[_term(by, name) for name in aliases if name]]


def _term(field: str, value: str) -> str:
    quoted = value.replace('"', '""')
    return f"{field}:{value}" if re.fullmatch(r"[\w./@:+-]+", value) else f'{field}:"{quoted}"'
