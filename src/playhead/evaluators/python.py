"""Running users' functions in a child process, where a crash or an endless loop harms nothing."""

import contextlib
import pickle
import queue
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO, cast

import msgspec

from playhead.evaluators.builtin import Timeouts
from playhead.evaluators.definition import Definition, make_score, short_hash, source_file, unknown_score
from playhead.record import Score
from playhead.wire.parse import ParsedCall

# Starting Python and importing a large library do not count against the function's timeout.
_IMPORT_TIMEOUT_S = 60.0


class PythonRunner:
    """Runs Python evaluators in one child process, started when first needed. It imports from `root` first."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._child: _Child | None = None
        self._sources: dict[Path | None, str] = {}
        self._timeouts = Timeouts()
        self._lock = threading.Lock()

    def score(self, definition: Definition, parsed: ParsedCall) -> Score:
        """Blocks until the function returns or times out. The score's version covers its module. Never raises."""
        with self._lock:
            try:
                definition = self._add_source_to_version(definition)
                if paused := self._timeouts.score_if_paused(definition):
                    return paused
                child = self._child = self._child or _Child(self._root)
                return child.score(definition, parsed)
            except queue.Empty:
                self.close()
                return self._timeouts.record_timeout(definition)
            except (OSError, EOFError, ValueError, RecursionError) as error:
                self.close()
                return unknown_score(definition, f"{definition.function} did not finish: {error}")

    def close(self) -> None:
        """End the child. A call under way in another thread gives an unknown score."""
        child, self._child = self._child, None
        if child:
            child.end()

    def _add_source_to_version(self, definition: Definition) -> Definition:
        """Hash the module's source into the version. If it was edited, end the child that imported the old one."""
        file = source_file(definition.function, self._root)
        source = _read_source(file)
        if self._sources.get(file, source) != source:
            self.close()
        self._sources[file] = source
        return msgspec.structs.replace(definition, version=_hash_with_source(definition, source))


def find_version(definition: Definition, root: Path) -> str:
    """The version that an evaluator's scores would have now. That of a function covers its module."""
    if definition.type != "python":
        return definition.version
    return _hash_with_source(definition, _read_source(source_file(definition.function, root)))


def _read_source(file: Path | None) -> str:
    # Reading as text gives a checkout with CRLF the same version, and Latin-1 accepts every byte.
    return file.read_text(encoding="latin-1") if file else ""


def _hash_with_source(definition: Definition, source: str) -> str:
    return short_hash((definition.version + source).encode())


class _Child:
    """The process of `playhead.evaluators.child`."""

    def __init__(self, root: Path) -> None:
        command = [sys.executable, "-B", "-P", "-m", "playhead.evaluators.child"]
        self._process = subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._input = cast(IO[bytes], self._process.stdin)
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._listen, name="playhead-python", daemon=True).start()

    def score(self, definition: Definition, parsed: ParsedCall) -> Score:
        pickle.dump((definition.function, parsed.record, parsed.conversation), self._input)
        self._input.flush()
        self._next_line(_IMPORT_TIMEOUT_S)
        value, reason = msgspec.json.decode(self._next_line(definition.timeout_s), type=tuple[float | None, str | None])
        if value is None:
            return unknown_score(definition, reason or "It gave no score.")
        return make_score(definition, value, reason)

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        with contextlib.suppress(OSError):
            self._input.close()

    def _next_line(self, timeout_s: float) -> bytes:
        if not (line := self._lines.get(timeout=timeout_s)):
            raise EOFError("its process ended.")
        return line

    def _listen(self) -> None:
        with cast(IO[bytes], self._process.stdout) as output:
            for line in output:
                self._lines.put(line)
        self._lines.put(b"")
