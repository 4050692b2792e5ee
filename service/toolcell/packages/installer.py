"""Pushing a package: each tool is compiled and tested, then one transaction installs them all."""

import asyncio
from typing import Final

from sqlalchemy import select

from toolcell import admission, jsontext
from toolcell.audit.writer import RecordWriter, Transaction
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.packages import settings
from toolcell.packages.folder import PackagedTool, PackageSource, Push, read_folder
from toolcell.packages.lint import advise
from toolcell.packages.manifest import PackageManifest
from toolcell.packages.registry import change_package, lock, note_change, package_view
from toolcell.packages.schedules import replace_schedules
from toolcell.packages.skills import replace_binary_files
from toolcell.packages.views import PackageView
from toolcell.schema import cpu_limit
from toolcell.schema.validate import Validator
from toolcell.store.database import upsert
from toolcell.store.keys import Keys
from toolcell.store.tables import packages
from toolcell.submit.draft import Draft
from toolcell.submit.pipeline import SubmitPipeline
from toolcell.submit.register import register
from toolcell.tools.catalog import check_may_change
from toolcell.tools.storing import settle_package

_COMPILES_AT_ONCE: Final = 2


class Installer:
    def __init__(self, record: RecordWriter, keys: Keys, submitter: SubmitPipeline) -> None:
        self._record = record
        self._keys = keys
        self._submitter = submitter

    async def push(self, caller: Caller, push: Push) -> PackageView:
        """Install a package, or replace the one of its name. A refusal changes nothing."""
        caller.require("submit tools")
        admission.count_against_rate()
        self._record.quotas.admit(caller)
        if caller.session:
            raise ToolcellError("forbidden", "A package outlives a session, so none may push one.")
        folder = await admission.in_thread(read_folder, push)
        await asyncio.to_thread(self._check_owner, caller, folder.manifest.name)
        turns, drafts = asyncio.Semaphore(_COMPILES_AT_ONCE), dict[str, Draft]()

        async def compile_one(tool: PackagedTool) -> None:
            try:
                async with turns:
                    draft = await self._submitter.prepare(
                        caller, tool.submission, tool.package_options
                    )
                drafts[draft.name] = draft
                await cpu_limit.inline_or_thread(
                    _check_fits_package, caller, folder.manifest, tool, draft
                )
            except ToolcellError as error:
                raise _blaming(tool, error) from error

        def commit() -> PackageView:
            with self._record.transaction() as transaction:
                return self._install(transaction, caller, folder, drafts)

        try:
            for failure in await asyncio.gather(
                *map(compile_one, folder.tools), return_exceptions=True
            ):
                if failure:
                    raise failure
            return await asyncio.to_thread(commit)
        except ToolcellError as error:
            for draft in drafts.values():
                cause = f"The package {draft.package} was refused: {error.message}"
                await self._submitter.refuse(draft, ToolcellError("cancelled", cause))
            raise

    def _check_owner(self, caller: Caller, name: str) -> None:
        """Only to spare the compiles; the transaction decides."""
        query = select(packages.c.owner).filter_by(workspace=caller.workspace, name=name)
        with self._record.database.read() as connection:
            check_may_change(caller, name, connection.scalar(query) or caller.actor)

    def _install(
        self,
        transaction: Transaction,
        caller: Caller,
        folder: PackageSource,
        drafts: dict[str, Draft],
    ) -> PackageView:
        connection, manifest, name = transaction.connection, folder.manifest, folder.manifest.name
        new = {"workspace": caller.workspace, "name": name, "owner": caller.actor, "enabled": True}
        upsert(connection, packages, new | {"manifest": {}, "skills": {}, "updated_at": 0})
        row = lock(transaction, caller, name)
        check_may_change(caller, name, row.owner)

        versions = [register(transaction, caller, drafts[each])[0] for each in sorted(drafts)]
        retired = settle_package(connection, caller, name, keep=drafts.keys())
        replace_schedules(connection, caller.workspace, folder)
        replace_binary_files(connection, caller.workspace, name, folder.binary_files)
        still_declared = {
            key: held
            for key, held in settings.unseal(self._keys, row.sealed_settings).items()
            if key in manifest.settings and held.fits(manifest.settings[key])
        }
        change_package(
            connection,
            row,
            owner=caller.actor,
            manifest={"declared": manifest.model_dump(), "warnings": [*advise(manifest, versions)]},
            skills=folder.skills,
            sealed_settings=settings.seal(connection, self._keys, still_declared),
        )
        note_change(
            transaction,
            caller,
            name,
            "push",
            tools={version.name: version.digest for version in versions},
            retired=retired,
            skills=sorted(folder.skills),
            digest=folder.digest,
        )
        size = sum(map(len, [jsontext.dumps(folder.skills), *folder.binary_files.values()]))
        transaction.entries[-1].kept_beside = size
        transaction.quotas.check_disk(size)
        return package_view(connection, self._keys, caller, lock(transaction, caller, name))


def _check_fits_package(
    caller: Caller, manifest: PackageManifest, tool: PackagedTool, draft: Draft
) -> None:
    contract, schedule = draft.contract, tool.options.schedule
    secrets = [name for name in contract.setting_names if manifest.settings[name].secret]
    if secrets and contract.connections:
        raise ToolcellError(
            "invalid_request",
            f"It takes the secret {secrets[0]} and names a connection, whose requests are "
            "recorded. Make the secret that connection's credential.",
        )
    if secrets and contract.uses:
        raise ToolcellError(
            "invalid_request",
            f"It takes the secret {secrets[0]} and calls other tools, whose arguments are "
            "recorded. Give the secret to the tool that needs it.",
        )
    if schedule is None:
        return
    if contract.people_only and caller.role == "agent":
        message = "A schedule runs as the package's owner, and an agent cannot call this tool."
        raise ToolcellError("forbidden", message)
    # Its static slots may be left for an admin to bind.
    needed = [
        name for name in contract.input_schema["required"] if name not in contract.static_params
    ]
    try:
        Validator(contract.input_schema | {"required": needed}, {}).arguments(schedule.arguments)
    except ToolcellError as error:
        message = f"Its schedule's arguments do not fit. {error.message}"
        raise ToolcellError("invalid_request", message) from error


def _blaming(tool: PackagedTool, error: ToolcellError) -> ToolcellError:
    """A tool compiles as FUNCTION.py, whatever its file is called in the package."""
    compiled_as = f"{tool.submission.name}.py"
    cause = error.message.replace(compiled_as, tool.path)
    details = error.details | {"tool": tool.package_options.name}
    if details.get("file") == compiled_as:
        details["file"] = tool.path
    message = f"Nothing was installed, because of {tool.package_options.name}. {cause}"
    return ToolcellError(error.code, message, details, status=error.status)
