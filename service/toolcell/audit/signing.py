"""Signed statements, in DSSE envelopes that any in-toto tool can check."""

from contextlib import suppress
from copy import deepcopy
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import Error
from securesystemslib.signer import CryptoSigner, Key  # type: ignore[attr-defined]

from toolcell import jsontext
from toolcell.store.keys import KeyRing, RetiredKey


class Signer:
    """Signs with one key. Make a new one for each job, since the key may be replaced."""

    def __init__(self, ring: KeyRing) -> None:
        self._signer = CryptoSigner(Ed25519PrivateKey.from_private_bytes(ring.derive("signing")))
        self._retired = ring.retired

    @property
    def public_key(self) -> dict[str, Any]:
        key = self._signer.public_key
        return {"keyid": key.keyid, **key.to_dict()}

    @property
    def retired_keys(self) -> list[dict[str, Any]]:
        return [
            {"public_key": each.public_key, "retired_at": each.retired_at} for each in self._retired
        ]

    def sign(self, payload_type: str, payload: Any) -> dict[str, Any]:
        envelope = Envelope(jsontext.canonical(payload), payload_type, {})
        envelope.sign(self._signer)
        return envelope.to_dict()

    def open(self, payload_type: str, signed: Any) -> tuple[Any, RetiredKey | None]:
        """The payload, and the key that signed it if that is retired.

        Raises ValueError unless this install signed it as that type.
        """
        for retired in (None, *self._retired):
            public = deepcopy(retired.public_key) if retired else self.public_key
            with suppress(Error, KeyError, TypeError, AttributeError):
                envelope = Envelope.from_dict(deepcopy(signed))
                envelope.verify([Key.from_dict(public.pop("keyid"), public)], 1)
                if envelope.payload_type != payload_type:
                    raise ValueError(f"it is a {envelope.payload_type}, not a {payload_type}")
                return jsontext.loads(envelope.payload), retired
        raise ValueError("it does not bear this install's signature")
