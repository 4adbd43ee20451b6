"""Calls in, exchanges out: the one path to a provider, for live calls and replays alike."""

from typing import TYPE_CHECKING

from playhead.gateway.call import Call, Caller, CallRefused, Target

__all__ = ["Call", "CallRefused", "Caller", "Gateway", "Target"]

if TYPE_CHECKING:
    from playhead.gateway.core import Gateway
else:

    def __getattr__(name):
        # It loads the HTTP client, which an application that only records its own calls should not pay for.
        if name == "Gateway":
            from playhead.gateway.core import Gateway

            return Gateway
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
