"""Triage finds the kinds of failure that are planted in stored calls, and no others."""

import random
import shlex
import time
from types import SimpleNamespace

import pytest

import playhead
from playhead.exchange import Labels
from playhead.settings import load_settings
from playhead.store.snapshots import Snapshots, make_snapshot

from support.replies import chat_reply, question
from support.spooling import exchange, spool

TOPICS = ["refund", "invoice", "delivery", "password", "warranty", "voucher"]
WORDS = [
    "order",
    "parcel",
    "account",
    "team",
    "status",
    "depot",
    "courier",
    "receipt",
    "period",
    "notice",
    "form",
    "desk",
    "lamp",
    "week",
]
MINUTE = 60 * 10**6
CALLS = 400


def draw(number, dice):
    return SimpleNamespace(
        number=number,
        rare=dice.random() < 0.12,
        topic=dice.choice(TOPICS),
        model=dice.choice(["big", "small"]),
        text=" ".join(dice.choices(WORDS, k=8)),
        answer=" ".join(dice.choices(WORDS, k=6)),
        labels={},
        more={},
        reply={},
        fields={},
    )


def store_calls(change, is_bad, *, count=CALLS, rates=(0.6, 0.02), seed=1):
    """Store calls ten minutes apart, vote some down, and give the ids of the bad kind."""
    dice, start = random.Random(seed), time.time_ns() // 1000 - count * 10 * MINUTE
    settings = load_settings()
    settings.store_path.mkdir(exist_ok=True)
    snapshot = Snapshots(settings.store_path).keep(make_snapshot(settings))
    calls, made = [draw(number, dice) for number in range(count)], []
    for call in calls:
        change(call)
        request = question(f"{call.text}\nAbout my {call.topic}, number {call.number}.", model=call.model, **call.more)
        fields = {"labels": Labels(**call.labels), "started_us": start + call.number * 10 * MINUTE} | call.fields
        reply = {"error": {"message": "Overloaded"}} if "status" in fields else chat_reply(call.answer, **call.reply)
        made.append(exchange(request, reply, snapshot=snapshot, **fields))
    ids = spool(*made)
    vote_down(id for id, call in zip(ids, calls, strict=True) if dice.random() < rates[not is_bad(call)])
    return {id for id, call in zip(ids, calls, strict=True) if is_bad(call)}


def vote_down(ids, by=None):
    with playhead.open_store() as store:
        for id in ids:
            store.add_feedback(id, "down", by=by)


def selected(filter):
    with playhead.open_store() as store:
        return {record.id for record in store.find(filter, summary=True)}


def only_group(planted, **options):
    (group,) = playhead.triage(**options).groups
    members = selected(group.filter)
    assert len(members & planted) >= 0.85 * len(members | planted), group.summary
    assert group.records == len(members)
    assert set(group.examples) <= members
    return group


def if_rare(**changes):
    return lambda call: call.rare and vars(call).update(changes)


def add_text(text, otherwise=""):
    return lambda call: setattr(call, "text", f"{text if call.rare else otherwise}{call.text}")


def is_rare(call):
    return call.rare


def test_a_group_has_a_sentence_a_filter_typical_calls_and_a_command(project):
    planted = store_calls(add_text("<doc source=archive>", "<doc source=wiki>"), is_rare)
    (group,) = project.json("triage")["groups"]
    down = planted & selected("feedback:down")
    assert selected(group["filter"]) == planted
    assert (group["records"], group["failed"]) == (len(planted), len(down))
    start = f"{len(down)} of {len(planted)} calls that quote `source=archive` got a thumb down, against "
    assert group["summary"] == f"{start}{group['rest_rate']:.0%} of the rest."
    assert set(group["examples"]) <= down
    assert group["command"] == f"playhead explain {group['examples'][0][:8]}"
    shown = project.cli("triage").stdout
    assert "only a correlation" in shown
    listing = next(line for line in shown.splitlines() if "List: " in line)
    assert {record["id"] for record in project.ls(*shlex.split(listing)[3:], "--limit", "999")} == planted


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("change", "is_bad", "words"),
    [
        (lambda call: None, lambda call: (call.topic, call.model) == ("invoice", "small"), "to the model `small` that"),
        (if_rare(labels={"release": "r 2"}), is_rare, "from the release `r 2`"),
        (if_rare(more={"metadata": {"plan": "free"}}), is_rare, "with `metadata.plan:free`"),
        (add_text("Please cancel it at once. ", "Please keep it. "), is_rare, "cancel it at once`"),
        (add_text("我想取消订阅。", "我想查询订单。"), is_rare, "取消"),
        (add_text("Срочно верните деньги! ", "Где заказ? "), is_rare, "`Срочно верните деньги`"),
        (if_rare(answer="You have 90 days."), is_rare, "whose answer says `You have 90 days`"),
        (
            if_rare(reply={"finish": "length", "usage": (20, 999)}),
            is_rare,
            "that finish with `length` failed an evaluator",
        ),
        (if_rare(reply={"usage": (9000, 10)}), is_rare, "of 5,000 tokens or more"),
        (if_rare(fields={"latency_us": 30_000_000}), is_rare, "that took"),
        (lambda call: None, lambda call: call.number >= 300, "calls since "),
        (lambda call: None, lambda call: 150 <= call.number < 230, " and ended "),
        (lambda call: None, lambda call: call.number >= 200 and call.model == "small", "It began "),
        (lambda call: call.number > 200 and add_text("[beta] ")(call), lambda call: "beta" in call.text, "It began "),
    ],
)
def test_a_planted_kind_is_one_group(project, change, is_bad, words):
    assert words in only_group(store_calls(change, is_bad, rates=(0.75, 0.02))).summary


def test_failures_at_random_are_no_group(project):
    def break_some(call):
        call.fields |= {"status": 529, "latency_us": 60_000_000} if call.rare else {}

    store_calls(break_some, lambda call: False, rates=(0, 0.05))
    result = playhead.triage()
    assert result.groups == ()
    assert result.failed == result.ungrouped == len(selected("outcome:error") | selected("feedback:down"))


@pytest.mark.slow
def test_one_user_who_votes_everything_down_is_no_group_and_hides_none(project):
    def change(call):
        call.labels["user"] = "ann" if call.number % 10 == 0 else f"user{call.number % 41}"
        call.text += " Kind regards" * (call.labels["user"] == "ann") + " archive" * call.rare

    planted = store_calls(change, is_rare)
    vote_down(selected("user:ann"))
    only_group(planted)
    assert "one user" in playhead.triage().notes[0]


@pytest.mark.slow
def test_one_voter_among_many_is_no_group_but_a_lone_reviewer_is(project):
    planted = store_calls(add_text("Kind regards. "), is_rare, count=300, rates=(0, 0))
    vote_down(planted, by="ann")
    only_group(planted)
    for number in range(10, 300, 40):
        vote_down(selected(f'request:"number {number}"'), by=f"user{number}")
    result = playhead.triage()
    assert (result.groups, result.note_codes) == ((), ("dependent",))


def store_run(number, dice, *, fails, steps=1):
    messages, made = [{"role": "user", "content": f"Where is order {number}? {dice.choice(WORDS)}"}], []
    for step in range(steps):
        reply = chat_reply(None, finish="tool_calls", tools=[("lookup", {"order": number, "page": step})])
        call = reply["choices"][0]["message"]["tool_calls"][0]
        call["id"] = f"call_{number}_{step}"
        made.append(exchange({"model": "m", "messages": messages}, reply))
        result = '{"error": "timed out"}' if fails and step == 0 else f'{{"depot": "{dice.choice(WORDS)}"}}'
        answer = {"role": "tool", "tool_call_id": call["id"], "content": result}
        messages = [*messages, reply["choices"][0]["message"], answer]
    return [*made, exchange({"model": "m", "messages": messages}, f"Order {number} is on its way.")]


def test_a_vote_on_a_final_answer_counts_against_an_earlier_step(project):
    dice = random.Random(2)
    runs = [store_run(number, dice, fails=number % 7 == 0, steps=2) for number in range(140)]
    spool(*(step for run in runs for step in run))
    vote_down(run[-1].id for number, run in enumerate(runs) if number % 7 == 0 or number == 5)
    group = only_group({run[1].id for run in runs[::7]})
    assert "that follow an error of the tool `lookup` are in 20 threads that got a thumb down" in group.summary
    assert group.subject in {f"thread:{run[-1].id}" for run in runs[::7]}


def test_the_steps_of_a_few_threads_are_not_independent_evidence(project):
    dice = random.Random(3)
    runs = [store_run(number, dice, fails=number < 2, steps=20 if number < 2 else 1) for number in range(60)]
    spool(*(step for run in runs for step in run))
    vote_down(step.id for run in runs[:2] for step in run)
    result = playhead.triage()
    assert (result.failed, result.groups) == (42, ())


def test_a_check_decides_what_failed_and_its_own_words_are_no_group(project):
    def change(call):
        call.answer += " Sorry." * (call.topic == "voucher" or call.number % 29 == 0)

    store_calls(change, is_rare, count=300, rates=(0, 0))
    group = only_group(selected("request:voucher"), checks=["not:contains:sorry"])
    assert group.failed == group.records
    assert group.command.endswith("--check not:contains:sorry")


@pytest.mark.slow
def test_a_group_stays_inside_the_filter_and_a_sample_says_so(project):
    planted = store_calls(add_text("archive "), is_rare, count=1500) & selected("model:big")
    assert only_group(planted, filter="model:big").filter.startswith("model:big ")
    assert "sampled calls" in only_group(planted, filter="model:big", sample=500).summary
    result = playhead.triage("model:big", sample=500)
    assert result.note_codes == ("sampled",)
    assert 450 < result.sampled < 550


def test_with_nothing_to_compare_it_says_what_to_do(project):
    assert playhead.triage().summary == "No call has been recorded yet."
    ids = spool(*(exchange(f"Question {number}") for number in range(5)))
    assert playhead.triage().note_codes == ("no_failures",)
    vote_down(ids[:4])
    assert playhead.triage("feedback:down").note_codes == ("all_failed",)
    assert playhead.triage("model:none").summary == "No call matches the filter."
