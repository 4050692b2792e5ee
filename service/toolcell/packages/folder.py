"""From the files of a package's folder to a submission for each tool, and its skills."""

import re
from dataclasses import dataclass
from typing import Any, Final

from pydantic import Field

from toolcell import jsontext
from toolcell.enums import Authorship
from toolcell.errors import ToolcellError
from toolcell.models import Request
from toolcell.packages.manifest import (
    FILE_NAME,
    PackageManifest,
    ToolOptions,
    read_package_manifest,
)
from toolcell.packages.skills import MAIN_FILE, Skill, read_skills
from toolcell.policy import KB, MB
from toolcell.submit.draft import PackageOptions
from toolcell.submit.request import Submission, SubmittedFile
from toolcell.submit.secret_scan import refuse_credentials
from toolcell.submit.source import check_path, public_functions

MAX_TOOLS: Final = 50
MAX_TEXT_KB: Final = 1024
MAX_SHARED_MB: Final = 128
_LONGEST_NAME: Final = 64
_TOOL_FILE: Final = re.compile(r"tools/[^_/][^/]*\.py")
_TOOL_MANIFEST: Final = re.compile(r"tools/([^/]+)\.tool\.json")


class Push(Request):
    files: list[SubmittedFile] = Field(max_length=1000)
    """The folder: `package.toml`, and all beneath `tools/`, `data/` and `skills/`."""
    authored_by: Authorship | None = None
    """May lower the trust that the token gives, never raise it."""


@dataclass(frozen=True, slots=True)
class PackagedTool:
    path: str
    submission: Submission
    package_options: PackageOptions
    options: ToolOptions


@dataclass(frozen=True, slots=True)
class PackageSource:
    manifest: PackageManifest
    tools: list[PackagedTool]
    skills: dict[str, Skill]
    binary_files: dict[str, bytes]  # of its skills, by path

    @property
    def digest(self) -> str:
        """Of what the digests of its tools do not cover."""
        return jsontext.digest(jsontext.canonical([self.manifest.model_dump(), self.skills]))


def read_folder(push: Push) -> PackageSource:
    files = _by_path(push.files)
    if FILE_NAME not in files:
        raise _refusal(f'A package needs a {FILE_NAME}, with at least `name = "..."`.')
    manifest = read_package_manifest(_text(files[FILE_NAME]))
    sources = {path: _text(file) for path, file in files.items() if _TOOL_FILE.fullmatch(path)}
    homes = _functions(sources)
    manifests = {
        found[1]: _json(file)
        for path, file in files.items()
        if (found := _TOOL_MANIFEST.fullmatch(path))
    }
    if strays := sorted({*manifest.tools, *manifests} - homes.keys()):
        raise _refusal(
            f"The package describes the tool {strays[0][:100]!r}, but no file in tools/ defines a "
            f"function of that name. They define: {', '.join(homes) or 'none'}."
        )
    beside = [
        file.model_copy(update={"path": path.removeprefix("tools/")})
        for path, file in files.items()
        if path.startswith(("tools/", "data/"))
        and not (path in sources or _TOOL_MANIFEST.fullmatch(path))
    ]
    if len(homes) * sum(len(file.decoded()) for file in beside) > MAX_SHARED_MB * MB:
        message = (
            f"Each of the {len(homes)} tools gets all helpers and data, which comes to more than "
            f"the limit of {MAX_SHARED_MB} MB. Upload large data as a file."
        )
        raise ToolcellError("invalid_request", message, status=413)

    # The manifests set a tool's contract and its schedule's arguments, so their taint is its own.
    fluid = {path for path, file in files.items() if file.flow == "fluid"}

    def packaged(function: str, path: str) -> PackagedTool:
        options, name = manifest.tools.get(function, ToolOptions()), f"{manifest.name}_{function}"
        if len(name) > _LONGEST_NAME:
            raise _refusal(f"The name {name[:100]} is longer than {_LONGEST_NAME} characters.")
        fields = {key: value for key, value in options if key in Submission.model_fields}
        fields["title"] = options.title or function.replace("_", " ").capitalize()
        made_of = {path, FILE_NAME, f"tools/{function}.tool.json"}
        fields |= {
            "name": function,
            "source": sources[path],
            "flow": "fluid" if fluid & made_of else "static",
            "files": beside,
            "manifest": manifests.get(function),
            "authored_by": push.authored_by,
        }
        submission = Submission.parse(fields, f"{path}: {function}")
        package_options = PackageOptions(
            name, manifest.name, options.people_only, manifest.settings
        )
        return PackagedTool(path, submission, package_options, options)

    in_skills = {p: _skill_file(file) for p, file in files.items() if p.startswith("skills/")}
    skills = read_skills(in_skills)
    binaries = {path: each for path, each in in_skills.items() if isinstance(each, bytes)}
    if not homes and not skills:
        raise _refusal("The package has no function in tools/*.py and no skills/NAME/SKILL.md.")
    return PackageSource(
        manifest, [packaged(*each) for each in sorted(homes.items())], skills, binaries
    )


def _by_path(files: list[SubmittedFile]) -> dict[str, SubmittedFile]:
    found = {}
    for file in files:
        path = check_path(file.path)
        if path in found:
            raise _refusal(f"The path {path!r} is used twice.")
        if path != FILE_NAME and not path.startswith(("tools/", "data/", "skills/")):
            raise _refusal(f"{path!r} is not {FILE_NAME}, nor in tools/, data/ or skills/.")
        found[path] = file
    return found


def _functions(sources: dict[str, str]) -> dict[str, str]:
    """The file of each public top-level function."""
    homes: dict[str, str] = {}
    for path, source in sources.items():
        if not (names := public_functions(source)):
            raise _refusal(f"{path} has no public function. A helper's file name starts with `_`.")
        for name in names:
            if homes.setdefault(name, path) != path:
                raise _refusal(f"Both {homes[name]} and {path} define {name[:100]}.")
    if len(homes) > MAX_TOOLS:
        raise _refusal(f"A package has at most {MAX_TOOLS} tools, and this has {len(homes)}.")
    return homes


def _text(file: SubmittedFile) -> str:
    content = file.decoded()
    if len(content) > MAX_TEXT_KB * KB:
        message = f"{file.path} is larger than the limit of {MAX_TEXT_KB} KB."
        raise ToolcellError("invalid_request", message, status=413)
    refuse_credentials(content, file.path)
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise _refusal(f"{file.path} is not UTF-8 text (at byte {error.start}).") from error


def _skill_file(file: SubmittedFile) -> str | bytes:
    """Text where a model could read it, and otherwise its exact bytes."""
    content = file.decoded()
    if file.path.endswith(f"/{MAIN_FILE}") or _is_text(content):
        return _text(file)
    refuse_credentials(content, file.path)
    return content


def _is_text(content: bytes) -> bool:
    try:
        content.decode()
    except UnicodeDecodeError:
        return False
    # A PDF can be all ASCII, yet breaks if its line ends change.
    is_binary = b"\0" in content or content.startswith(b"%PDF-")
    return not is_binary and len(content) <= MAX_TEXT_KB * KB


def _json(file: SubmittedFile) -> Any:
    try:
        document = jsontext.loads(_text(file).encode())
    except ValueError as error:
        raise _refusal(f"{file.path} is not usable JSON: {error}.") from error
    if not isinstance(document, dict):
        raise _refusal(f"{file.path} must hold a JSON object.")
    return document


def _refusal(message: str) -> ToolcellError:
    return ToolcellError("invalid_request", message)
