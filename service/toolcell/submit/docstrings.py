"""Descriptions from a docstring in Google, NumPy or Sphinx style, however loosely it is written."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Final

import griffe

MAX_DOCSTRING: Final = 8000

# griffe sees a Google section only with a blank line above its heading and none below.
_HEADING: Final = re.compile(
    r"^((?:Args|Arguments|Params|Parameters|Returns|Yields|Raises):) *+\n++", re.M | re.I
)
_LOOSE_ITEM: Final = re.compile(
    r"^[ \t]*+(?:[-*] )?[`*]{0,2}(\w++)[`*]{0,2} ?(?:\([^()\n]*+\))? ?(?::|--?) ++(\S[^\n]*+)", re.M
)
_SIGNS: Final[dict[griffe.DocstringStyle, re.Pattern[str]]] = {
    "sphinx": re.compile(r"^ *+:(?:param|arg|return|raise)", re.M),
    "numpy": re.compile(r"^\w[\w ]*+\n-{3}", re.M),
    "google": _HEADING,
}


@dataclass(slots=True)
class Descriptions:
    tool: str
    parameters: dict[str, str] = field(default_factory=dict)
    result: str = ""


def read_docstring(text: str, names: Collection[str]) -> Descriptions:
    text = text[:MAX_DOCSTRING].strip()
    style = next((style for style, sign in _SIGNS.items() if sign.search(text)), None)
    try:
        found = _parse(text, style) if style else Descriptions(text)
    except Exception:  # whatever a docstring holds, it is no reason to refuse a tool
        found = Descriptions(text)
    for name, description in _LOOSE_ITEM.findall(text):
        found.parameters.setdefault(name, description)
    found.parameters = {n: _one_line(d) for n, d in found.parameters.items() if n in names}
    return found


def _parse(text: str, style: griffe.DocstringStyle) -> Descriptions:
    if style == "google":
        text = _HEADING.sub(r"\n\1\n", text)
    found, prose = Descriptions(""), []
    # With a first line of its own, a docstring that opens with a section keeps its indentation.
    docstring = griffe.Docstring("\n" + text)
    for section in docstring.parse(style, warnings=False):
        match section:
            case griffe.DocstringSectionText():
                prose.append(section.value)
            case griffe.DocstringSectionAdmonition():
                prose.append(f"{section.title}:\n{section.value.contents}")
            case griffe.DocstringSectionExamples():
                prose.append("Examples:\n" + "\n".join(part for _, part in section.value))
            case griffe.DocstringSectionParameters() | griffe.DocstringSectionOtherParameters():
                found.parameters |= {p.name: p.description for p in section.value if p.description}
            case griffe.DocstringSectionReturns() | griffe.DocstringSectionYields():
                found.result = _one_line(" ".join(item.description for item in section.value))
    found.tool = "\n\n".join(part.strip() for part in prose if part.strip())
    return found


def _one_line(text: str) -> str:
    return " ".join(text.split())
