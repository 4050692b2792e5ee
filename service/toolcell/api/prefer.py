"""The `Prefer` header (RFC 7240), with which a caller says how long it waits for a call."""

import re
from typing import Final

from starlette.datastructures import Headers

from toolcell.policy import LONGEST_CALL_MS

_WAIT: Final = re.compile(r'(?:^|,)\s*wait\s*=\s*"?([0-9]+)"?\s*(?:[;,]|$)', re.IGNORECASE)
_ASYNC: Final = re.compile(r"(?:^|,)\s*respond-async\s*(?:[;,]|$)", re.IGNORECASE)


def preferred_wait(headers: Headers) -> float | None:
    """Seconds, or None for no limit. As the RFC demands, what is not understood is ignored."""
    if not (lines := headers.getlist("prefer")):
        return None
    wanted = ",".join(lines)
    if found := _WAIT.search(wanted):
        return min(float(found[1]), 2 * LONGEST_CALL_MS / 1000)
    return 0 if _ASYNC.search(wanted) else None
