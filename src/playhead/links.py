"""How a call belongs to its thread."""

from typing import Literal

import msgspec

LinkKind = Literal["starts", "continues", "handoff", "retry", "regenerates", "subagent", "summary", "guardrail"]
CONTINUING: tuple[LinkKind, ...] = ("continues", "handoff")
"""The kinds of step that go on from their parent's answer."""
NESTED: tuple[LinkKind, ...] = ("subagent", "summary", "guardrail")
"""The kinds that begin a line of their own, below their parent's."""
REPEATING: tuple[LinkKind, ...] = ("retry", "regenerates")
"""The kinds that take their parent's place."""


class Link(msgspec.Struct, frozen=True, kw_only=True):
    """A step's place in its thread. Steps are named by the ids of their records."""

    record: str
    thread: str
    """The step at the thread's root, or the first one stored if that was erased."""
    parent: str | None = None
    """None for the root, and for a step whose parent was erased, which keeps its `kind`.

    The parent of a retry or a regenerated answer is the attempt before it. That of a guardrail is the step that it
    checks, which may have begun later.
    """
    kind: LinkKind = "starts"
    via: str | None = None
    """For a sub-agent's first step, the id of the parent's tool call, or else the tool's name."""
    consumed_by: str | None = None
    """The step whose request holds this answer as a tool's result or as a summary."""
    is_final: bool = True
    """Whether the answer went to the user."""
