"""What a browser keeps while it is at the provider. It is sealed, so any replica can take it."""

import base64
from typing import Final

import msgspec
from cryptography.fernet import Fernet, InvalidToken

from toolcell.errors import ToolcellError
from toolcell.store.keys import Keys

ATTEMPT_SECONDS: Final = 600


class SignOnAttempt(msgspec.Struct, frozen=True, array_like=True):
    state: str
    nonce: str
    verifier: str
    workspace: str  # empty for the person's first
    next_page: str

    def seal(self, keys: Keys) -> str:
        return _cipher(keys).encrypt(msgspec.msgpack.encode(self)).decode()

    @staticmethod
    def unseal(keys: Keys, sealed: str) -> "SignOnAttempt":
        try:
            opened = _cipher(keys).decrypt(sealed, ATTEMPT_SECONDS)
        except (InvalidToken, ValueError) as error:
            message = "This browser started no sign-in in the last 10 minutes. Try again."
            raise ToolcellError("forbidden", message) from error
        return msgspec.msgpack.decode(opened, type=SignOnAttempt)


def _cipher(keys: Keys) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(keys.derive("sign-on attempts")))
