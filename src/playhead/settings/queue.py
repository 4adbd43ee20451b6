"""`queue` in `[store]`."""

import contextlib
from urllib.parse import urlsplit

from playhead.errors import SettingsError
from playhead.settings.schema import StoreSettings


def check_queue(store: StoreSettings) -> None:
    """No message quotes the URL, which may hold a password."""
    if store.queue is None:
        return
    if not _is_amqp(store.queue):
        raise SettingsError(
            'store.queue is not an AMQP URL. Write "amqp://USER:PASSWORD@HOST:PORT/VHOST", or amqps:// for TLS,'
            " with any / ? # or @ in the password percent-encoded."
        )
    if not (store.database and store.blobs):
        raise SettingsError(
            "store.queue needs store.database and store.blobs, which all machines share. Set both, or remove it."
        )


def _is_amqp(url: str) -> bool:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        return parts.scheme in ("amqp", "amqps") and bool(parts.hostname) and parts.port != 0 and "@" not in parts.path
    return False
