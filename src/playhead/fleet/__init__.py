"""Several machines, one store: gateways upload and announce their calls, and workers index them."""

from playhead.fleet.broker import queue_url
from playhead.fleet.consume import consume, drain_batches, retry_dead, sweep_batches
from playhead.fleet.publisher import publish_spool

__all__ = ["consume", "drain_batches", "publish_spool", "queue_url", "retry_dead", "sweep_batches"]
