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


def test_a_step_whose_splice_only_hides_the_slip_is_not_named(simulated):
    fault = simulated.Fault(splices=False, is_masked=True)
    assert not any(simulated.blame(simulated.Run(fault, 8, Random(seed))).wrong for seed in range(12))


def test_splices_name_no_step_where_no_fork_can_be_had(simulated):
    run = simulated.Run(simulated.Fault(), 8, Random(0))
    search = simulated.StepSearch(run.steps)
    while probes := search.choose(simulated.MAX_CALLS - run.calls):
        [probe] = probes
        result = run.make(probe)
        search.record(probe, None if probe.kind == "fork" and probe.step < run.steps - 1 else result)
    assert search.trials[run.slip].splice.yes
    assert search.culprit is None
