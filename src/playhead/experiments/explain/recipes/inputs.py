"""Mark what is input in the system prompts of an application's calls: dates, ids, names, retrieved documents."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from playhead.experiments.explain.recipes.pieces import HOLE, Sentence, Span, pieces_of
from playhead.experiments.explain.recipes.steady import steady

FEW_CALLS = 5
"""With fewer calls than this, how text comes and goes says little, so its markup is believed."""

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|(?:nov|dec)(?:ember)?)\b\.?"
)
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_MOMENT = (
    r"(?:\d{4}[-/.年]\d\d?[-/.月]\d\d?日?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m\b|z|[+-]\d\d:?\d\d)?"
    rf"|{_DAY}\.? (?:of )?{_MONTH}(?:,? \d{{4}})?|{_MONTH} (?:\d{{4}}|{_DAY}(?:,? \d{{4}})?))"
)
_WEEKDAY = r"(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?\b"
_VALUE = re.compile(
    rf"(?<![a-z\d])(?:(?:{_WEEKDAY},? )?{_MOMENT}(?:(?:t|,? | at ){_MOMENT})?(?:,? \(?{_WEEKDAY}\)?)?"
    rf"|(?:(?<=today is )|(?<=it is )|(?<=day: ))(?:{_WEEKDAY}|day \d+)"
    r"|(?=[a-f-]{0,20}\d)[\da-f][\da-f-]{11,63}\b)",
    re.IGNORECASE,
)
_DATA = r"(?:retrieved[ _-])?(?:context|doc(?:ument)?s?|sources?|passages?|(?:search[ _-])?results?|memory)"
_OPENS_DATA = re.compile(rf"<{_DATA}[ >]|#* ?{_DATA}(?::|$)", re.IGNORECASE)
_CLOSES_DATA = re.compile(rf"</{_DATA}>", re.IGNORECASE)
_PERSON = re.compile(r"\b(?:(?i:user|customer|name):|(?:talking|speaking) (?:to|with)) ([A-Z]\w*(?: [A-Z]\w*)*)")
_WORD = re.compile(r"\w+(?:[-'@.]\w+)*")
_MOST_WORDS = 40
_KNOWN_VOCABULARY = 15
"""How many calls show which words an application's input is made of."""


def with_inputs_marked(systems: Sequence[Sequence[str]], *, two_recipes: bool) -> list[list[Sentence]]:
    """The pieces of each call's system texts, oldest call first. Those that are all input have the key `HOLE`."""
    prompts = [_pieces(texts) for texts in systems]
    if len(prompts) < FEW_CALLS:
        prompts = list(map(_by_markup, prompts))
    fixed = _fixed(prompts, two_recipes=two_recipes)
    loose = [
        {piece: words for piece in each if piece.key not in fixed and (words := _words(piece))} for each in prompts
    ]
    fixed_words = steady([[word[0] for words in each.values() for word in words] for each in loose])
    shaped = [
        [_with_holes(piece, words[piece], fixed_words) if piece in words else piece for piece in each]
        for each, words in zip(prompts, loose, strict=True)
    ]
    # What one call alone has is input, unless it may be an edit that was only just made.
    newest = {piece.key for piece in shaped[-1] if not piece.holes}
    calls_with = Counter(key for each in shaped for key in {piece.key for piece in each})
    fixed |= {key for key in _fixed(shaped, two_recipes=False) if calls_with[key] > 1 or key in newest}
    fixed |= _unlike_any_input([[piece for piece in each if piece.key not in fixed] for each in shaped])
    return [[piece if piece.key in fixed else piece.as_input() for piece in each] for each in shaped]


def wording(texts: Sequence[str]) -> list[str]:
    """The keys of one call's pieces."""
    return [piece.key for piece in _pieces(texts)]


def _pieces(texts: Sequence[str]) -> list[Sentence]:
    pieces, line = [], 1
    for block, text in enumerate(texts):
        pieces += [piece._replace(holes=_values(piece.text)) for piece in pieces_of(text, line=line, block=block)]
        line += text.count("\n") + 1
    return pieces


@lru_cache(maxsize=4096)
def _values(text: str) -> tuple[Span, ...]:
    """A date changes in steps just as an edit does, so only its form gives it away."""
    return tuple(found.span() for found in _VALUE.finditer(text))


def _fixed(prompts: Sequence[Sequence[Sentence]], *, two_recipes: bool) -> set[str]:
    keys = [[piece.key for piece in each] for each in prompts]
    rows_of_data = {key for each in keys for key, count in Counter(each).items() if count > 1 and HOLE in key}
    return steady(keys, two_recipes=two_recipes) - rows_of_data - {HOLE}


def _words(piece: Sentence) -> list[re.Match[str]]:
    """The words outside its holes, if it is short enough to be a sentence with values in it."""
    text = piece.filled([" " * len(value) for value in piece.values])
    words = list(_WORD.finditer(text))
    return words if len(words) <= _MOST_WORDS else []


def _with_holes(piece: Sentence, words: Sequence[re.Match[str]], fixed_words: set[str]) -> Sentence:
    varying = [word.span() for word in words if word[0] not in fixed_words]
    if 2 * len(varying) > len(words):
        return piece
    holes: list[Span] = []
    for start, end in sorted([*varying, *piece.holes]):
        joins = holes and not piece.text[holes[-1][1] : start].strip()
        holes.append((holes.pop()[0] if joins else start, end))
    return piece._replace(holes=tuple(holes))


def _unlike_any_input(inputs: Sequence[Sequence[Sentence]]) -> set[str]:
    """An edit beside the documents, which only the newest call has yet, shows by words that no document uses."""
    if len(inputs) < _KNOWN_VOCABULARY:
        return set()
    words = [
        {piece.key: set(filter(str.isalpha, _WORD.findall(piece.key.lower()))) for piece in each} for each in inputs
    ]
    calls_with = Counter(word for each in words for word in set[str]().union(*each.values()))
    *earlier, newest = [
        {key: sum(calls_with[word] == 1 for word in used) / len(used) for key, used in each.items() if len(used) > 1}
        for each in words
    ]
    usual = max((novelty for each in earlier for novelty in each.values()), default=1)
    return {key for key, novelty in newest.items() if novelty > max(0.5, 2 * usual)}


def _by_markup(pieces: Sequence[Sentence]) -> list[Sentence]:
    """Data runs to its closing tag or, under a heading, to a blank line."""
    marked, opener = [], ""
    for piece in pieces:
        if not opener.startswith("<") and piece.lead.count("\n") > 1:
            opener = ""
        if not opener and _OPENS_DATA.match(piece.text):
            opener = piece.text
        names = tuple(found.span(1) for found in _PERSON.finditer(piece.text))
        marked.append(piece.as_input() if opener else piece._replace(holes=piece.holes or names))
        if _CLOSES_DATA.search(piece.text):
            opener = ""
    return marked
