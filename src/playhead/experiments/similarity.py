"""How alike two answers are in meaning: the cosine of their embeddings."""

import math
import os
from collections.abc import Sequence
from typing import NamedTuple

from playhead.errors import PlayheadError
from playhead.experiments.cost import SpendLimit
from playhead.experiments.embeddings import Vector, embed_locally, embed_remotely
from playhead.settings import Settings

MAX_CHARACTERS = 100_000
"""A longer answer is not measured."""

_WINDOW_CHARACTERS = 500
"""Even at a token a character, this fits the 512 tokens past which small models cut a text short."""


class Similarities(NamedTuple):
    """A score for each text, None where unknown, and the reason if a model might have given one and did not."""

    scores: list[float | None]
    reason: str | None = None


def similarities(
    original: str | None,
    others: Sequence[str | None],
    settings: Settings,
    *,
    limit: SpendLimit | None,
    about: Sequence[str] = (),
) -> Similarities:
    """How near each of `others` is to `original`. Without a `limit`, nothing is called or downloaded.

    `about` holds the ids of the records that the texts come from.
    """
    unknown: list[float | None] = [None] * len(others)
    texts = [text for text in others if text and text.strip()]
    if not (original and original.strip() and texts):
        return Similarities(unknown)
    windows = {text: _windows(text) for text in (original, *texts) if len(text) <= MAX_CHARACTERS}
    too_long = f"An answer is longer than {MAX_CHARACTERS:,} characters."
    if original not in windows:
        return Similarities(unknown, too_long)
    distinct = list(dict.fromkeys(window for pieces in windows.values() for window in pieces))
    try:
        vectors = dict(zip(distinct, _embed(distinct, settings, limit, about), strict=True))
    except PlayheadError as error:
        return Similarities(unknown, str(error))
    means = {text: _mean(pieces, vectors) for text, pieces in windows.items()}
    scores = [_cosine(means[original], means[text]) if text in means else None for text in others]
    return Similarities(scores, None if all(text in means for text in texts) else too_long)


def _embed(texts: list[str], settings: Settings, limit: SpendLimit | None, about: Sequence[str]) -> list[Vector]:
    model = (settings.similarity.model or os.environ.get("PLAYHEAD_SIMILARITY", "")).strip() or "local"
    if model.lower() == "none":
        raise PlayheadError('It is turned off: the similarity model is "none".')
    if model.lower() == "local":
        return embed_locally(texts, may_download=limit is not None)
    if limit is None:
        raise PlayheadError(f"It takes a call to {model}, which only a replay makes.")
    return embed_remotely(texts, model, settings, limit, about)


def _windows(text: str) -> list[str]:
    """Pieces of even length, so that each counts the same in a mean."""
    text = text.strip()
    size = math.ceil(len(text) / math.ceil(len(text) / _WINDOW_CHARACTERS))
    return [window for start in range(0, len(text), size) if (window := text[start : start + size]).strip()]


def _mean(windows: list[str], vectors: dict[str, Vector]) -> Vector:
    return [sum(column) / len(windows) for column in zip(*(vectors[window] for window in windows), strict=True)]


def _cosine(a: Vector, b: Vector) -> float | None:
    lengths = math.hypot(*a) * math.hypot(*b)
    return round(sum(x * y for x, y in zip(a, b, strict=True)) / lengths, 4) if 0 < lengths < math.inf else None
