"""The one path to a provider, for live calls and replays alike. A `Call` goes in, and an `Exchange` is spooled.

A call passes through these modules in order: `core` admits it, `routing` orders its targets, `upstream_request` shapes
it for one, `upstream` sends it, `relay` passes the reply on, `response_buffer` keeps a copy, and `recorder`
writes that to the spool.
"""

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
