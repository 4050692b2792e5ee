"""A package's settings: sealed in the store, and added to a job only as it starts."""

from functools import partial
from typing import Any, Final

import msgspec
from sqlalchemy import Connection, select

from toolcell import jsontext
from toolcell.calls.settings import CallSettings
from toolcell.errors import ToolcellError
from toolcell.packages.manifest import Setting
from toolcell.schema import cpu_limit
from toolcell.schema.tree import kind_of
from toolcell.store.database import Database
from toolcell.store.keys import Keys
from toolcell.store.tables import packages
from toolcell.tools.version import Version

SHORTEST_SECRET: Final = 8  # masking a shorter one would garble ordinary text
LONGEST_VALUE: Final = 16_384


class Held(msgspec.Struct, frozen=True):
    """Secrecy is sealed with the value, so that no later push can take it away."""

    value: Any
    secret: bool

    def fits(self, setting: Setting) -> bool:
        kind = kind_of(self.value)
        right_type = kind == setting.type or (kind, setting.type) == ("integer", "number")
        return right_type and self.secret == setting.secret


def hold(name: str, setting: Setting, value: Any) -> Held:
    held = Held(value, setting.secret)
    if not held.fits(setting):
        raise ToolcellError("invalid_request", f"The setting {name} is of the type {setting.type}.")
    shortest = SHORTEST_SECRET if setting.secret else 0
    if isinstance(value, str) and not shortest <= len(value) <= LONGEST_VALUE:
        message = f"The setting {name} takes {shortest} to {LONGEST_VALUE} characters."
        raise ToolcellError("invalid_request", message)
    return held


def seal(connection: Connection, keys: Keys, values: dict[str, Held]) -> bytes:
    return keys.seal_for_row(connection, jsontext.dumps(values))


def unseal(keys: Keys, sealed: bytes | None) -> dict[str, Held]:
    return msgspec.json.decode(keys.unseal(bytes(sealed)), type=dict[str, Held]) if sealed else {}


class PackageSettings:
    def __init__(self, database: Database, keys: Keys) -> None:
        self._database = database
        self._keys = keys

    async def for_version(self, version: Version) -> CallSettings:
        """Refuses unless all that it needs are set, fit, and may be given to this code."""

        def load(connection: Connection) -> dict[str, Held]:
            query = select(packages.c.sealed_settings)
            query = query.filter_by(workspace=version.workspace, name=version.package)
            return unseal(self._keys, connection.scalar(query))

        stored = await self._database.cached(("settings", version.workspace, version.package), load)
        held = {name: stored[name] for name in version.contract.setting_names if name in stored}
        reviewed = version.trusted or version.endorsed_by is not None
        secrets = [name for name, each in held.items() if each.secret]
        if secrets and not reviewed:
            raise ToolcellError(
                "forbidden",
                f"The setting {secrets[0]} is secret, so {version.name} gets it only once an admin "
                f"has endorsed version {version.number}. Nothing ran.",
                {"setting": secrets[0]},
            )
        try:
            values = {name: each.value for name, each in held.items()}
            check = partial(version.settings_validator.arguments, opaque=values)
            await cpu_limit.inline_or_thread(check, values)
        except ToolcellError as error:
            if error.code != "invalid_input":
                raise
            raise ToolcellError(
                "forbidden",
                f"An admin must first set {error.details['path']} in the settings of the package "
                f"{version.package}, to {error.details.get('expected', 'a value')}. Nothing ran.",
                {"setting": error.details["path"]},
            ) from error
        return CallSettings(values, secrets)
