"""Access tokens: the owner's in a private file, and the hashes of the others in another. A server follows both."""

import contextlib
import hashlib
import hmac
import logging
import re
import secrets
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Literal

import filelock
import msgspec

from playhead.errors import PlayheadError, StoreError, did_you_mean
from playhead.files import report_os_errors, write_whole
from playhead.settings import Settings
from playhead.settings.watch import stamp_of
from playhead.store.folder import prepare

log = logging.getLogger("playhead")

Role = Literal["gateway", "read", "admin"]

PREFIX = "playhead_"
TOKEN = re.compile(rf"{PREFIX}[0-9a-f]{{40}}")
FORMAT = 1


class Token(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    role: Role
    created_at: datetime
    sha256: str
    """A token is 160 random bits, so a quick hash is enough."""


class _TokenFile(msgspec.Struct, frozen=True):
    format: int
    tokens: list[Token]


class Tokens:
    """The tokens of one store."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        named = settings.server.tokens_file
        self.path = settings.resolve(named) if named else settings.store_path / "tokens.json"
        self._name = str(self.path)
        self._stamp: object = None
        self._by_hash: dict[str, Token] = {}
        self._required = named is not None

    def are_required(self) -> bool:
        """Read any change to the file. Tokens are required once it has existed, even if it is then damaged or gone."""
        if (stamp := stamp_of(self._name)) != self._stamp:
            self._stamp, self._required, self._by_hash = stamp, True, {}
            try:
                self._by_hash = {token.sha256: token for token in self.list()}
            except StoreError as error:
                log.error("Every request is being refused. %s", error)
        return self._required

    def find(self, secret: str) -> Token | None:
        return self._by_hash.get(_hash(secret))

    def list(self) -> list[Token]:
        try:
            file = msgspec.json.decode(self.path.read_text(encoding="utf-8-sig"), type=_TokenFile)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except (OSError, ValueError) as error:
            raise StoreError(
                f"Cannot read {self.path}: {error}. Restore it, or remove it and make new tokens."
            ) from None
        if file.format > FORMAT:
            raise StoreError(f"A newer Playhead wrote {self.path}. Upgrade Playhead to read it.")
        return file.tokens

    def create(self, name: str, role: Role) -> str:
        """Make a token and return its secret, of which only a hash is kept."""
        if not re.fullmatch(r"[\w.@-]{1,64}", name):
            raise PlayheadError("A token's name has up to 64 letters, digits, '.', '@', '-' and '_'. Choose another.")
        secret = _new_secret()
        with self._edit() as tokens:
            if name in tokens:
                raise PlayheadError(f"A token is named {name!r} already. Revoke it first, or choose another name.")
            tokens[name] = Token(name=name, role=role, created_at=datetime.now(UTC), sha256=_hash(secret))
        return secret

    def revoke(self, name: str) -> None:
        with self._edit() as tokens:
            if tokens.pop(name, None) is None:
                raise PlayheadError(f"No token is named {name[:64]!r}. {did_you_mean(name, tokens)}")

    @contextlib.contextmanager
    def _edit(self) -> Iterator[dict[str, Token]]:
        if self._settings.server.tokens_file is None:
            prepare(self._settings)
        with (
            report_os_errors("write", self.path, StoreError),
            filelock.FileLock(self.path.with_suffix(".lock"), mode=0o600),
        ):
            tokens = {token.name: token for token in self.list()}
            yield tokens
            write_whole(self.path, msgspec.json.format(msgspec.json.encode(_TokenFile(FORMAT, [*tokens.values()]))))


class OwnerToken:
    """The token of whoever can read the store's folder. It may do everything."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.path = settings.store_path / "owner-token"
        self._unsaved: str | None = None

    def ensure(self) -> str:
        """Give the token, and make it if there is none. Where it cannot be saved, it lasts as long as this object."""
        if secret := self._unsaved or self._read():
            return secret
        secret = _new_secret()
        try:
            prepare(self._settings)
            # Gateways that start together on a new store must agree on one token.
            with filelock.FileLock(self.path.with_suffix(".lock"), mode=0o600):
                if saved := self._read():
                    return saved
                if self.path.exists():
                    log.warning("%s holds no token that Playhead made, so it gets a new one.", self.path)
                write_whole(self.path, f"{secret}\n".encode())
        except (OSError, StoreError):
            self._unsaved = secret
        return secret

    @property
    def is_saved(self) -> bool:
        return self._unsaved is None

    def matches(self, secret: str) -> bool:
        """The file is read each time, so removing it ends the token at once."""
        return hmac.compare_digest(secret, self._unsaved or self._read() or "")

    def _read(self) -> str | None:
        try:
            found = TOKEN.search(self.path.read_text(encoding="utf-8", errors="replace"))
        except OSError:
            return None
        return found[0] if found else None


def _new_secret() -> str:
    return PREFIX + secrets.token_hex(20)


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
