"""Run the live suite, with a gateway for the application under test to call."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from decimal import Decimal

from playhead.fixtures.suite import run
from playhead.fixtures.suite.results import SuiteEstimate, SuiteResult
from playhead.fixtures.suite.via import Via
from playhead.gateway.core import Gateway
from playhead.progress import Progress
from playhead.server.program import serve_trials
from playhead.settings.environment import variables_set
from playhead.spans import leftover_threads
from playhead.store.store import Store


def run_suite(
    paths: run.Paths | None = None,
    *,
    via: str | None = None,
    max_cost: Decimal | float | str | None = None,
    max_calls: int | None = None,
    threshold: float | None = None,
    strict: bool = False,
    force: bool = False,
    store: Store | None = None,
    announce: Callable[[SuiteEstimate], None] | None = None,
    progress: Progress | None = None,
) -> SuiteResult:
    """Send the fixtures in these files and folders through today's prompts, routes and evaluators, live.

    With no `paths`, it takes the folders of fixtures and cases that the settings name.

    `via`, as `module:function`, takes each recorded input in place of the provider. `max_cost` is in US dollars, and
    `max_calls` is by default 25 for each fixture. `threshold` is the pass rate to hold, in place of a fixture's own or
    0.7. `strict` fails the run for a flaky fixture too. `force` tests those that would be skipped for
    side effects, a masked request or a recorded failure. `announce` gets an estimate before the first call, and
    `progress` is told how many fixtures are done, and how many there are.
    """
    return run.run_suite(
        paths,
        via=via_of(via),
        max_cost=max_cost,
        max_calls=max_calls,
        threshold=threshold,
        strict=strict,
        force=force,
        store=store,
        announce=announce,
        progress=progress,
    )


def via_of(target: str | None) -> Via | None:
    """`module:function`, with the means to serve its calls."""
    return None if target is None else Via(target, _serve)


@contextlib.contextmanager
def _serve(gateway: Gateway) -> Iterator[None]:
    with serve_trials(gateway) as (variables, guard), variables_set(variables), guard.in_this_process():
        earlier = set(threading.enumerate())
        try:
            yield
        finally:
            leftover_threads.update(set(threading.enumerate()) - earlier)
