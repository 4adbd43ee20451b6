"""The metrics that a gateway can give with no store."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from playhead.gateway.recorder import CallCount, Counts
from playhead.settings import Settings
from playhead.spool.reader import segments
from playhead.store.folder import spool_folder

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_REASONS: dict[str, CallCount] = {
    "store_failure": "unrecorded",
    "capture_rule": "excluded",
    "refused": "refused",
    "other_endpoint": "relayed",
}


@dataclass
class _Collected:
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def exposition(families: Iterable[Metric]) -> bytes:
    return generate_latest(_Collected(families))


def gateway_metrics(counts: Counts) -> list[Metric]:
    missed = CounterMetricFamily("playhead_calls_not_recorded", "Requests that left no record.", labels=["reason"])
    for reason, count in _REASONS.items():
        missed.add_metric([reason], counts.total(count))
    return [missed, GaugeMetricFamily("playhead_spool_up", "0 if the latest write failed.", int(not counts.failing))]


def store_health(settings: Settings, stored: dict[str, int] | None) -> list[Metric]:
    """`stored` is how far each spool file is indexed. None means that the store is down, and all of them count."""
    backlog = 0
    with contextlib.suppress(OSError):
        for segment in segments(spool_folder(settings)):
            backlog += max(0, segment.size - (stored or {}).get(segment.name, 0))
    return [
        GaugeMetricFamily("playhead_store_up", "0 if the store cannot be brought up to date.", int(stored is not None)),
        GaugeMetricFamily("playhead_spool_backlog_bytes", "Bytes in the spool that await indexing.", backlog),
    ]
