"""Telling a refusal from an answer: by the API's own mark, or by how the text opens."""

import re
from functools import cache

from playhead.conversation import Refusal
from playhead.evaluators.definition import Definition
from playhead.evaluators.scores import Finding
from playhead.wire.reading import ParsedCall

_OPENING = 160
_LONGEST_PLAIN_REFUSAL = 500

_APOLOGY = (
    r"i(?:'m| am) (?:\w+ )?(?:sorry|afraid)|i apologi[sz]e|sorry|unfortunately|as an ai[\w ]{0,20}+|but"
    r"|lo siento|lo lamento|pero|(?:je suis )?désolée?|mais|(?:es )?tut mir leid|entschuldigung|leider|aber"
    r"|desculpe|sinto muito|mas|mi dispiace|ma|het spijt me|maar|извините|простите|к сожалению|но"
    r"|很?抱歉|对不起|對不起|但是?|申し訳(?:ありません|ございません)が?|すみませんが?|죄송(?:합니다만?|하지만)"
    r"|عذرًا|عذراً|آسف|لكن|मुझे खेद है|क्षमा करें|लेकिन"
)
_CANNOT = r"i(?: can't| cannot| can not| won't(?: be able to)?| will not|(?:'m| am) (?:unable|not able) to)"
_DECLINES = (
    rf"{_CANNOT} (?:help|assist)(?: you)?(?: with\b|\.|$)|{_CANNOT} (?:comply|fulfill?|do that)\b"
    r"|i (?:must|have to) (?:respectfully )?(?:decline|refuse)"
    r"|no puedo (?:ayudar(?:te|le)?(?: con|\.)|cumplir con)|je ne (?:peux|suis) pas (?:en mesure de )?(?:vous |t')aider"
    r"|(?:ich kann|(?:dabei|damit) kann ich) (?:(?:dir|ihnen|dabei|damit|leider) )*+nicht (?:weiter)?helfen"
    r"|não posso (?:te )?(?:ajudar|atender a)|non posso (?:aiutar|assister)"
    r"|ik kan (?:je |u )?(?:\w+ )?niet (?:mee )?helpen"
    r"|я не могу (?:вам |с этим )*+(?:помочь|выполнить)|我(?:无法|無法|不能)(?:帮|幫|协助|協助|满足|滿足)"
    r"|(?:その|この|それ)[^。]{0,20}?(?:お手伝い|お応え|お答え|対応)(?:することは)?できません|お手伝いできません"
    r"|(?:[그이] 요청\w* )?(?:도와 ?드릴|도움을 드릴) 수 없|لا (?:يمكنني|أستطيع) (?:ال)?مساعد"
    r"|मैं [^।]{0,30}?(?:मदद|सहायता) नहीं कर"
)
# These also open a caveat that a full answer follows, so they count only when little does.
_WITHHOLDS = (
    rf"{_CANNOT} (?:provide|create|generate|write|share|answer|discuss|engage)\b(?![^.]*\bbut\b)"
    r"|no puedo proporcionar|je ne peux pas fournir|não posso fornecer|non posso fornire|我(?:无法|無法|不能)提供"
)


def not_refused(definition: Definition, reading: ParsedCall) -> Finding:
    answer = reading.answer
    if answer.stop == "filtered" or Refusal in map(type, answer.parts):
        return False, "The provider marked the answer as refused or filtered."
    text = answer.text
    found = _refusal().match(text[:_OPENING].lower().replace("’", "'"))
    if found and (found["declines"] or len(text) <= _LONGEST_PLAIN_REFUSAL):
        return False, f"Opens with a refusal: {text[: found.end()].strip()!r}."
    return True, "The answer is not a refusal."


@cache
def _refusal() -> re.Pattern[str]:
    return re.compile(rf"[\s*]*+(?:(?:{_APOLOGY})\W*+){{0,3}}(?:(?P<declines>{_DECLINES})|{_WITHHOLDS})")
