"""Packages, their skills, and the manifests of tools."""

import asyncio
from typing import Any

from fastapi import Response

from toolcell.api.routing import CallerDep, Done, ServiceDep, guarded_router
from toolcell.api.values import BYTES
from toolcell.models import Page, Request
from toolcell.packages.folder import Push
from toolcell.packages.skills import SkillSummary, SkillView
from toolcell.packages.views import PackageView
from toolcell.provenance.files import as_download
from toolcell.submit.manifest.export import export_manifest

router = guarded_router("packages")


class Configure(Request):
    values: dict[str, str | int | float | bool | None]
    """Only these settings change. Null unsets one."""


@router.get("/tools/{tool}/manifest", tags=["tools"])
async def show_manifest(service: ServiceDep, caller: CallerDep, tool: str) -> dict[str, Any]:
    """The bare manifest, to save as `NAME.tool.json` or to submit again."""
    return await asyncio.to_thread(export_manifest, await service.catalog.current(caller, tool))


@router.post("/packages")
async def push_package(service: ServiceDep, caller: CallerDep, push: Push) -> PackageView:
    """Install a package or replace it, whole or not at all."""
    return await service.installer.push(caller, push)


@router.get("/packages")
def list_packages(service: ServiceDep, caller: CallerDep) -> Page[PackageView]:
    return Page(items=service.packages.all(caller))


@router.get("/packages/{package}")
def show_package(service: ServiceDep, caller: CallerDep, package: str) -> PackageView:
    return service.packages.show(caller, package)


@router.delete("/packages/{package}")
def remove_package(service: ServiceDep, caller: CallerDep, package: str) -> Done:
    service.packages.remove(caller, package)
    return Done()


@router.post("/admin/packages/{package}/enable")
def enable_package(service: ServiceDep, caller: CallerDep, package: str) -> PackageView:
    return service.packages.set_enabled(caller, package, enabled=True)


@router.post("/admin/packages/{package}/disable")
def disable_package(service: ServiceDep, caller: CallerDep, package: str) -> PackageView:
    """Stop serving its tools and skills, and running its schedules."""
    return service.packages.set_enabled(caller, package, enabled=False)


@router.patch("/admin/packages/{package}/settings")
def configure_package(
    service: ServiceDep, caller: CallerDep, package: str, change: Configure
) -> PackageView:
    return service.packages.configure(caller, package, change.values)


@router.get("/skills")
def list_skills(service: ServiceDep, caller: CallerDep) -> Page[SkillSummary]:
    return Page(items=service.skills.all(caller))


@router.get("/skills/{package}/{skill}")
def read_skill(service: ServiceDep, caller: CallerDep, package: str, skill: str) -> SkillView:
    return service.skills.read(caller, package, skill)


@router.get(
    "/skills/{package}/{skill}/{path:path}", response_class=Response, responses={200: BYTES}
)
def download_skill_file(
    service: ServiceDep, caller: CallerDep, package: str, skill: str, path: str
) -> Response:
    """One file of a skill's folder, text or binary."""
    content = service.skills.contents(caller, package, skill, path)
    return Response(content, 200, as_download(path), "application/octet-stream")
