"""Users' functions, in their child process."""

import contextlib

import pytest

from playhead.evaluators.python import PythonRunner
from playhead.wire.parse import read_exchange

from support.spooling import exchange

RUNS_THE_ANSWER = """
import os, sys
print("imported")

def check(record, limit=3):
    return eval(record.response.text)

async def both(record, conversation):
    return conversation.messages[-1].text == "Hi"
"""


@pytest.fixture
def run(define, project):
    project.write("checks.py", RUNS_THE_ANSWER)
    with contextlib.closing(PythonRunner(project.path)) as runner:

        def run(answer, function="checks:check", timeout_s=30):
            [definition] = define(f'type = "python", function = "{function}", timeout_s = {timeout_s}')
            return runner.score(definition, read_exchange(exchange("Hi", answer)))

        yield run


def test_a_function_may_return_any_of_the_documented_forms(run, capfd):
    for returned, expected in {
        "True": (1, True, None),
        "0.25": (0.25, False, None),
        "None": (None, None, "It gave no score."),
        "(False, 'Rude')": (0, False, "Rude"),
        "{'score': 0.5, 'reason': 'Half'}": (0.5, True, "Half"),
        "limit": (None, None, "It returned 3. Return True, False, None or a number from 0 to 1."),
        "os.write(1, b'[0, null]\\n') > 0 and sys.stdin.read() == ''": (1, True, None),
    }.items():
        found = run(returned)
        assert (found.score, found.passed, found.reason) == expected
    assert run("", "checks.py:both").passed
    assert capfd.readouterr().out == ""


@pytest.mark.slow
def test_a_crash_an_exit_or_a_hang_costs_one_score(run):
    assert "ZeroDivisionError" in run("1 / 0").reason
    assert "SystemExit" in run("sys.exit(3)").reason
    assert "no attribute 'gone'" in run("", "checks:gone").reason
    assert "process ended" in run("os._exit(1)").reason
    assert run("sum(iter(int, 1))", timeout_s=0.05).reason == "Timed out after 0.05 s."
    assert run("True").passed


def test_one_child_serves_until_the_module_is_edited(run, project):
    first, second = run("(1, os.getpid())"), run("(1, os.getpid())")
    assert first == second
    project.write("checks.py", "def check(record): return False")
    edited = run("True")
    assert edited.passed is False
    assert edited.version != first.version
