"""Packages: what they hold, their settings, and whether they are served."""

from starlette.responses import Response

from toolcell.console.pages.reader import read_whole
from toolcell.console.request import PageRequest
from toolcell.console.routing import Pages
from toolcell.console.text import as_text

pages = Pages()


@pages.get("/settings/packages")
def packages_page(visit: PageRequest) -> Response:
    return visit.render("settings/packages.html", packages=visit.core.packages.all(visit.who))


@pages.get("/settings/packages/{subject}")
def package_page(visit: PageRequest) -> Response:
    package = visit.core.packages.show(visit.who, visit.subject)
    shown = {
        f"value-{each.name}": as_text(each.value)
        for each in package.settings
        if each.value is not None
    }
    visit.form = shown | visit.form
    return visit.render("settings/package.html", package=package)


@pages.post("/settings/packages/{subject}/configure", back=package_page)
def configure(visit: PageRequest) -> Response:
    packages, values = visit.core.packages, {}
    for setting in packages.show(visit.who, visit.subject).settings:
        typed = visit.form.get(f"value-{setting.name}", "")
        # A secret is never shown, so an empty field keeps it.
        if typed or not setting.secret or visit.field(f"unset-{setting.name}"):
            values[setting.name] = setting.parse(typed) if typed else None
    package = packages.configure(visit.who, visit.subject, values)
    return visit.redirect(f"/settings/packages/{package.name}", "The settings are saved.")


@pages.post("/settings/packages/{subject}/serve", back=package_page)
def serve(visit: PageRequest) -> Response:
    enabled = visit.answer("enable", "disable")
    name = visit.core.packages.set_enabled(visit.who, visit.subject, enabled=enabled).name
    notice = f"{name} is {'enabled' if enabled else 'disabled'}."
    return visit.redirect(f"/settings/packages/{name}", notice)


@pages.post("/settings/packages/{subject}/remove", back=package_page)
def remove(visit: PageRequest) -> Response:
    visit.core.packages.remove(visit.who, visit.subject)
    return visit.redirect("/settings/packages", f"{visit.subject} is removed.")


@pages.get("/settings/packages/{subject}/skill")
def skill_page(visit: PageRequest) -> Response:
    skill = visit.core.skills.read(visit.who, visit.subject, visit.query("of"))
    others = (f"\n\n━━━ {path} ━━━\n\n{text}" for path, text in skill.files.items())
    whole = {skill.name: (f"{skill.package}/{skill.name}", skill.text + "".join(others))}
    return read_whole(visit, whole, f"/settings/packages/{skill.package}")
