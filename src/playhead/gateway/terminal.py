"""Notice a stream's terminal event, wherever its chunks are cut."""

import re

from playhead.wire import WireApi

HOLD_S = 0.5
"""How long a stream's terminal event waits for the provider to end its reply."""

_BLANK_LINE = re.compile(rb"\n[\n\r]|\r\r")
_LONGEST_MARKER = 64


class TerminalWatch:
    """Reads one stream, without its content coding, a part at a time."""

    def __init__(self, api: WireApi) -> None:
        self._marker = api.terminal
        self._tail = b"\n"
        self._in_terminal_event = False

    def find(self, plain: bytes) -> int | None:
        """If these bytes complete the terminal event, the place from which to hold them."""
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
