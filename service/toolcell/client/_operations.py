"""What a client can do, written once for both. Tools, values and sessions are here."""

import base64
import json
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import convert

from ._calls import CallOperations
from ._errors import ToolcellError
from ._files import FileOperations
from ._models import (
    Format,
    Match,
    Record,
    Reference,
    Session,
    Tool,
    ToolSummary,
    Value,
    id_of,
)
from ._requester import route
from ._requests import given


class Operations(CallOperations, FileOperations):
    async def submit(
        self,
        /,
        name: str,
        source: str,
        *,
        files: Mapping[str, str | bytes] | None = None,
        derived_from: Sequence[Reference] = (),
        **fields: Any,
    ) -> Tool:
        """Compile `source`, which defines the function `name`.

        `fields` are any others of `POST /tools`, such as `mode` or `static_params`.
        """
        body = fields | given(
            files=[_submitted(path, content) for path, content in (files or {}).items()],
            derived_from=[id_of(each) for each in derived_from],
        )
        body |= {"name": name, "source": source}
        return _tool(await self._requester.ask("POST", "/tools", json=body, repeatable=True))

    async def tool(self, name: str) -> Tool:
        return _tool(await self.request("GET", route("/tools/{}", name)))

    async def tools(self) -> list[ToolSummary]:
        return convert(await self.items("/tools"), list[ToolSummary])

    async def search(self, words: str, limit: int = 10) -> list[Match]:
        """Best first."""
        answer = await self.request("GET", "/search", params={"q": words, "limit": limit})
        return convert(answer["items"], list[Match])

    async def definitions(
        self, format: Format = "neutral", names: Sequence[str] = ()
    ) -> list[dict[str, Any]]:
        """A model provider's `tools`. With no names: a short list that leads to all the rest."""
        query = {"format": format, "name": list(names)}
        return list((await self.request("GET", "/definitions", params=query))["tools"])

    async def dispatch(self, name: str, arguments: Mapping[str, Any] | str) -> dict[str, Any]:
        """Carry out a model's function call, as an agent. Good or bad, the answer is for it."""
        try:
            # As text, so that the service explains a NaN or half an emoji to the model.
            if not isinstance(arguments, str):
                arguments = json.dumps(dict(arguments), ensure_ascii=False, separators=(",", ":"))
            body = {"name": name, "arguments": arguments.encode(errors="backslashreplace").decode()}
            return dict(await self.request("POST", "/dispatch", body))
        except ToolcellError as error:
            if error.code in ("no_reply", "unauthorized"):  # nothing that a model can mend
                raise
            return error.body

    async def record(self, call_id: str) -> Record:
        """The trace and logs of a call or a failed submit, for the tool's author."""
        return convert(await self.request("GET", route("/calls/{}", call_id)), Record)

    async def value(self, value: Reference) -> Value:
        return convert(await self.request("GET", route("/values/{}", id_of(value))), Value)

    async def endorse(self, value: Reference, slot: str) -> Value:
        """Make a copy of a value that is static in the slot `TOOL.PARAMETER`."""
        path = route("/values/{}/endorse", id_of(value))
        return convert(await self.request("POST", path, {"slot": slot}), Value)

    async def open_session(
        self,
        bind: Mapping[str, Any] | None = None,
        *,
        allow: Mapping[str, Sequence[Any]] | None = None,
        trusted_text: str = "",
        ask: bool = False,
        expires_in_seconds: int | None = None,
    ) -> Session:
        """An agent token for one task. `bind` fills static slots, by `TOOL.PARAMETER`.

        A slot also takes a member of `allow`, or a whole token of `trusted_text`, which must be
        only what the user typed. With `ask`, any other value goes to the approver.
        """
        body: dict[str, Any] = {"bind": dict(bind or {}), "expires_in_seconds": expires_in_seconds}
        targets = {"allow": dict(allow or {}), "trusted_text": trusted_text, "ask": ask}
        body |= {name: given for name, given in targets.items() if given}
        return convert(await self.request("POST", "/sessions", body), Session)

    async def end_session(self, session_id: str) -> None:
        await self.request("DELETE", route("/sessions/{}", session_id))


def _tool(answer: dict[str, Any]) -> Tool:
    return convert(answer["tool"] | {"warnings": answer["warnings"]}, Tool)


def _submitted(path: str, content: str | bytes) -> dict[str, str]:
    if isinstance(content, str):
        return {"path": path, "content": content}
    return {"path": path, "content": base64.b64encode(content).decode(), "encoding": "base64"}
