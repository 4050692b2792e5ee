"""How to reach a server. It is stored sealed as a whole, since a secret can be in any part."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Final
from urllib.parse import unquote

import httpx
from pydantic import BaseModel, Field

from toolcell.connections.credentials import Credential
from toolcell.connections.definition import NoAuth
from toolcell.errors import ToolcellError
from toolcell.mounts.definition import Auth, NewServer
from toolcell.redaction import Redactor

HIDDEN: Final = "[redacted]"

_SECRET_NAME: Final = re.compile(
    r"(?i)(key|token|secret|pass(word|wd|phrase)?|pwd|credentials?|auth(orization)?|cookie|dsn"
    r"|sig(nature)?|(?<![a-z])pat)$|secret|password|token(?![a-z])|api.?key"
)
_PLAIN_NAME: Final = re.compile(
    r"(?i)^--no-|(project|sort|public).?key$|[_-](path|file|dir|url|name|type|mode|header)$"
)
_SETTING: Final = re.compile(
    r"(?i)(path|home|dir|directory|file|folder|root|host|region|zone|name|user|email|type|mode|env"
    r"|level|lang|locale|tz|version|model|project|bucket|database|schema|profile|namespace|domain"
    r"|branch|cluster|stage|environment|language|format|company|organi[sz]ation|location|country"
    r"|tool|toolset|prompt|title|option|agent|(?<![a-z])(id|db|org|team|repo|lc_[a-z]+))s?$"
)
_WORDS: Final = re.compile(r"(?:(?:[^\W\d_][^\W\dA-Z_]{,15}|[A-Z]{1,16})(?:[ ,./_-]++|$))++")
_PASSPHRASE: Final = re.compile(r"(?:[^\W_]+[ _-]){3}[^,/]+")  # four words or more, and not a list
# A path, a URL, an address or a number. Whatever else a variable holds may be a password.
_PLAIN_VALUE: Final = re.compile(
    r"(?s)[/~.{\[].*|[\w+]+://.*|([\w.+-]+@)?([a-z0-9-]+\.)+[a-z]{2,12}(:\d+)?|[\d.:, -]{,15}"
    r"|(localhost|[\d.]+):\d+"
)
_URL: Final = re.compile(r"https?://[^/?#\s]*([^\s]*)")
_RANDOM: Final = re.compile(r"(?=[\w+=.-]*$).*?(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{16}")
_PASSWORD_IN_URL: Final = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_ASSIGNMENT: Final = re.compile(r"""(?<![\w-])([\w-]+)["']?[=:] ?["']?(?:Bearer )?([^\s&;"']+)""")
_SHORTEST: Final = 6  # hiding anything shorter would spoil results by chance


class Access(BaseModel):
    url: str | None = Field(None, repr=False)
    allow_private: bool = False
    auth: Auth = NoAuth()
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    connection: str | None = None
    command: list[str] | None = Field(None, repr=False)
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    cwd: str | None = None

    @cached_property
    def secrets(self) -> tuple[str, ...]:
        """All that must not come back. A plain setting, such as a folder's path, may."""
        named = [*self.headers.items(), *self.env.items()]
        found = [value for name, value in self._unexplained if (name, value) not in self._suspects]
        named += [("", word) for word in (*(self.command or ()), self.url or "")]
        named += [pair for pair in pairwise(self.command or ()) if _is_option(*pair)]
        if self.url:
            named += httpx.URL(self.url).params.multi_items()
        found += [secret for pair in named for secret in _secrets_in(*pair)]
        long_enough = (each for each in found if len(each) >= _SHORTEST)
        return tuple(dict.fromkeys([*Credential(auth=self.auth).secrets, *long_enough]))

    def redactor(self, *more_secrets: str) -> Redactor:
        return Redactor([*self.secrets, *more_secrets], HIDDEN, self._suspects)

    @cached_property
    def _suspects(self) -> list[tuple[str, str]]:
        """Hidden only after their names. A server may join a repeated header, so none is one."""
        counts = Counter(map(str.lower, self.headers))
        pairs = self._unexplained
        return [(name, value) for name, value in pairs if _is_few_words(value) and counts[name] < 2]

    @property
    def _unexplained(self) -> list[tuple[str, str]]:
        """The headers and variables that are not settings by their names or their values."""
        headers = [(name.lower(), value) for name, value in self.headers.items()]
        return [pair for pair in (*headers, *self.env.items()) if _may_be_a_password(*pair)]

    @property
    def shown_url(self) -> str | None:
        return self.url and Redactor(self.secrets, HIDDEN).text(self.url)

    @property
    def shown_command(self) -> list[str] | None:
        return self.command and list(map(Redactor(self.secrets, HIDDEN).text, self.command))


def _is_option(name: str, value: str) -> bool:
    return name.startswith("-") and "=" not in name and not value.startswith("--")


def _may_be_a_password(name: str, value: str) -> bool:
    is_setting = _SETTING.search(name) or _PLAIN_NAME.search(name)
    return len(value) >= _SHORTEST and not (is_setting or _PLAIN_VALUE.fullmatch(value))


def _is_few_words(value: str) -> bool:
    """Such as `acme-prod`, which a result may well hold for its own reasons."""
    return bool(_WORDS.fullmatch(value)) and not _PASSPHRASE.fullmatch(value)


def _secrets_in(name: str, value: str) -> Iterator[str]:
    for path in _URL.findall(value):  # a webhook's key is part of its path
        yield from (step for step in re.split("[/?&=]", unquote(path)) if _RANDOM.match(step[:200]))
    for password in _PASSWORD_IN_URL.findall(value):
        yield from (password, unquote(password))
    for key, text in [(name, value), *_ASSIGNMENT.findall(value)]:
        last_word = text.rpartition(" ")[2]  # without a scheme such as "Bearer"
        if _SECRET_NAME.search(key) and not _PLAIN_NAME.search(key):
            yield text
            yield last_word if text.count(" ") == 1 else text
        elif _RANDOM.match(last_word[:200]):
            yield last_word


def access_for(new: NewServer, old: Access | None) -> Access:
    """What is stored once a server is mounted or edited. What was shown can be sent back as is."""
    given = new.model_dump(include=set(Access.model_fields), exclude_none=True)
    if old and new.url and new.url == old.shown_url:
        given["url"] = old.url
    if old and new.command and new.command == old.shown_command:
        given["command"] = old.command
    access = Access.model_validate(given | ({"auth": NoAuth()} if new.connection else {}))
    if HIDDEN in unquote(" ".join([access.url or "", *(access.command or ())])):
        message = f"Put the secret back in the place of {HIDDEN}, since the rest has changed."
        raise ToolcellError("invalid_request", message)
    if old is None:
        return access
    stored = {"env": old.env} if new.command else {"headers": old.headers}
    if new.url and not new.connection and old.auth != NoAuth():
        stored["auth"] = old.auth  # type: ignore[assignment]
    kept = {name: value for name, value in stored.items() if value and name not in given}
    if kept and _destination(old) != _destination(access):
        message = (
            f"The stored `{min(kept)}` does not follow a server to another host or command. "
            "Give it again."
        )
        raise ToolcellError("invalid_request", message)
    return access.model_copy(update=kept)


def origin(url: str) -> tuple[str, bytes]:
    parsed = httpx.URL(url)
    return parsed.scheme, parsed.netloc


def _destination(access: Access) -> object:
    return origin(access.url) if access.url else (access.command, access.cwd)
