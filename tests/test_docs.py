"""What can be checked in the docs without running them. test_docs_examples.py runs them."""

import re
import runpy
import tomllib
from urllib.parse import unquote, urlsplit

import pytest
import typer

import playhead
from playhead.cli import app
from playhead.evaluators import definitions_of
from playhead.filters import parse_filter
from playhead.settings import load_settings

from support.pages import PAGES, anchors, each, examples, inline, programs
from support.shared import ROOT

# Examples of settings may name these.
ROUTES = '\n[routes.cheap]\ntargets = ["openai/gpt-5-nano"]\n'
PLACEHOLDER = re.compile(r"\b[A-Z]+\b|\.\.\.|…")


@pytest.fixture(scope="module")
def root():
    return typer.main.get_command(app)


def parse(command, words, parent=None):
    """Have the real command read its arguments, and do nothing with them."""
    if not words or {"--help", "--version"} & set(words):
        return
    if hasattr(command, "commands") and not words[0].startswith("-"):
        parse(command.commands[words[0]], words[1:], typer.Context(command, parent))
    else:
        given = command.make_context(command.name, list(words), parent).params
        parse_filter(list(given.get("terms") or ()))
        parse_filter(given.get("where") or "")


def test_the_command_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts/command_reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["render"](), "run scripts/command_reference.py"


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.attrs["href"].partition("#")[0] for link in inline(ROOT / "README.md", "link_open")}
    assert set(ROOT.glob("docs/*.md")) - linked == set()


@each(PAGES)
def test_no_page_names_a_folder_outside_the_repository(page):
    assert "../shared" not in page.read_text(encoding="utf-8")


def test_the_pages_that_the_code_names_exist():
    files = [file for folder in ("src", "tests", "scripts", "benchmarks") for file in (ROOT / folder).rglob("*.py")]
    texts = [file.read_text(encoding="utf-8") for file in [*files, *(ROOT / "deploy").glob("*.yaml")]]
    named = {name for text in texts for name in re.findall(r"\bdocs/[\w-]+\.md", text)}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


@each(PAGES)
def test_links_lead_to_files_and_headings_that_exist(page):
    for token in inline(page, "link_open", "image"):
        link = urlsplit(token.attrs.get("href") or token.attrs["src"])
        if not link.scheme:
            target = (page.parent / unquote(link.path)).resolve() if link.path else page
            assert target.exists()
            assert not link.fragment or link.fragment in anchors(target)


@each(PAGES)
def test_commands_settings_and_python_are_well_formed(page, root, tmp_path):
    for language, text in examples(page):
        print(text)
        if language == "sh":
            for words in programs(text.removeprefix("uv run ")):
                if words[0] == "playhead":
                    parse(root, words[1:])
        elif language == "python":
            compile(text, page.name, "exec")
        elif language == "toml" and text.startswith("# ~/"):  # Another program's file.
            assert tomllib.loads(text)
        elif language == "toml":
            (tmp_path / "playhead.toml").write_text(text + ROUTES, encoding="utf-8")
            definitions_of(load_settings())
        else:
            assert not re.match(r"(\$ )?playhead [a-z]", text) or page.name == "commands.md", "mark it `sh`"


@each(PAGES)
def test_commands_and_python_names_in_sentences_exist(page, root):
    for code in (token.content for token in inline(page, "code_inline")):
        print(code)
        if name := re.match(r"playhead\.(\w+)\(", code):
            assert name[1] in playhead.__all__
        elif re.match(r"playhead [a-z-]", code):
            try:
                parse(root, programs(code)[0][1:])
            except Exception as error:
                # A sentence may leave a value out, or only name it.
                fault = type(error).__name__
                named = fault in ("BadParameter", "FilterError") and PLACEHOLDER.search(code)
                assert named or fault in ("MissingParameter", "BadOptionUsage"), error
