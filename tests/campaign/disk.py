"""The disk that the store is on, and two ways to fill it."""

import contextlib
import os
import resource
import shutil
import subprocess

_UNLIMITED = resource.RLIM_INFINITY


class SmallDisk:
    """A tmpfs. Filling it stops every writer, commands too."""

    kind = "a tmpfs"

    def __init__(self, folder):
        self._filler = folder / "filler"

    def fill(self, server, room):
        with self._filler.open("ab", buffering=0) as file, contextlib.suppress(OSError):
            while True:
                file.write(bytes(1 << 20))
        os.truncate(self._filler, max(0, self._filler.stat().st_size - room))

    def free(self, server):
        self._filler.unlink()


class FileSizeLimit:
    """For a user who may not mount. It stops the server's writes only."""

    kind = "a file-size limit"

    def fill(self, server, room):
        # A small limit would still let each new spool file take a few calls, and a campaign might lose none.
        self._limit(server, room % 512)

    def free(self, server):
        self._limit(server, _UNLIMITED)

    def _limit(self, server, size):
        # Twice, for a child that was started, with the old limit, during the first pass.
        for _ in range(2):
            for pid in server.processes(of_any_start=True):
                with contextlib.suppress(ProcessLookupError):
                    resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, _UNLIMITED))


@contextlib.contextmanager
def disk_at(folder, megabytes, *, mount):
    """What was on the disk is in the plain folder afterwards."""
    folder.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder]
    if not (mount and shutil.which("mount")) or subprocess.run(command, capture_output=True, check=False).returncode:
        yield FileSizeLimit()
        return
    try:
        yield SmallDisk(folder)
        shutil.copytree(folder, kept := folder.with_name("kept"))
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
    kept.replace(folder)
