"""A list as a person asks for it: what matches, how many do, and what else they may have meant.

Only lists guess. Whatever erases, exports or spends takes a filter as it is written.
"""

import difflib
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import NamedTuple

import msgspec

from playhead.db import paging
from playhead.db.filter_sql import find_spelling
from playhead.errors import FilterError
from playhead.filters import FIELDS, parse_filter
from playhead.filters.folding import words_of
from playhead.filters.parse import Token, format_tokens, read_tokens
from playhead.filters.terms import TEXTS, caseless
from playhead.record import Record
from playhead.store.store import Store

MOST_COUNTED = 10_000

_MOST_TRIED = 16
_MOST_HINTS = 3
_MOST_LEFT_OUT = 5
"""In a filter of up to this many terms, each is tried for being the one that nothing matches."""
_SHORTEST_QUOTATION = 4
"""With this many words, a phrase that fits but for the end of its last word is taken to have been cut there."""

_ID = re.compile(r"(?:\S+/records/)?([0-9a-f]{6,32})(?:[?#]\S*|…|\.*)", re.IGNORECASE)
_SPACED_FIELD = re.compile(r"([a-z_]+)\s*(:|!=|==?)\s*(\S.*)", re.IGNORECASE)
_CLOCK = re.compile(r"(?:[a-z]{3} \d\d?,? )?\d\d?:\d\d(?::\d\d)?|\d{4}-\d\d-\d\d", re.IGNORECASE)
_ELLIPSES = ("…", "...")


class Hint(msgspec.Struct, frozen=True):
    """Another filter, which has matches. With `is_applied`, the list shows those, since it had none of its own."""

    reason: str
    filter: str
    is_applied: bool = False


class Listed(NamedTuple):
    """Summaries, newest first, and the filter that found them."""

    records: list[Record]
    filter: str | Sequence[str]
    hints: list[Hint]


class _Guess(NamedTuple):
    reason: str
    tokens: list[Token]
    is_sure: bool = False


def find_listed(store: Store, filter: str | Sequence[str], limit: int, before: str | None = None) -> Listed:
    """One page. A pasted id, or a quotation that was cut short, finds its record if nothing else matches."""
    records = list(store.find(filter, limit=limit, summary=True, before=before))
    is_empty = not records and not (before and count_matches(store, filter, 1))
    hints = list(islice(_try_guesses(store, filter, is_empty), _MOST_HINTS))
    if hints and hints[0].is_applied:
        meant = hints[0].filter
        return Listed(list(store.find(meant, limit=limit, summary=True, before=before)), meant, hints[:1])
    return Listed(records, filter, [msgspec.structs.replace(hint, is_applied=False) for hint in hints])


def suggest_filters(store: Store, filter: str | Sequence[str]) -> list[Hint]:
    """What may have been meant by a filter that matches nothing."""
    hints = islice(_try_guesses(store, filter, True), _MOST_HINTS)
    return [msgspec.structs.replace(hint, is_applied=False) for hint in hints]


def count_matches(store: Store, filter: str | Sequence[str], limit: int = MOST_COUNTED + 1) -> int:
    """Count up to `limit`, at a cost that does not follow the size of the store."""
    find = partial(paging.find_page, filter=parse_filter(filter), limit=limit, before=None)
    store.catch_up()
    found: Sequence[object] = store.database.read_or((), find)
    return len(found)


def _try_guesses(store: Store, filter: str | Sequence[str], is_empty: bool) -> Iterator[Hint]:
    tokens = read_tokens(filter, datetime.now(UTC))
    rounds = [_guess_fields(tokens)]
    if is_empty:
        rounds = [_guess_all(store, tokens), _guess_fewer(tokens)]
    for guesses in rounds:
        seen, has_hint = {format_tokens(tokens)}, False
        for guess in islice(guesses, _MOST_TRIED):
            if (written := format_tokens(guess.tokens)) not in seen and _has_match(store, written):
                has_hint = True
                yield Hint(guess.reason, written, guess.is_sure and is_empty)
            seen.add(written)
        if has_hint:
            return


def _has_match(store: Store, filter: str) -> bool:
    try:
        return count_matches(store, filter, 1) > 0
    except FilterError:
        return False


def _guess_all(store: Store, tokens: list[Token]) -> Iterator[_Guess]:
    for guess in _guess_fields(tokens):
        yield guess
        yield guess._replace(tokens=_respell(store, guess.tokens))
    yield _Guess("Letter case matters in names and labels.", _respell(store, tokens))
    for at, token in enumerate(tokens):
        if token.negated:
            continue
        if token.name is None:
            yield from _guess_names(store, tokens, at)
        if token.name is None or token.name in TEXTS:
            yield from _guess_cuts(tokens, at)
        elif len(choices := re.split("[,|]", token.value)) > 1:
            yield _Guess("A term takes one value.", _put(tokens, at, token._replace(value=choices[0])))
        else:
            recent = [each[:100] for each in store.recent_values(token.name)]
            for near in difflib.get_close_matches(token.value[:100], recent, 1, 0.8):
                yield _Guess(f"There is a similar {token.name}.", _put(tokens, at, token._replace(value=near)))
    yield _Guess("Replays are listed only when asked for.", [*tokens, Token(False, "is", ":", "replay")])


def _guess_fields(tokens: list[Token]) -> Iterator[_Guess]:
    """Text that has the form of another term. It may match as text too, by chance."""
    for at, token in enumerate(tokens):
        if token.name is not None or token.negated:
            continue
        if id := _ID.fullmatch(token.value):
            yield _Guess("That is a record's id.", _put(tokens, at, Token(False, "id", ":", id[1])), True)
        if len(tokens) > 1 and re.fullmatch(r"-[^\W\d]{3,}", token.value):
            negated = Token(True, None, "", token.value[1:])
            yield _Guess("To leave out a word, write not: before it.", _put(tokens, at, negated))
        for size in (1, 2, 3):
            words = tokens[at : at + size]
            spaced = _SPACED_FIELD.fullmatch(" ".join(each.value for each in words))
            if spaced and spaced[1].lower() in FIELDS and not any(each.name for each in words):
                field = Token(spaced[2] == "!=", spaced[1].lower(), ":", spaced[3])
                reason = "With a space beside its colon or sign, a field is searched for as text."
                yield _Guess(reason, _put(tokens, at, field, size))


def _respell(store: Store, tokens: list[Token]) -> list[Token]:
    """The terms, with each name and label in the letter case that the store holds."""
    respelled = list(tokens)
    for at, (negated, field, _, value) in enumerate(tokens[:_MOST_TRIED]):
        if field and not negated and value not in (recent := store.recent_values(field)):
            stored = next((each for each in recent if caseless(each) == caseless(value)), None)
            stored = stored or store.database.read_or(None, partial(find_spelling, field=field, value=value))
            respelled[at] = tokens[at]._replace(value=stored or value)
    return respelled


def _guess_names(store: Store, tokens: list[Token], at: int) -> Iterator[_Guess]:
    """Text that was copied from another column, or from a log."""
    value = tokens[at].value
    if _CLOCK.fullmatch(value):
        yield _Guess("A time needs since:, until: or day:.", _put(tokens, at, Token(False, "since", ":", value)))
    if len(tokens) > 1 or " " in value:
        return
    for record in store.find_by_provider_id(value)[:1]:
        yield _Guess("That is the provider's id for a call.", [Token(False, "id", ":", record.id)], True)
    for field in ("trace", "session", "user", "tag", "scenario", "release", "model"):
        yield _Guess(f"That is the name of a {field}.", [Token(False, field, ":", value)])


def _guess_cuts(tokens: list[Token], at: int) -> Iterator[_Guess]:
    token = tokens[at]
    whole = token.value.strip()
    if whole.endswith("*") or not (words := words_of(whole)):
        return
    bare = whole.strip("…. ")
    # A number that goes on is another number.
    is_sure = whole.endswith(_ELLIPSES) or (len(words) >= _SHORTEST_QUOTATION and words[-1].isalpha())
    if at == len(tokens) - 1 or len(words) > 1 or is_sure:
        yield _Guess("The last word is cut short.", _put(tokens, at, token._replace(value=f"{bare}*")), is_sure)
    if len(words) >= _SHORTEST_QUOTATION and (rest := bare.partition(" ")[2]):
        is_sure = whole.startswith(_ELLIPSES)
        yield _Guess("The first word may be cut short.", _put(tokens, at, token._replace(value=f"{rest}*")), is_sure)


def _guess_fewer(tokens: list[Token]) -> Iterator[_Guess]:
    terms = [at for at, token in enumerate(tokens) if token.name != "zone"]
    for at in terms if 1 < len(terms) <= _MOST_LEFT_OUT else ():
        yield _Guess(f"There are matches without {format_tokens([tokens[at]])}.", tokens[:at] + tokens[at + 1 :])


def _put(tokens: list[Token], at: int, token: Token, size: int = 1) -> list[Token]:
    return [*tokens[:at], token, *tokens[at + size :]]
