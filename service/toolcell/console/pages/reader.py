"""The whole of a value that is too long for its page: in parts, or as a download."""

from typing import Any, Final

from starlette.responses import Response

from toolcell.console.highlight import window
from toolcell.console.request import PageRequest
from toolcell.console.text import as_text
from toolcell.errors import ToolcellError

_PART: Final = 50_000


def read_whole(request: PageRequest, values: dict[str, tuple[str, Any]], back: str) -> Response:
    """`values` holds a title and a value for each thing that the query's `of` may name."""
    if request.query("of") not in values:
        raise ToolcellError("not_found", "There is no such value here, or retention dropped it.")
    title, value = values[request.query("of")]
    whole = as_text(value)
    if request.query("download"):
        saved = {"Content-Disposition": 'attachment; filename="value.txt"'}
        return Response(whole.encode(errors="backslashreplace"), 200, saved, "text/plain")
    shown, part, parts = window(len(whole), _PART, request.number("part"))
    text = whole[shown.start : shown.stop]
    return request.render(
        "reader.html", title=title, text=text, length=len(whole), part=part, parts=parts, back=back
    )
