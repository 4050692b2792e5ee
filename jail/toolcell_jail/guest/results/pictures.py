"""Figures and images that a tool shows or returns, as PNG files among those of its call."""

import io
import os
import sys
from functools import wraps
from typing import Any

from toolcell_jail.guest import patching
from toolcell_jail.guest.results.scalars import is_a

_SAVED = "_toolcell_saved"  # true if to a PNG or JPEG file, which a model is shown


class _Pictures:
    """A process has one of these, since it does one job at a time."""

    def __init__(self) -> None:
        self.folder = ""  # where a call's files go; a tool in the service's own process has none
        self.names: dict[bytes, str] = {}  # by content, so that showing and returning saves once
        self.last_shown: Any = None
        self.in_run = False
        self.missing: dict[str, None] = {}  # characters that a font lacked, in order

    def save(self, stem: str, content: bytes) -> str:
        number = 0
        while content not in self.names:
            number += 1
            name = f"{stem}_{number}.png"
            if not os.path.lexists(path := os.path.join(self.folder, name)):
                with open(path, "xb") as file:
                    file.write(content)
                self.names[content] = name
        return self.names[content]


_pictures = _Pictures()


def install(folder: str) -> None:
    """From now on, save pictures in this folder."""
    _pictures.folder = folder
    patching.apply(
        {
            "matplotlib.pyplot": _patch_pyplot,
            "matplotlib.figure": _patch_figure,
            "matplotlib._text_helpers": _patch_matplotlib_glyphs,
            "PIL.Image": _patch_image,
            "PIL.ImageDraw": _patch_pillow_glyphs,
        }
    )


def begin_run(folder: str) -> None:
    _pictures.folder, _pictures.in_run = folder, True


def save_open_figures() -> None:
    """As a notebook shows them after a cell, unless the code has saved them itself."""
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        for figure in map(pyplot.figure, pyplot.get_fignums()):
            if len(figure.get_children()) > 1 and not hasattr(figure, _SAVED):
                _save_figure(figure)


def end_job() -> list[str]:
    """Forget the job's pictures, and return the warnings about them."""
    if not (_pictures.names or _pictures.missing):
        return []
    missing = "".join(_pictures.missing)
    _pictures.names, _pictures.missing, _pictures.last_shown = {}, {}, None
    if not missing:
        return []
    return [
        f"The font has no glyph for {missing[:20]!r}, which show as boxes. "
        "Use a font that has them; send one in `files`, or upload it for a run."
    ]


def save(value: Any, drawn: dict[Any, str]) -> str | None:
    """The name of the value's PNG, if it is a picture. `drawn` spares drawing a figure twice."""
    if not _pictures.folder:
        return None
    if is_a(value, "PIL.Image", "Image"):
        return _save_image(value)
    if getattr(value, "__name__", None) == "matplotlib.pyplot":
        value = value.gcf()
    elif is_a(value, "seaborn.axisgrid", "_BaseGrid"):
        value = value.figure
    if not is_a(value, "matplotlib.artist", "Artist") or value.figure is None:
        return None
    figure = value.figure.figure  # the whole one, if that is a subfigure
    if _pictures.last_shown and len(figure.get_children()) == 1:  # `gcf()` after `show()` is blank
        figure = _pictures.last_shown
    if figure not in drawn:
        drawn[figure] = _save_figure(figure)
    return drawn[figure]


def is_drawing(value: Any) -> bool:
    """Whether this is only what a plotting call returns, such as `plt.hist` or `plt.xticks`."""
    for _ in range(2):
        if isinstance(value, list | tuple) and value:
            value = value[-1]
    # Only a figure and its axes hold other artists, and they stand for the picture.
    return is_a(value, "matplotlib.artist", "Artist") and not hasattr(value, "add_artist")


def _show(figure: Any) -> None:
    """A run that has just saved a figure would otherwise send its model the picture twice."""
    if _pictures.in_run and getattr(figure, _SAVED, False):
        setattr(figure, _SAVED, False)
    else:
        _save_figure(figure)


def _save_figure(figure: Any) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", bbox_inches="tight")
    return _pictures.save("figure", png.getvalue())


def _save_image(image: Any) -> str:
    png = io.BytesIO()
    if image.mode in ("CMYK", "YCbCr", "HSV", "LAB", "RGBX"):  # which PNG lacks
        image = image.convert("RGB")
    image.save(png, "PNG", save_all=getattr(image, "is_animated", False))
    return _pictures.save("image", png.getvalue())


def _patch_pyplot(pyplot: Any) -> None:
    savefig = pyplot.savefig

    def show(*ignored: Any, block: bool | None = None) -> None:
        for number in pyplot.get_fignums():
            _pictures.last_shown = pyplot.figure(number)
            _show(_pictures.last_shown)
        if block is not False:  # as closing its window does, so the next plot starts afresh
            pyplot.close("all")

    def savefig_even_if_shown(*arguments: Any, **options: Any) -> Any:
        is_gone = _pictures.last_shown and not pyplot.get_fignums()
        return (_pictures.last_shown.savefig if is_gone else savefig)(*arguments, **options)

    pyplot.show, pyplot.savefig = show, savefig_even_if_shown


def _patch_figure(module: Any) -> None:
    def show(figure: Any, warn: bool = True) -> None:
        _show(figure)

    def note_and_save(figure: Any, *arguments: Any, **options: Any) -> Any:
        target = arguments[0] if arguments else options.get("fname")
        is_shown = str(target).lower().endswith((".png", ".jpg", ".jpeg"))
        setattr(figure, _SAVED, is_shown or getattr(figure, _SAVED, False))
        return savefig(figure, *arguments, **options)

    savefig = module.Figure.savefig
    module.Figure.show, module.Figure.savefig = show, wraps(savefig)(note_and_save)


def _patch_image(module: Any) -> None:
    def show(image: Any, title: str | None = None) -> None:
        _save_image(image)

    module.Image.show = show


def _patch_matplotlib_glyphs(helpers: Any) -> None:
    # Its own warning reaches only the logs, and many tools silence all warnings.
    if warn := getattr(helpers, "warn_on_missing_glyph", None):

        def note_and_warn(codepoint: int, *more: Any) -> None:
            note_missing(chr(codepoint))
            if not _pictures.in_run:  # whose reader would get a line for each character
                warn(codepoint, *more)

        helpers.warn_on_missing_glyph = note_and_warn


def _patch_pillow_glyphs(module: Any) -> None:
    draw_text = module.ImageDraw.text

    def check_and_draw(
        draw: Any,
        xy: Any,
        text: Any,
        fill: Any = None,
        font: Any = None,
        *more: Any,
        **options: Any,
    ) -> Any:
        used = font or draw.getfont()
        if isinstance(text, str) and not text.isascii() and hasattr(used, "getmask2"):
            box = bytes(used.getmask("\uffff"))  # no font has this one
            for character in dict.fromkeys(text):
                if not character.isascii() and bytes(used.getmask(character)) == box:
                    note_missing(character)
        return draw_text(draw, xy, text, fill, font, *more, **options)

    module.ImageDraw.text = check_and_draw


def note_missing(character: str) -> None:
    if _pictures.folder and character.isprintable():
        _pictures.missing[character] = None
