import compileall
import contextlib
import functools
import gc
import os
import signal
import sys

import pytest
import typer.testing
from hypothesis import settings

from support.fleet import ON_FLEET, fresh_store
from support.project import KEY, Project
from support.provider import Provider
from support.shared import ROOT

# A shell starts a background job with Ctrl-C ignored, which the tests of it and their children would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# Typer's runner would build every command again for each one that a test runs.
typer.testing._get_command = functools.cache(typer.testing._get_command)
# The threads of each process that imports NumPy would spin, on cores that other tests need.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="Run the slow tests too, as CI always does.")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes a second or more, so runs only in CI or with --slow")
    config.addinivalue_line("markers", "slow_after_first: only the first of its cases runs without --slow")
    config.addinivalue_line("markers", "embedded: about the embedded store's files, so not run against a fleet")
    if sys.dont_write_bytecode and not hasattr(config, "workerinput"):
        # Or each process that a test starts would compile the source again.
        compileall.compile_dir(ROOT / "src", quiet=2)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The SDKs' imports make many objects that last, which the garbage collector need never look through."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def is_slow(item):
    if item.get_closest_marker("slow_after_first"):
        return any(item.callspec.indices.values())
    return item.get_closest_marker("slow")


def pytest_runtest_setup(item):
    if is_slow(item) and not (os.environ.get("CI") or item.config.getoption("slow")):
        pytest.skip("slow: run with --slow")
    if ON_FLEET and item.get_closest_marker("embedded"):
        pytest.skip("about the embedded store")


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """An empty working folder, and none of the developer's keys, proxies or settings."""
    for name in list(os.environ):
        if name.upper().endswith(
            ("_API_KEY", "_BASE_URL", "_API_BASE", "_PROXY", "_AUTH_TOKEN", "_OPENAI_ENDPOINT")
        ) or name.startswith(("OTEL_", "PLAYHEAD_LOG_", "ANTHROPIC_", "GOOGLE_", "AWS_", "AZURE_", "CLOUD_ML_")):
            monkeypatch.delenv(name)
    monkeypatch.delenv("PLAYHEAD_CONFIG", raising=False)
    monkeypatch.setenv("TEST_KEY", KEY)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws-config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "aws-credentials"))
    # The local embedding model is a download, so only the tests of it turn it on.
    monkeypatch.setenv("PLAYHEAD_SIMILARITY", "none")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["asyncio", "uvloop"])
def event_loop_in_use(request, monkeypatch):
    """A gateway runs on uvloop where that is installed, and a plain install lacks it."""
    if request.param == "asyncio":
        monkeypatch.setitem(sys.modules, "uvloop", None)
    else:
        pytest.importorskip("uvloop")


@pytest.fixture
def provider():
    with Provider() as server:
        yield server


@pytest.fixture(autouse=ON_FLEET)
def project(isolated, tmp_path, provider, monkeypatch):
    with fresh_store(monkeypatch) if ON_FLEET else contextlib.nullcontext({}) as store:
        yield Project(tmp_path, provider.url, store)


@pytest.fixture
def gateway(project):
    with project.gateway() as client:
        yield client
