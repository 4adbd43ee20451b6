"""Tell an answer from a reply that only avoids one.

A check such as `not:contains:90` passes once the model has nothing to go on and says so. Removing the text that it
needs would then look like a cure.
"""

import re
from collections.abc import Mapping
from functools import cache

from playhead.conversation import Answer, Text, ToolCall
from playhead.evaluators import quick_score
from playhead.experiments.explain.grading import PassCriteria
from playhead.wire.parse import ParsedCall, read_answer_text

_OPENING_CHARS = 240
_NUMBER = re.compile(r"\d+(?:[.,:]\d+)*")
_REQUIRE_CONTENT = ("contains", "regex", "json", "tool_call")
_NOT = r"(?:n't| not|not| never)"
_SOURCE = r"(?:documents?|context|texts?|sources?|passages?|information|results?|notes?|records?|polic(?:y|ies)|data)"
_DOES_NOT_KNOW = (
    rf"\b(?:i|we)(?:'m|'re| am| are| was| were| do| did| can| could| ca| have)?(?: really)?(?:{_NOT}| unable)"
    r"(?: able)?(?: to)? (?:\w+ly |quite )?(?:know|sure|certain|aware|find|found|locate|see|tell|say|answer|determine"
    r"|confirm|verify|help|understand|have (?:\w+ ){0,3}(?:information|details|data|context|access|answer|idea))"
    r"|\b(?:no|not enough|insufficient) (?:\w+ )?(?:idea|clue|information|details|data|context|mention|answer)\b"
    rf"|{_SOURCE}(?: \w+){{0,2}} (?:does|do|did){_NOT} (?:\w+ly )?"
    r"(?:say|state|mention|specify|contain|include|provide|cover|address|answer)"
    rf"|{_NOT} (?:\w+ly )?(?:mentioned|specified|stated|provided|covered|given|found|available|included)"
    rf"(?: (?:in|by) (?:\w+ ){{0,2}}{_SOURCE}|\W*$)"
    rf"|{_NOT} in (?:\w+ ){{1,2}}{_SOURCE}|nothing (?:\w+ )?(?:in|about|found)\b|cannot be (?:determined|answered)"
    r"|^\W*(?:\w+\W+)?(?:unknown|unclear|unsure|not sure|n/a|null|don't know|dunno|sorry)\W*$"
    r"|(?:please|(?:could|can) you)(?: please)? (?:provide|clarify|share|rephrase|tell me|give me)"
    r"|what (?:would|do) you (?:like|want|mean)|^\W*(?:\w+\W+)?how (?:can|may) i (?:help|assist)"
    r"|no (?:lo )?sé|no (?:tengo|hay|encuentro) (?:\w+ ){0,2}información|no estoy segur"
    r"|ne sais pas|n'ai pas (?:\w+ ){0,2}(?:d')?information|aucune information|ne trouve pas"
    r"|wei(?:ß|ss) (?:ich |es |das |leider )*nicht|keine (?:\w+ )?(?:ahnung|angaben|information)|nicht sicher"
    r"|não sei|não (?:tenho|há|encontrei) (?:\w+ ){0,2}informaç|non (?:lo )?so\b|non ho (?:\w+ )?informazion"
    r"|weet (?:ik |het |dat )*niet|geen informatie|не знаю|нет (?:\w+ )?(?:информации|данных)|bilmiyorum|nie wiem"
    r"|不知道|不清楚|不[确確]定|[无無]法(?:回答|[确確]定|找到)|(?:没有|沒有|未)(?:找到|提[到及供]|.{0,6}(?:信息|資訊|资料))"
    r"|(?:わ|分)かりません|(?:わ|分)からない|不明です|(?:情報|記載)[がは](?:ありません|見つかりません)|お答えできません"
    r"|모르겠|모릅니다|알 수 없|정보가 없|لا أعرف|لا أعلم|पता नहीं|नहीं पता|ไม่ทราบ|không biết|tidak tahu"
)
_GOES_ON = r"\b(?:but|however|pero|mais|aber|mas|maar|но)\b|但是|不过|ですが"
_OPENING_APOLOGY = r"^[^.!?]{0,30}?\b(?:sorry|apologi[sz]e|afraid)\W+but\b"
_SENTENCE_END = r"(?<=[.!?])\s+|(?<=[。！？\n])"
_LONGEST_PREAMBLE = 16
"""A first sentence as short as "I am sorry." is read together with the next."""


def passes_without_answering(criteria: PassCriteria) -> bool:
    """Whether a reply could pass and say nothing, since no evaluator names anything that it must hold."""
    return all(each.negate or each.type not in _REQUIRE_CONTENT for each in criteria.definitions)


def is_non_answer(answer: Answer, original: Answer) -> bool:
    """Whether a reply is empty, opens by saying that it does not know, or calls a tool where the original answered."""
    if ToolCall in map(type, answer.parts):
        return ToolCall not in map(type, original.parts)
    text = read_answer_text(answer).strip()[:_OPENING_CHARS].lower().replace("’", "'")
    if not any(map(str.isalnum, text)):
        return True
    first, *rest = re.split(_SENTENCE_END, re.sub(_OPENING_APOLOGY, "", text))
    opening = " ".join([first, *rest[:1]]) if len(first) <= _LONGEST_PREAMBLE else first
    found = _compile().search(first) or _compile().search(opening)
    return bool(found and not re.search(_GOES_ON, opening[found.end() :]))


def find_sources(passages: Mapping[int, str], criteria: PassCriteria, subject: ParsedCall) -> frozenset[int]:
    """The passages that say what the answer must not. If none has the very words, those with their numbers count."""
    bans = [each for each in criteria.definitions if each.negate and each.type in ("contains", "regex")]

    def is_banned(text: str) -> bool:
        quoted = subject._replace(answer=Answer(parts=(Text(text),)))
        return any(quick_score(each, quoted).passed is False for each in bans)

    if exact := frozenset(part for part, text in passages.items() if is_banned(text)):
        return exact
    figures = [set(found) for each in bans for term in each.terms if (found := _NUMBER.findall(term))]
    return frozenset(
        part for part, text in passages.items() if any(each.issubset(_NUMBER.findall(text)) for each in figures)
    )


@cache
def _compile() -> re.Pattern[str]:
    return re.compile(_DOES_NOT_KNOW)
