"""What the headings of a published price list mean, however they are spelled."""

import re
from functools import lru_cache
from typing import Literal

from playhead.settings.spellings import OTHER_CURRENCY

Per = Literal["token", "1k", "1m"]

RATES = ("input", "cache_read", "cache_write", "cache_write_1h", "output")

# The earlier spelling wins, so that `model` is preferred to a display `name` beside it.
_SPELLINGS = {
    "model": "model id, modelid, api model, model, id, slug, model name, modelname, name",
    "provider": "provider, provider name, vendor, maker",
    "input": "input, prompt, in, input cache miss, cache miss input, cache miss, uncached input, input uncached",
    "cache_read": "cache read, cache hit, cached input, cache hit input, input cache hit, input cache read,"
    " cache read input, input cached, cached prompt, cache reads, cache hits, cachehit, cacheread, cached, cache",
    "cache_write": "cache write, cache writes, cache creation, input cache write, cache write input,"
    " cache creation input, cache write 5m, 5m cache write, 5m cache writes, cachewrite",
    "cache_write_1h": "cache write 1h, 1h cache write, 1h cache writes",
    "output": "output, completion, out",
    "effective": "effective, effective from, effective since, effectivedate, valid from, start, since, date",
    "checked": "checked, last checked, verified, last verified, as of, updated, last updated",
    "source": "source, source url, source page, url",
    "version": "version, list version, snapshot id",
    "account_group": "account group",
    "currency": "currency",
    "unit": "unit, units, per",
}
_FIELDS = {
    spelling: (field, rank)
    for field, spellings in _SPELLINGS.items()
    for rank, spelling in enumerate(spellings.split(", "))
}
_FILLER = re.compile(
    r"\b(?:prices?|pricing|costs?|rates?|usd?|dollars|per|tokens?|tok|1?[mk]|mtok|ktok|million|thousand|[01]+"
    r"|date|at|on|meta|metadata)\b"
)
_UNITS: dict[Per, re.Pattern[str]] = {
    "1m": re.compile(r"\b(?:1 ?m|m|mtok|million|1 ?000 ?000)\b"),
    "1k": re.compile(r"\b(?:1 ?k|k|ktok|thousand|1 ?000)\b"),
    "token": re.compile(r"\b(?:per|usd) (?:1 )?token\b|^token$"),
}


@lru_cache(maxsize=1024)
def field_of(heading: str) -> tuple[str, int] | None:
    """The field that a heading names, and how far it is from the usual spelling."""
    words = _words(OTHER_CURRENCY.sub("", heading[:200]))
    return _FIELDS.get(words) or _FIELDS.get(" ".join(_FILLER.sub("", words).split()))


@lru_cache(maxsize=1024)
def unit_in(text: str) -> Per | None:
    """How many tokens a heading or a title says that prices are for."""
    words = _words(text.replace("/", " per "))
    return next((unit for unit, pattern in _UNITS.items() if pattern.search(words)), None)


def _words(text: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z\d])|(?<=\d[MK])(?=[A-Z])", " ", text[:200])
    return " ".join(re.findall(r"[a-z\d]+", spaced.lower()))
