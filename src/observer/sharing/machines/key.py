"""The key that one person's machines share. It keeps the sync folder secret, and others' files out."""

import hashlib
import secrets
from typing import Self

from observer.config.settings import Home
from observer.core import files
from observer.core.errors import ObserverError

_BYTES = 32


class Key:
    """AES-SIV needs no nonce, so the same lessons give the same bytes and an idle sync changes nothing."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self.text = secret.hex()
        # It tells a file of another key from a damaged one.
        self.id = hashlib.sha256(b"observer sync key " + secret).hexdigest()[:12]

    @classmethod
    def new(cls) -> Self:
        return cls(secrets.token_bytes(_BYTES))

    @classmethod
    def parse(cls, text: str) -> Self | None:
        try:
            secret = bytes.fromhex(text)
        except ValueError:
            return None
        return cls(secret) if len(secret) == _BYTES else None

    def encrypt(self, body: bytes, header: bytes) -> bytes:
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV  # only those who sync pay for it

        return AESSIV(self._secret).encrypt(body, [header])

    def decrypt(self, sealed: bytes, header: bytes) -> bytes:
        """Raise ValueError if the body or the header was changed."""
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV

        try:
            return AESSIV(self._secret).decrypt(sealed, [header])
        except InvalidTag:
            raise ValueError from None


def load(home: Home) -> Key | None:
    if not home.sync_key.exists():
        return None
    if key := Key.parse(files.read_text(home.sync_key)):
        return key
    raise ObserverError(
        f"{home.sync_key} is not a sync key, which is {2 * _BYTES} characters of 0-9 and a-f. "
        "Copy it again, or delete it and let `observer sync` ask for the key."
    )


def save(home: Home, key: Key) -> None:
    files.replace(home.sync_key, key.text + "\n")
