"""Tell from a suite's files, before any is imported, whether it uses the mark, and which providers it plays back."""

import ast
import contextlib
import fnmatch
import glob
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

import pytest

# Every suite pays for this look. One whose first mark lies further on is found when its tests are collected.
_MOST_ENTRIES = 5000
_MOST_BYTES = 1_000_000
_FIXTURE_HEAD_BYTES = 8192
_ADDRESS = re.compile(rb'"api":\s*"([\w-]+)",\s*"provider":\s*"([\w.-]+)"')


def uses_mark(config: pytest.Config) -> bool:
    patterns = ["conftest.py", *config.getini("python_files")]
    roots = _find_roots(config)
    found = (path for path in _list_entries(config, roots, ".py") if _matches(path, patterns))
    return any(map(_has_mark, itertools.chain((root for root in roots if root.endswith(".py")), found)))


def find_recorded_providers(config: pytest.Config) -> set[str]:
    """The providers of the suite's fixtures and the families of their APIs, from the start of each file."""
    from playhead.wire import APIS

    roots = {os.path.dirname(root) if root.endswith(".py") else root for root in _find_roots(config)}  # noqa: PTH120
    families: dict[str, str] = {name: api.family for name, api in APIS.items()}
    providers = set()
    for path in _list_entries(config, sorted(roots), ".json"):
        with contextlib.suppress(OSError), Path(path).open("rb") as file:
            if (found := _ADDRESS.search(file.read(_FIXTURE_HEAD_BYTES))) and found[1].decode() in families:
                providers |= {found[2].decode(), families[found[1].decode()]}
    return providers


def _list_entries(config: pytest.Config, roots: list[str], ending: str) -> Iterator[str]:
    skipped = [*config.getini("norecursedirs"), "__pycache__", "site-packages"]
    entries = itertools.chain.from_iterable(_walk(root, skipped, ending) for root in roots)
    return itertools.islice(entries, _MOST_ENTRIES)


def _find_roots(config: pytest.Config) -> list[str]:
    """Where pytest will look for tests."""
    here = config.invocation_params.dir
    named = [str(here / argument.partition("::")[0]) for argument in config.known_args_namespace.file_or_dir]
    if not named and here == config.rootpath:
        named = [path for pattern in config.getini("testpaths") for path in glob.glob(pattern, recursive=True)]  # noqa: PTH207
    return named or [str(here)]


def _walk(root: str, skipped: list[str], ending: str) -> Iterator[str]:
    for folder, folders, files in os.walk(root):
        folders[:] = [] if "pyvenv.cfg" in files else [name for name in folders if not _matches(name, skipped)]
        yield folder
        yield from (f"{folder}{os.sep}{name}" for name in files if name.endswith(ending))


def _matches(path: str, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatch(path.rpartition(os.sep)[2], pattern) for pattern in patterns)


def _has_mark(path: str) -> bool:
    try:
        with Path(path).open("rb") as file:
            source = file.read(_MOST_BYTES)
        # Parsing tells the mark from its name in a string or a comment.
        return b"mark.playhead" in source and any(map(_is_mark, ast.walk(ast.parse(source))))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return False


def _is_mark(node: ast.AST) -> bool:
    match node:
        case ast.Attribute(attr="playhead", value=ast.Attribute(attr="mark") | ast.Name(id="mark")):
            return True
    return False
