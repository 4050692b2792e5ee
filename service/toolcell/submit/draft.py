"""One submission on its way to becoming a version. Each step of the pipeline fills in more."""

from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass
from typing import Any

from toolcell import jsontext
from toolcell.audit.writer import Entry
from toolcell.caller import Caller
from toolcell.enums import Authorship
from toolcell.errors import ToolcellError
from toolcell.runners.job import JobFile, Outcome
from toolcell.store.ids import new_id, now_ms
from toolcell.submit.draft_files import DraftFile
from toolcell.submit.manifest.model import Manifest
from toolcell.submit.request import Submission
from toolcell.tools.contract import Contract
from toolcell.tools.version import Build, Version


@dataclass(frozen=True, slots=True)
class PackageOptions:
    """What a package says about one of its tools."""

    name: str
    package: str | None = None
    people_only: bool = False
    settings: Collection[str] = ()


class Draft:
    """Implements the runners' `Hooks`: its code may read the submitted files, and do no more."""

    files: list[DraftFile]  # the tool's own first
    helpers_change_imports = False
    manifest: Manifest | None
    authored_by: Authorship
    timeout_ms: int
    build: Build
    contract: Contract

    def __init__(self, caller: Caller, submission: Submission, options: PackageOptions) -> None:
        self.caller, self.submission, self.options = caller, submission, options
        self.name, self.package = options.name, options.package
        self.entry = Entry("submit", caller.workspace, caller.actor, {}, self.name)
        self.outcome = Outcome()  # of its latest job, whose logs explain a refusal
        self.opened: set[str] = set()  # the ids of the files that its jobs have read
        self.jailed_because = ""  # set if it would otherwise be trusted

    @property
    def trusted(self) -> bool:
        return self.authored_by == "human"

    def require_jail(self, because: str) -> None:
        """Only jailed code can wait for approval of a write that it reaches, and then run again."""
        if self.trusted:
            self.authored_by = self.entry.detail["authored_by"] = "unknown"
            self.jailed_because = because

    @property
    def sources(self) -> dict[str, str]:
        return {file.path: file.content.decode() for file in self.files if file.is_code}

    @property
    def digest(self) -> str:
        covered = {
            "files": {file.path: file.digest for file in self.files},
            "contract": self.contract,
            "requirements": self.build.requirements,
        }
        return jsontext.digest(jsontext.canonical(covered))

    def as_version(self) -> Version:
        """For its tests to call. No tool has this version, and nothing of it is stored."""
        caller, version_id = self.caller, new_id("draft")
        return Version(
            id=version_id,
            number=0,
            digest=version_id,
            author=caller.actor,
            authored_by=self.authored_by,
            created_at=now_ms(),
            contract=self.contract,
            build=self.build,
            source=self.files[0].content,
            files=tuple(file.as_file(caller, version_id, None) for file in self.files),
            workspace=caller.workspace,
            name=self.name,
            owner=caller.actor,
            helpers_change_imports=self.helpers_change_imports,
        )

    async def read(self, file: JobFile) -> AsyncIterator[bytes]:
        self.opened.add(file.id)
        yield next(each.content for each in self.files if each.id == file.id)

    async def keep(self, path: str, chunks: AsyncIterator[bytes]) -> None:
        async for _ in chunks:
            pass

    def progress(self, message: str, percent: float | None) -> None:
        pass

    async def request(self, head: dict[str, Any], body: bytes) -> tuple[dict[str, Any], bytes]:
        message = "A compile or a test has no connections, and calls no tools."
        raise ToolcellError("definition_load_error", f"{message} Do that inside the function.")
