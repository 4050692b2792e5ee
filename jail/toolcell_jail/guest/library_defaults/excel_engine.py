"""pandas writes .xlsx with openpyxl, unless the tool's code names XlsxWriter.

pandas itself prefers XlsxWriter if it is installed. Here it may come unasked, as an optional
package, and `ExcelWriter` would then lose `mode="a"` and openpyxl's API.
"""

import sys
from typing import Any

from toolcell_jail.guest import loading


def patch(excel: Any) -> None:
    choose = excel.get_default_engine

    def get_default_engine(*arguments: Any, **named: Any) -> Any:
        from importlib.util import find_spec

        engine = choose(*arguments, **named)
        unasked = engine == "xlsxwriter" and not _caller_names(engine)
        return "openpyxl" if unasked and find_spec("openpyxl") else engine

    excel.get_default_engine = get_default_engine


def _caller_names(package: str) -> bool:
    import linecache
    import traceback

    return any(
        package in "".join(linecache.getlines(frame.f_code.co_filename)).lower()
        for frame, _ in traceback.walk_stack(sys._getframe())
        if loading.is_tool_module(frame.f_globals.get("__name__", ""))
    )
