"""Whether system prompts hold text of their own, which one file for them all would wipe out."""

from collections import Counter
from collections.abc import Sequence


def varies_by_record(systems: Sequence[str]) -> str | None:
    """A line that only some of these system prompts have, the rarest there is. None if they all say the same."""
    counts = Counter(line for system in systems for line in dict.fromkeys(map(str.strip, system.splitlines())) if line)
    rarest = min(counts, key=counts.__getitem__, default=None)
    return rarest if rarest and counts[rarest] < len(systems) else None
