"""A few seeded cases for each parser. PLAYHEAD_FUZZ gives each test that many seconds of CPU time instead.

Case N is always the same input, so `PLAYHEAD_FUZZ_SEED=N` starts at the one that a failure names.
"""

import contextlib
import itertools
import os
import random
import signal
import time
import traceback

import pytest

SECONDS = float(os.environ.get("PLAYHEAD_FUZZ", 0))
FIRST_SEED = int(os.environ.get("PLAYHEAD_FUZZ_SEED", 0))
HANG_S = 20


class Hang(BaseException):
    """Not an Exception, so that the code under test cannot catch it."""


@contextlib.contextmanager
def no_hang():
    def hung(*_):
        raise Hang(f"one case took over {HANG_S} s of CPU time")

    if not hasattr(signal, "setitimer"):
        yield
        return
    previous = signal.signal(signal.SIGVTALRM, hung)
    signal.setitimer(signal.ITIMER_VIRTUAL, HANG_S)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


@pytest.fixture
def fuzz():
    """Calls `case` with one random generator after another, and reports the first fault of each kind."""

    def run(case, quick):
        faults, began = {}, time.process_time()
        for done, seed in enumerate(itertools.count(FIRST_SEED)):
            if done >= quick and time.process_time() - began >= SECONDS:
                break
            try:
                with no_hang():
                    case(random.Random(seed))
            except (Exception, Hang) as error:
                frames = traceback.extract_tb(error.__traceback__)
                ours = [frame for frame in frames if f"{os.sep}playhead{os.sep}" in frame.filename] or frames
                report = f"seed {seed}: {error!r:.600}\n{''.join(traceback.format_list(ours[-3:]))}"
                faults.setdefault((type(error), ours[-1].filename, ours[-1].lineno), report)
        print(f"{done} cases")
        if faults:
            pytest.fail("\n".join(faults.values()), pytrace=False)

    return run
