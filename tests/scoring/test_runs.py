"""Checks on the fields of an answer, and on the steps of a run."""

import asyncio

import pytest

from playhead.errors import PlayheadError
from playhead.evaluators import evaluation_of, parse_check, quick_score
from playhead.scoring.runs import has_passed, score_run
from playhead.settings import load_settings
from playhead.wire.parse import read_exchange

from support.replies import chat_reply
from support.spooling import exchange


def calling(name, arguments):
    return chat_reply("", tools=[(name, arguments)])


def passes(check, *replies, ended=True):
    async def score(parsed, definitions):
        return evaluation_of(quick_score(each, parsed) for each in definitions)

    steps = [read_exchange(exchange("Hi", reply)) for reply in replies]
    definitions = [parse_check(check, load_settings())]
    return has_passed(asyncio.run(score_run(score, steps, steps[-1] if ended else None, definitions)))


def test_a_field_is_compared_by_value():
    answer = '{"days": 30.0, "id": "007", "ok": true, "items": [{"state": "not paid"}], "note": null}'
    for field in ("days=30", "days == 3e1", "id=007", "ok=true", "items.0.state=not paid", "note=null", 'id="007"'):
        assert passes(f"json:{field}", answer), field
    for field in ("days=3", "id=7", "ok=1", "items.1.state=not paid", "absent=null", "days.more=30"):
        assert passes(f"json:{field}", answer) is False, field
    assert passes("json:days=30", calling("final_result", {"days": 30}))
    assert passes("json:days=30", f"```json\n{answer}\n```")
    assert passes("json:days=30", "days=30") is False
    for check in ("json", "json:days", "json:days!=30", "json:days>=30", "any:", "any:json:=1"):
        with pytest.raises(PlayheadError):
            parse_check(check, load_settings())


def test_any_reads_every_step_and_other_checks_the_final_answer():
    run = calling("issue_refund", {"usd": 5}), "Done."
    assert passes("any:tool_call:issue_refund", *run)
    assert passes("any:json:usd=5", *run)
    assert passes("any:not:tool_call:issue_refund", *run)
    assert passes("not:any:tool_call:search", *run)
    assert passes("not:tool_call:issue_refund", *run)
    assert passes("not:any:tool_call:issue_refund", *run) is False
    assert passes("any:tool_call:search", *run) is False


def test_a_run_that_did_not_end_is_unknown_unless_a_step_settles_it():
    step = calling("issue_refund", {})
    assert passes("not:any:tool_call:issue_refund", step, ended=False) is False
    for check in ("not:any:tool_call:search", "any:tool_call:search", "not:contains:sorry"):
        assert passes(check, step, ended=False) is None
