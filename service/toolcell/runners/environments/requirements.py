"""Requirements as text: which are accepted, and which package a module comes from."""

import importlib.metadata
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Final

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from toolcell.errors import ToolcellError
from toolcell.policy import read_toml, shipped

# Every environment has the pydantic that the service was installed with: the guest needs it.
GUEST_REQUIREMENT: Final = f"pydantic=={importlib.metadata.version('pydantic')}"
GUEST_MODULES: Final = frozenset(
    {"annotated_types", "pydantic", "pydantic_core", "typing_extensions", "typing_inspection"}
)

_MODULES: Final = read_toml(shipped("policies/modules.toml"))
PACKAGE_OF_MODULE: Final[Mapping[str, str]] = _MODULES["packages"]
UNLISTED_OPTIONAL: Final[Mapping[str, list[str]]] = _MODULES["optional"]
DEVELOPER_EXTRAS: Final = re.compile("|".join(_MODULES["developer_extras"]))

# Narrower than PEP 508, so that uv cannot read a line as an option, a path or a variable.
_PLAIN: Final = re.compile(r"""(?!.*--)[\w .,;<>=!~*+\[\]()'"-]{1,200}""", re.ASCII)
_ARCHIVE_NAME: Final = re.compile(r"\.(whl|zip|tgz|tar(\.\w+)?)$", re.IGNORECASE)
_AGENT_FRAMEWORKS = {
    *("agents", "agno", "claude_agent_sdk", "crewai", "fastmcp", "haystack", "langchain"),
    *("langchain_core", "llama_index", "mcp", "semantic_kernel", "smolagents", "strands"),
}


def parse_requirement(text: str) -> Requirement:
    """A requirement by name, with that name normalized. URLs, paths and options are refused."""
    try:
        requirement = Requirement(text) if _PLAIN.fullmatch(text) else None
    except InvalidRequirement:
        requirement = None
    if requirement is None or _ARCHIVE_NAME.search(requirement.name):
        raise ToolcellError(
            "definition_load_error",
            f"The dependency {text[:200]!r} is refused. Give a package's name and, if you like, "
            'its versions, as in "pandas>=2". URLs, paths and index options are not accepted.',
        )
    requirement.name = canonicalize_name(requirement.name)
    return requirement


def names_of(requirements: Iterable[str]) -> set[str]:
    return {parse_requirement(text).name for text in requirements}


def package_of(module: str) -> str:
    """A guess, so check it against the allowed packages before installing it."""
    return PACKAGE_OF_MODULE.get(module) or canonicalize_name(module)


def missing_module_advice(module: str) -> str:
    """What to add to a ModuleNotFoundError. It never guesses: anyone may register a name."""
    top = module.partition(".")[0]
    if package := _known_package(module):
        lead = f"It is in the package {package}. Declare that"
    else:
        lead = "Send it in `files`, or upload it for a run. If it is a package, declare it"
    if top in _AGENT_FRAMEWORKS:
        lead = f"If it only provides `@tool`, remove both: a plain function is a tool. {lead}"
    return (
        f". {lead} at the top of the source, in PEP 723 inline metadata:\n"
        f'# /// script\n# dependencies = ["{package or "PACKAGE"}"]\n# ///'
    )


def approval_advice(module: str, allowed: Collection[str]) -> str:
    """What to add to that for jailed code, unless the module's package is allowed."""
    if not allowed or (_known_package(module) or package_of(module.partition(".")[0])) in allowed:
        return ""
    listed = ", ".join(sorted(allowed)[:100])
    return f"\nAn agent's package needs an admin to allow it, unless it is one of: {listed}."


def _known_package(module: str) -> str | None:
    return PACKAGE_OF_MODULE.get(module) or PACKAGE_OF_MODULE.get(module.partition(".")[0])
