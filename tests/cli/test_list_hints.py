"""Lists find what people paste, count their matches, and say what else may have been meant."""

import json
from urllib.parse import urlencode

import pytest

from playhead import open_store
from playhead.exchange import Labels
from playhead.store.listing import find_listed

from support.spooling import exchange, spool

LINKED = "Please read [our refund policy](https://example.com/a_(b)) before you return the parcel."
DOCUMENTS = "[1] Parcels travel by road and arrive within five days.\n" * 12


@pytest.fixture
def ids(project):
    return spool(
        exchange("Where is order 123", LINKED, labels=Labels(user="Ann", scenario="Billing", session="s-77")),
        exchange("Hello", "Good morning", labels=Labels(user="Émile", scenario="chat")),
    )


def listed(filter):
    with open_store() as store:
        records, _, hints = find_listed(store, filter, 10)
    return [record.id for record in records], [hint.filter for hint in hints]


@pytest.mark.parametrize(
    "phrase",
    [
        '"refund policy before you return"',
        'answer:"policy before you"',
        '"refund policy](https://example.com"',
        '"our refund policy before you ret"',
        '"the par…"',
        '"...ease read our refund pol..."',
    ],
)
def test_a_phrase_from_a_screen_finds_its_answer(ids, phrase):
    assert listed(phrase)[0] == ids[:1]


def test_a_pasted_id_finds_its_record(ids):
    for pasted in (ids[0], ids[0][:8].upper(), f"http://localhost/records/{ids[0]}"):
        assert listed(pasted)[0] == ids[:1]


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("user:ann scenario:billing", "user:Ann scenario:Billing"),
        ("user:éMILE", "user:Émile"),
        ("scenario:Biling", "scenario:Billing"),
        ("User: Ann", "user:Ann"),
        (["User: Ann"], "user:Ann"),
        ("User: ann", "user:Ann"),
        ("user != Ann", "not:user:Ann"),
        ("user:Ann,Bob", "user:Ann"),
        ("s-77", "session:s-77"),
        ("parc", '"parc*"'),
        ('"where is order 12"', '"where is order 12*"'),
        ("hello -parcel", '"hello" not:"parcel"'),
        ("user:Ann status:500", "user:Ann"),
    ],
)
def test_a_near_miss_lists_nothing_and_names_a_filter_that_matches(ids, typed, hint):
    found, hints = listed(typed)
    assert (found, hints[0]) == ([], hint)


def test_the_command_takes_a_minus_counts_matches_and_gives_hints(project, ids):
    assert json.loads(project.cli("ls", "-scenario:chat", "--json").stdout)["id"] == ids[0]
    assert "newest 1 of 2 records" in project.cli("ls", "-n", "1").stderr
    assert "Try: user:Ann" in project.cli("stats", "user:ann").stderr


def test_the_api_counts_matches_and_gives_hints(gateway, ids):
    assert gateway.get("/api/count?filter=parcel").json == {"count": 1, "is_capped": False}
    page = gateway.get(f"/api/records?{urlencode({'filter': 'user:ann'})}").json
    assert (page["records"], page["hints"][0]["filter"]) == ([], "user:Ann")


def test_lists_show_the_question_and_not_the_text_around_it(project):
    asked = "Can I return a lamp?"
    messages = [
        f"Use the following context.\n\n{DOCUMENTS}\nQuestion: {asked}\nHelpful Answer:",
        f"Context information is below.\n---\n{DOCUMENTS}---\nGiven it, answer the query.\nQuery: {asked}\nAnswer: ",
        f"<documents>{DOCUMENTS}</documents>\n<question>\n{asked}\n</question>\nBe brief.",
        f"You answer from documents.\nQuestion: {asked}\nContext: {DOCUMENTS * 9}\nAnswer:",
        f"Sources:\nQ: Is it free?\nA: Yes.\n\n{asked}",
        f"Nutze diese Auszüge.\n{DOCUMENTS}\n{asked}",
        f"{asked}\n\n{DOCUMENTS}Is that so?",
    ]
    spool(*[exchange(message, "Yes") for message in messages])
    with open_store() as store:
        shown = [record.preview.question for record in store.find(summary=True)]
    assert [each[: len(asked)] for each in shown] == [asked] * len(messages)
    assert shown.count(asked) == len(messages) - 1
