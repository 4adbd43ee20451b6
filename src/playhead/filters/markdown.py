"""Markdown as a reader sees it, so that a phrase from a screen can be found."""

import html
import re

_SIGNS = ("](", "][", "[^", "</", "<br", "&amp;", "&nbsp;", "&#")
_HIDDEN = re.compile(
    r"""!\[[^\[\]\n]{0,300}+\]\([^()\n]{0,2000}+\)                  # An image
    | (?<=\])\((?:[^()\n]{1,2000}+|\([^()\n]{0,200}+\)){0,9}+\)     # A link's address
    | (?<=\])\[[^\[\]\n]{0,50}+\] | \[\^[^\[\]\n]{1,50}+\]          # A reference, or a footnote
    | </?(?:a|b|i|u|p|br|em|strong|code|span|div|li|ul|ol|su[bp])\b[^<>]{0,2000}+>""",
    re.VERBOSE,
)


def with_rendered(text: str) -> str:
    """The text, followed by how it reads once rendered, if that hides any words."""
    # Looking for one character is many times quicker than looking for two.
    if not ("[" in text or "]" in text or "<" in text or "&" in text) or not any(sign in text for sign in _SIGNS):
        return text
    rendered = html.unescape(_HIDDEN.sub(" ", text))
    return text if rendered == text else f"{text}\n{rendered}"
