"""matplotlib draws a character that its font lacks with any installed font that has it.

Left to itself, it tries only the fonts in `font.family`, so Chinese or Korean labels are boxes.
"""

import os
from typing import Any

from toolcell_jail.guest.results import pictures

_DUMMY = ord("¤")  # what a formula shows for a character that its fonts lack
_fallbacks: list[Any] = []  # font files, in the order in which a text first needed them
_covered: set[int] = set()
_said: set[str] = set()


def patch_text(text_module: Any) -> None:
    import logging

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

    logging.getLogger("matplotlib.font_manager").addFilter(_is_news)
    text_module.Text.set_text = cover_and_set
    setattr(FontManager, "_find_fonts_by_props", find_with_fallbacks)  # noqa: B010


def _is_news(record: Any) -> bool:
    """It would say that a font is missing once for each label that it draws."""
    if (message := record.getMessage()) in _said:
        return False
    if message.endswith("not found."):
        _said.add(message)
    return True


def patch_math(mathtext: Any) -> None:
    """A label with a formula in it, such as "面积 $m^2$", is drawn by other code."""
    from matplotlib.font_manager import get_font

    get_glyph = mathtext.UnicodeFonts._get_glyph

    def get_with_fallbacks(fonts: Any, name: str, kind: str, symbol: str, *more: Any) -> Any:
        glyph = get_glyph(fonts, name, kind, symbol, *more)
        if glyph[1] != _DUMMY or len(symbol) != 1 or ord(symbol) == _DUMMY:
            return glyph
        for font in map(get_font, filter(os.path.exists, _fallbacks)):
            if font.get_char_index(ord(symbol)):
                return font, ord(symbol), False
        pictures.note_missing(symbol)
        return glyph

    mathtext.UnicodeFonts._get_glyph = get_with_fallbacks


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
