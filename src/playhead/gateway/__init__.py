"""Calls in, exchanges out: the one path to a provider, for live calls and replays alike."""

from playhead.gateway.call import Call, Caller, CallRefused, Target
from playhead.gateway.core import Gateway

__all__ = ["Call", "CallRefused", "Caller", "Gateway", "Target"]
