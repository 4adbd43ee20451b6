"""Where each test keeps its fixtures."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

import pytest

_LONGEST = 48
_PLAIN = re.compile(rf"(?!(con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9_]{{1,{_LONGEST}}}")
_SETUPS = "@setup"


def folder_of(test: pytest.Item) -> Path:
    return _folder_beside(test.path) / _portable("-".join(_names_in_file(test)))


def folder_of_setup(request: pytest.FixtureRequest, defined_in: Path) -> Path:
    """For a pytest fixture that outlasts a test, whose calls must not belong to whichever test comes first."""
    node = request.node
    names = [*_names_in_file(node), str(request.fixturename)]
    if index := getattr(request, "param_index", 0):
        names.append(str(index))
    return _folder_beside(node.path if node.path.is_file() else defined_in) / _SETUPS / _portable("-".join(names))


def orphans(file: Path, tests: Iterable[pytest.Item]) -> list[Path]:
    """The folders that belong to none of a file's marked tests."""
    owned = {_SETUPS, *(folder_of(test).name for test in tests)}
    return sorted({path.parent for path in _folder_beside(file).glob("*/*.json") if path.parent.name not in owned})


def _folder_beside(file: Path) -> Path:
    return file.parent / "fixtures" / _portable(file.stem)


def _names_in_file(node: pytest.Item | pytest.Collector) -> list[str]:
    return [each.name for each in node.listchain() if isinstance(each, pytest.Class | pytest.Item)]


def _portable(name: str) -> str:
    """Short, legal everywhere, and distinct for distinct names even where the file system ignores letter case."""
    if _PLAIN.fullmatch(name):
        return name
    digest = hashlib.sha256(ascii(name).encode()).hexdigest()[:10]
    return f"{re.sub(r'[^a-z0-9_]+', '-', name.lower())[: _LONGEST - len(digest) - 1].strip('-')}-{digest}"
