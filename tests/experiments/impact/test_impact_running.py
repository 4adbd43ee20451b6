"""The estimate, the caps, the outputs, and going on after an interruption."""

import subprocess
import threading
from decimal import Decimal

import pytest

import playhead

from support.project import PLAYHEAD, eventually
from support.scenarios import CITES, GOOD, answers, traffic

PRICES = "".join(f'[[prices]]\nmodel = "{m}"\ninput = {p}\noutput = {p}\n' for m, p in [("big", 20), ("small", 10)])
SMALL = ("impact", "--model", "small")


def test_the_estimate_comes_first_and_each_report_is_written(project, provider):
    provider.says(GOOD)
    project.configure(CITES + PRICES)
    traffic(project, "billing", 4)

    done = project.cli(*SMALL, "--markdown", "--html", "report.html")

    assert done.stderr.startswith("Estimate: 4 records of 1 scenario in 8 calls, for about $0.0036")
    assert "| billing" in done.stdout.replace("`", "")
    assert "billing" in (project.path / "report.html").read_text(encoding="utf-8")
    result = playhead.finding()
    assert (result.cost_usd, result.scenarios[0].cost_delta_usd.mean) == (Decimal("0.0036"), Decimal("-0.0003"))


def test_the_cap_on_cost_is_kept(project):
    project.configure(CITES + PRICES)
    traffic(project, "billing", 10, max_tokens=10)

    result = playhead.impact(model="small", max_cost="0.005")

    assert result.status == "interrupted"
    assert 0 < result.cost_usd <= Decimal("0.005")


@pytest.mark.slow
def test_a_capped_run_spreads_evenly_and_resumes_without_paying_twice(project, provider):
    traffic(project, "billing", 6)
    traffic(project, "search", 6)
    answers(provider, lambda body, n: '{"score": 1}' if "response_format" in body else GOOD)
    command = (*SMALL, "--check", "judge:is kind", "--max-calls", 30)

    first = project.json(*command)
    billing, search = (scenario["records"] for scenario in first["scenarios"])
    assert (first["status"], first["calls"]) == ("interrupted", 30)
    assert abs(billing - search) <= 1
    assert "cut short" in first["notes"][0]
    assert (first["note_codes"][0], len(first["note_codes"])) == ("cut_short", len(first["notes"]))

    second = project.json(*command)
    assert (second["id"], second["status"], len(provider.requests)) == (first["id"], "done", 48)

    third = project.json(*command)
    assert third["id"] != first["id"]
    assert project.json(*command, "--fresh")["id"] != third["id"]
    assert len(provider.requests) == 48 + 30 + 30


@pytest.mark.slow
def test_a_killed_run_pays_again_only_for_the_calls_that_were_under_way(project, provider):
    traffic(project, "billing", 10)
    killed = threading.Event()
    answers(provider, lambda body, n: (len(provider.requests) < 12 or killed.wait(20)) and GOOD)

    with subprocess.Popen([*PLAYHEAD, *SMALL], stderr=subprocess.DEVNULL) as process:
        eventually(lambda: len(provider.requests) >= 12)
        process.kill()
    killed.set()
    result = project.json(*SMALL)

    assert (result["status"], result["scenarios"][0]["records"]) == ("done", 10)
    assert len(provider.requests) <= 20 + 4


def test_stopping_gives_the_result_so_far(project):
    traffic(project, "billing", 4)
    stop, updates = threading.Event(), []
    stop.set()

    result = playhead.impact(model="small", stop=stop, on_update=updates.append)

    assert (result.calls, [each.status for each in updates]) == (0, ["running", "interrupted"])


@pytest.mark.slow
def test_a_rejected_key_ends_the_run_and_is_not_held_against_the_change(project, provider):
    project.configure(CITES)
    traffic(project, "billing", 20)
    answers(provider, lambda body, n: 401 if body["model"] == "small" else GOOD)
    assert "rejected the key" in project.cli(*SMALL, expect=2).stderr
    assert len(provider.requests) <= 4

    provider.says(GOOD)
    assert project.json(*SMALL)["verdict"] == "unchanged"


def test_a_run_in_which_every_call_failed_is_refused_and_not_resumed(project, provider):
    traffic(project, "billing", 2)
    answers(provider, lambda body, n: 400)
    assert "Every call failed" in project.cli(*SMALL, expect=2).stderr

    provider.says(GOOD)
    assert project.json(*SMALL)["scenarios"][0]["records"] == 2


def judged_by(provider, verdict):
    answers(provider, lambda body, n: verdict(n) if "response_format" in body else GOOD)


def test_a_judge_that_cannot_be_reached_ends_the_run_early(project, provider):
    project.configure()
    traffic(project, "billing", 20)
    judged_by(provider, lambda n: 401)

    with pytest.raises(playhead.PlayheadError, match="keeps failing"):
        playhead.impact(model="small", check="judge:Is it polite?")

    failed = playhead.finding()
    assert (failed.status, failed.verdict, failed.passed) == ("failed", "inconclusive", False)
    assert failed.calls < 30
    judged_by(provider, lambda n: '{"score": 1}')
    resumed = playhead.impact(model="small", check="judge:Is it polite?")
    assert (resumed.id, resumed.status, resumed.scenarios[0].unscored) == (failed.id, "done", 0)


@pytest.mark.slow
def test_a_judge_that_fails_on_one_record_leaves_only_that_one_unscored(project, provider):
    project.configure(CITES)
    traffic(project, "billing", 6)
    judged_by(provider, lambda n: 500 if n == 3 else '{"score": 1}')

    result = playhead.impact(model="small", check="judge:Is it polite?")

    assert (result.status, result.scenarios[0].score_delta.records) == ("done", 5)
