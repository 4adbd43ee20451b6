"""Object storage: S3, or a service that speaks it. The usual `AWS_*` variables say where it is and who is asking."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from playhead.errors import StoreError

if TYPE_CHECKING:
    from obstore.store import S3Store


class MissingObject(StoreError):
    """The service answered that it has no such object."""


class ObjectsUnavailable(StoreError):
    """The service cannot be used just now, which says nothing about what it holds."""


class ObjectInfo(NamedTuple):
    key: str
    size: int
    modified: datetime


class Objects:
    """The objects below `s3://bucket/prefix`. Nothing is loaded or reached until one is used. Thread-safe."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")

    def put(self, key: str, data: bytes) -> None:
        """Write an object whole. It is durable on return."""
        with self._explaining(key):
            self._store.put(key, data, use_multipart=False)

    def get(self, key: str) -> bytes:
        with self._explaining(key):
            return bytes(self._store.get(key).bytes())

    def get_ranges(self, key: str, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        """The bytes at each start and size. Ranges that lie close together share a request."""
        starts, sizes = zip(*ranges, strict=True)
        with self._explaining(key):
            return [bytes(part) for part in self._store.get_ranges(key, starts=starts, lengths=sizes)]

    def delete(self, key: str) -> None:
        """Delete an object. An object that is already gone is no error."""
        with contextlib.suppress(MissingObject), self._explaining(key):
            self._store.delete(key)

    def list(self, folder: str) -> Iterator[str]:
        """The whole key of each object below a folder, at any depth."""
        return (found.key for page in self.pages(folder) for found in page)

    def pages(self, folder: str) -> Iterator[Sequence[ObjectInfo]]:
        """The key, size and time of each object below a folder, 500 at a time."""
        with self._explaining(folder):
            for page in self._store.list(folder, chunk_size=500):
                yield [ObjectInfo(found["path"], found["size"], found["last_modified"]) for found in page]

    @cached_property
    def _store(self) -> "S3Store":
        from obstore.store import S3Store

        return S3Store.from_url(
            self.url,
            # Amazon's own endpoints are all HTTPS, so this matters only where the user has named an HTTP one.
            client_options={"allow_http": True, "connect_timeout": "3s", "read_timeout": "20s", "timeout": "120s"},
            # Callers keep their work and come back to it, so a service that is down should say so soon.
            retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=5)},
        )

    @contextlib.contextmanager
    def _explaining(self, key: str) -> Iterator[None]:
        try:
            from obstore.exceptions import BaseError, NotFoundError
        except ImportError:
            raise ObjectsUnavailable("`blobs` in [store] needs the s3 extra. Install `playhead[s3]`.") from None
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            reason = _find_error_code(str(error))
            if isinstance(error, FileNotFoundError | NotFoundError) and reason != "NoSuchBucket":
                raise MissingObject(f"{self.url}/{key} is missing. Check `blobs` in [store], or restore it.") from None
            raise ObjectsUnavailable(
                f"Cannot use {self.url}: {reason}. Check that the service is up and the bucket exists,"
                " and check AWS_ENDPOINT_URL, AWS_REGION, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            ) from None


def _find_error_code(message: str) -> str:
    """The code in the service's error. The rest of its message can quote the request's credentials."""
    code = re.search(r"<Code>(\w+)</Code>", message)
    return code[1] if code else message.partition("\n")[0]
