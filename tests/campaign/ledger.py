"""What was sent, received and done, as seen from outside Playhead."""

import contextlib
import math
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field


@dataclass
class Span:
    began: float = field(default_factory=time.monotonic, kw_only=True)
    ended: float = field(default=math.inf, kw_only=True)

    def end(self):
        self.ended = time.monotonic()


@dataclass
class Call(Span):
    """`name` travels in a header, so a record is traced to its call even if no reply came."""

    name: str
    path: str
    request: bytes
    script: list[bytes]
    """The reply that the provider has for it."""
    stream: bool = False
    habit: str | None = None
    """How its caller or its provider misbehaves."""
    disposable: bool = False
    """Whether the retention rules let it go."""
    earlier: tuple["Call", ...] = field(default=(), repr=False)
    """The calls before it in its conversation."""
    is_last: bool = False
    is_labelled: bool = False
    """Whether it names its conversation as its user."""
    is_distinct: bool = False
    """Whether no other call has its answer."""
    response_id: str | None = None
    id: str | None = None
    status: int | None = None
    received: bytes = b""
    error: str | None = None

    @property
    def conversation(self):
        return (*self.earlier, self)[0].name

    @property
    def reply(self):
        return b"".join(self.script)

    @property
    def whole(self):
        return self.status == 200 and self.received == self.reply and self.error is None


@dataclass
class Command(Span):
    args: list[str]
    subject: Call | None = None
    """The call that it tags, imports or forks from."""
    name: str = ""
    status: int | None = None
    said: str = ""
    printed: str = ""
    """Its standard output alone."""


@dataclass
class Vote(Span):
    """No other vote has its `comment`."""

    call: Call
    value: str
    comment: str
    by: str | None
    id: str | None = None
    """The id by which it named its call: that of the record, or the provider's."""
    status: int | None = None
    said: str = ""

    @property
    def taken(self):
        return self.status in (200, 202)


@dataclass
class Wound:
    """Damage done to a spool file at `offset`, and where each frame that it touched starts, by id."""

    fault: str
    segment: str
    offset: int
    frames: dict[str, int]


class Ledger:
    def __init__(self):
        self.calls, self.commands, self.wounds, self.log = {}, [], [], []
        self.answered, self.votes = [], []
        self.fork_calls = defaultdict(list)
        """The requests and replies that the provider saw, by the name of the fork."""
        self.met = Counter()
        self._spans = {}

    @contextlib.contextmanager
    def during(self, fault):
        self._spans.setdefault(fault, []).append(span := Span())
        yield
        span.end()
        self.met[fault] += 1

    def is_on(self, fault):
        return self.overlaps(Span(), fault)

    def overlaps(self, span, *faults):
        spans = (each for fault in faults for each in self._spans.get(fault, ()))
        return any(each.began <= span.ended and span.began <= each.ended for each in spans)

    @property
    def output(self):
        """All that the servers logged and the commands said."""
        return "".join(self.log) + "".join(each.said + "\n" for each in (*self.commands, *self.votes))
