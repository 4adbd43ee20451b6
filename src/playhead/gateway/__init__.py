"""The one path to a provider, for live calls and replays alike. A `Call` goes in, and an `Exchange` is spooled.

A call passes through these modules in order: `core` admits it, `routing` orders its targets, `upstream_request` shapes
it for one, `upstream` sends it, `relay` passes the reply on, `response_buffer` keeps a copy, and `recorder`
writes that to the spool.
"""

from playhead.gateway.call import Call, Caller, CallRefused, Target

__all__ = ["Call", "CallRefused", "Caller", "Target"]
