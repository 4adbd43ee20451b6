"""How alike two answers are in meaning: the cosine of their embeddings, from a local model or from a provider."""

import functools
import importlib.util
import logging
import math
import os
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from playhead.errors import PlayheadError
from playhead.exchange import JSON_HEADERS, Exchange, Origin
from playhead.experiments.cost import SpendLimit, TrialSpec
from playhead.settings import Settings
from playhead.settings.schema import parse_model
from playhead.wire import EMBEDDING_API
from playhead.wire.failures import describe_failure
from playhead.wire.json_values import dump
from playhead.wire.parse import read_exchange

MAX_CHARACTERS = 100_000
"""A longer answer is not measured."""

_WINDOW_CHARACTERS = 500
"""Even at a token a character, this fits the 512 tokens past which small models cut a text short."""

if TYPE_CHECKING:
    from fastembed import TextEmbedding

Vector = list[float]

LOCAL_MODEL = "Xenova/all-MiniLM-L6-v2"

_TEXTS_PER_CALL = 32
"""The most that every common embeddings server takes."""

_log = logging.getLogger(__name__)
_loading = threading.Lock()
_models: "dict[Path, TextEmbedding]" = {}
"""The local model stays loaded, since loading it takes far longer than using it."""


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
    """The texts as vectors. Any failure is a `PlayheadError`."""
    model = (settings.similarity.model or os.environ.get("PLAYHEAD_SIMILARITY", "")).strip() or "local"
    if model.lower() == "none":
        raise PlayheadError('It is turned off: the similarity model is "none".')
    if model.lower() == "local":
        return _embed_locally(texts, may_download=limit is not None)
    if limit is None:
        raise PlayheadError(f"It takes a call to {model}, which only a replay makes.")
    return _embed_remotely(texts, model, settings, limit, about)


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


class _Embedding(msgspec.Struct):
    embedding: Vector
    index: int = 0


class _EmbeddingsReply(msgspec.Struct):
    data: list[_Embedding]


def _embed_remotely(
    texts: list[str], choice: str, settings: Settings, limit: SpendLimit, about: Sequence[str]
) -> list[Vector]:
    """Ask the OpenAI-style embeddings API of `provider/model`. The calls are recorded, as internal ones.

    `about` holds the ids of the records that the texts come from, so that forgetting one erases these calls too.
    """
    # The gateway is slow to import, and `diff` never needs it.
    from playhead.experiments.runner import TrialRunner
    from playhead.experiments.target import missing_key
    from playhead.gateway import Call

    providers = {
        name: provider for name, provider in settings.providers.items() if provider.api == EMBEDDING_API.family
    }
    hint = 'Set the similarity model to "local", "none" or "PROVIDER/MODEL" of an OpenAI-style provider.'
    name, model = parse_model(choice, providers, lambda why: PlayheadError(f"{hint} {why}"))
    if advice := missing_key(name, providers[name]):
        raise PlayheadError(advice)
    calls = [
        Call(
            api=EMBEDDING_API,
            provider=name,
            path=EMBEDDING_API.path_at(providers[name].base_url, key_header=providers[name].api_key_header),
            headers=JSON_HEADERS,
            body=dump({"model": model, "input": texts[start : start + _TEXTS_PER_CALL]}),
            origin=Origin(kind="internal", sources=tuple(about)),
        )
        for start in range(0, len(texts), _TEXTS_PER_CALL)
    ]
    runner = TrialRunner(settings, limit)
    trials = runner.run(lambda: runner.gather(runner.trial(TrialSpec(call), retry=None) for call in calls))
    vectors = [vector for trial in trials for vector in _vectors(trial.exchange, choice)]
    if len(vectors) != len(texts) or len({len(vector) for vector in vectors}) > 1:
        raise PlayheadError(f"{choice} did not give one vector of the same size for each text.")
    return vectors


def _vectors(exchange: Exchange, model: str) -> list[Vector]:
    try:
        reply = msgspec.json.decode(exchange.response, type=_EmbeddingsReply)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        record = read_exchange(exchange).record
        fault = "gave no vectors" if record.outcome == "ok" else f"failed ({describe_failure(record)})"
        raise PlayheadError(f"The call to {model} {fault}. See `playhead show {exchange.id}`.") from None
    return [item.embedding for item in sorted(reply.data, key=lambda item: item.index)]


def _embed_locally(texts: list[str], *, may_download: bool) -> list[Vector]:
    """Run the small English model of the `embeddings` extra, which is kept in the user's cache folder."""
    if importlib.util.find_spec("fastembed") is None:
        raise PlayheadError("Install playhead[embeddings], or name a model under [similarity] in playhead.toml.")
    folder = _cache_folder() / "playhead" / "models"
    downloaded = any(folder.glob(f"models--{LOCAL_MODEL.replace('/', '--')}/snapshots/*/onnx/model.onnx"))
    if not downloaded:
        if not may_download:
            raise PlayheadError("The local model is not downloaded yet. The next replay downloads it.")
        _log.warning("Downloading the similarity model %s (87 MB) to %s, once.", LOCAL_MODEL, folder)
    try:
        with _loading:
            if folder not in _models:
                _models[folder] = _text_embedding()(
                    LOCAL_MODEL, cache_dir=str(folder), local_files_only=not may_download
                )
        return [vector.tolist() for vector in _models[folder].embed(texts)]
    except Exception as error:  # The hub's client, the tokenizer and ONNX Runtime share no narrower base.
        raise PlayheadError(f"The local model in {folder} could not be used: {error}") from error


@functools.cache
def _text_embedding() -> "type[TextEmbedding]":
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(LOCAL_MODEL, PoolingType.MEAN, True, ModelSource(hf=LOCAL_MODEL), dim=384)
    return TextEmbedding


def _cache_folder() -> Path:
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
    return Path(os.environ.get(variable) or Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache"))
