"""The search for a slip, on the benchmark's simulated runs."""

from random import Random

import pytest

from support.shared import ROOT


@pytest.fixture
def simulated(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from simulated import blame

    return blame


@pytest.mark.parametrize("fault", [{}, {"splices": False}, {"has_slip": False}, {"recovery": 0.15}])
def test_the_step_that_slipped_is_named_and_no_other(simulated, fault):
    outcomes = [simulated.blame(simulated.Run(simulated.Fault(**fault), 8, Random(seed))) for seed in range(8)]
    assert not any(each.wrong for each in outcomes)
    assert sum(each.right for each in outcomes) >= 7
