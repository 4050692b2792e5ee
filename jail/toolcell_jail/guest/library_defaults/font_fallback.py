"""matplotlib draws a character that its font lacks with any installed font that has it.

Left to itself, it tries only the fonts in `font.family`, so Chinese or Korean labels are boxes.
"""

import os
from typing import Any

_fallbacks: list[Any] = []  # font files, in the order in which a text first needed them
_covered: set[int] = set()


def patch(text_module: Any) -> None:
    from matplotlib.font_manager import FontManager

    set_text, find_fonts = text_module.Text.set_text, vars(FontManager).get("_find_fonts_by_props")
    if find_fonts is None:  # before matplotlib 3.6, a text has one font
        return

    def cover_and_set(text: Any, s: Any) -> None:
        set_text(text, s)
        if not text.get_text().isascii():
            _cover(set(map(ord, filter(str.isprintable, text.get_text()))) - _covered)

    def find_with_fallbacks(*arguments: Any, **named: Any) -> list[Any]:
        # In a worker, a font that an earlier tool brought may be gone.
        return [*find_fonts(*arguments, **named), *filter(os.path.exists, _fallbacks)]

    text_module.Text.set_text = cover_and_set
    setattr(FontManager, "_find_fonts_by_props", find_with_fallbacks)  # noqa: B010


def _cover(missing: set[int]) -> None:
    from matplotlib.font_manager import fontManager
    from matplotlib.ft2font import FT2Font

    for entry in sorted(fontManager.ttflist, key=_preference) if missing else ():
        if entry.name.startswith("Last Resort"):  # it has a box for every character
            continue
        try:
            found = set(filter(FT2Font(entry.fname).get_char_index, missing))
        except (OSError, RuntimeError):  # removed or damaged since it was listed
            continue
        if found and entry.fname not in _fallbacks:
            _fallbacks.append(entry.fname)
        _covered.update(found)
        if not (missing := missing - found):
            return


def _preference(entry: Any) -> tuple[Any, ...]:
    """Those in use and the default come first, then upright ones of ordinary weight."""
    plain = entry.style == "normal" and entry.weight in (400, "normal", "regular")
    return entry.fname not in _fallbacks, not plain, entry.name != "DejaVu Sans", entry.name
