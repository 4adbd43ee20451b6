"""The filter terms that stored threads hold, and the words of the calls behind a term."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from msgspec.structs import replace

from playhead.db.search import extract_request_text, parse_reply_text
from playhead.exchange import Exchange
from playhead.experiments.slices import list_label_terms, list_text_terms
from playhead.experiments.triage.traffic import Traffic
from playhead.filters import parse_filter
from playhead.filters.folding import words_of
from playhead.filters.parse import format_term
from playhead.filters.terms import has_phrase
from playhead.progress import Progress

_LONGEST_LINE = 20_000
"""Of a longer line, only both ends give terms."""
_MOST_TERMS = 20_000
_MOST_STEPS = 30
"""Of a longer thread, only the first and last steps are read. The last one's request holds the history."""
_REMEMBERED_LINES = 256
_QUOTED_CALLS = 12
_LONGEST_QUOTE = 60
_TOKEN = re.compile(r"[\u0e00-\u109f\u3040-\u30ff\u3400-\u9fff]|[^\W\u0e00-\u109f\u3040-\u30ff\u3400-\u9fff_]+")
_JOINS = ("=", ":", "_", "-", "/", ".", '="')


class TermReader:
    """Reads threads for the search."""

    def __init__(self, traffic: Traffic, progress: Progress | None, expected: int) -> None:
        self._traffic, self._progress, self._expected, self._done = traffic, progress, expected, 0
        self._list_line = lru_cache(maxsize=_REMEMBERED_LINES)(_list_line_terms)

    def read(self, positions: Sequence[int]) -> Iterator[list[str]]:
        """Each thread's terms, labels first.

        The answer and the finish of a call that failed by itself are left out. They are the failure, not its cause.
        """
        traffic, half = self._traffic, _MOST_STEPS // 2
        owners = {
            row.seq: at
            for at in positions
            for row in (*traffic.threads[at][:half], *traffic.threads[at][half:][-half:])
        }
        labels: dict[int, list[str]] = {at: [] for at in positions}
        lines: dict[int, dict[tuple[str, str], None]] = {at: {} for at in positions}
        for seq, record, exchange in traffic.load(list(owners)):
            is_own, at = seq in traffic.own, owners[seq]
            labels[at] += (term for term in list_label_terms(record) if not (is_own and term.startswith("finish:")))
            for side in ("request",) if is_own else ("request", "answer"):
                lines[at].update({(side, _clip(line)): None for line in _read_text(exchange, side).splitlines()})
        for at in positions:
            terms = dict.fromkeys(labels[at])
            # The newest lines come first, so those are kept if there are too many.
            for side, line in sorted(lines[at], key=lambda each: each[0] == "request")[::-1]:
                if len(terms) < _MOST_TERMS:
                    terms |= self._list_line(line, side)
            yield list(terms)
        self._done += len(positions)
        if self._progress:
            self._progress(min(self._done, self._expected), self._expected)

    def quote(self, term: str, numbers: Sequence[int]) -> str:
        """A term for text, widened to the whole phrase that these calls share, as they spell it."""
        parsed = parse_filter(term).terms[0]
        side, phrase = parsed.field, str(parsed.value)
        chosen = numbers[:: max(len(numbers) // _QUOTED_CALLS, 1)][:_QUOTED_CALLS]
        texts = [
            "\n".join(line for line in map(_clip, _read_text(exchange, side).splitlines()) if has_phrase(line, phrase))
            for _, _, exchange in self._traffic.load(chosen)
        ]
        quoted = _widen(phrase, [text for text in texts if text])
        wider = format_term(side, quoted)
        is_same = self._traffic.select((wider,))[1] == self._traffic.select((term,))[1]
        return wider if is_same else term


def _read_text(exchange: Exchange, side: str) -> str:
    return (
        extract_request_text(exchange.request)
        if side == "request"
        else parse_reply_text(replace(exchange, request=b""))
    )


def _clip(line: str) -> str:
    half = _LONGEST_LINE // 2
    return line if len(line) <= _LONGEST_LINE else f"{line[:half]}\n{line[-half:]}"


def _list_line_terms(line: str, side: str) -> dict[str, None]:
    return dict.fromkeys(list_text_terms(line, side))


def _widen(phrase: str, texts: Sequence[str]) -> str:
    """The longest stretch around a phrase that all the texts hold: one token such as `key=value`, or some words."""
    line, wanted = texts[0].partition("\n")[0] if texts else "", words_of(phrase)
    tokens = list(_TOKEN.finditer(line))
    words = [" ".join(words_of(token[0])) for token in tokens]
    first = next((at for at in range(len(words)) if words[at : at + len(wanted)] == wanted), None)
    if first is None:
        return phrase

    def spell(start: int, end: int) -> str:
        return line[tokens[start].start() : tokens[end].end()]

    def grow(start: int, end: int, gaps: Sequence[str]) -> tuple[int, int]:
        for left, right in ((1, 0), (0, 1)):
            while start - left >= 0 and end + right < len(tokens):
                before = start - 1 if left else end
                wider = spell(start - left, end + right)
                if line[tokens[before].end() : tokens[before + 1].start()] not in gaps or len(wider) > _LONGEST_QUOTE:
                    break
                if not all(has_phrase(text, wider) for text in texts):
                    break
                start, end = start - left, end + right
        return start, end

    quoted = spell(*(span := grow(first, first + len(wanted) - 1, _JOINS)))
    if "=" not in quoted:
        quoted = spell(*grow(*span, (*_JOINS, " ", "", "'", "’")))
    quoted += '"' * (quoted.count('"') % 2)
    return quoted if quoted.isprintable() and "*" not in quoted else phrase
