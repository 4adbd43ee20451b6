"""The promises that benchmarks/scale.py and benchmarks/storage.py measure, at small sizes and with no clock."""

import argparse
import importlib
import sqlite3
from functools import partial

import pytest

import playhead

from support.shared import ROOT

pytestmark = pytest.mark.embedded


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


class Counting(sqlite3.Connection):
    """Counts the steps of SQLite's virtual machine, in thousands, whatever other handler is set."""

    thousands = 0

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.set_progress_handler(None, 0)

    def set_progress_handler(self, handler, every):
        def count():
            Counting.thousands += 1
            return handler and handler()

        super().set_progress_handler(count, 1000)


def first_page(store, filter, **options):
    return [record.id for record in store.find(filter, limit=21, summary=True, **options)]


@pytest.mark.slow
def test_a_first_page_is_right_and_takes_no_more_steps_in_a_larger_store(benchmark, tmp_path, monkeypatch):
    scale = benchmark("scale")
    configs = {count: tmp_path / str(count) / "playhead.toml" for count in (2000, 10_000)}
    for count, config in configs.items():
        scale.fill(config, count)
    monkeypatch.setattr(sqlite3.dbapi2, "connect", partial(sqlite3.connect, factory=Counting))

    def steps(read, *args):
        before = Counting.thousands
        read(*args)
        return Counting.thousands - before

    bounded = [filter.strip() for filters in scale.FILTERS.values() for filter in filters.split(",")]
    with playhead.open_store(configs[2000]) as small, playhead.open_store(configs[10_000]) as large:
        slack = steps(large.count, "not:latency<1h") * 0.6  # Counting reads every record.
        assert slack > 20
        taken = {filter: [steps(first_page, store, filter) for store in (small, large)] for filter in bounded}
        assert {filter: pair for filter, pair in taken.items() if pair[1] - pair[0] > slack} == {}, slack
        assert steps(large.reading, "last") < 3
        for filter in (*bounded, *scale.GROWING.split(",")):
            expected = [record.id for record in small.oldest_first(filter)][::-1]
            assert (filter, first_page(small, filter)) == (filter, expected[:21])
            if len(expected) > 21:
                assert (filter, first_page(small, filter, before=expected[20])) == (filter, expected[21:42])


@pytest.mark.slow
def test_a_page_that_no_index_serves_is_right_to_the_oldest_record(benchmark, tmp_path):
    benchmark("scale").fill(config := tmp_path / "large" / "playhead.toml", 20_000)
    with playhead.open_store(config) as store:
        for filter in ("not:latency<60s", "not:latency<60s outcome:ok not:tag:live", "not:latency<60s not:hurry"):
            expected = [record.id for record in store.oldest_first(filter)][::-1]
            assert len(expected) > 21
            assert [record.id for record in store.find(filter, limit=100, summary=True)] == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent", ["anthropic", *[pytest.param(name, marks=pytest.mark.slow) for name in ("chat", "responses", "gemini")]]
)
def test_one_conversation_through_the_gateway_takes_twenty_times_less_disk(benchmark, agent):
    storage = benchmark("storage")
    sizes = argparse.Namespace(turns=100, image_bytes=80_000, output_bytes=2900)
    sent, _, kept = storage.measure(storage.conversations(getattr(storage, agent), 1, sizes))
    assert kept * 20 < sent
