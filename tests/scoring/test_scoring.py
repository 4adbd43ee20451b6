"""Judges and Python evaluators: queued with the record, and scored afterwards."""

import contextlib
import json
import os
import subprocess
import sys
import threading
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

import playhead
from playhead.evaluators import definitions_of
from playhead.exchange import Origin
from playhead.experiments.cost import SpendLimit, Stopped
from playhead.experiments.runner import TrialRunner
from playhead.settings import load_settings
from playhead.store.folder import prepare
from playhead.store.snapshots import Snapshots, make_snapshot

from support.project import KEY, PLAYHEAD, Client, eventually
from support.provider import Provider
from support.replies import anthropic_reply, chat_reply, question
from support.shared import needs
from support.spooling import exchange, spool

VERDICT = '{"score": 0.75, "reason": "Mostly."}'
BUSY = {"error": {"message": "Busy.", "code": "overloaded"}}


@pytest.fixture
def judge():
    with Provider() as server:
        server.says(VERDICT, model="wise")
        yield server


def judging(judge, more="", model='model = "court/wise"'):
    return (
        f'[providers.court]\napi = "openai"\nbase_url = "{judge.url}/v1"\napi_key_env = "TEST_KEY"\n'
        f'[[evaluators]]\nname = "polite"\ntype = "judge"\nrubric = "Is it polite?"\n{model}\n{more}\n'
    )


def python(function, more=""):
    return f'[[evaluators]]\nname = "{function}"\ntype = "python"\nfunction = "checks.py:{function}"\n{more}\n'


def left_unscored(project, *questions, **fields):
    """Calls as a server that stopped at once would leave them. Gives their ids."""
    settings = load_settings()
    prepare(settings)
    snapshot = Snapshots(settings.store_path).keep(make_snapshot(settings))
    fields = {"snapshot": snapshot, "base_url": f"{project.upstream}/v1", **fields}
    return spool(*[exchange(text, **fields) for text in questions])


def scores(record):
    return {each["name"]: (each["score"], each["reason"]) for each in record["evaluation"]["scores"]}


def held(server):
    """Make a judge keep its verdicts until the event is set."""
    release = threading.Event()
    server.answer = lambda request: release.wait(60) and request.reply(chat_reply(VERDICT))
    return release


def test_a_pending_score_is_given_once_and_joins_the_record(project, judge):
    prices = '[[prices]]\nmodel = "wise"\ninput = 1\noutput = 2\n'
    project.configure(judging(judge) + '[[evaluators]]\ntype = "non_empty"\n' + prices)
    (id,) = left_unscored(project, "Where is my order?")
    waiting = project.json("show", id)
    assert (scores(waiting)["polite"], waiting["evaluation"]["reliability_score"]) == ((None, "pending"), None)

    done = project.cli("score")
    assert "1 score to come from polite, which makes at most 1,000 calls a day" in done.stderr
    (request,) = judge.requests
    assert (request.json["model"], request.headers["authorization"]) == ("wise", f"Bearer {KEY}")
    assert b"Where is my order?" in request.body
    (record,) = project.ls("score<0.9")
    assert (scores(record)["polite"], record["evaluation"]["reliability_score"]) == ((0.75, "Mostly."), 0.875)

    (own,) = project.ls("is:internal", "scenario:judge:polite", f"tag:judged:{id}")
    assert (Decimal(own["cost"]["usd"]), scores(own), own["replay_of"]) == (Decimal("0.00004"), {}, None)
    project.cli("reindex")
    assert project.ls() == [record]
    assert project.json("score") == {"done": 0, "pending": 0, "judge_calls": 0}


def test_score_has_nothing_to_do_in_an_empty_folder(project):
    assert project.cli("score").stdout == "No score is pending.\n"


@pytest.mark.slow
def test_only_sampled_calls_that_match_are_judged_and_never_a_replay(project, judge):
    project.configure(judging(judge, 'sample = 0.5\nwhere = "refund"'))
    left_unscored(project, *["refund"] * 40, *["other"] * 10)
    left_unscored(project, *["refund"] * 10, origin=Origin(kind="replay"))
    project.cli("score")
    judged = [each["preview"]["question"] for each in project.ls() if scores(each)]
    assert judged == ["refund"] * len(judge.requests)
    assert 0 < len(judged) < 40
    assert not any(scores(each) for each in project.ls("is:replay"))


def test_score_keeps_to_its_filter(project, judge):
    project.configure(judging(judge))
    left_unscored(project, "refund", "other")
    assert project.json("score", "refund") == {"done": 1, "pending": 0, "judge_calls": 1}
    assert scores(project.ls("other")[0]) == {"polite": (None, "pending")}


def test_the_daily_cap_holds_across_runs_and_can_be_lowered_for_a_backlog(project, judge):
    project.configure(judging(judge, "max_calls_per_day = 100"))
    left_unscored(project, "first", "first", *["later"] * 6)
    project.configure(judging(judge, "max_calls_per_day = 3"))
    assert [project.json("score", word)["judge_calls"] for word in ("first", "later")] == [2, 1]
    unknown = [reason for each in project.ls() for score, reason in scores(each).values() if score is None]
    assert (len(judge.requests), len(unknown)) == (3, 5)
    assert all("max_calls_per_day" in reason for reason in unknown)


def test_a_removed_judge_is_sent_none_of_its_backlog(project, judge):
    project.configure(judging(judge))
    (id,) = left_unscored(project, "Hi")
    project.configure(judging(judge).replace("polite", "kind"))
    assert project.json("score") == {"done": 1, "pending": 0, "judge_calls": 0}
    score, reason = scores(project.json("show", id))["polite"]
    assert (score, "removed" in reason, judge.requests) == (None, True, [])


@pytest.mark.slow
def test_workers_side_by_side_share_the_work_and_the_cap(project, judge):
    project.configure(judging(judge, "max_calls_per_day = 20"))
    left_unscored(project, *[f"question {number}" for number in range(30)])
    with ThreadPoolExecutor() as threads:
        ended = list(threads.map(lambda _: project.spawn("score"), range(2)))
    assert [each.returncode for each in ended] == [0, 0]
    assert len({each.body for each in judge.requests}) == len(judge.requests) == len(project.ls("score:0.75")) == 20


def test_a_passing_failure_is_retried(project, judge):
    project.configure(judging(judge))
    replies = iter([(BUSY, 503), (chat_reply(VERDICT), 200)])
    judge.answer = lambda request: request.reply(*next(replies))
    (id,) = left_unscored(project, "Hi")
    assert project.json("score")["judge_calls"] == 2
    assert scores(project.json("show", id)) == {"polite": (0.75, "Mostly.")}


@pytest.mark.parametrize(("status", "calls"), [(503, 3), (401, 1)])
@pytest.mark.slow
def test_a_judge_that_keeps_failing_gives_null_with_the_reason(project, judge, status, calls):
    project.configure(judging(judge))
    judge.replies({"error": {"message": "No."}}, status)
    (id,) = left_unscored(project, "Hi")
    project.cli("score")
    score, reason = scores(project.json("show", id))["polite"]
    assert (score, len(judge.requests)) == (None, calls)
    assert f"failed ({status}" in reason


def test_a_silent_judge_is_given_up_at_its_timeout(project, judge):
    project.configure(judging(judge, "timeout_s = 0.2"))
    judge.answer = lambda request: request.caller_left()
    (id,) = left_unscored(project, "Hi")
    project.cli("score")
    assert scores(project.json("show", id))["polite"] == (None, "The judge gave no answer in 0.2 seconds (timeout_s).")


@pytest.mark.slow
def test_a_killed_worker_leads_to_a_retry_and_one_score(project, judge):
    project.configure(judging(judge))
    release = held(judge)
    (id,) = left_unscored(project, "Hi")
    with subprocess.Popen([*PLAYHEAD, "score"]) as worker:
        try:
            eventually(lambda: judge.requests)
        finally:
            worker.kill()
    release.set()
    assert project.json("score")["done"] == 1
    assert [each["score"] for each in project.json("show", id)["evaluation"]["scores"]] == [0.75]


def test_a_judge_may_be_a_route_to_another_api(project, provider, judge):
    route = '[routes.bench]\ntargets = ["court/wise", "anthropic/claude"]\n'
    project.configure(route + judging(judge, model='model = "bench"'))
    judge.replies(BUSY, 503)
    provider.replies(anthropic_reply(VERDICT))
    (id,) = left_unscored(project, "Hi")
    project.cli("score")
    assert [each.path for each in provider.requests] == ["/v1/messages"]
    assert scores(project.json("show", id)) == {"polite": (0.75, "Mostly.")}


def test_text_is_not_sent_where_its_judge_no_longer_is(project, provider, judge):
    project.configure(judging(judge))
    left_unscored(project, "its judge's provider is gone")
    project.configure(judging(judge, model=""))
    left_unscored(project, "its own provider has moved", base_url=judge.url)
    project.configure()
    assert project.json("score") == {"done": 2, "pending": 0, "judge_calls": 0}
    assert [scores(each)["polite"][0] for each in project.ls()] == [None, None]
    assert provider.requests == judge.requests == []


def test_an_evaluator_that_always_raises_leaves_the_score_unknown(project):
    project.write("checks.py", "def good(record):\n    return 1 / 0\n")
    project.configure(python("good") + '[[evaluators]]\ntype = "non_empty"\n')
    left_unscored(project, "one", "two")
    project.cli("score")
    assert [each["evaluation"]["reliability_score"] for each in project.ls()] == [None, None]
    assert project.ls("score>0.5") == project.ls("score<0.5") == []
    with playhead.open_store() as store:
        assert (store.stats().total.score, store.stats().total.scored_calls) == (None, 0)


def test_an_evaluator_that_crashes_is_not_counted_as_zero(project):
    project.write("checks.py", "def good(record):\n    return 0.8 if record.preview.question == 'fine' else 1 / 0\n")
    project.configure(python("good"))
    *_, crashed = left_unscored(project, "fine", "fine", "odd")
    project.cli("score")
    score, reason = scores(project.json("show", crashed))["good"]
    assert score is None
    assert "ZeroDivisionError" in reason
    assert [each["evaluation"]["reliability_score"] for each in project.ls()] == [None, 0.8, 0.8]
    assert project.ls("score<0.5") == []


@pytest.mark.slow
def test_a_server_scores_past_a_hanging_evaluator_and_follows_edits(project, judge):
    project.write("checks.py", "import time\ndef hangs(record): time.sleep(600)\ndef quick(record): return True\n")
    functions = python("hangs", "timeout_s = 600") + python("quick")
    project.configure(functions + judging(judge))

    def called(server):
        id = server.call(question()).id
        eventually(lambda: [score for score, _ in scores(server.record(id)).values()] == [None, 1, 0.75])
        return scores(server.record(id))["hangs"]

    with project.serve() as server, Provider() as moved:
        assert [called(server), called(server)] == [(None, "pending")] * 2
        moved.says(VERDICT)
        project.configure(functions + judging(moved))
        called(server)
    assert (len(judge.requests), len(moved.requests)) == (2, 1)
    assert "Traceback" not in project.log


def test_recording_finishes_its_own_scores_and_no_older_ones(project, judge):
    project.configure(judging(judge))
    left_unscored(project, "older")
    with project.gateway() as gateway:
        gateway.call(question("own"), headers={"x-playhead-session": "named"})
    assert [scores(each)["polite"] for each in project.ls()] == [(0.75, "Mostly."), (None, "pending")]


@pytest.mark.slow
def test_the_wait_for_scores_is_bounded(project, judge):
    project.configure(judging(judge))
    release = held(judge)
    with playhead.recording(environment=False) as recording:
        Client(recording.url).call(question())
        assert recording.wait_for_scores(timeout_s=0.1) == 1
        release.set()
    assert scores(recording.records()[0].to_dict()) == {"polite": (0.75, "Mostly.")}


@pytest.mark.slow
def test_run_has_a_call_judged_by_its_own_model_at_the_programs_upstream(project, provider, judge):
    project.configure(judging(judge, model=""))
    program = (
        "import os, urllib.request as web\n"
        f"body = {json.dumps(question()).encode()!r}\n"
        "url = os.environ['OPENAI_BASE_URL'] + '/chat/completions'\n"
        "web.urlopen(web.Request(url, body, {'content-type': 'application/json'})).read()"
    )
    ran = project.spawn("run", "--json", "--", sys.executable, "-c", program, env={"OPENAI_BASE_URL": judge.url})
    assert json.loads(ran.stdout)["pending_scores"] == 0, ran.stderr
    assert scores(project.json("show", "last")) == {"polite": (0.75, "Mostly.")}
    assert (len(judge.requests), provider.requests) == (2, [])


def test_a_scorer_ignores_the_sample_keeps_to_its_cap_and_stores_no_score(project, judge):
    project.configure(judging(judge, "sample = 0"))
    ids, settings = left_unscored(project, *["Hi"] * 12), load_settings()
    with playhead.open_store() as store:
        readings = [store.reading(id) for id in ids]

    runner = TrialRunner(settings, SpendLimit(max_calls=9))

    async def score(reading):
        with contextlib.suppress(Stopped):
            return (await runner.score(reading, definitions_of(settings))).reliability_score

    assert Counter(runner.run(lambda: runner.gather(map(score, readings)))) == {0.75: 9, None: 3}
    assert len(judge.requests) == 9
    assert not any(scores(each) for each in project.ls())


def test_a_real_model_judges_a_call(project, judge):
    url = needs(os.environ.get("PLAYHEAD_TEST_LLAMA_URL"), "a llama.cpp server in PLAYHEAD_TEST_LLAMA_URL")

    def ask_briefly(request):
        """So small a model can run on to the judge's limit, which takes it minutes."""
        body = json.dumps(request.json | {"max_tokens": 60, "seed": 1}).encode()
        asked = urllib.request.Request(f"{url}/chat/completions", body, {"content-type": "application/json"})
        with urllib.request.urlopen(asked) as reply:
            request.reply(reply.read())

    judge.answer = ask_briefly
    project.configure(
        f'[providers.local]\napi = "openai"\nbase_url = "{judge.url}/v1"\n'
        '[[evaluators]]\ntype = "judge"\nrubric = "relevance"\nmodel = "local/tiny"\ntimeout_s = 300\n'
    )
    (id,) = left_unscored(project, "Say hello.")
    project.cli("score")
    score, reason = scores(project.json("show", id))["judge"]
    assert score is not None, reason
    (own,) = project.ls("is:internal")
    assert (own["outcome"], own["usage"]["estimated"]) == ("ok", False)
