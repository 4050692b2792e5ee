"""Skills: instructions for a model, served while their package is enabled."""

import re
from typing import Final, TypedDict

import yaml
from sqlalchemy import select

from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.models import View
from toolcell.store.database import Database
from toolcell.store.tables import packages

MAIN_FILE: Final = "SKILL.md"
_LONGEST_DESCRIPTION: Final = 1024
_PATH: Final = re.compile(r"skills/([a-z0-9][a-z0-9_-]{0,63})/(.+)")
_FRONT_MATTER: Final = re.compile(r"\s*---[ \t]*\n(.{0,8192}?\n)---[ \t]*(?:\n|$)", re.DOTALL)


class Skill(TypedDict):
    description: str
    text: str
    files: dict[str, str]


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
    """The other files of its folder, by path."""


class Skills:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self, caller: Caller) -> list[SkillSummary]:
        return [SkillSummary.model_validate(dict(skill)) for skill in self._served(caller)]

    def read(self, caller: Caller, package: str, name: str) -> SkillView:
        for skill in self._served(caller, name=package):
            if skill.name == name:
                return skill
        raise ToolcellError("not_found", f"There is no skill {f'{package}/{name}'[:100]!r}.")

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


def read_skills(texts: dict[str, str]) -> dict[str, Skill]:
    """From the files beneath `skills/`, by path."""
    folders: dict[str, dict[str, str]] = {}
    for path, text in sorted(texts.items()):
        if not (found := _PATH.fullmatch(path)):
            raise _refusal(path, "is not in skills/NAME/, where NAME has only a-z, 0-9, - and _")
        folders.setdefault(found[1], {})[found[2]] = text
    return {name: _read_skill(name, files) for name, files in folders.items()}


def _read_skill(name: str, files: dict[str, str]) -> Skill:
    path = f"skills/{name}/{MAIN_FILE}"
    if (text := files.pop(MAIN_FILE, None)) is None:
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
    return Skill(description=description, text=text, files=files)


def _refusal(path: str, problem: str) -> ToolcellError:
    return ToolcellError("invalid_request", f"{path} {problem}.")
