import shutil
import stat
import subprocess
import sys
import tempfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playhead.errors import StoreError
from playhead.exchange import Exchange
from playhead.spool import frames
from playhead.spool.reader import Damage, segments
from playhead.spool.writer import SpoolWriter

from support.project import eventually

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files")


def exchange(number, body=b"{}"):
    return Exchange(id=str(number), started_us=1, api="gemini", provider="p", base_url="", path="", request=body)


def spooled(folder, exchanges):
    writer = SpoolWriter(folder)
    for each in exchanges:
        writer.append(each)
    writer.close()


def items(folder):
    return [item for segment in segments(folder) for item, _ in segment.read(0, segment.size)]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "store" / "spool"


@pytest.fixture
def writer(folder):
    writer = SpoolWriter(folder)
    yield writer
    writer.close()


def test_nothing_is_made_until_there_is_something_to_keep(folder, writer):
    writer.close()
    assert not folder.exists()
    assert segments(folder) == []


def test_an_exchange_is_readable_at_once_and_its_segment_is_sealed_on_close(folder, writer):
    writer.append(exchange(1))
    [segment] = segments(folder)
    assert (items(folder), segment.is_sealed()) == ([exchange(1)], False)
    writer.close()
    assert segment.is_sealed()
    assert list(folder.iterdir()) == [segment.path]


def test_reading_resumes_at_an_offset_and_takes_frames_that_start_before_the_stop(folder):
    spooled(folder, map(exchange, range(4)))
    [segment] = segments(folder)
    ends = [end for _, end in segment.read(0, segment.size)]
    assert list(segment.read(ends[0], ends[1] + 1)) == [(exchange(1), ends[1]), (exchange(2), ends[2])]
    assert ends[-1] == segment.size


def test_threads_share_a_writer(folder, writer):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: writer.append(exchange(number)), range(1000)))
    assert sorted(int(item.id) for item in items(folder)) == list(range(1000))


@pytest.mark.slow
def test_large_segments_and_then_idle_ones_are_sealed(folder, writer):
    for number in range(3):
        writer.append(exchange(number, bytes(9 << 20)))
    assert len(segments(folder)) == 2
    eventually(lambda: all(segment.is_sealed() for segment in segments(folder)))
    writer.append(exchange(3))
    assert [item.id for item in items(folder)] == ["0", "1", "2", "3"]


def test_a_killed_writer_leaves_a_sealed_segment_that_can_be_removed_without_trace(folder):
    program = (
        "import os, pathlib, sys\n"
        "from playhead.exchange import Exchange, Labels, Origin\n"
        "from playhead.spool.writer import SpoolWriter\n"
        f"SpoolWriter(pathlib.Path(sys.argv[1])).append({exchange(1)!r})\n"
        "os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", program, folder], check=True)
    [segment] = segments(folder)
    assert (items(folder), segment.is_sealed()) == ([exchange(1)], True)
    segment.remove()
    assert list(folder.iterdir()) == []


def test_a_segment_that_another_process_removed_reads_as_empty(folder):
    spooled(folder, [exchange(1)])
    [segment] = segments(folder)
    shutil.rmtree(folder)
    segment.remove()
    assert (list(segment.read(0, segment.size)), segment.is_sealed()) == ([], True)


@pytest.mark.parametrize("kept", [5, 30])
def test_an_unfinished_frame_is_torn_only_once_its_writer_has_gone(folder, writer, kept):
    writer.append(exchange(1))
    [segment] = segments(folder)
    start = segment.path.read_bytes()[:kept]
    with segment.path.open("ab") as file:
        file.write(start)
    assert items(folder) == [exchange(1)]
    writer.close()
    good, torn = items(folder)
    assert (good, torn.offset, torn.size) == (exchange(1), segment.size, kept)
    assert "cut short" in torn.reason
    assert (torn.kept_at.parent, torn.kept_at.read_bytes()) == (folder.with_name("damaged"), start)


def test_frames_inside_a_recorded_body_are_not_taken_for_records(folder, tmp_path):
    spooled(tmp_path / "other", [exchange("inner")])
    spooled(folder, [exchange(1, segments(tmp_path / "other")[0].path.read_bytes()), exchange(2)])
    [segment] = segments(folder)
    segment.path.write_bytes(b"?" + segment.path.read_bytes()[1:])
    damage, good = items(folder)
    assert (type(damage), good) == (Damage, exchange(2))


def test_the_next_frame_is_found_wherever_a_read_block_ends(folder):
    for size in range(65_400, 65_480):
        spooled(folder, [exchange(1, bytes(size)), exchange(2)])
        [segment] = segments(folder)
        segment.path.write_bytes(b"?" + segment.path.read_bytes()[1:])
        assert items(folder)[1:] == [exchange(2)]
        segment.remove()


def test_damage_that_cannot_be_copied_still_costs_no_other_record(folder):
    spooled(folder, [exchange(1)])
    folder.with_name("damaged").touch()
    [segment] = segments(folder)
    segment.path.write_bytes(b"junk" + segment.path.read_bytes())
    damage, good = items(folder)
    assert (damage.kept_at, good) == (None, exchange(1))


@pytest.mark.parametrize("byte", [4, 5], ids=["version", "kind"])
def test_a_frame_from_a_later_release_is_kept_and_asks_for_an_upgrade(folder, byte):
    spooled(folder, [exchange(1)])
    [segment] = segments(folder)
    data = bytearray(segment.path.read_bytes())
    data[byte] = 200
    data[14:18] = zlib.crc32(data[:14], zlib.crc32(segment.name.encode())).to_bytes(4, "little")
    segment.path.write_bytes(data)
    with pytest.raises(StoreError, match="Upgrade Playhead"):
        items(folder)


@posix
def test_files_are_private(folder, writer):
    writer.append(exchange(1))
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


@posix
def test_recording_goes_on_after_the_folder_is_deleted(folder, writer):
    writer.append(exchange(1))
    shutil.rmtree(folder.parent)
    writer.append(exchange(2))
    assert items(folder) == [exchange(2)]


def test_a_folder_that_cannot_be_made_is_an_error_only_while_that_lasts(folder, writer):
    folder.parent.touch()
    with pytest.raises(OSError):
        writer.append(exchange(1))
    folder.parent.unlink()
    writer.append(exchange(2))
    assert items(folder) == [exchange(2)]


@posix
def test_a_write_that_runs_out_of_room_spoils_no_other_frame(folder, writer):
    import resource

    writer.append(exchange(1))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            writer.append(exchange(2, bytes(5 << 20)))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    writer.append(exchange(3))
    writer.close()
    assert items(folder) == [exchange(1), exchange(3)]


bodies = st.lists(st.lists(st.binary(max_size=40) | st.just(frames.MAGIC)).map(b"".join), min_size=1, max_size=6)


def check_edit(bodies, edit):
    """`edit` gives a span of the segment and what replaces it. Frames outside it survive; no byte goes unreported."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "spool")
        written = [exchange(number, body) for number, body in enumerate(bodies)]
        spooled(folder, written)
        [segment] = segments(folder)
        spans = list(pairwise([0, *(end for _, end in segment.read(0, segment.size))]))
        data = segment.path.read_bytes()
        start, stop, replacement = edit(len(data))
        data = data[:start] + replacement + data[stop:]
        segment.path.write_bytes(data)

        read = list(segment.read(0, len(data)))
        found = [item for item, _ in read if isinstance(item, Exchange)]
        untouched = [each for each, (begin, end) in zip(written, spans, strict=True) if end <= start or begin >= stop]
        assert found == [each for each in written if each in untouched or each in found]
        assert (read[-1][1] if read else 0) == len(data)
        for damage, end in read:
            if isinstance(damage, Damage):
                assert damage.kept_at.read_bytes() == data[damage.offset : end]


@pytest.mark.slow
@given(bodies, st.data())
def test_any_truncation_loses_only_the_frames_it_touches(bodies, data):
    check_edit(bodies, lambda size: (data.draw(st.integers(0, size)), size, b""))


@given(bodies, st.data(), st.binary(min_size=1, max_size=100), st.sampled_from(["overwrite", "insert", "delete"]))
def test_any_corruption_loses_only_the_frames_it_touches(bodies, data, junk, how):
    def edit(size):
        start = data.draw(st.integers(0, size))
        return start, start + len(junk) * (how != "insert"), b"" if how == "delete" else junk

    check_edit(bodies, edit)
