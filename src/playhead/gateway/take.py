"""One try at a provider, on its way to becoming an exchange."""

from collections.abc import Callable

import msgspec

from playhead.exchange import Ending, Exchange
from playhead.gateway.call import CallRefused
from playhead.gateway.tape import Tape


class Take:
    """Written at most once. `keep` masks and spools an exchange, and gives it as kept and whether that worked."""

    def __init__(self, request: Exchange, tape: Tape, keep: Callable[[Exchange], tuple[Exchange, bool]]) -> None:
        self.exchange, self.tape = request, tape
        self.kept: bool | None = None
        self._keep = keep

    def finish(self, ending: Ending, failure: CallRefused | None = None, dropped: tuple[str, ...] = ()) -> None:
        if self.kept is not None:
            return
        tape, request = self.tape, self.exchange
        whole = msgspec.structs.replace(
            request,
            status=tape.status,
            response_headers=tape.headers,
            response=tape.body,
            ending=ending,
            failure=(failure.code, str(failure)) if failure else None,
            latency_us=tape.elapsed_us,
            chunks=tape.chunks,
            dropped=request.dropped + dropped,
            notes=request.notes + tape.notes,
        )
        self.exchange, self.kept = self._keep(whole)
