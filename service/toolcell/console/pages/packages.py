"""Packages: what they hold, their settings, and whether they are served."""

from starlette.responses import Response

from toolcell.console.pages.reader import read_whole
from toolcell.console.request import PageRequest
from toolcell.console.routing import PageRouter
from toolcell.console.text import as_text

pages = PageRouter()


@pages.get("/settings/packages")
def packages_page(request: PageRequest) -> Response:
    return request.render(
        "settings/packages.html", packages=request.service.packages.all(request.caller)
    )


@pages.get("/settings/packages/{subject}")
def package_page(request: PageRequest) -> Response:
    package = request.service.packages.show(request.caller, request.subject)
    shown = {
        f"value-{each.name}": as_text(each.value)
        for each in package.settings
        if each.value is not None
    }
    request.form = shown | request.form
    return request.render("settings/package.html", package=package)


@pages.post("/settings/packages/{subject}/configure", back=package_page)
def configure(request: PageRequest) -> Response:
    packages, values = request.service.packages, {}
    for setting in packages.show(request.caller, request.subject).settings:
        typed = request.form.get(f"value-{setting.name}", "")
        if typed != setting.value:
            typed = typed.rstrip("\n")  # from pressing Enter
        # A secret is never shown, so an empty field keeps it.
        if typed or not setting.secret or request.field(f"unset-{setting.name}"):
            values[setting.name] = setting.parse(typed) if typed else None
    package = packages.configure(request.caller, request.subject, values)
    return request.redirect(f"/settings/packages/{package.name}", "The settings are saved.")


@pages.post("/settings/packages/{subject}/serve", back=package_page)
def serve(request: PageRequest) -> Response:
    name, enabled = request.subject, request.answer("enable", "disable")
    request.service.packages.set_enabled(request.caller, name, enabled=enabled)
    notice = f"{name} is {'enabled' if enabled else 'disabled'}."
    return request.redirect(f"/settings/packages/{name}", notice)


@pages.post("/settings/packages/{subject}/remove", back=package_page)
def remove(request: PageRequest) -> Response:
    request.service.packages.remove(request.caller, request.subject)
    return request.redirect("/settings/packages", f"{request.subject} is removed.")


@pages.get("/settings/packages/{subject}/skill")
def skill_page(request: PageRequest) -> Response:
    skill = request.service.skills.read(request.caller, request.subject, request.query("of"))
    binaries = {path: f"({it.size} bytes, {it.digest})" for path, it in skill.binary_files.items()}
    others = (f"\n\n━━━ {path} ━━━\n\n{text}" for path, text in (skill.files | binaries).items())
    whole = {skill.name: (f"{skill.package}/{skill.name}", skill.text + "".join(others))}
    return read_whole(request, whole, f"/settings/packages/{skill.package}")
