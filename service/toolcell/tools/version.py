"""One version of a tool, loaded with all that a call needs to know about it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any, Literal

import msgspec
from sqlalchemy import ColumnElement, Connection, Row, Select, and_, select

from toolcell import jsontext
from toolcell.caller import Caller
from toolcell.enums import Authorship, RunnerName
from toolcell.errors import RUN as RUN
from toolcell.provenance import labels
from toolcell.provenance.files import File, current_files, kept_blob
from toolcell.provenance.labels import Labels
from toolcell.runners.jail.imports import changes_imports
from toolcell.runners.job import JobFile, Program
from toolcell.schema.examples import sample_arguments
from toolcell.schema.signature import signature
from toolcell.schema.validate import Validator
from toolcell.store import blobs
from toolcell.store.database import matching
from toolcell.store.tables import reviews, slots, tools, versions
from toolcell.tools.contract import Contract
from toolcell.tools.targets import SHOWN_MEMBERS, with_members

IS_CURRENT = tools.c.version_id == versions.c.id
# A flag passes to the current version too, or an agent could shed it with an edit or a rollback.
IS_FLAGGED = reviews.c.flagged.is_(True) | (IS_CURRENT & tools.c.flagged)
_SLOT_SETTINGS = select(*slots.c["parameter", "rule"]).where(
    matching(*slots.c["workspace", "tool"])
)


class Tested(msgspec.Struct, frozen=True):
    """One of a manifest's tests, which passed."""

    name: str
    kind: Literal["valid", "invalid"]
    ran: bool  # false where its input was only checked against the schema
    note: str


class Build(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the compile found out."""

    function: str
    imports: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    plan: Any = None
    tests: tuple[Tested, ...] = ()
    server: str = ""  # the mounted MCP server that runs it; then nothing was compiled


@dataclass(frozen=True)
class Version:
    id: str
    number: int
    digest: str
    author: str
    authored_by: Authorship
    created_at: int
    contract: Contract
    build: Build
    source: bytes
    files: tuple[File, ...]  # the tool's own file first
    workspace: str
    name: str
    owner: str
    helpers_change_imports: bool = False
    endorsed_by: str | None = None
    quarantine_reason: str | None = None
    # Of the tool that it belongs to. A draft belongs to none.
    tool_id: str = ""
    session: str = ""
    package: str | None = None
    current: bool = False
    retired: bool = False
    flagged: bool = False
    pinned: bool = False
    bound: Mapping[str, Any] = field(default_factory=dict)  # by an admin
    allowed: Mapping[str, list[Any]] = field(default_factory=dict)
    asks: frozenset[str] = frozenset()  # slots whose other values go to an approver

    @cached_property
    def trusted(self) -> bool:
        return self.authored_by == "human"

    @cached_property
    def runner(self) -> RunnerName:
        return runner_of(self.authored_by, self.build.server)

    @property
    def labels(self) -> Labels:
        """Its source's labels, which include those of every file that its compile read."""
        return self.files[0].labels

    @property
    def footprint(self) -> int:
        """Roughly the memory that it holds."""
        held = [self.contract, self.build, self.allowed, self.bound]
        return len(self.source) + 10 * len(jsontext.dumps(held))

    @cached_property
    def code_labels(self) -> Labels:
        """The labels of a value that its code made up, such as a default."""
        return self.labels if self.trusted else self.result_labels

    @cached_property
    def result_labels(self) -> Labels:
        """The labels that every result has, whatever its arguments."""
        code = labels.of_code(
            trusted=self.trusted,
            endorsed=self.endorsed_by is not None,
            static_result=self.contract.static_result,
        )
        return labels.join(code, self.labels)

    @cached_property
    def validator(self) -> Validator:
        return Validator(self.contract.input_schema, self.contract.output_schema)

    @cached_property
    def settings_validator(self) -> Validator:
        return Validator(self.contract.settings or {}, {})

    @cached_property
    def program(self) -> Program:
        beside = tuple(JobFile(f.id, f.path, f.size, f.digest) for f in self.files[1:])
        build = self.build
        key = self.id if self.trusted else self.digest  # a worker keeps state under its key
        if self.name == RUN and self.helpers_change_imports:  # its digest leaves out its folder
            key += "+"
        return Program(
            build.function,
            key,
            self.source,
            beside,
            build.imports,
            build.requirements,
            build.plan,
            partial(sample_arguments, self.contract.input_schema),
            self.helpers_change_imports,
        )

    def bindings(self, caller: Caller) -> dict[str, tuple[Any, str]]:
        """The parameters that are filled for this caller: the value, and who bound it."""
        if not (self.bound or caller.bind):
            return {}
        found = {name: (value, "admin") for name, value in self.bound.items()}
        for slot, value in caller.bind.items():
            tool, _, parameter = slot.partition(".")
            if tool == self.name and parameter in self.contract.parameters:
                found[parameter] = (value, "session")
        return found

    def allow_lists(self, caller: Caller) -> Mapping[str, list[Any]]:
        """By parameter, the members of an admin's list and of the caller's session's."""
        if not caller.allow:
            return self.allowed
        found = dict(self.allowed)
        for name in self.contract.parameters:
            if (own := caller.allow.get(f"{self.name}.{name}")) is not None:
                found[name] = [*found.get(name, ()), *own]
        return found

    def input_schema_for(self, caller: Caller) -> dict[str, Any]:
        """The schema to show a model: bound slots are gone, and short allow-lists are spelt out."""
        schema, hidden = self.contract.input_schema, self.bindings(caller)
        lists = self.allow_lists(caller)
        if not hidden and not lists:
            return schema
        shown = {name: each for name, each in schema["properties"].items() if name not in hidden}
        for name, members in lists.items():
            if name in shown and 0 < len(members) <= SHOWN_MEMBERS and caller.role == "agent":
                takes_more = bool(caller.trusted_text or caller.ask or name in self.asks)
                shown[name] = with_members(shown[name], members, takes_more=takes_more)
        required = [name for name in schema.get("required", ()) if name not in hidden]
        return schema | {"properties": shown, "required": required}

    def signature_for(self, caller: Caller) -> str:
        gives = None if self.answers_in_text else self.contract.output_schema
        return signature(self.name, self.input_schema_for(caller), gives, self.contract.path_params)

    @property
    def answers_in_text(self) -> bool:
        """As a mounted tool with no output schema nearly always does."""
        return self.runner == "mounted" and not self.contract.output_schema


def runner_of(authored_by: Authorship, server: str) -> RunnerName:
    """A mounted tool counts as a person's, since an admin accepted it and stated its mode."""
    return "mounted" if server else "trusted" if authored_by == "human" else "jail"


@cache
def select_versions() -> Select[Any]:
    """Versions, each joined with its tool and with what was decided about its code."""
    reviewed = and_(
        reviews.c.workspace == versions.c.workspace, reviews.c.digest == versions.c.digest
    )
    return (
        select(
            *(column for column in versions.c if column.name != "people_only"),
            *tools.c["name", "owner", "session", "package", "retired", "pinned"],
            IS_FLAGGED.label("flagged"),
            IS_CURRENT.label("current"),
            *reviews.c["endorsed_by", "quarantine_reason"],
        )
        .join_from(versions, tools, tools.c.id == versions.c.tool_id)
        .outerjoin(reviews, reviewed)
    )


def live_tools(
    connection: Connection, workspace: str, session: str = "", **among: Collection[str]
) -> dict[str, Row[Any]]:
    """The current versions of a workspace's shared tools, or of a session's, by name.

    `among` narrows them by the tool's columns, as in `name=["add"]` or `package=["shop"]`.
    """
    query = select_versions().where(
        tools.c.workspace == workspace,
        tools.c.session == session,
        IS_CURRENT,
        ~tools.c.retired,
        *(tools.c[column].in_(values) for column, values in among.items()),
    )
    return {row.name: row for row in connection.execute(query.order_by(tools.c.name))}


def version_column(version_id: ColumnElement[str] | str, name: str) -> ColumnElement[Any]:
    """One column of a version, for another package's query."""
    return select(versions.c[name]).where(versions.c.id == version_id).label(name)


def version_ids_of(tool_id: str) -> Select[Any]:
    return select(versions.c.id).filter_by(tool_id=tool_id)


def version_rows(connection: Connection, ids: Collection[str]) -> dict[str, Row[Any]]:
    """The name, number and digest of each of these versions."""
    query = select_versions().with_only_columns(tools.c.name, *versions.c["id", "number", "digest"])
    return {row.id: row for row in connection.execute(query.where(versions.c.id.in_(ids)))}


def slot_settings(connection: Connection, workspace: str, tool: str) -> dict[str, dict[str, Any]]:
    """The slot settings under a tool's name, by parameter."""
    rows = connection.execute(_SLOT_SETTINGS, {"workspace": workspace, "tool": tool})
    return {row.parameter: row.rule for row in rows}


def select_version(*where: ColumnElement[bool]) -> Select[Any]:
    # A session's own tool comes first, so that a later one of that name cannot shadow it.
    return select_versions().where(*where).order_by(tools.c.session.desc()).limit(1)


def load_version(connection: Connection, query: Select[Any], **parameters: str) -> Version | None:
    """`query` is from `select_version`."""
    row = connection.execute(query, parameters).first()
    if row is None:
        return None
    files = current_files(connection, "version_id", [row.id])
    own_files = tuple(sorted(files, key=lambda file: (file.kind != "tool", file.path)))
    helpers = (kept_blob(file) for file in own_files if file.kind == "helper")
    contract = msgspec.convert(row.contract, Contract)
    settings = slot_settings(connection, row.workspace, row.name)
    settings = {name: each for name, each in settings.items() if name in contract.parameters}
    if settings and row.session:
        namesake = select(tools.c.id).filter_by(workspace=row.workspace, session="", name=row.name)
        if connection.scalar(namesake):  # they are meant for that one
            settings = {}
    columns = row._asdict()
    columns.update(contract=contract, build=msgspec.convert(row.build, Build))
    return Version(
        **columns,
        source=blobs.get(connection, kept_blob(own_files[0])),
        files=own_files,
        helpers_change_imports=any(changes_imports(blobs.get(connection, b)) for b in helpers),
        bound={name: each["value"] for name, each in settings.items() if "value" in each},
        allowed={name: each["allow"] for name, each in settings.items() if "allow" in each},
        asks=frozenset(name for name, each in settings.items() if each.get("ask")),
    )
