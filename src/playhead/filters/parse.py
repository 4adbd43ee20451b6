"""The filter language's fields, and its parser."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import islice, takewhile
from typing import Literal, NamedTuple, cast, get_args

import msgspec

from playhead.errors import FilterError, did_you_mean
from playhead.filters.folding import MAX_WORD, long_runs, words_of
from playhead.filters.terms import METADATA, TEXTS, Filter, Op, Term, fits, is_provider_id
from playhead.filters.times import parse_duration, parse_period, parse_zone
from playhead.record import MAX_METADATA_KEY, Api, Kind, Outcome
from playhead.votes import Vote

MAX_LENGTH = 10_000
MAX_TERMS = 100

_HEAD = re.compile(r"(?P<negation>(?:not:)*+)(?:(?P<name>[a-z_]++)(?P<op>:?[<>]=?|[:=]))?", re.IGNORECASE | re.ASCII)
_PLAIN_KEY = r"""[^\s:<>=!"]++"""
_METADATA_HEAD = re.compile(
    rf"""(?:not:)*+metadata\.(?:({_PLAIN_KEY})|"((?:[^"]|"")++)")(?P<op>:?[<>]=?|[:=])""", re.IGNORECASE
)
_LOOSE_HEAD = re.compile(
    r"(?P<negation>(?:not:|[-!])*+)(?P<name>metadata\.[^\s:<>=!\"≠]++|[a-z_]++)"
    r"(?P<op>\s*+:?\s*+(?:!==?|<>|=[<>]|={1,3}|[<>]=?|[≠≤≥])|:)(?P<gap>\s*+)(?=(?P<following>\S))",
    re.IGNORECASE,
)
_NOT_EQUAL = ("!=", "!==", "<>", "≠")
_OPERATORS = dict.fromkeys((*_NOT_EQUAL, "==", "==="), ":") | {"=>": ">=", "=<": "<=", "≥": ">=", "≤": "<="}
_CONNECTIVES = {"and": "and", "&&": "and", "or": "or", "||": "or", "not": "not"}
_BARE = "bare"
"""In place of an operator, marks a word without quotes that may join other terms."""
_DOUBLE_QUOTES = '"“”„«'
# A single quote is as often an apostrophe, so it closes only at the end of a word, and may stay open.
_QUOTED = re.compile(r""" "((?:[^"]|"")*+)" | [“”„«]([^“”»"]*+)[“”»"] | ['‘](.*?)['’](?!\S) """, re.VERBOSE | re.DOTALL)
_WORDS_OF_A_TIME = 6
_ANOTHER_TERM = re.compile(rf"\s(?:[{_DOUBLE_QUOTES}]|[a-z_]++[:<>]\S|(?:not:)*+metadata\.\S+:)", re.IGNORECASE)
_NEGATION = re.compile("(?:not:)*", re.IGNORECASE)
_WORD = re.compile(r"\S*")
_PLAIN_VALUE = re.compile(r"[\w./@:+-]+")
_SPACE = re.compile(r"\s*")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_NUMBER = re.compile(r"(\d{1,15}(?:\.\d*)?|\.\d+|[1-9]\d{0,2}(?:,\d{3}){1,4})(e-\d\d?)?")
_THOUSANDS = {"k": 1000, "m": 1_000_000}


class FilterField(NamedTuple):
    """What may stand before a colon. A `label` is chosen by people and may hold spaces; a `name` never does."""

    holds: Literal["name", "label", "number", "time"]
    description: str
    choices: tuple[str, ...] = ()


FLAGS = ("stream", "masked", "imported", "rebuilt", "estimated", "final")

FIELDS = {
    "model": FilterField("name", "The model requested, resolved or served, in any letter case"),
    "provider": FilterField("name", "The provider that was called"),
    "api": FilterField("name", "The wire API", get_args(Api)),
    "outcome": FilterField("name", "How the call ended", get_args(Outcome)),
    "error": FilterField("name", "The error code"),
    "is": FilterField("name", "The kind of record, or a mark on it", (*get_args(Kind), *FLAGS, "tool_error")),
    "source": FilterField("name", "The format that the record came from, such as vcrpy or otlp"),
    "id": FilterField("name", "The start of the record's id"),
    "thread": FilterField("name", "The start of the id of any record in the thread, or last"),
    "replay_of": FilterField("name", "The start of the id of the record that was replayed"),
    "finding": FilterField("name", "The start of the id of the explain or impact run that made the replay"),
    "feedback": FilterField("name", "A vote on the call", (*get_args(Vote), "*")),
    "thread_feedback": FilterField("name", "A vote on any call of the thread", (*get_args(Vote), "*")),
    "trace": FilterField("name", "The trace id"),
    "prompt": FilterField("label", "The name of the registry prompt"),
    "version": FilterField("label", "The version of the registry prompt"),
    "scenario": FilterField("label", "The kind of traffic"),
    "tag": FilterField("label", "One of the record's tags"),
    "session": FilterField("label", "The conversation or run"),
    "user": FilterField("label", "The end user"),
    "release": FilterField("label", "The application's release"),
    "request": FilterField("label", "A word or a quoted phrase in the request"),
    "answer": FilterField("label", "A word or a quoted phrase in the answer"),
    "tool": FilterField("name", "A tool that the answer calls"),
    "tool_error": FilterField("name", "A tool whose error the request brings back"),
    "failed": FilterField("label", "An evaluator that the call failed, or * for any"),
    "finish": FilterField("name", "Why the answer ended: stop, length, tool_calls or content_filter"),
    "metadata": FilterField("label", "A value in the request's own metadata, as in metadata.plan:free"),
    "status": FilterField("number", "The provider's HTTP status, such as 429 or 5xx"),
    "score": FilterField("number", "The reliability score, such as 0.5"),
    "cost": FilterField("number", "The cost in US dollars, such as $0.01"),
    "latency": FilterField("number", "The time taken, such as 2s or 800ms"),
    "tokens": FilterField("number", "Input and output tokens together, such as 1500 or 10k"),
    "since": FilterField("time", "From this time or the start of this day"),
    "until": FilterField("time", "Before this time or the end of this day"),
    "day": FilterField("time", "During this day"),
    "zone": FilterField("name", "The time zone of this filter's days and times, such as Asia/Tokyo"),
}


class Token(NamedTuple):
    """A term as it was written. Text has no `name`."""

    negated: bool
    name: str | None
    op: str
    value: str


def parse_filter(
    source: str | Sequence[str] | Filter, *, now: datetime | None = None, long_words: bool = False
) -> Filter:
    """Read a filter from one string, or from the words of a command line. Ages such as `2h` count back from `now`.

    `long_words` allows words that the search index leaves out, for a caller that does not rely on it.
    """
    if isinstance(source, Filter):
        return source
    whole = source if isinstance(source, str) else " ".join(source)
    if len(whole) > MAX_LENGTH:
        raise FilterError(f"A filter may have {MAX_LENGTH:,} characters, and this has {len(whole):,}. Shorten it.")
    if _NOT_TEXT.search(whole):
        raise FilterError("The filter holds bytes that are not text. Type it again, in a terminal that uses UTF-8.")
    now = (now or datetime.now(UTC)).astimezone(UTC)
    tokens = read_tokens(source, now)
    zones = {token for token in tokens if token.name == "zone"}
    if len(zones) > 1 or any(token.negated or token.op != ":" for token in zones):
        raise FilterError("A filter has one time zone. Write it once, as in zone:Asia/Tokyo.")
    named = zones.pop().value if zones else None
    zone = UTC if named is None else parse_zone(named)
    terms = [_parse_term(token, now, zone) for token in tokens if token.name != "zone"]
    return Filter(_drop_punctuation(terms, long_words), named)


def format_term(field: str | None, value: str, op: str = ":") -> str:
    """Write one term, with the quotes that it needs. With no field, it is a search for text."""
    quoted = '"' + value.replace('"', '""') + '"'
    if field and field.startswith(METADATA) and not re.fullmatch(_PLAIN_KEY, key := field.removeprefix(METADATA)):
        field = METADATA + format_term(None, key)
    elif field in TEXTS:
        return f"{field}{op}{quoted}"
    # Text always has quotes. A whole filter may be one argument, in which a bare word would join the label before it.
    return f"{field}{op}{value if _PLAIN_VALUE.fullmatch(value) else quoted}" if field else quoted


def format_filter(source: str | Sequence[str]) -> str:
    """Write a filter, or the words of a command line, as one string that means the same and can take more terms."""
    return format_tokens(read_tokens(source, datetime.now(UTC)))


def format_tokens(tokens: Iterable[Token]) -> str:
    return " ".join("not:" * each.negated + format_term(each.name, each.value, each.op) for each in tokens)


def read_tokens(source: str | Sequence[str], now: datetime) -> list[Token]:
    """The terms of a filter, before their values are read."""
    if isinstance(source, str):
        found = _split(source)
    else:
        found = (token for word in _join_comparisons(source) for token in _split_argument(word, now))
    tokens = list(islice(found, MAX_TERMS + 1))
    if len(tokens) > MAX_TERMS:
        raise FilterError(f"A filter may have {MAX_TERMS} terms. Use fewer, or put a long phrase in quotes.")
    return list(_join_times(list(_read_connectives(tokens)), now))


def _join_comparisons(words: Sequence[str]) -> Iterator[str]:
    """Join the arguments of a comparison that was typed with spaces, such as `score '<' 0.5`."""
    at = 0
    while at < len(words):
        size = 1
        for more in (3, 2):
            joined = " ".join(words[at : at + more])
            head = _read_loose_head(joined, 0)
            if head and head[1] > len(words[at]) and len(joined[head[1] :].split()) == 1:
                size = more
        yield " ".join(words[at : at + size])
        at += size


def _read_connectives(tokens: list[Token]) -> Iterator[Token]:
    """Drop AND, apply NOT and refuse OR. In small letters they are words to find, unless they stand among fields."""
    negate = False
    for at, token in enumerate(tokens):
        meaning = _CONNECTIVES[token.value.lower()] if token.op == _BARE and at + 1 < len(tokens) else None
        if meaning:
            before, after = tokens[at - 1] if at else None, tokens[at + 1]
            is_after_field = before is None or before.name is not None or before.op == _BARE
            is_before_field = after.name is not None or after.value == "NOT"
            is_emphatic = token.value == token.value.upper()
            if meaning == "not" and after.name and (is_emphatic or is_after_field):
                negate = True
                continue
            if meaning != "not" and before and (is_emphatic or (is_after_field and is_before_field)):
                if meaning == "and":
                    continue
                raise FilterError(
                    f"A filter has no {token.value}: all of its terms must hold. Run one filter for each choice, or "
                    "use a pattern such as model:gpt-* or status:5xx. To search for it as text, put it in quotes."
                )
        yield token._replace(negated=token.negated != negate, op="" if token.op == _BARE else token.op)
        negate = False


def _split(source: str) -> Iterator[Token]:
    at = 0
    while (at := _skip(_SPACE, source, at)) < len(source):
        token, start = _read_head(source, at)
        if quoted := _QUOTED.match(source, start):
            value, at = quoted[cast(int, quoted.lastindex)].replace('""', '"'), quoted.end()
        elif source.startswith(tuple(_DOUBLE_QUOTES), start):
            raise FilterError(f"The quote before {source[start + 1 : start + 31]!r} is never closed. Add one after it.")
        else:
            at = _skip(_WORD, source, start)
            value = source[start:at]
            if token.name is None and not token.negated and value.lower() in _CONNECTIVES:
                token = token._replace(op=_BARE)
        yield token._replace(value=value)


def _read_head(source: str, at: int) -> tuple[Token, int]:
    """What precedes the value of the term at `at`, and where that value starts."""
    if loose := _read_loose_head(source, at):
        return loose
    if source.startswith(tuple(f"-{quote}" for quote in _DOUBLE_QUOTES), at):
        return Token(True, None, "", ""), at + 1
    head = cast(re.Match[str], _HEAD.match(source, at))
    negated = head["negation"].count(":") % 2 == 1
    if keyed := _METADATA_HEAD.match(source, at):
        return Token(negated, METADATA + (keyed[1] or keyed[2].replace('""', '"')), keyed["op"], ""), keyed.end()
    if head["name"] and _names_a_field(head["name"], head["op"], source[head.end() : head.end() + 1].strip()):
        return Token(negated, head["name"].lower(), head["op"], ""), head.end()
    return Token(negated, None, "", ""), head.end("negation")


def _read_loose_head(source: str, at: int) -> tuple[Token, int] | None:
    """Read a field, also as other languages write it: `-tag:old`, `user!=ann` or `score < 0.5`."""
    if not (head := _LOOSE_HEAD.match(source, at)):
        return None
    name, dot, key = head["name"].partition(".")
    name, op = name.lower() + dot + key, "".join(head["op"].split())
    if (field := _get_field(name)) is None:
        return None
    # Spaces are allowed only before a number, since `error != nil` and `Status: 500` are text.
    is_comparison = field.holds == "number" and op != ":" and head["following"] in "0123456789$."
    if (head["gap"] or op != head["op"]) and not is_comparison:
        return None
    sign = op.lstrip(":")
    if field.holds != "number" and op not in (*_NOT_EQUAL, ":", "=", "==", "==="):
        return None
    negations = sum(map(head["negation"].count, ":-!")) + (sign in _NOT_EQUAL)
    return Token(negations % 2 == 1, name, _OPERATORS.get(sign, op), ""), head.end()


def _names_a_field(name: str, op: str, following: str) -> bool:
    """Tells a field, even a mistyped one, from text such as `Error: timeout`, `https://…`, `std::map` or `a<b`."""
    if name.lower() in FIELDS:
        return bool(following) or name.islower()
    if op == ":":
        return following not in ("", "/", "\\", ":")
    return op != "=" and (following.isdigit() or following in ("$", "."))


def _split_argument(word: str, now: datetime) -> Iterable[Token]:
    """Split a command-line argument. The shell took its quotes, so it may be a phrase, a value or a whole filter."""
    word = word.strip()
    token, start = _read_head(word, 0)
    first, *others = word.split() or [""]
    if not others or _QUOTED.match(word, start) or any(map(is_field_term, others)):
        return _split(word)
    if _read_loose_head(word, 0) and start >= len(first):
        return _split(word)
    if not is_field_term(first) and not _METADATA_HEAD.match(word):
        return [Token(token.negated, None, "", word[_skip(_NEGATION, word, 0) :])]
    token = token._replace(value=word[start:])
    return [token] if _is_one_value(token, now) else _split(word)


def is_field_term(word: str) -> bool:
    token, start = _read_head(word, 0)
    return _get_field(token.name or "") is not None and start < len(word)


def _get_field(name: str) -> FilterField | None:
    return FIELDS.get("metadata" if name.startswith(METADATA) else name)


def _is_one_value(token: Token, now: datetime) -> bool:
    if cast(FilterField, _get_field(token.name or "")).holds == "name" or _ANOTHER_TERM.search(token.value):
        return False
    if any(_read_loose_head(token.value, gap.end()) for gap in re.finditer(r"\s(?=\S)", token.value)):
        return False
    try:
        _parse_term(token, now)
    except FilterError:
        return False
    return True


def _join_times(tokens: list[Token], now: datetime) -> Iterator[Token]:
    """Join the words of a time that has no quotes, as in `since:2026-11-02 14:10` or `since:Nov 02 14:10`."""
    while tokens:
        token, *tokens = tokens
        if token.name in ("since", "until", "day"):
            words = list(takewhile(lambda each: not (each.name or each.negated), tokens[:_WORDS_OF_A_TIME]))
            for count in range(len(words), 0, -1):
                value = " ".join(each.value for each in (token, *words[:count]))
                with contextlib.suppress(FilterError):
                    _parse_time(token.name or "", value, now, UTC)
                    token, tokens = token._replace(value=value), tokens[count:]
                    break
        yield token


def _parse_term(token: Token, now: datetime, zone: tzinfo | None = UTC) -> Term:
    if token.name is None:
        if not token.value.strip():
            raise FilterError("The filter has an empty term. Put a word inside the quotes, or right after not:.")
        return Term("text", "=", token.value, token.negated)
    try:
        term = _parse_field(token.name, cast(Op, token.op.lstrip(":") or "="), token.value, now, zone)
    except FilterError as error:
        text = f'"{token.name}{token.op}{token.value[:60]}"'
        raise FilterError(f"{error} To search for it as text, write {text} (in a shell, '{text}').") from None
    return msgspec.structs.replace(term, negated=token.negated)


def _parse_field(name: str, op: Op, value: str, now: datetime, zone: tzinfo | None = UTC) -> Term:
    if (field := _get_field(name)) is None:
        raise FilterError(f"There is no field {name!r}. {did_you_mean(name, FIELDS)}")
    if not value:
        raise FilterError(f"{name}: needs a value, with no space after the colon.")
    if name == "metadata":
        raise FilterError("metadata needs a key. Write metadata.KEY:VALUE, as in metadata.plan:free.")
    if len(name.removeprefix(METADATA).encode()) > MAX_METADATA_KEY:
        raise FilterError(f"A metadata key of more than {MAX_METADATA_KEY} bytes is not indexed.")
    holds = field.holds
    if holds == "number":
        return _parse_number(name, op, value.lower())
    if op != "=":
        raise FilterError(f"{name} cannot be compared with {op}. Write {name}:{value}.")
    return _parse_time(name, value, now, zone) if holds == "time" else _parse_name(name, value)


def _parse_name(name: str, value: str) -> Term:
    choices = FIELDS[name].choices if name in FIELDS else ()
    if name in ("id", "thread") and is_provider_id(value):
        return Term(name, "=", value)
    if choices or name in ("id", "thread", "replay_of", "finding", "trace", "source", "finish"):
        value = value.lower()
    if choices and value not in choices and not (name == "api" and any(fits(value, api) for api in choices)):
        raise FilterError(f"{name}: cannot be {value!r}. {did_you_mean(value, choices)}")
    if name == "finding" and value == "last":
        raise FilterError("finding: takes the start of an id, which `playhead findings ls` shows.")
    if name == "is":
        if value == "tool_error":
            return Term(value, "=", "*")
        return Term(value, "=", 1) if value in FLAGS else Term("kind", "=", value)
    return Term(name, "=", value + "*" if name in ("replay_of", "finding") else value)


def _parse_time(name: str, value: str, now: datetime, zone: tzinfo | None) -> Term:
    start, end = parse_period(value, now, zone)
    if name == "since":
        return Term("time", ">=", start)
    if name == "until":
        return Term("time", "<", end)
    if start == end:
        raise FilterError(f"day: takes a date, and {value!r} is a moment. Use since: and until: for those.")
    return Term("time", ">=", start, below=end)


def _parse_number(name: str, op: Op, value: str) -> Term:
    if name == "status" and op == "=" and re.fullmatch(r"[1-5](xx|\*\*?)", value):
        first = int(value[0]) * 100
        return Term(name, ">=", first, below=first + 100)
    if name == "latency" and value[-1].isalpha():
        return Term(name, op, parse_duration(value) / timedelta(milliseconds=1))
    digits, scale = value.removeprefix("$") if name == "cost" else value, 1
    if name == "tokens" and value[-1] in _THOUSANDS:
        digits, scale = value[:-1], _THOUSANDS[value[-1]]
    if not _NUMBER.fullmatch(digits):
        raise FilterError(f"{name} takes a number, not {value!r}. {FIELDS[name].description}.")
    number = float(digits.replace(",", ""))
    return Term(name, op, round(number * scale, 6) if scale > 1 else number)


def _drop_punctuation(terms: list[Term], long_words: bool) -> tuple[Term, ...]:
    """Drop text terms that hold no word, such as a pasted dash. Refuse where that would change what is found."""
    texts = [term for term in terms if term.field == "text"]
    wordless = [term for term in texts if not words_of(str(term.value))]
    if long_words:
        wordless = [term for term in wordless if term.negated or not long_runs(str(term.value))]
    wordless += [term for term in terms if term.field in ("request", "answer") and not words_of(str(term.value))]
    for term in wordless:
        if term.field != "text" or term.negated or len(wordless) == len(texts) or len(str(term.value)) > MAX_WORD:
            raise FilterError(
                f"There is nothing to search for in {str(term.value)[:60]!r}. Give a word, a number or an emoji: "
                f"punctuation, and words of more than {MAX_WORD} characters, are not indexed."
            )
    return tuple(term for term in terms if term not in wordless)


def _skip(pattern: re.Pattern[str], source: str, at: int) -> int:
    return cast(re.Match[str], pattern.match(source, at)).end()
