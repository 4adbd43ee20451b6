"""Finding personal data and secrets in text, by their shape and their check digits."""

from collections.abc import Callable, Iterable

import regex

from playhead.settings.evaluators import PiiKind

_KEY_PREFIX = r"(?:sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|hf_|gsk_|AIza)(?=[\w-]{0,60}?\d)"
# Every repeat is bounded, so the time is linear in the text.
_SHAPES: dict[PiiKind, str] = {
    "email": r"@(?<=[\w+-]@)(?<!\bgit@)(?!\dx\.)(?:[\w-]{1,63}+\.){1,8}[a-zA-Z]{2,24}+(?![\w-])",
    "phone": (
        r"(?<![\w+.-])(?:\+[1-9](?!\d{0,14}+\.\d{5})(?:[ .()-]{0,2}+\d){8,14}+"
        r"|(?:1[ .-])?(?:\([2-9]\d\d\) ?\d{3}[ .-]|[2-9]\d\d([.-])\d{3}\1)\d{4}"
        r"|0[1-9]\d{1,3}[ -]\d{3,4}[ -]?\d{3,4}|0[1-9](?:[ .]\d\d){4})(?!\w|[.-]\d)"
    ),
    "card": (
        r"(?<![\w-]|\d\.)(?=[3-6]|2[2-7])"
        r"(?:\d{15,16}+|\d{4}([ -])(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{4,5}))(?!\w|[.-]\d)"
    ),
    "iban": r"\b[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?\b",
    "ssn": r"(?<![\w-])(?!000|666|9)\d{3}-(?!00)\d\d-(?!0000)\d{4}(?!\w|-\d)",
    "secret": (
        rf"\b(?:{_KEY_PREFIX}[\w-]{{20}}"
        r"|A[KS]IA[A-Z\d]{16}\b|eyJ[\w-]{10,500}+\.eyJ|BEGIN [A-Z ]{0,20}PRIVATE KEY-----)"
    ),
}
_PATTERNS = {kind: regex.compile(shape, regex.ASCII if kind != "email" else 0) for kind, shape in _SHAPES.items()}
# In JSON text a line break is a backslash and a letter, which would hide where the next word starts.
_ESCAPED_SPACE = regex.compile(r"\\[nrt]")
_SHORTEST_IBAN = 15
_WHOLE_SECRET = regex.compile(
    # Far into a run of base64, such as an image, a key's prefix is chance.
    rf"\b(?P<secret>{_KEY_PREFIX}[\w-]{{20,}}+|A[KS]IA[A-Z\d]{{16}}\b|eyJ[\w-]{{10,500}}+\.eyJ[\w-]++(?:\.[\w-]++)?)"
    r"(?<![\w+/-]{64}(?P=secret))"
    r"|BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:[\s\\]*+(?P<secret>[A-Za-z\d+/=]{16,}+|[A-Za-z\d+/=]{8,}+(?=[\s\\]*+-)))++"
    r"|(?i:secret_?access_?key)[\s\\\"':=]{1,9}+(?P<secret>[A-Za-z\d+/]{40})"
    r"|://[\w.%+-]{0,100}+:(?P<secret>[^\s\\\"/@*${}<>]{8,200}+)@",
    regex.ASCII,
)


def find_pii(text: str, kinds: Iterable[PiiKind] | None = None, *, timeout_s: float | None = None) -> list[PiiKind]:
    """The kinds of personal data in `text`, never the data itself. Raises TimeoutError if one takes `timeout_s`."""
    text = _ESCAPED_SPACE.sub(" ", text, timeout=timeout_s)
    return [kind for kind in kinds or _PATTERNS if _holds(text, kind, timeout_s)]


def find_secrets(text: str) -> set[str]:
    """Each key, token or password that is known by its shape, whole. A private key comes as its lines."""
    matches = _WHOLE_SECRET.finditer(_ESCAPED_SPACE.sub(" ", text))
    return {secret for found in matches for secret in found.captures("secret")}


def mask_secrets(text: str) -> str:
    """The text with asterisks in place of each such secret."""
    for secret in sorted(find_secrets(text), key=len, reverse=True):
        text = text.replace(secret, "*" * len(secret))
    return text


def _holds(text: str, kind: PiiKind, timeout_s: float | None) -> bool:
    is_real = _CHECKS.get(kind, bool)
    return any(is_real(found[0]) for found in _PATTERNS[kind].finditer(text, timeout=timeout_s))


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _is_iban(candidate: str) -> bool:
    """Whether it is an IBAN, with or without its last group, which may be a word such as EUR that follows it."""
    return _passes_mod_97(candidate) or _passes_mod_97(candidate.rpartition(" ")[0])


def _passes_mod_97(spaced: str) -> bool:
    iban = spaced.replace(" ", "")
    return len(iban) >= _SHORTEST_IBAN and int("".join(str(int(each, 36)) for each in iban[4:] + iban[:4])) % 97 == 1


_CHECKS: dict[PiiKind, Callable[[str], bool]] = {"card": _passes_luhn, "iban": _is_iban}
