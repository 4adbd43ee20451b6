"""The pytest plugin. Every suite loads this file, so the rest is imported only for those that use the mark."""

import os

import pytest

from playhead.pytest_plugin.sources import uses_mark

_MODES = ("playback", "fill", "record")
_PLUGIN = "playhead-suite"
_HELP = (
    "how tests marked playhead get their answers: playback (from fixtures only; the default in CI), "
    "fill (record what is missing; the default elsewhere) or record (record everything again)"
)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("playhead").addoption("--playhead", type=str.lower, choices=_MODES, help=_HELP)
    parser.addini("playhead", _HELP)


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Start the plugin if the suite needs it. This is the last moment before a conftest.py can make a client."""
    if early_config.known_args_namespace.playhead or early_config.getini("playhead") or uses_mark(early_config):
        _activate(early_config)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "playhead(path=None, *, ignore_fields=(), ignore_patterns=(), timing=None, allow_repeats=False): "
        "answer this test's LLM calls from recorded fixtures",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session: pytest.Session) -> None:
    """Start the plugin for a mark that a hook added or that was imported, which shows only after collection."""
    if not session.config.pluginmanager.has_plugin(_PLUGIN) and any(
        test.get_closest_marker("playhead") for test in session.items
    ):
        _activate(session.config)


def _activate(config: pytest.Config) -> None:
    from playhead.errors import PlayheadError
    from playhead.pytest_plugin.hooks import SessionHooks
    from playhead.pytest_plugin.summary import TerminalSummary
    from playhead.settings import load_settings

    mode = _choose_mode(config)
    try:
        settings = load_settings()
    except PlayheadError as error:
        raise pytest.UsageError(str(error)) from None
    config.pluginmanager.register(SessionHooks(config, mode, settings), _PLUGIN)
    config.pluginmanager.register(TerminalSummary(mode, config.invocation_params.dir))


def _choose_mode(config: pytest.Config) -> str:
    in_ci = os.environ.get("CI", "").strip().lower() not in ("", "false", "0")
    chosen = config.known_args_namespace.playhead or os.environ.get("PLAYHEAD_MODE") or config.getini("playhead")
    mode: str = chosen.strip().lower() or ("playback" if in_ci else "fill")
    if mode not in _MODES:
        raise pytest.UsageError(
            f"Playhead has no mode {chosen!r}. Set PLAYHEAD_MODE, or the playhead option, to {' or '.join(_MODES)}."
        )
    return mode
