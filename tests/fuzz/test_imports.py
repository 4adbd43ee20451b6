"""Every importer, and fixtures: one odd entry between two good ones."""

import bz2
import contextlib
import gzip
import io
import json
import lzma
import tarfile
import zipfile
from pathlib import Path

import pytest
import yaml
import zstandard

import playhead
from playhead.exchange import Labels, PromptUse
from playhead.fixtures.exported import read_zip
from playhead.fixtures.files import load, write_fixture
from playhead.fixtures.fixture import Fixture
from playhead.formats.entries import FoundCall
from playhead.formats.importing import read_file
from playhead.formats.inputs.files import InputFile
from playhead.formats.readers import Context
from playhead.store.jsonl_schema import SESSION_LINES

from fuzz import recordings
from fuzz.mutation import body, damaged, mutated
from fuzz.recordings import entry
from fuzz.traffic import CHAT, CHAT_REPLY
from fuzz.using import use_new
from support.project import Client
from support.replies import chat_stream
from support.spooling import exchange, spool


@pytest.fixture
def store(project):
    with playhead.open_store() as opened:
        yield opened


@pytest.fixture
def own(store):
    """The text of an export, of two fixtures and of a shared fixture, for calls whose id and user are @N@."""
    labels, prompt = Labels(user="@N@", tags=("a",)), PromptUse(name="p", version="1", template_hash="")
    texts = {}
    for name, reply, id in [("whole", CHAT_REPLY, "e" * 24), ("stream", b"".join(chat_stream("Hi", "gh")), "f" * 24)]:
        spool(exchange(CHAT, reply, id=id, labels=labels, prompt=prompt, started_us=recordings.START * 10**6))
        store.add_feedback(id, "down", comment="Wrong", by="ann")
        playhead.promote(id, name, check="contains:Hi", store=store)
        texts[name] = next(Path(name).glob("*.json")).read_text(encoding="utf-8").replace(id, "@N@")
    playhead.export(f"id:{id}", to="own.jsonl", store=store)
    texts["export"] = Path("own.jsonl").read_text(encoding="utf-8").replace(id, "@N@")
    return texts | {"shared": json.dumps(playhead.share(id, store=store).to_dict())}


def test_any_entry_is_read_or_skipped_with_a_reason(fuzz, project):
    context = Context(playhead.open_store())

    def case(rng):
        write, samples = rng.choice(list(recordings.FORMATS.values()))
        entries = [entry(rng, rng.choice(samples)), mutated(rng, entry(rng, rng.choice(samples)))]
        found = list(read_file(InputFile.of_bytes("llm.jsonl", write(entries).encode()), context))
        assert any(isinstance(each, FoundCall) for each in found)
        assert all(isinstance(each, FoundCall) or each.reason for each in found)

    fuzz(case, quick=40)


@pytest.mark.slow
@pytest.mark.parametrize("format", [*recordings.FORMATS, "playhead"])
def test_odd_entries_cost_no_other_and_what_they_give_can_be_used(fuzz, store, own, format):
    ours = recordings.lines, [json.loads(own["export"])]
    write, samples = recordings.FORMATS.get(format, ours)

    def case(rng):
        good = [entry(rng, rng.choice(samples)) for _ in range(2)]
        odd = [mutated(rng, entry(rng, rng.choice(samples))) for _ in range(8)]
        Path("llm.jsonl").write_text(write([good[0], *odd, good[1]]), encoding="utf-8")
        playhead.import_records("llm.jsonl", store=store)
        Path("llm.jsonl").write_text(write(good), encoding="utf-8")
        again = playhead.import_records("llm.jsonl", store=store)
        assert again.skipped == 0
        # A recording's calls are named after their place in it.
        assert again.imported == 0 or format == "ghostpilot"
        use_new(store)

    fuzz(case, quick=1)


def test_a_damaged_file_or_archive_is_imported_as_far_as_it_goes(fuzz, store):
    def case(rng):
        write, samples = rng.choice(list(recordings.FORMATS.values()))
        text = write([entry(rng, rng.choice(samples))])
        if write is recordings.cassette:
            text = yaml.safe_dump(json.loads(text))
        data = text.encode(rng.choice(["utf-8", "utf-8", "utf-16"]))
        for pack in rng.choices(
            [bytes, bytes, bytes, gzip.compress, bz2.compress, xz, zstandard.compress, zipped, tarred], k=2
        ):
            data = pack(data)
        Path("llm.jsonl").write_bytes(damaged(rng, data))
        result = playhead.import_records("llm.jsonl", store=store)
        assert all(skip.reason for skip in result.skips)

    fuzz(case, quick=10)


def xz(data):
    return lzma.compress(data, preset=0)


def zipped(data, name="a/llm.jsonl"):
    with io.BytesIO() as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
        return file.getvalue()


def tarred(data):
    member = tarfile.TarInfo("a/llm.jsonl")
    member.size = len(data)
    return member.tobuf() + data + bytes(-len(data) % 512 + 1024)


def test_any_fixture_is_refused_or_written_back_with_the_same_bytes(fuzz, own):
    def case(rng):
        Path("odd.json").write_bytes(body(rng, entry(rng, json.loads(own[rng.choice(["whole", "stream", "shared"])]))))
        playhead.check_shared("odd.json")
        try:
            found = load("odd.json")
        except playhead.FixtureError:
            return
        if isinstance(found, Fixture):
            write_fixture(found, "again.json")
            again = load("again.json")
            assert again.request.body == found.request.body
            assert [data for _, data in again.reply.chunks] == [data for _, data in found.reply.chunks]

    fuzz(case, quick=30)


@pytest.mark.slow
def test_any_fixture_is_played_and_imported_or_refused(fuzz, store, own):
    def case(rng):
        Path("odd.json").write_bytes(body(rng, entry(rng, json.loads(own[rng.choice(["whole", "stream"])]))))
        playhead.import_records("odd.json", store=store)
        for id in use_new(store):
            with (
                contextlib.suppress(playhead.PlayheadError),
                playhead.recording(playback="odd.json", environment=False) as deck,
            ):
                assert Client(deck.url).call(store.request(id)).status != 500

    fuzz(case, quick=2)


def test_any_exported_zip_gives_fixtures_or_is_refused(fuzz, own):
    def case(rng):
        line = entry(rng, json.loads(own["export"]))
        whole, changed = (zipped(data, SESSION_LINES) for data in (json.dumps(line), body(rng, line)))
        Path("run.zip").write_bytes(rng.choice([changed, changed, damaged(rng, whole)]))
        with contextlib.suppress(playhead.FixtureError):
            assert all(isinstance(fixture.request.body, bytes) for _, fixture in read_zip(Path("run.zip")))

    fuzz(case, quick=30)
