"""Defaults of popular libraries that would trip an ordinary tool, and what replaces them."""

import functools

from toolcell_jail.guest import patching
from toolcell_jail.guest.library_defaults import (
    excel_engine,
    font_fallback,
    joblib_copies,
    media_types,
    tar_links,
)


@functools.cache
def install() -> None:
    patching.apply(
        {
            "pandas.io.excel._base": excel_engine.patch,
            "joblib.parallel": joblib_copies.patch,
            "matplotlib.text": font_fallback.patch_text,
            "matplotlib._mathtext": font_fallback.patch_math,
            "mimetypes": media_types.patch,
            "tarfile": tar_links.patch,
        }
    )
