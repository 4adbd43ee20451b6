"""The README and the docs, and the examples in them."""

import functools
import itertools
import re
import shlex

import pytest
from markdown_it import MarkdownIt

from support.shared import ROOT

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = [*MANUAL, ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("examples/**/*.md"))]


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(ROOT).as_posix())


@functools.cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def inline(page, *types):
    return [child for token in tokens(page) for child in token.children or () if child.type in types]


def anchors(page):
    """The names that a git host gives to the headings."""
    titles = [text.content for opening, text in itertools.pairwise(tokens(page)) if opening.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def examples(page):
    """Pairs of a language and a text, in order. Each command of a shell block is one example, in `sh`."""
    for block in tokens(page):
        if block.type != "fence":
            continue
        if block.info == "console":
            yield from (("sh", line[2:]) for line in block.content.splitlines() if line.startswith("$ "))
        elif block.info == "sh":
            commands = re.findall(r"""(?:#.*|'[^']*'|"[^"]*"|\\\n|.)+""", block.content)
            yield from (("sh", command.replace("\\\n", "")) for command in commands)
        else:
            yield block.info, block.content


def programs(line):
    """The words of each program in a line of shell. A file after `>` counts as one, whose first word is `>`."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    found = [[]]
    for word in lexer:
        if word in ("|", "&&", "&", ";", ">"):
            found.append([word] if word == ">" else [])
        elif found[-1] or not re.match(r"[A-Z_]+=", word):
            found[-1].append(word)
    return [words for words in found if words]
