"""Notice a stream's terminal event, wherever its chunks are cut."""

import re

from playhead.wire import WireApi

HOLD_S = 0.1
"""How long a provider has to end its reply after the terminal event, before a draft of the record is written."""

_BLANK_LINE = re.compile(rb"\n[\n\r]|\r\r")
_LONGEST_MARKER = 64


class TerminalDetector:
    """Reads one stream, without its content coding, a part at a time."""

    def __init__(self, api: WireApi) -> None:
        self._api, self._marker = api, api.terminal
        self._tail = b"\n"
        self._in_terminal_event = False

    def find(self, plain: bytes) -> int | None:
        """If these bytes complete what looks like the terminal event, the place from which to hold them."""
        window, start, offset = self._tail + plain, 0, len(self._tail)
        self._tail = window[-_LONGEST_MARKER:]
        if not self._in_terminal_event:
            if (found := self._marker.search(window)) is None:
                return None
            self._in_terminal_event, start = True, found.end()
        if _BLANK_LINE.search(window, max(start, offset - 1)) is None:
            return None
        self._in_terminal_event, self._tail = False, b"\n"
        return max(start - offset, 0)

    def confirms(self, stream: bytes) -> bool:
        """Whether the stream so far really has its terminal event or an error, and not just an echo of their marker."""
        if not self._api.ends_at_terminal:
            return False
        answer = self._api.read_response(stream, 200)
        return answer.terminated or (answer.error is not None and answer.stop != "other")
