"""Skills: instructions for a model, served while their package is enabled."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from typing import Any, Final, TypedDict

import yaml
from pydantic import Field
from sqlalchemy import Connection, delete, insert, select

from toolcell import jsontext
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.models import View
from toolcell.provenance.file_store import Files
from toolcell.provenance.files import File, newest_copies
from toolcell.store.database import Database
from toolcell.store.tables import packages, skill_files

MAIN_FILE: Final = "SKILL.md"
_LONGEST_DESCRIPTION: Final = 1024
_PATH: Final = re.compile(r"skills/([a-z0-9][a-z0-9_-]{0,63})/(.+)")
_FRONT_MATTER: Final = re.compile(r"\s*---[ \t]*\n(.{0,8192}?\n)---[ \t]*(?:\n|$)", re.DOTALL)


class Skill(TypedDict):
    description: str
    text: str
    files: dict[str, str]
    binary_files: dict[str, dict[str, Any]]  # their contents are in a table of their own


class BinaryFile(View):
    size: int
    digest: str


class SkillSummary(View):
    package: str
    name: str
    description: str
    owner: str
    """Who pushed it. A skill is no more trustworthy than they are."""


class SkillView(SkillSummary):
    ok: bool = True
    text: str
    """The whole of SKILL.md."""
    files: dict[str, str]
    """The other text files of its folder, by path."""
    binary_files: dict[str, BinaryFile] = Field(default_factory=dict)
    """The rest, such as fonts and PDFs. Each is at /skills/PACKAGE/SKILL/PATH."""


class Skills:
    def __init__(self, database: Database, files: Files) -> None:
        self._database = database
        self._files = files

    def all(self, caller: Caller) -> list[SkillSummary]:
        return [SkillSummary.model_validate(dict(skill)) for skill in self._served(caller)]

    def read(self, caller: Caller, package: str, name: str) -> SkillView:
        for skill in self._served(caller, name=package):
            if skill.name == name:
                return skill
        raise ToolcellError("not_found", f"There is no skill {f'{package}/{name}'[:100]!r}.")

    def contents(self, caller: Caller, package: str, name: str, path: str) -> bytes:
        """One file of a skill, text or binary."""
        skill = self.read(caller, package, name)
        if (text := (skill.files | {MAIN_FILE: skill.text}).get(path)) is not None:
            return text.encode()
        query = select(skill_files.c.content).filter_by(
            workspace=caller.workspace, package=package, path=f"skills/{name}/{path}"
        )
        with self._database.read() as connection:
            content: bytes | None = connection.scalar(query)
        if content is None:
            raise ToolcellError("not_found", f"The skill has no file {path[:100]!r}.")
        return content

    async def copy(self, caller: Caller, skill: SkillView, path: str) -> File:
        """A binary file as the caller's own upload, which a tool can take. It is made only once."""
        name, digest = path.rpartition("/")[2], skill.binary_files[path].digest
        for file in await self._database.query(lambda sql: newest_copies(sql, caller, digest)):
            if (file.kind, file.path) == ("upload", name) and file.blob_id and file.labels:
                return file

        async def contents() -> AsyncIterator[bytes]:
            yield await asyncio.to_thread(self.contents, caller, skill.package, skill.name, path)

        return (await self._files.upload(caller, name, contents(), marked_fluid=True)).file

    def _served(self, caller: Caller, **only: str) -> list[SkillView]:
        caller.require("call tools")
        query = select(*packages.c["name", "owner", "skills"]).order_by(packages.c.name)
        query = query.filter_by(workspace=caller.workspace, enabled=True, **only)
        with self._database.read() as connection:
            return [
                SkillView(package=row.name, name=name, owner=row.owner, **skill)
                for row in connection.execute(query)
                for name, skill in row.skills.items()
            ]


def replace_binary_files(
    connection: Connection, workspace: str, package: str, contents: Mapping[str, bytes]
) -> None:
    own = {"workspace": workspace, "package": package}
    connection.execute(delete(skill_files).filter_by(**own))
    for path, content in contents.items():
        connection.execute(insert(skill_files), own | {"path": path, "content": content})


def read_skills(contents: Mapping[str, str | bytes]) -> dict[str, Skill]:
    """From the files beneath `skills/`, by path."""
    folders: dict[str, dict[str, str | bytes]] = {}
    for path, content in sorted(contents.items()):
        if not (found := _PATH.fullmatch(path)):
            raise _refusal(path, "is not in skills/NAME/, where NAME has only a-z, 0-9, - and _")
        folders.setdefault(found[1], {})[found[2]] = content
    return {name: _read_skill(name, files) for name, files in folders.items()}


def _read_skill(name: str, files: dict[str, str | bytes]) -> Skill:
    path = f"skills/{name}/{MAIN_FILE}"
    if not isinstance(text := files.pop(MAIN_FILE, None), str):
        raise _refusal(path, "is missing")
    found = _FRONT_MATTER.match(text)
    try:
        # The base loader builds nothing but text, lists and dicts.
        head = yaml.load("\n" + found[1], yaml.BaseLoader) if found else None
    except (yaml.YAMLError, RecursionError) as error:
        raise _refusal(path, f"has front matter that is not valid YAML: {error}") from error
    description = head.get("description") if isinstance(head, dict) else None
    if not head or not isinstance(description, str) or not description.strip():
        raise _refusal(path, "must start with a `description:` between two lines of `---`")
    if len(description) > _LONGEST_DESCRIPTION:
        raise _refusal(path, f"has a description of more than {_LONGEST_DESCRIPTION} characters")
    if head.get("name", name) != name:
        raise _refusal(path, f"must have the `name` of its folder, {name}")
    # YAML can spell a lone surrogate, which no reply could hold.
    description = description.strip().encode(errors="replace").decode()
    texts = {path: each for path, each in files.items() if isinstance(each, str)}
    binaries = {
        path: {"size": len(each), "digest": jsontext.digest(each)}
        for path, each in files.items()
        if isinstance(each, bytes)
    }
    return Skill(description=description, text=text, files=texts, binary_files=binaries)


def _refusal(path: str, problem: str) -> ToolcellError:
    return ToolcellError("invalid_request", f"{path} {problem}.")
