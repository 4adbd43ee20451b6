import json
import random
import re

import pytest
from msgspec.structs import replace

import playhead
from playhead.exchange import Labels, Origin
from playhead.wire.linking import link_calls
from playhead.wire.parse import read_exchange

from support import appraised
from support.fleet import sql
from support.replies import chat_reply, question
from support.runs import APIS, OPENING, Run
from support.spooling import exchange, spool

MOVES = ("tool", "turn", "trim", "retry", "regenerate", "subagent", "summary")


@pytest.fixture
def store():
    with playhead.open_store() as store:
        yield store


def run_of(*moves, seed=0, **options):
    run = Run(random.Random(seed), **options)
    run.play(moves)
    return run


def places(links):
    return {link.record: (link.parent, link.kind) for link in links}


def found(store, filter):
    return {record.id for record in store.find(filter, summary=True)}


def look_alikes(seed, api):
    """Runs that open with the same words within two seconds. Gemini has no ids, so there the first answers differ."""
    chance, runs = random.Random(seed), []
    for _ in range(6):
        runs.append(run := Run(chance, api, chance.uniform(0, 2)))
        run.play(["turn"] * (api == "gemini") + chance.choices(MOVES, k=chance.randint(1, 5)))
    return runs, [call for run in runs for call in run.calls], {id: to for run in runs for id, to in run.links.items()}


@pytest.mark.parametrize("api", APIS)
def test_concurrent_runs_that_open_alike_each_get_their_own_links(api):
    for seed in range(25):
        _, calls, wanted = look_alikes(seed, api)
        assert places(link_calls([*map(read_exchange, calls)])) == wanted, seed


@pytest.mark.slow_after_first
@pytest.mark.parametrize("api", APIS)
def test_links_do_not_depend_on_the_order_in_which_calls_are_stored(store, api):
    for seed in range(3):
        runs, calls, wanted = look_alikes(seed, api)
        random.Random(seed).shuffle(calls)
        for at in range(0, len(calls), 4):
            store.indexer.store(calls[at : at + 4])
        assert places(store.links(wanted).values()) == wanted
        assert [found(store, f"thread:{run.calls[-1].id}") for run in runs] == [set(run.links) for run in runs]
    before = store.links(ids := found(store, ""))
    store.reindex()
    assert store.links(ids) == before


@pytest.mark.parametrize("api", APIS)
def test_runs_that_nothing_tells_apart_are_never_merged(api):
    for seed in range(20):
        chance, owners, calls = random.Random(seed), {}, []
        for _ in range(4):
            run, hello = Run(chance, api, chance.uniform(0, 1)), ("said", "Hello! How can I help you with your order?")
            run.ask([("user", "Hi")], hello)
            run.now += 3
            history, last = run.turn([("user", "Hi"), hello, ("user", chance.choice((OPENING, "Help")))], None)
            run.ask(history, ("said", "Bye"), last)
            owners |= dict.fromkeys(run.links, run)
            calls += run.calls
        assert all(owners[link.record] is owners[link.thread] for link in link_calls([*map(read_exchange, calls)]))


def threads_mix(*runs):
    owners = {id: run for run in runs for id in run.links}
    links = link_calls([read_exchange(call) for run in runs for call in run.calls])
    return any(owners[link.record] is not owners[link.thread] for link in links)


HI, HELLO = ("user", "Hi"), ("said", "Hello!")


def test_a_clock_in_the_system_prompt_does_not_choose_between_two_users():
    ada, bob = Run(random.Random(1)), Run(random.Random(2), start=60)
    ada.ask([HI], HELLO, system="At 10:00.")
    bob.ask([HI], HELLO, system="At 10:01.")
    ada.now = bob.now + 5
    ada.ask([HI, HELLO, ("user", "Help")], ("said", "Yes?"), system="At 10:01.")
    for run in (ada, bob):
        run.calls = [replace(each, request=re.sub(rb" It is \d+", b"", each.request)) for each in run.calls]
    assert not threads_mix(ada, bob)


def test_a_retry_does_not_go_to_a_user_who_opened_alike_meanwhile():
    ada, bob = Run(random.Random(1)), Run(random.Random(2), start=10)
    ada.ask([HI], HELLO)
    ada.ask(history := [HI, HELLO, ("user", "Help")], None)
    bob.ask([HI], HELLO)
    ada.now = bob.now + 1
    ada.ask(history, ("said", "Yes?"))
    assert not threads_mix(ada, bob)


def test_an_opening_that_a_cache_answered_does_not_join_the_run_that_filled_it():
    ada, bob = Run(random.Random(1)), Run(random.Random(2), start=60)
    ada.ask([HI], HELLO)
    for run in (ada, bob):
        run.ask([HI, HELLO, ("user", run.unique())], ("said", "Yes?"))
    assert not threads_mix(ada, bob)


def test_the_same_question_a_minute_after_a_failure_is_not_taken_for_a_retry():
    ada, bob = Run(random.Random(1)), Run(random.Random(2), start=60)
    ada.ask([HI], None)
    bob.ask([HI], HELLO, retry_of=ada.calls[0])
    assert not threads_mix(ada, bob)


@pytest.mark.parametrize("id", ["call_0", "functions.look_up_order:0", "chatcmpl-tool-10", "look_up_order", None])
def test_tool_call_ids_that_every_run_reuses_link_nothing_by_themselves(id):
    call, api = ("call", id, "look_up_order", {}), "openai-chat" if id else "gemini"
    runs = [Run(random.Random(seed), api) for seed in range(3)]
    for run in runs:
        asked = ("user", run.unique(OPENING))
        first = run.ask([asked], call)
        run.ask([asked, call, ("result", *call[1:3], "Sent")], ("said", "It was sent."), first)
    links = link_calls([read_exchange(call) for run in runs for call in run.calls])
    assert places(links) == {id: to for run in runs for id, to in run.links.items()}
    del runs[0].calls[1], runs[1].calls[0]
    assert not threads_mix(*runs[:2])


def test_traces_tell_apart_the_identical_runs_of_one_session():
    call = ("call", None, "look_up", {})
    runs = [Run(random.Random(seed), "gemini", labels=Labels(session="s", trace_id=seed * 32)) for seed in "ab"]
    for run in runs:
        first = run.ask([HI], call)
        run.now += 5
        run.ask([HI, call, ("result", *call[1:3], "Sent")], HELLO, first)
    links = link_calls([read_exchange(call) for run in runs for call in run.calls])
    assert places(links) == runs[0].links | runs[1].links


def test_an_answer_that_equals_another_users_tool_result_is_no_subagent():
    ada, bob, policy = Run(random.Random(1)), Run(random.Random(2), start=3), "Returns are free for thirty days."
    ada.ask([("user", OPENING)], call := ada.tool_call("look_up", page=1))
    bob.ask([("user", "Are returns free?")], ("said", policy))
    ada.now = bob.now + 1
    ada.ask([("user", OPENING), call, ("result", *call[1:3], policy)], ("said", "A month"))
    assert not threads_mix(ada, bob)


def test_user_labels_tell_identical_conversations_apart(store):
    runs = [Run(random.Random(name), user=name) for name in ("ada", "bob")]
    for run in runs:
        first = run.ask([("user", "Hi")], ("said", "Hello"))
        run.ask([("user", "Hi"), ("said", "Hello"), ("user", "Bye")], ("said", "Bye"), first)
        spool(*run.calls)
    assert [places(store.links(run.links).values()) for run in runs] == [run.links for run in runs]


def test_history_that_the_provider_holds_is_followed_by_its_ids(store):
    run = Run(random.Random(0), "openai-responses")
    first = run.ask([("user", "Hi")], ("said", "Hello"))
    run.ask([("user", "Bye")], ("said", "Bye"), first, previous_response_id=f"resp_{first}")
    held = run.ask([("user", "Hi")], ("said", "Hello"), conversation="conv_1")
    run.ask([("user", "Hi")], ("said", "Hello"), conversation="conv_2")
    run.ask([("user", "More")], ("said", "No"), held, conversation={"id": "conv_1"})
    spool(*reversed(run.calls))
    assert places(store.links(run.links).values()) == run.links
    assert [record.id for record in store.find_by_provider_id(f"resp_{first}")] == [first]


def test_a_replay_never_joins_the_live_thread(store):
    run = run_of("tool", "tool")
    step = run.calls[1]
    [replay] = spool(exchange(step.request, step.response, origin=Origin(kind="replay", replay_of=step.id)))
    spool(*run.calls)
    assert (found(store, f"thread:{step.id}"), found(store, f"thread:{replay}")) == (set(run.links), {replay})


def test_final_answers_are_those_that_went_to_the_user(project, store):
    runs = [run_of("subagent", "summary", "retry"), run_of(seed=1, start=500)]
    spool(*runs[0].calls, *runs[1].calls)
    finals = [run.calls[-1].id for run in runs]
    assert found(store, "is:final") == set(finals)
    assert found(store, "not:is:final") == found(store, "not:thread:last") - {finals[0]}
    rows = [json.loads(line) for line in project.cli("ls", "--threads", "--json").stdout.splitlines()]
    assert [(row["id"], row["thread"]["steps"]) for row in rows] == [(finals[1], 1), (finals[0], len(runs[0].calls))]
    table = project.cli("ls", "--threads").stdout
    assert "STEPS" in table and table.count("How long do I") == 2


def test_forgetting_a_step_keeps_the_rest_together_and_forgetting_the_thread_leaves_nothing(store):
    ids = spool(*run_of("tool", "subagent", "tool").calls)
    playhead.forget(f"id:{ids[0]}", store=store)
    store.reindex()
    assert found(store, f"thread:{ids[-1]}") == set(ids[1:])
    assert {link.thread for link in store.links(ids).values()} == {ids[1]}
    assert playhead.forget(f"thread:{ids[2]}", store=store).records == len(ids) - 1
    assert [sql(f"SELECT count(*) FROM {table}") for table in ("steps", "step_keys")] == [[(0,)], [(0,)]]


@pytest.mark.slow_after_first
@pytest.mark.parametrize(("pruned", "named"), [([0], 2), ([1], 0), ([0, 1], 0), ([0, 1, 2], 1)])
def test_forgetting_a_thread_reaches_its_pruned_steps(project, store, pruned, named):
    old = {"start": -200_000_000}
    ids, others = spool(*run_of("tool", "tool", **old).calls), spool(*run_of("tool", seed=1, **old).calls)
    gone = [*[ids[at] for at in pruned], others[1]]
    spool(exchange(origin=Origin(kind="replay", replay_of=gone[0])))
    project.configure("".join(f'[[retention]]\nwhere = "id:{id}"\nafter = "0s"\n' for id in gone))
    assert playhead.prune().removed == len(gone)
    result = playhead.forget(f"thread:{ids[named][:12]}")
    assert (result.records, result.pruned, result.related) == (3 - len(pruned), len(pruned), 1)
    assert sql("SELECT id FROM tombstones WHERE reason = 'pruned'") == [(others[1],)]
    assert found(store, "") == {others[0]}


def test_a_pruned_step_that_a_forgotten_threads_filter_covers_cannot_come_back(project):
    ids, others = (appraised.spool(*run_of("tool", seed=seed, start=-200_000_000).calls) for seed in (0, 1))
    project.cli("export", "--to", "copy.jsonl")
    project.configure('[[retention]]\nafter = "0s"\n')
    playhead.prune()
    playhead.forget(f"thread:{ids[1]} desk")
    project.cli("import", "copy.jsonl")
    assert {row["id"] for row in project.ls()} == set(others)


def test_verify_reports_lost_links_and_reindex_restores_them(project, store):
    ids = spool(*run_of("tool", "tool").calls)
    before = store.links(ids)
    sql("DELETE FROM steps WHERE seq = 2")
    assert "playhead reindex" in project.json("verify", expect=1)["faults"][0]["message"]
    store.reindex()
    assert store.links(ids) == before and project.json("verify")["ok"]


def test_a_call_that_rates_an_answer_does_not_make_it_any_less_final(store):
    said = "You have thirty days from delivery in which to send the desk back."
    run = Run(random.Random(0))
    run.ask([("user", OPENING)], ("said", said))
    run.ask([("user", f"Rate this reply: {said}")], ("said", "Four of five"), system="You rate replies.")
    assert set(spool(*run.calls)) == found(store, "is:final")


def test_subagents_that_cannot_be_told_apart_stay_unlinked_and_are_not_final(store):
    runs, task, said = [Run(random.Random(seed)) for seed in (1, 2)], "Find the policy for desks", "Thirty days"
    calls = [run.tool_call("research", task=task) for run in runs]
    for run, call in zip(runs, calls, strict=True):
        first = run.ask([("user", OPENING)], call)
        run.now = runs[0].calls[0].started_us / 1e6 + 3
        run.ask([("user", task)], ("said", said), system="You research.")
        run.now += 3
        run.ask([("user", OPENING), call, ("result", *call[1:3], said)], ("said", "A month"), first)
    spool(*runs[0].calls, *runs[1].calls)
    assert [places(store.links(run.links).values()) for run in runs] == [run.links for run in runs]
    assert found(store, "is:final") == {run.calls[-1].id for run in runs}


def test_a_thread_is_listed_with_the_cost_of_all_its_steps(project, provider):
    project.configure('[[prices]]\nmodel = "m"\ninput = 1000\noutput = 1000')
    with project.gateway() as gateway:
        answer = gateway.call(request := question("Hi")).json["choices"][0]["message"]
        gateway.call(request | {"messages": [*request["messages"], answer, {"role": "user", "content": "Bye"}]})
    row = project.json("ls", "--threads")
    assert float(row["thread"]["cost_usd"]) == 2 * float(row["cost"]["usd"]) > 0


def test_the_settings_cannot_choose_calls_by_their_thread(project):
    project.configure('[[evaluators]]\nname = "a"\ntype = "contains"\nterms = ["x"]\nwhere = "is:final"')
    assert "later calls may change" in project.cli("ls", expect=2).stderr


@pytest.mark.parametrize(
    "odd", ["\ud800 summary " * 9, "\0", '"\\ud800"', "[" * 3000, 10**30, float("nan"), {"a": [None]}]
)
def test_odd_values_do_not_keep_a_call_from_being_read(store, odd):
    reply = chat_reply(None, tools=[("final", {"task": odd, "more": "a task of some length"})])
    request = question(odd, system=odd, previous_response_id=odd, conversation=odd, user=odd)
    request["messages"] += [reply["choices"][0]["message"], {"role": "tool", "tool_call_id": "call_0", "content": odd}]
    [id] = spool(call := exchange(request, reply))
    assert store.get(id).response == read_exchange(call).record.response
    assert [link.thread for link in link_calls([read_exchange(call)])] == [store.links([id])[id].thread]
