"""What the other operations build on: any route, and any listing."""

from collections.abc import Mapping
from typing import Any, Final

from ._requester import Requester

LONG_POLL_SECONDS: Final = 30
_PAGE: Final = 1000


class Requests:
    def __init__(self, requester: Requester) -> None:
        self._requester = requester

    async def request(
        self, method: str, path: str, json: Any = None, *, params: Mapping[str, Any] | None = None
    ) -> Any:
        """The JSON of any route, with the same errors and retries."""
        if not path.startswith("/"):
            raise ValueError(f"A path starts with a slash, and {path!r} does not.")
        return await self._requester.ask(method.upper(), path, json=json, params=params)

    async def items(
        self, path: str, params: Mapping[str, Any] | None = None, *, limit: int | None = None
    ) -> list[dict[str, Any]]:
        """The items of any listing, from as many pages as it takes."""
        items: list[dict[str, Any]] = []
        after = None
        while True:
            size = _PAGE if limit is None else min(_PAGE, limit - len(items))
            query = {**(params or {}), "after": after, "limit": size}
            page = await self.request("GET", path, params=query)
            items += page["items"]
            if not (after := page.get("next")) or len(items) == limit:
                return items


def given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def plain(arguments: Mapping[str, Any] | str) -> dict[str, Any] | str:
    return arguments if isinstance(arguments, str) else dict(arguments)
