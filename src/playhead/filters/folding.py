"""Fold text in any script into words that compare equal however they were typed.

In the result, words are separated by any ASCII character that is not a letter or a digit, and ASCII keeps its case.
"""

import re
import string
import unicodedata
from itertools import pairwise

from playhead.text import normalize

MAX_WORD = 128

_ENCODED = string.ascii_letters + string.digits + "+/=_-"
_ENCODED_RUN = re.compile(f"(?<![{_ENCODED}])[{_ENCODED}]{{{MAX_WORD + 1},}}+")
_ENCODED_MASK = bytes(chr(code) in _ENCODED for code in range(256))
_TOO_LONG = b"\1" * (MAX_WORD + 1)

_BLOCK = 1 << 20
_SEPARATOR = re.compile(r"[ \n.,]")

_WORD = re.compile(r"[^\0-/:-@\[-`{-\x7f]+")
"""ASCII's letters and digits, and all that is not ASCII. Listing those would take milliseconds to compile."""
_NOT_ASCII = re.compile(r"[^\0-\x7f]+")
_OPTIONAL_MARKS = re.compile(
    "[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff"  # Accents
    "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"  # Hebrew points
    "\u0610-\u061a\u0640\u064b-\u065f\u0670\u06d6-\u06ed"  # Arabic vowels and stretching
    "\u093c\u09bc"  # Nukta
    "\ufe00-\ufe0f\U000e0100-\U000e01ef]"  # Variation selectors
)
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Myanmar, Khmer
    "\u1100-\u11ff\uac00-\ud7ff"  # Korean, which joins particles to its words
    "\u2e80-\ua4cf\uf900-\ufaff\U00020000-\U0003ffff]"  # Chinese, Japanese, Yi
)


class _Spellings(dict[int, str]):
    """A translation table that works out the replacement for each character when it is first looked up."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if category in ("So", "Cn"):  # Emoji, and those newer than this Python.
            spelling = f" {character} "
        elif category[0] in "LMN":
            spelling = f" {character} " if _UNSPACED.match(character) else character
        else:
            spelling = "" if category == "Cf" else " "
        self[code] = spelling
        return spelling


# Unicode does not decompose these letters, and does not class the last two characters as separators.
_SPELLINGS = _Spellings(
    str.maketrans({"ı": "i", "ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe", "\u200b": " ", "\u02bc": " "})
)


def fold(text: str) -> str:
    """The text without case, accents, width, punctuation or long encoded data."""
    if len(text) > _BLOCK and (blocks := _split_blocks(text))[1:]:
        # Most blocks need no change, and then a large text is not copied.
        if all(fold(text[block]) == text[block] for block in blocks):
            return text
        return "".join([fold(text[block]) for block in blocks])
    # The mask finds that there is no long run far sooner than the pattern can.
    if _TOO_LONG in text.encode("ascii", "replace").translate(_ENCODED_MASK):
        text = without_long_runs(text)
    return text if text.isascii() else _NOT_ASCII.sub(_fold_run, text)


def long_runs(text: str) -> list[str]:
    """The keys and other encoded data that `fold` leaves out."""
    return _ENCODED_RUN.findall(text)


def without_long_runs(text: str) -> str:
    return _ENCODED_RUN.sub(" ", text)


def words_of(text: str) -> list[str]:
    """The words that a search compares."""
    return _WORD.findall(fold(text).lower())


def _split_blocks(text: str) -> list[slice]:
    """Parts of about `_BLOCK` characters that fold the same apart as together."""
    starts = [0]
    while found := _SEPARATOR.search(text, starts[-1] + _BLOCK):
        starts.append(found.start())
    return [slice(*pair) for pair in pairwise([*starts, len(text)])]


def _fold_run(run: re.Match[str]) -> str:
    # The trade mark sign would become two more letters of the name before it.
    decomposed = normalize("NFKD", run[0].replace("™", " ")).casefold()
    return normalize("NFC", _OPTIONAL_MARKS.sub("", decomposed)).translate(_SPELLINGS)
