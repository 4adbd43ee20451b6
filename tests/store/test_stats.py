import json
import sys
import zipfile
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest

import playhead
from playhead.exchange import Labels, Origin, PromptUse

from support.appraised import spool
from support.replies import chat_reply, question
from support.spooling import exchange

PRICES = """
[[prices]]
model = "Big"
input = 1.2345678901
output = 0

[[prices]]
model = "small"
input = 0.1
output = 0
"""


@pytest.fixture(autouse=True)
def priced(project):
    project.configure(PRICES)


def call(model="small", text="Hello", tokens=1_000_000, **fields):
    return exchange(question(model=model), chat_reply(text, model=model, usage=(tokens, 10)), **fields)


def stats(project, *args):
    return [json.loads(line) for line in project.cli("stats", *args, "--json").stdout.splitlines()]


def test_groups_are_models_with_the_costliest_first(project):
    spool(call(), call(), call(), call("Big"), call("unheard-of"))

    found = stats(project)

    assert [(each["key"], each["model"], each["calls"]) for each in found] == [
        ("Big", "Big", 1),
        ("small", "small", 3),
        ("unheard-of", "unheard-of", 1),
    ]
    assert (found[1]["input_tokens"], found[1]["output_tokens"]) == (3_000_000, 30)
    assert Decimal(found[1]["cost_usd"]) == Decimal("0.3")


def test_cost_is_exact_past_the_digits_of_a_float(project):
    spool(*[call("Big", tokens=123_456_789)] + [call("Big", tokens=1) for _ in range(6)])

    assert Decimal(stats(project)[0]["cost_usd"]) == Decimal("1.2345678901") * 123_456_795 / 1_000_000


def test_an_unknown_price_is_never_zero(project):
    spool(call("unheard-of"), call())

    assert [(each["cost_usd"], each["unpriced_calls"]) for each in stats(project, "model:un*")] == [(None, 1)]
    shown = project.cli("stats", "--by", "provider")
    assert "≥$0.100" in shown.stdout
    assert "1 call with no known price" in shown.stderr


def test_percentiles_are_latencies_that_happened(project):
    spool(*[call(latency_us=(n * 37 % 100 + 1) * 1000) for n in range(100)], call(latency_us=None))

    [found] = stats(project)

    assert [found[f"latency_p{n}_ms"] for n in (50, 95, 99)] == [50, 95, 99]


def test_failed_and_broken_calls_are_errors_but_cancelled_ones_are_not(project):
    failed = exchange(response={"error": {"message": "down"}}, status=500)
    spool(exchange(), failed, exchange(response=b"", ending="broken"), exchange(response=b"", ending="abandoned"))

    [found] = stats(project)

    assert (found["calls"], found["errors"], found["error_rate"]) == (4, 2, 0.5)


def test_score_is_the_mean_of_those_that_are_known(project):
    project.configure('[[evaluators]]\nname = "polite"\ntype = "contains"\nterms = ["please"]\nwhere = "model:small"')
    spool(call(text="please"), call(text="no"), call(text="no"), call(text="no"), call("Big"))

    assert [(each["score"], each["scored_calls"]) for each in stats(project)] == [(0.25, 4), (None, 0)]
    assert [(each["score"], each["scored_calls"]) for each in stats(project, "--by", "provider")] == [(0.25, 4)]


@pytest.mark.slow_after_first
@pytest.mark.parametrize("field", ["scenario", "prompt", "version", "provider", "session", "user", "release"])
def test_calls_group_by_any_label(project, field):
    labels = Labels(scenario="x", session="x", user="x", release="x")
    prompt = PromptUse(name="x", version="x", template_hash="sha256:0")
    spool(*[call(labels=labels, prompt=prompt, provider="x") for _ in range(2)], call())

    found = stats(project, "--by", field.upper())

    assert sorted((each[field] == "x", each["calls"]) for each in found) == [(False, 1), (True, 2)]


def test_days_are_in_utc_and_newest_first(project):
    midnight = int(datetime(2026, 3, 1, tzinfo=UTC).timestamp()) * 1_000_000
    spool(call(started_us=midnight - 1), call(started_us=midnight - 2), call(started_us=midnight))

    assert [(each["day"], each["calls"]) for each in stats(project, "--by", "day")] == [
        ("2026-03-01", 1),
        ("2026-02-28", 2),
    ]


def test_replays_count_only_when_asked_for(project):
    spool(call(), call("Big", origin=Origin(kind="replay")))

    assert [each["key"] for each in stats(project)] == ["small"]
    assert [each["key"] for each in stats(project, "is:replay")] == ["Big"]


def test_the_total_covers_groups_past_the_limit(project):
    spool(*[call(tokens=n, latency_us=n * 1000, labels=Labels(user=f"u{n}")) for n in range(1, 6)])

    with playhead.open_store() as store:
        found = store.stats(by="user", limit=2)

    assert [group.key for group in found.groups] == ["u5", "u4"]
    assert (found.group_count, found.total.calls, found.total.latency_p50_ms) == (5, 5, 3)
    assert found.total.cost_usd == Decimal("0.0000015")
    assert "3 more groups" in project.cli("stats", "--by", "user", "--limit", 2).stderr


def test_the_table_fits_80_columns_and_keeps_labels_as_text(project, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    spool(call(labels=Labels(user="[red]\x1b[2J\nann" + "長" * 100)), call("Big"))

    lines = project.cli("stats", "--by", "user").stdout.splitlines()

    assert [line.split()[0] for line in lines] == ["USER", "(no", "[red]\\x1b[2J", "Total"]
    assert max(len(line) + line.count("長") for line in lines) == 80
    assert lines[-1].split()[1:5] == ["2", "0", "$1.33", "2.0M"]


def test_an_empty_store_says_so(project):
    assert stats(project) == []
    assert "No calls are recorded" in project.cli("stats").stderr


def test_an_unknown_field_is_refused_with_the_nearest(project):
    assert "Did you mean 'scenario'?" in project.cli("stats", "--by", "scenarios", expect=2).stderr


def test_totals_say_when_they_hold_estimates(project):
    uncounted = {key: value for key, value in chat_reply("Hello").items() if key != "usage"}
    exact = exchange(question(model="small"), labels=Labels(user="exact"))
    spool(exact, exchange(question(model="small"), uncounted, labels=Labels(user="guessed")))
    spool(exchange(question(model="small"), {"error": {"message": "No"}}, status=400, labels=Labels(user="failed")))
    with playhead.open_store() as store:
        groups = store.stats(by="user").groups
        assert {group.key: group.estimated_calls for group in groups} == {"exact": 0, "guessed": 1, "failed": 0}
        for filter in ("", "user:guessed"):
            assert store.series(filter).whole.total.estimated_calls == 1
    lines = project.cli("stats", "--by", "user").stdout.splitlines()[1:]
    assert {line.split()[0]: line.count("~") for line in lines} == {"exact": 0, "guessed": 2, "failed": 0, "Total": 2}


@pytest.mark.embedded
def test_estimates_are_counted_in_a_store_of_the_first_release(project):
    """Of that store's calls, those to the prompt `uncounted` got replies with no token counts."""
    with zipfile.ZipFile(Path(__file__).parents[1] / "prompts" / "store_with_drafts.zip") as old:
        old.extractall(project.path)
    with playhead.open_store() as store:
        groups = store.stats(by="prompt").groups
        assert {group.key: group.estimated_calls for group in groups if group.estimated_calls} == {"uncounted": 2}
        assert store.series(during="all").whole.total.estimated_calls == 2
        store.reindex()
        assert store.series(during="all").whole.total.estimated_calls == 2


def at(text):
    return exchange(started_us=int(datetime.fromisoformat(text).timestamp()) * 10**6)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="TZ sets the zone only on POSIX")
def test_commands_read_and_total_days_in_the_zone_that_they_show(project):
    early, late = spool(at("2026-11-01T16:00Z"), at("2026-11-02T16:00Z"))

    def in_tokyo(field, *command):
        done = project.spawn(*command, "--json", env={"TZ": "JST-9"})
        return [json.loads(line)[field] for line in done.stdout.splitlines()]

    assert in_tokyo("id", "ls", "day:2026-11-02") == [early]
    assert in_tokyo("id", "ls", "until:2026-11-02T01:01") == [early]
    assert in_tokyo("id", "ls", "day:2026-11-02", "zone:UTC") == [late]
    assert in_tokyo("id", "ls", "since:2026-11-01", "16:30", "UTC") == [late]
    assert in_tokyo("day", "stats", "--by", "day") == ["2026-11-03", "2026-11-02"]


def test_a_day_on_which_clocks_change_is_whole():
    spool(*map(at, ["2026-11-01T03:59Z", "2026-11-01T04:00Z", "2026-11-02T04:59Z", "2026-11-02T05:00Z"]))
    with playhead.open_store() as store:
        assert store.count("day:2026-11-01 zone:America/New_York") == 2
        assert store.count("day:2026-11-01 zone:-04:00") == 1
        assert [group.calls for group in store.stats("zone:America/New_York", by="day").groups] == [1, 2, 1]
        with pytest.raises(playhead.PlayheadError, match="not a time zone"):
            store.count("zone:Tokio")


def test_a_call_dated_in_the_future_is_not_the_last(project):
    (future,) = spool(at("2099-01-01T00:00Z"))
    assert project.json("show", "last")["id"] == future
    (real,) = spool(at("2026-01-01T00:00Z"))
    assert project.json("show", "last")["id"] == real
