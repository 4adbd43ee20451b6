import codecs
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playhead import FixtureError
from playhead.exchange import Labels
from playhead.fixtures.files import file_name, fixture_files, load, read_fixture, write_fixture
from playhead.fixtures.fixture import Expect
from playhead.fixtures.making import fixture_of

from support.replies import anthropic_stream, chat_stream, question
from support.spooling import exchange

FORMAT_1 = Path(__file__).parent / "data" / "format_1.json"
FILE = Path("one.json")


def written(request="Hi", response="Hello", **fields):
    """The text of a call's file, which gives that call back."""
    call = exchange(request, response, **fields)
    write_fixture(fixture_of(call), FILE)
    fixture = read_fixture(FILE)
    assert fixture == fixture_of(call)
    assert (fixture.request.body, fixture.reply.body) == (call.request, call.response)
    return FILE.read_bytes().decode()


def edited(text):
    FILE.write_bytes(text.encode())
    return read_fixture(FILE)


words = st.text() | st.sampled_from(["$lines", "$number", "a\nb", "\0number:1", "<a/>", "\ud800", "é\r\n한"])
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=8,
)
documents = st.builds(
    json.dumps,
    values,
    indent=st.sampled_from([None, 2, "\t"]),
    separators=st.sampled_from([None, (",", ":")]),
    ensure_ascii=st.booleans(),
)
streams = st.lists(documents.map("data: {}\n\n".format) | words, max_size=4).map("".join)
bodies = (documents | streams).map(lambda text: text.encode(errors="surrogatepass")) | st.binary()


@given(bodies, st.lists(bodies.filter(len), max_size=3))
def test_any_bytes_come_back_in_the_same_chunks(request_body, parts):
    chunks = tuple((1001 * number, len(part)) for number, part in enumerate(parts))
    written(request_body, b"".join(parts), chunks=chunks)
    assert read_fixture(FILE).exchange().chunks == chunks


@pytest.mark.parametrize(
    ("body", "form"),
    [
        (b'{"n":9007199254740993,"x":NaN,"y":1.50,"z":-0,"w":1E400}', "json"),
        (b'{"n":' + b"9" * 5000 + b"}", "json"),
        (b'{\r\n  "a": "\\u003cb\\u003e \\u00e9"\r\n}\r\n', "json"),
        (b'{"a":1,"a":2}', "lines"),
        (b'{"a":"\\ud800"}', "lines"),
        (b'{"a":{"$lines":["x"]}}', "lines"),
        (b"[" * 256 + b"]" * 256, "json"),
        (b"[" * 100_000, "lines"),
        (b'event: a\ndata: {"a":1   }\n\n: ping\n\ndata: {"to', "events"),
        (b'{"a":"\xff"}', "base64"),
    ],
    ids=range(10),
)
def test_odd_bodies_take_the_most_readable_form_and_stay_strict_json(body, form):
    assert form in json.loads(written(response=body), parse_constant=pytest.fail)["reply"]["body"]


def test_a_changed_line_of_a_prompt_is_one_changed_line_of_the_file():
    same = {"id": "a", "started_us": 1}
    old, new = (written(question(system=f"Be brief.\n{rule}\nα → é"), **same) for rule in ("Quote it.", "Don't."))
    assert [line.strip() for line in new.split("\n") if line not in old.split("\n")] == ['"Don\'t.",']
    assert "α → é" in new


def test_a_stream_shows_its_text_and_has_one_event_a_line():
    events = anthropic_stream("Hel", "lo")
    text = written(response=b"".join(events), api="anthropic-messages")
    assert '"text": ["Hello"]' in text
    assert sum(line.lstrip().startswith('{"event": ') for line in text.split("\n")) == len(events)


def test_edits_to_the_request_and_the_answer_are_what_is_read():
    fixture = edited(written("Hi", "Hello").replace('"Hi"', '"Good day"').replace('"Hello"', '"Two\\nlines"'))
    assert json.loads(fixture.request.body) == question("Good day")
    assert json.loads(fixture.reply.body)["choices"][0]["message"]["content"] == "Two\nlines"


def test_an_edited_stream_keeps_its_times_and_its_text_cannot_be_edited_alone():
    parts = chat_stream("Hello")
    text = written(response=b"".join(parts), chunks=tuple((1000 * n, len(part)) for n, part in enumerate(parts)))
    reply = edited(text.replace("Hello", "Good morning")).reply
    assert reply.body == b"".join(chat_stream("Good morning"))
    assert [at_ms for at_ms, _ in reply.chunks] == [0, 1, 2]
    assert edited(text.replace('"content": "Hello"', '"content": "Good morning"')).reply == reply
    with pytest.raises(FixtureError, match="Edit the body"):
        edited(text.replace('["Hello"]', '["Good morning"]'))


def test_format_1_stays_readable():
    fixture = read_fixture(FORMAT_1)
    assert fixture.expect == Expect(checks=("contains:policy",), min_score=0.5)
    assert fixture.request.body == json.dumps(question("Refund?\nMerci, café")).encode()
    assert [part for _, part in fixture.reply.chunks] == chat_stream("See the ", "policy.")


def test_an_editors_or_formatters_spelling_changes_nothing():
    text = json.dumps(json.loads(FORMAT_1.read_bytes()), indent="\t")
    assert edited("\ufeff\n" + text.replace("\n", "\r\n") + "\n\n") == read_fixture(FORMAT_1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"checks"', '"check"', "'check' in `expect` is unknown. Did you mean 'checks'"),
        ('"expect"', '"expects"', "Did you mean 'expect'"),
        ('"spelling"', '"speling"', "request.body.*Did you mean 'spelling'"),
        ('{"data"', '{"date"', "reply.body.*Did you mean 'data'"),
        ('"min_score": 0.5', '"min_score": 50', "<= 1.0.*expect.min_score"),
        ('"fixture_version": 1', '"fixture_version": 2', "Upgrade Playhead"),
        ('  "expect"', '<<<<<<< HEAD\n  "expect"', "on line 5"),
        ('"m"', "[" * 100_000, "nested too deeply"),
        ("text/event-stream", "a\\r\\nb: c", "reply.headers"),
    ],
    ids=range(9),
)
def test_a_bad_edit_is_named_with_its_file(old, new, message):
    with pytest.raises(FixtureError, match=rf"one\.json: .*{message}"):
        edited(FORMAT_1.read_text(encoding="utf-8").replace(old, new, 1))


def test_a_fixture_saved_as_utf_16_is_not_passed_over():
    FILE.write_bytes(codecs.BOM_UTF16_LE + FORMAT_1.read_text(encoding="utf-8").encode("utf-16-le"))
    with pytest.raises(FixtureError, match="Save it as UTF-8"):
        load(FILE)


@pytest.mark.parametrize("data", [b"", b"[1]", b'{"id": 1}', b"{broken", b"\xff\x00"])
def test_other_files_are_not_fixtures(data):
    FILE.write_bytes(data)
    assert load(FILE) is None
    with pytest.raises(FixtureError, match="not a fixture"):
        read_fixture(FILE)


def test_files_are_found_in_order_under_names_that_are_legal_everywhere(tmp_path):
    call = exchange(id="3f9a1c2e7b", started_us=1_500_000, labels=Labels(scenario="../CON: É?" + "x" * 400))
    name = file_name(fixture_of(call))
    assert name == f"19700101-000001-500-con-{'x' * 20}-3f9a1c2e.json"
    for path in ("b/a.json", name):
        write_fixture(fixture_of(call), path)
    assert fixture_files(tmp_path) == [tmp_path / name, tmp_path / "b" / "a.json"]
    with pytest.raises(FixtureError, match="does not exist"):
        fixture_files("missing")
