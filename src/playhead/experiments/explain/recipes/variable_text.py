"""Separate a prompt's fixed text from each call's input, by how the text changes over time.

A recipe changes seldom, and in steps. A *slot* is whatever stands between two lasting items. If a slot seldom changes,
all of it is recipe. If it is *busy*, only items that last unusually long, or start or end in a clear step, are recipe.
Long stretches of documents are set aside as input before that, so that their length costs little.
"""

import math
import re
from array import array
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, groupby, pairwise

from playhead.experiments.explain.recipes.prompt_diff import HOLE, Sentence, Span, split_sentences

_CLEAR_STEP = 11.0
"""A log likelihood ratio that hardly any of a few hundred randomly drawn documents reaches."""
_LIKELY_STEP = 6.0
_FEWEST_CHANGES = 4
_BUSY_SHARE = 0.05
_SHORTEST_LIFE = 5
_BY_CHANCE = 1e-4

_Slot = list[tuple[str, ...]]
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
VALUE = re.compile(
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
_MARGIN = 600
"""How many characters beside fixed text are still read sentence by sentence, as an edit may stand there."""
_LONG_INPUT = 2000
_SHORTEST_STAY = 3
_NUMBERED_HEADING = re.compile(r"\D{0,20}\d+\D{0,5}")


def steady(calls: Sequence[Sequence[str]], *, two_recipes: bool = False) -> set[str]:
    """The items that are recipe, given each call's items, oldest call first.

    With `two_recipes`, a slot that only ever holds one of two things is recipe, however they alternate.
    """
    total = len(calls)
    seen: dict[str, list[int]] = defaultdict(list)
    for index, items in enumerate(calls):
        for item in set(items):
            seen[item].append(index)
    found = {item for item, at in seen.items() if 2 * len(at) > total and _is_unbroken(at)}
    for slot in _slots(calls, found):
        held, is_either_or = set[str]().union(*slot), len(set(slot)) <= 2
        if not _is_busy(slot) or (two_recipes and is_either_or):
            found |= held
        else:
            found |= _lasting({item: seen[item] for item in held}, total, _LIKELY_STEP if is_either_or else _CLEAR_STEP)
    if total < FEW_CALLS:
        return found
    doubtful = set[str]()
    for slot in _slots(calls, {item for item in found if len(seen[item]) == total}):
        held = set[str]().union(*slot)
        varying = held - found
        if _is_busy(slot) and len(set(slot)) > 2:
            varying |= {item for item in held if len(seen[item]) < _SHORTEST_STAY or not _is_unbroken(seen[item])}
        inputs = Counter(len(seen[item]) for item in varying)
        recurring = Counter(len(seen[item]) for item in varying if not _is_unbroken(seen[item]))
        for item in held & found:
            # Any document may be retrieved once or twice, but a longer stay needs a pool whose documents come back.
            count = len(seen[item])
            if may_be_chance(count, total, (inputs if count < _SHORTEST_STAY else recurring).items()):
                doubtful.add(item)
    return found - doubtful


def may_be_chance(count: int, total: int, inputs: Iterable[tuple[int, int]]) -> bool:
    """Whether some input could well have fallen into just these `count` of the `total` calls.

    Each pair in `inputs` is a number of calls, and how many texts of input were held by that many.
    """
    chance = sum(texts * (held / total) ** count * (1 - held / total) ** (total - count) for held, texts in inputs)
    return chance > _BY_CHANCE


def _slots(calls: Sequence[Sequence[str]], anchors: set[str]) -> list[_Slot]:
    """What follows each anchor, in each call that has it."""
    slots: dict[str | None, _Slot] = defaultdict(list)
    for items in calls:
        held: dict[str | None, list[str]] = {None: []}
        current = held[None]
        for item in items:
            if item in anchors:
                current = held.setdefault(item, [])
            else:
                current.append(item)
        for anchor, following in held.items():
            slots[anchor].append(tuple(following))
    return list(slots.values())


def _is_busy(slot: _Slot) -> bool:
    changes = sum(before != after for before, after in pairwise(slot))
    return changes >= max(2, min(len(slot) / 2, max(_FEWEST_CHANGES, _BUSY_SHARE * len(slot))))


def _lasting(seen: dict[str, list[int]], total: int, step: float) -> set[str]:
    """The recipe's items in a busy slot. One conversation may keep its documents for several calls."""
    runs = [[*run] for at in seen.values() for _, run in groupby(enumerate(at), key=lambda pair: pair[1] - pair[0])]
    stays = sorted(len(run) for run in runs if run[0][1] > 0 and run[-1][1] < total - 1)
    usual_stay = stays[(len(stays) - 1) * 9 // 10] if stays else 0

    def lasts(at: list[int]) -> bool:
        if len(at) < 2 * usual_stay:
            return False
        if _is_unbroken(at):
            return at[0] == 0 or at[-1] == total - 1 or len(at) >= _SHORTEST_LIFE
        return _step(at, total) >= step

    return {item for item, at in seen.items() if lasts(at)}


def _is_unbroken(at: list[int]) -> bool:
    return at[-1] - at[0] + 1 == len(at)


def _step(at: list[int], total: int) -> float:
    """The evidence that an item was always there, or never, for a stretch: before a rollout, say, or after one."""
    present = set(at)
    edges = [0, *[index for index in range(1, total) if (index in present) != (index - 1 in present)], total]
    best = -math.inf
    for start, end in pairwise(edges):
        # A stretch in the middle could have been anywhere, so it is less of a surprise.
        doubt = math.log(total) if start > 0 and end < total else 0
        best = max(best, _fit(len(at) - (end - start) * (start in present), total - (end - start)) - doubt)
    return best - _fit(len(at), total)


def _fit(hits: int, total: int) -> float:
    return sum(count * math.log(count / total) for count in (hits, total - hits) if count)


def with_inputs_marked(systems: Sequence[Sequence[str]], *, two_recipes: bool) -> list[list[Sentence]]:
    """The sentences of each call's system texts, oldest call first. Those that are all input have the key `HOLE`."""
    prompts = list(map(_sentences, systems, _find_documents(systems)))
    if len(prompts) < FEW_CALLS:
        prompts = list(map(_by_markup, prompts))
    fixed = _fixed(prompts, two_recipes=two_recipes)
    loose = [
        {sentence: words for sentence in each if sentence.key not in fixed and (words := _words(sentence))}
        for each in prompts
    ]
    fixed_words = steady([[word[0] for words in each.values() for word in words] for each in loose])
    shaped = [
        [_with_holes(sentence, words[sentence], fixed_words) if sentence in words else sentence for sentence in each]
        for each, words in zip(prompts, loose, strict=True)
    ]
    # What one call alone has is input, unless it may be an edit that was only just made.
    newest = {sentence.key for sentence in shaped[-1] if not sentence.holes}
    calls_with = Counter(key for each in shaped for key in {sentence.key for sentence in each})
    fixed |= {key for key in _fixed(shaped, two_recipes=False) if calls_with[key] > 1 or key in newest}
    return [[sentence if sentence.key in fixed else sentence.as_input() for sentence in each] for each in shaped]


def wording(texts: Sequence[str]) -> list[str]:
    """The keys of one call's sentences."""
    return [sentence.key for sentence in _sentences(texts)]


def _sentences(texts: Sequence[str], documents: Sequence[Sequence[Span]] = ()) -> list[Sentence]:
    """The sentences of one call. Each text's spans in `documents` are not read, and are one sentence of input each."""
    sentences, line = list[Sentence](), 1
    for block, text in enumerate(texts):
        done = 0
        for start, end in documents[block] if documents else ():
            before = text[done:start]
            sentences += _read_sentences(before, line, block)
            line += before.count("\n")
            sentences.append(Sentence(before[len(before.rstrip()) :], text[start:end], line, block).as_input())
            line, done = line + text.count("\n", start, end), end
        sentences += _read_sentences(text[done:], line, block)
        line += text.count("\n", done) + 1
    return sentences


@lru_cache(maxsize=16)
def _read_sentences(text: str, line: int, block: int) -> list[Sentence]:
    return [each._replace(holes=_values(each.text)) for each in split_sentences(text, line=line, block=block)]


def _cut_roughly(text: str) -> list[str]:
    """Lines and sentences, found quickly. One character stands between each and the next."""
    return text.replace(". ", ".\n").replace("。", "\n").split("\n")


def _find_documents(systems: Sequence[Sequence[str]]) -> list[list[list[Span]]]:
    """For each text of each call, the stretches that are plainly input. There are none unless most calls have many."""
    none = [list[list[Span]]() for _ in systems]
    if len(systems) < FEW_CALLS or 2 * sum(sum(map(len, texts)) > _LONG_INPUT for texts in systems) <= len(systems):
        return none
    calls = [array("q", {hash(piece) for text in texts for piece in _cut_roughly(text)}) for texts in systems]
    kept: Counter[int] = Counter()
    for one, two in pairwise(calls):
        kept.update(set(one).intersection(two))
    held: Counter[int] = Counter()
    candidates = set(kept)
    for call in calls:
        held.update(candidates.intersection(call))
    lasting = {piece for piece, count in held.items() if count >= _SHORTEST_STAY * (count - kept[piece])}
    found = [[list(_find_stretches(text, lasting)) for text in texts] for texts in systems]
    sizes = [sum(end - start for spans in call for start, end in spans) for call in found]
    return found if 2 * sum(size > _LONG_INPUT for size in sizes) > len(sizes) else none


def _find_stretches(text: str, lasting: set[int]) -> Iterator[Span]:
    """Runs of pieces that do not last, away from the text's ends and from lasting pieces that are not separators."""
    pieces = _cut_roughly(text)
    starts = list(accumulate((len(piece) + 1 for piece in pieces), initial=0))
    counts = Counter(pieces)
    fixed = [at for at, piece in enumerate(pieces) if hash(piece) in lasting and piece.strip()]
    anchors = [at for at in fixed if counts[pieces[at]] == 1 and not _NUMBERED_HEADING.fullmatch(pieces[at])]
    for before, after in pairwise([-1, *anchors, len(pieces)]):
        first = bisect_left(starts, starts[before + 1] + _MARGIN)
        last = bisect_right(starts, starts[after] - _MARGIN) - 1
        separators = fixed[bisect_left(fixed, first) : bisect_left(fixed, last)]
        for one, two in pairwise([first - 1, *separators, last]) if first < last else ():
            stretch = text[starts[one + 1] : starts[two]]
            if stretch.strip():
                yield starts[two] - len(stretch.lstrip()), starts[one + 1] + len(stretch.rstrip())


@lru_cache(maxsize=4096)
def _values(text: str) -> tuple[Span, ...]:
    """A date changes in steps just as an edit does, so only its form gives it away."""
    return tuple(found.span() for found in VALUE.finditer(text))


def _fixed(prompts: Sequence[Sequence[Sentence]], *, two_recipes: bool) -> set[str]:
    keys = [[sentence.key for sentence in each] for each in prompts]
    rows_of_data = {key for each in keys for key, count in Counter(each).items() if count > 1 and HOLE in key}
    return steady(keys, two_recipes=two_recipes) - rows_of_data - {HOLE}


def _words(sentence: Sentence) -> list[re.Match[str]]:
    """The words outside its holes, if it is short enough to be a sentence with values in it."""
    if sentence.key == HOLE:
        return []
    text = sentence.filled([" " * len(value) for value in sentence.values])
    words = list(_WORD.finditer(text))
    return words if len(words) <= _MOST_WORDS else []


def _with_holes(sentence: Sentence, words: Sequence[re.Match[str]], fixed_words: set[str]) -> Sentence:
    varying = [word.span() for word in words if word[0] not in fixed_words]
    if 2 * len(varying) > len(words):
        return sentence
    holes: list[Span] = []
    for start, end in sorted([*varying, *sentence.holes]):
        joins = holes and not sentence.text[holes[-1][1] : start].strip()
        holes.append((holes.pop()[0] if joins else start, end))
    return sentence._replace(holes=tuple(holes))


def _by_markup(sentences: Sequence[Sentence]) -> list[Sentence]:
    """Data runs to its closing tag or, under a heading, to a blank line."""
    marked, opener = [], ""
    for sentence in sentences:
        if not opener.startswith("<") and sentence.lead.count("\n") > 1:
            opener = ""
        if not opener and _OPENS_DATA.match(sentence.text):
            opener = sentence.text
        names = tuple(found.span(1) for found in _PERSON.finditer(sentence.text))
        marked.append(sentence.as_input() if opener else sentence._replace(holes=sentence.holes or names))
        if _CLOSES_DATA.search(sentence.text):
            opener = ""
    return marked
