"""Spool as much of an exchange as its caller and the capture rules allow."""

from playhead.exchange import Exchange
from playhead.gateway.config import GatewayConfig
from playhead.gateway.recorder import Recorder
from playhead.record import Capture
from playhead.store.capture_rules import strip_to_metadata
from playhead.store.traits import make_traits_exchange


def keep(masked: Exchange, capture: Capture, config: GatewayConfig, recorder: Recorder, *, draft: bool = False) -> bool:
    """Write a masked exchange to the spool, and return False if it should have been written and could not be.

    A `draft` must be kept again later.
    """
    if capture != "everything" and masked.origin.kind == "call":
        recorder.keep_stand_in(make_traits_exchange(masked, has_record=capture == "metadata"))
    if capture == "nothing":
        if not draft:
            recorder.counts.add("excluded")
        return True
    write = recorder.keep_draft if draft else recorder.keep
    return write(strip_to_metadata(masked, config.snapshot.prices) if capture == "metadata" else masked)
