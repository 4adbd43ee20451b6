import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from msgspec.structs import replace

import playhead
from playhead.exchange import Origin
from playhead.experiments.explain.results import Arm, Cause, Explanation, Suspect
from playhead.experiments.findings import Findings
from playhead.experiments.impact.results import Impact
from playhead.settings import load_settings

from support.spooling import exchange, spool

THEN = datetime(2026, 11, 2, tzinfo=UTC)
EXPLANATION = Explanation(
    id="7c1e00",
    created_at=THEN,
    status="done",
    record="bad1",
    verdict="changed",
    summary="Line 4 of the prompt did it.",
    causes=(Cause(kind="prompt", detail="line 4 of the prompt", lines=("- Quote it.", "+ Never quote it.")),),
    arms=(Arm(name="without it", passed=9, trials=10, rate=0.9, low=0.6, high=0.98, stored=False, records=()),),
    good_answer="900d",
    bad_answer="bad1",
    calls=24,
    cost_usd=Decimal("0.0000001"),
)
IMPACT = Impact(
    id="7c2f00",
    created_at=THEN + timedelta(hours=1),
    status="done",
    verdict="worse",
    summary="Billing gets worse.",
    filter="",
    change="temperature 2",
    scenarios=(),
    measured_by=("polite",),
    margin=0.1,
    confidence=0.95,
    strict=False,
    passed=False,
)


@pytest.fixture
def kept(project):
    spool(exchange(id="900d", response="The policy says 30 days."), exchange(id="bad1", response="It depends."))
    findings = Findings(load_settings())
    findings.save("explain", EXPLANATION.id, EXPLANATION)
    findings.save("impact", IMPACT.id, IMPACT)
    return findings


def listed(project):
    return [json.loads(line) for line in project.cli("findings", "ls", "--json").stdout.splitlines()]


def shown(project, kept, **changes):
    kept.save("explain", EXPLANATION.id, replace(EXPLANATION, **changes))
    return project.cli("findings", "show", "7c1").stdout


def test_findings_come_back_typed_and_newest_first(project, kept):
    assert playhead.findings() == [IMPACT, EXPLANATION]
    assert (playhead.finding(), playhead.finding(" 7C1E ")) == (IMPACT, EXPLANATION)
    assert [(row["kind"], row["id"]) for row in listed(project)] == [("impact", "7c2f00"), ("explain", "7c1e00")]
    assert project.json("findings", "show", "7c1")["cost_usd"] == "0.0000001"
    assert "Line 4 of the prompt" in project.cli("findings", "ls").stdout.splitlines()[2]


@pytest.mark.parametrize(("id", "problem"), [("7c", "2 findings"), ("ff", "No finding"), ("../*", "No finding")])
def test_an_id_must_name_one_finding(project, kept, id, problem):
    assert problem in project.cli("findings", "show", id, expect=2).stderr


def test_with_no_findings_the_commands_say_how_to_make_one(project):
    assert "playhead explain" in project.cli("findings", "ls").stderr
    assert "playhead explain" in project.cli("findings", "show", expect=2).stderr


@pytest.mark.parametrize(
    ("content", "problem"),
    [("", "damaged"), ('{"schema_version": 1, "kind": "expl', "damaged"), ('{"schema_version": 2}', "Upgrade")],
)
def test_a_file_that_cannot_be_read_costs_no_other(project, kept, content, problem):
    project.write(".playhead/findings/ee.json", content)
    assert len(listed(project)) == 2
    assert problem in project.cli("findings", "ls").stderr
    assert problem in project.cli("findings", "show", "ee", expect=2).stderr


def test_a_finding_runs_only_as_long_as_its_process(kept):
    program = (
        "import msgspec, playhead.experiments.findings as f\n"
        "kept = f.Findings(f.load_settings())\n"
        "kept.save('explain', '7c1e00', msgspec.structs.replace(kept.load('7c1'), status='running'))\n"
        "print(flush=True), input()"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert playhead.finding("7c1").status == "running"
        process.kill()
    assert playhead.finding("7c1").status == "interrupted"


@pytest.mark.skipif(os.name == "nt", reason="Windows has no file modes")
def test_findings_are_private_and_leave_nothing_else_behind(project, kept):
    files = (project.path / ".playhead/findings").iterdir()
    assert {file.name: file.stat().st_mode & 0o777 for file in files} == {"7c1e00.json": 0o600, "7c2f00.json": 0o600}


def test_a_filter_finds_the_trials_of_one_finding(project):
    keys = {"a1": "explain:7c1e00", "a2": "impact:7c2f00:old", "a3": "7c1e00"}
    spool(exchange(id="c1"), *[exchange(id=id, origin=Origin(kind="replay", replay_key=keys[id])) for id in keys])
    found = {term: sorted(record["id"] for record in project.ls(term)) for term in ("finding:7C1", "finding:7c")}
    assert found == {"finding:7C1": ["a1"], "finding:7c": ["a1", "a2"]}
    assert [record["id"] for record in project.ls("is:replay", "not:finding:7c")] == ["a3"]
    assert "findings ls" in project.cli("ls", "finding:last", expect=2).stderr


def test_an_explanation_leads_with_its_sentence_and_ends_with_a_whole_command(project, kept):
    command = f"playhead replay bad1 --edit '{'long  line ' * 20}' ''"
    text = shown(project, kept, next_commands=(command,))
    assert text.startswith("Line 4 of the prompt did it.\n")
    parts = ["9 of 10", "60-98%", "- Quote it.", "+ Never quote it.", "says 30 days", "It depends.", "24 calls"]
    places = [text.index(part) for part in parts]
    assert places == sorted(places)
    assert text.endswith(f"  {command}\n")


def test_an_unfinished_explanation_says_so_and_outlives_its_records(project, kept):
    suspect = Suspect(kind="params", detail="temperature 0 → 1", chance=0.6)
    text = shown(project, kept, status="interrupted", causes=(), suspects=(suspect,), bad_answer="dead")
    assert "interrupted" in text
    assert "temperature 0 → 1 (60% likely)" in text
    assert "no longer in the store" in text


def test_recorded_text_in_an_explanation_cannot_steer_the_terminal(project, kept):
    text = "\x1b[2J[red]"
    (answer,) = spool(exchange(response=text))
    causes, arms = (
        (Cause(kind="prompt", detail=text, lines=(f"+ {text}",)),),
        (replace(EXPLANATION.arms[0], name=text),),
    )
    changes = {"summary": text, "notes": (text,), "next_commands": (text,), "bad_answer": answer}
    output = shown(project, kept, causes=causes, arms=arms, **changes)
    assert output.count("\\x1b[2J[red]") == 7


def test_an_impact_is_written_again_as_a_page_or_markdown(project, kept):
    assert "Billing gets worse." in project.cli("findings", "show", "--html", "out.html", "--markdown", "out.md").stdout
    assert all("Billing gets worse." in (project.path / name).read_text("utf-8") for name in ("out.html", "out.md"))
    assert "impact" in project.cli("findings", "show", "7c1", "--html", "out.html", expect=2).stderr
    assert "Cannot write" in project.cli("findings", "show", "--html", "no/out.html", expect=2).stderr
