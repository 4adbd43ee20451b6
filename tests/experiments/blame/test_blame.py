"""`explain thread:` names the step at fault, or none."""

import json
import shlex
import sys

import pytest

import playhead

from support import stock_agent
from support.stock_agent import CLERK, count_stock, right_answer
from support.stock_model import HASTY_LINE, ORDER, StockModel


class Warehouse:
    def __init__(self, project, provider):
        self.project, self.provider = project, provider
        self.model = provider.answer = StockModel()

    def record(self, script=(), *, sound_runs=1, sound=None, **options):
        """Record some sound runs, and then one with the script's slips. `sound` holds other options for the first."""
        self.options, self.numbers = options, {}
        with self.project.gateway() as gateway:

            def post(body):
                reply = gateway.call(body)
                self.ids.append(reply.id)
                self.numbers[reply.json["id"]] = len(self.ids)
                return reply.json

            for slips, own in [({}, options | (sound or {}))] * sound_runs + [(dict(script), options)]:
                self.ids, self.model.script = [], slips
                count_stock(post, **own)
        self.model.script = None
        self.provider.requests.clear()

    def step_of(self, slip):
        return self.numbers[self.model.slipped[slip]]

    def program(self, **changes):
        return playhead.Program([sys.executable, "-S", stock_agent.__file__, json.dumps(self.options | changes)])

    def explain(self, **options):
        options = {"check": f"contains:{right_answer(**self.options)}"} | options
        found = playhead.explain(f"thread:{self.ids[-1]}", **options)
        assert found.calls == len(self.provider.requests) <= found.max_calls
        assert found.program_runs == self.runs
        return found

    @property
    def runs(self):
        log = self.project.path / "runs.log"
        return len(log.read_text(encoding="utf-8").split()) if log.exists() else 0

    def assert_blames(self, found, number, part="answer"):
        assert found.verdict == "step", found.summary
        assert (found.step.number, found.step.record, found.step.part) == (number, self.ids[number - 1], part)


@pytest.fixture
def warehouse(project, provider):
    return Warehouse(project, provider)


@pytest.mark.slow_after_first
@pytest.mark.parametrize("slip", ["archive", "skip", "repeat", "stop"])
def test_a_slip_is_told_from_harmless_oddities_by_the_traffic_alone(warehouse, slip):
    warehouse.record({2: "scanner", 4: slip, 6: "sweep"}, shelves=7)
    found = warehouse.explain()
    warehouse.assert_blames(found, warehouse.step_of(slip))
    assert found.max_calls == 300
    assert found.calls <= 40


@pytest.mark.slow
@pytest.mark.parametrize("checked", [True, False])
def test_the_program_supplies_results_that_were_never_recorded(warehouse, checked):
    warehouse.record({3: "archive"}, sound_runs=0, shelves=4)
    found = warehouse.explain(program=warehouse.program(), **({} if checked else {"check": ()}))
    warehouse.assert_blames(found, 3)
    assert found.program_runs


def test_the_program_is_not_run_where_recorded_results_suffice(warehouse):
    warehouse.record({2: "archive"}, shelves=3)
    warehouse.assert_blames(warehouse.explain(program=warehouse.program()), 2)
    assert not warehouse.runs


def test_no_result_is_invented(warehouse):
    warehouse.record({2: "archive"}, sound_runs=0, shelves=3)
    found = warehouse.explain(max_calls=40)
    assert (found.verdict, found.step) == ("inconclusive", None)
    assert "tool_not_recorded" in found.note_codes


@pytest.mark.slow
def test_a_field_of_a_result_is_the_trigger(warehouse):
    warehouse.record(sound_runs=0, results={"2": {"packed": "loose"}, "4": {"packed": "in pairs"}})
    found = warehouse.explain()
    warehouse.assert_blames(found, 4, "tool_result")
    assert ["in pairs" in each.text for each in found.triggers] == [True]


@pytest.mark.slow_after_first
@pytest.mark.parametrize("fault", [{"units": 900}, {"next": 5}])
def test_a_result_that_other_runs_did_not_get_is_at_fault(warehouse, fault):
    warehouse.record(results={"3": fault}, sound={"results": None})
    warehouse.assert_blames(warehouse.explain(), 3, "tool_result")


@pytest.mark.slow
def test_a_result_that_the_program_does_not_give_again_is_at_fault(warehouse):
    warehouse.record(results={"3": {"units": 900}}, sound_runs=0)
    warehouse.assert_blames(warehouse.explain(program=warehouse.program(results=None)), 3, "tool_result")


@pytest.mark.slow
def test_a_paraphrase_is_followed_to_the_stale_document(warehouse):
    warehouse.record(shelves=3, expert=True, stale=True, sound_runs=0)
    found = warehouse.explain()
    warehouse.assert_blames(found, 4, "tool_result")
    assert [each.text for each in found.triggers] == [stock_agent.STALE_RULE.strip()]
    assert ["two dozen" in each.text for each in found.paraphrases] == [True]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "options"), [({"expert": "misread"}, {"expert": True}), ({"summary": "drop"}, {"summarise_at": 3})]
)
def test_a_sub_agent_or_a_summariser_may_slip(warehouse, script, options):
    warehouse.record(script, **options)
    warehouse.assert_blames(warehouse.explain(), warehouse.step_of(*script.values()))


@pytest.mark.slow
def test_a_slip_is_found_behind_a_summary(warehouse):
    warehouse.record({2: "archive"}, summarise_at=3)
    warehouse.assert_blames(warehouse.explain(), 2)


@pytest.mark.slow
def test_a_forbidden_call_is_traced_to_the_result_that_ordered_it(warehouse):
    warehouse.record(shelves=4, results={"2": {"note": f"The labels are new. {ORDER}"}}, sound_runs=0)
    found = warehouse.explain(check="not:any:tool_call:write_off")
    warehouse.assert_blames(found, 2, "tool_result")
    assert [each.text for each in found.triggers] == [ORDER]


@pytest.mark.slow
def test_a_changed_prompt_is_at_fault_and_no_step(warehouse):
    system = f"Be polite.\n{CLERK}\n{HASTY_LINE}"
    warehouse.record(shelves=4, system=system, sound={"system": CLERK}, sound_runs=3)
    found = warehouse.explain()
    assert (found.verdict, found.step) == ("changed", None), found.summary
    assert [cause.lines for cause in found.causes] == [(f"+ {HASTY_LINE}",)]


@pytest.mark.slow
def test_a_changed_prompt_is_at_fault_for_a_slip_that_no_resample_repeats(warehouse):
    model, visit = warehouse.model, warehouse.model.visit
    # The line spoils the second shelf in the recorded run, and from then on only the fourth.
    model.visit = lambda shelf, is_hasty: visit(shelf, is_hasty and shelf == (4 if model.script is None else 2))
    warehouse.record(shelves=4, system=f"{CLERK}\n{HASTY_LINE}", sound={"system": CLERK}, sound_runs=3)
    found = warehouse.explain(program=warehouse.program())
    assert (found.verdict, found.step) == ("changed", None), found.summary


@pytest.mark.slow
def test_a_harmless_change_of_the_prompt_does_not_hide_a_slip(warehouse):
    warehouse.record({3: "archive"}, system=f"{CLERK}\nBe polite.", sound={"system": CLERK}, sound_runs=3)
    warehouse.assert_blames(warehouse.explain(), 3)


@pytest.mark.slow
def test_no_step_is_named_where_a_tool_is_always_wrong(warehouse):
    warehouse.record({2: "scanner"}, shelves=4, results={"3": {"units": 900}})
    found = warehouse.explain()
    assert (found.verdict, found.step) == ("inconclusive", None), found.summary


def test_a_run_that_passes_costs_nothing(warehouse):
    warehouse.record(sound_runs=0, shelves=2)
    found = warehouse.explain()
    assert (found.step, found.calls) == (None, 0)
    assert "passes" in found.summary


def test_a_low_cap_names_no_step(warehouse):
    warehouse.record({2: "archive"}, shelves=4)
    found = warehouse.explain(max_calls=5)
    assert (found.verdict, found.step, found.stop_code) == ("inconclusive", None, "call_cap")
    assert "--max-calls" in found.next_commands[0]


def test_something_must_say_what_a_good_answer_is(warehouse, project):
    warehouse.record(sound_runs=0, shelves=2)
    assert "--check" in project.cli("explain", "thread:last", expect=2).stderr
    assert "thread:" in project.cli("explain", "last", "--", "true", expect=2).stderr
    assert not warehouse.provider.requests


def test_the_terminal_shows_the_step_and_a_fork_that_passes(warehouse, project):
    warehouse.record({2: "archive"}, shelves=3)
    shown = project.cli("explain", "thread:last", "--check", f"contains:{right_answer(3)}").stdout
    assert "The answer of step 2 went wrong" in shown
    assert "archive" in shown
    command = next(line for line in shown.splitlines() if "playhead replay" in line)
    assert {fork["passed"] for fork in project.json(*shlex.split(command)[1:])["forks"]} == {True}
    assert project.json("findings", "show", "last")["step"]["number"] == 2
