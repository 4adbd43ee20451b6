"""`impact` finds the groups of records that lose inside a scenario, and only those."""

import shlex
from collections import Counter

import pytest

import playhead
from playhead.exchange import Labels

from support.appraised import spool
from support.replies import question
from support.scenarios import BAD, CITES, GOOD, answers
from support.spooling import exchange

SMALL = ("impact", "--model", "small")


@pytest.fixture(autouse=True)
def cites(project):
    project.configure(CITES)


def shop(project, provider, count, loses, *, topic="legacy plan", tags=lambda n: ()):
    """One order in 12 is about `topic`. The new model mends the returns, a third of all, and breaks what `loses`."""

    def record(n):
        text = f"About my {topic if n % 12 == 0 else 'return' if n % 3 == 1 else 'parcel'} {n}?"
        labels = Labels(scenario="my shop", tags=tags(n))
        return exchange(question(text, model="big"), GOOD, base_url=f"{project.upstream}/v1", labels=labels)

    answers(provider, lambda body, n: BAD if (loses(n) if body["model"] == "small" else n % 3 == 1) else GOOD)
    spool(*map(record, range(count)))


@pytest.mark.slow
def test_a_gain_does_not_hide_a_topic_of_which_the_sample_holds_few(project, provider):
    shop(project, provider, 180, lambda n: n % 12 == 0)

    result = project.json(*SMALL, "--sample", "60", expect=1)

    [scenario], [found] = result["scenarios"], result["slices"]
    assert (result["verdict"], scenario["verdict"], found["verdict"]) == ("worse", "better", "worse")
    assert (found["filter"], found["score_delta"]["mean"]) == ('scenario:"my shop" "legacy"', -1)
    assert "legacy" in result["summary"] and "better" not in result["summary"]
    listed = {record["id"] for record in project.ls(found["filter"])}
    assert len(listed) == found["matched"] == 15
    assert {pair["record"] for pair in found["worst"]} <= listed
    # The records that tested the slice are no fair sample, so the scenario's figures leave them out.
    assert scenario["pairs"] == 60 < result["calls"] / 2
    assert found["records"] > scenario["score_deltas"].count(-1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("topic", "tag", "name"),
    [("旧套餐", None, '"旧套"'), ("parcel", 'it\'s "$(new)" <b>', 'tag:"it\'s ""$(new)"" <b>"')],
)
def test_every_report_shows_a_slice_with_a_command_that_lists_it(project, provider, tmp_path, topic, tag, name):
    shop(project, provider, 96, lambda n: n % 12 == 0, topic=topic, tags=lambda n: (tag,) * bool(tag and n % 12 == 0))
    page, comment = tmp_path / "impact.html", tmp_path / "impact.md"

    shown = project.cli(*SMALL, "scenario:my shop", "--sample", "96", "--html", page, "--markdown", comment, expect=1)

    [found] = project.json("findings", "show", "last")["slices"]
    [command] = [line.strip() for line in shown.stdout.splitlines() if "playhead ls" in line]
    assert found["name"] == name
    assert len(project.ls(*shlex.split(command)[2:])) == found["records"] == 8
    assert command in comment.read_text("utf-8")
    assert "Slices that lose" in (html := page.read_text("utf-8")) and "&#34; <b>" not in html


@pytest.mark.slow
def test_a_scenario_that_is_worse_still_names_the_topic_that_made_it_so(project, provider):
    shop(project, provider, 120, lambda n: n % 12 == 0 or n % 3 == 1)

    result = playhead.impact(model="small", sample=120)

    assert (result.scenarios[0].verdict, [each.name for each in result.slices]) == ("worse", ['"legacy"'])


@pytest.mark.slow
def test_a_topic_that_lost_by_chance_is_cleared_by_fresh_replays(project, provider):
    tries = Counter()
    shop(project, provider, 60, lambda n: n % 12 == 0 and not tries.update([n]) and tries[n] == 1)

    result = playhead.impact(model="small", sample=60, strict=True)

    assert (result.verdict, result.slices, result.passed) == ("better", (), True)


@pytest.mark.slow
def test_lasting_losses_that_no_filter_describes_fail_a_strict_run(project, provider):
    shop(project, provider, 60, lambda n: n in (2, 9, 23))

    result = playhead.impact(model="small", sample=60, strict=True)

    assert (result.verdict, result.slices, result.passed) == ("inconclusive", (), False)
    assert result.note_codes == ("unexplained_losses",)


@pytest.mark.slow
@pytest.mark.parametrize("cap", [120, 166])
def test_a_cap_leaves_a_loss_in_doubt_and_the_next_run_pays_only_for_the_rest(project, provider, cap):
    shop(project, provider, 60, lambda n: n % 12 == 0)

    first = playhead.impact(model="small", sample=60, strict=True, max_calls=cap)
    assert (first.verdict, first.passed, first.status) == ("inconclusive", False, "interrupted")
    assert len(provider.requests) <= cap
    second = playhead.impact(model="small", sample=60)
    again = playhead.impact(model="small", sample=60)

    assert [each.verdict for each in second.slices] == ["worse"]
    assert first.calls + second.calls == again.calls
