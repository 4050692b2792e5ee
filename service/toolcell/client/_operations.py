"""What a client can do, written once for both."""

import base64
import hashlib
import io
import os
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Final, Literal

from msgspec import convert

from ._background import LONG_POLL_SECONDS, BackgroundOperations
from ._channel import OnProgress, route
from ._errors import ApprovalRequired, Busy, NoReply, Refused, ToolcellError
from ._models import (
    Approval,
    File,
    Flow,
    Format,
    Match,
    Record,
    Reference,
    Reply,
    Running,
    Session,
    Tool,
    ToolSummary,
    Value,
    id_of,
    ids_of,
)

OnBytes = Callable[[int], object]

_CHUNK: Final = 1 << 20
_PAGE: Final = 1000


class Operations(BackgroundOperations):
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
        body = fields | _given(
            files=[_submitted(path, content) for path, content in (files or {}).items()],
            derived_from=[id_of(each) for each in derived_from],
        )
        body |= {"name": name, "source": source}
        return _tool(await self._channel.ask("POST", "/tools", json=body, repeatable=True))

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
            body = {"name": name, "arguments": _plain(arguments)}
            return dict(await self.request("POST", "/dispatch", body))
        except ToolcellError as error:
            if error.code in ("no_reply", "unauthorized"):  # nothing that a model can mend
                raise
            return error.body

    async def call(
        self,
        name: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        refs: Mapping[str, Reference | Sequence[Reference]] | None = None,
        fluid: Sequence[str] = (),
        only_reference: bool = False,
        dry_run: bool = False,
        key: str | None = None,
        wait: float = 0,
        on_progress: OnProgress | None = None,
    ) -> Reply:
        """Run a tool. A write waits up to `wait` seconds for approval, then raises if it has none.

        A write that is given no `key` gets a new one.
        """
        body = _call_body(arguments, refs, fluid, only_reference=only_reference, dry_run=dry_run)
        path = route("/tools/{}/call", name)
        while True:
            try:
                # Repeatable with no key too: the service dispatches no write that lacks one.
                answer = await self._channel.ask(
                    "POST", path, json=body, repeatable=True, key=key, on_progress=on_progress
                )
                return convert(answer, Reply)
            except ApprovalRequired as asked:
                if wait <= 0:
                    raise
                approval_id = asked.approval_id
                break
            except Refused as refusal:
                if key is not None or refusal.code != "idempotency_key_required":
                    raise
                key = secrets.token_urlsafe(16)
        return await self.resume(approval_id, wait=wait, on_progress=on_progress)

    async def run(
        self,
        code: str,
        *,
        refs: Mapping[str, Reference | Sequence[Reference]] | None = None,
        timeout_ms: int | None = None,
        key: str | None = None,
        wait: float = 0,
        on_progress: OnProgress | None = None,
    ) -> Reply:
        """Run one-off Python in the caller's folder. `refs` become variables.

        If it reaches a write, `key` and `wait` are as for `call`.
        """
        body = _call_body(None, refs, ()) | {"code": code, "timeout_ms": timeout_ms}
        key = key or secrets.token_urlsafe(16)
        try:
            answer = await self._channel.ask(
                "POST", "/run", json=body, repeatable=True, key=key, on_progress=on_progress
            )
        except ApprovalRequired as asked:
            if wait <= 0:
                raise
            return await self.resume(asked.approval_id, wait=wait, on_progress=on_progress)
        return convert(answer, Reply)

    async def start(
        self,
        name: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        refs: Mapping[str, Reference | Sequence[Reference]] | None = None,
        fluid: Sequence[str] = (),
        only_reference: bool = False,
        key: str | None = None,
    ) -> Running | Reply:
        """`call`, in the background. It gives a `Reply` only if the call has already ended."""
        body = _call_body(arguments, refs, fluid, only_reference=only_reference)
        path = route("/tools/{}/call", name)
        return await self._start(path, body, key or secrets.token_urlsafe(16))

    async def start_run(
        self,
        code: str,
        *,
        refs: Mapping[str, Reference | Sequence[Reference]] | None = None,
        timeout_ms: int | None = None,
        key: str | None = None,
    ) -> Running | Reply:
        """`run`, in the background."""
        body = _call_body(None, refs, ()) | {"code": code, "timeout_ms": timeout_ms}
        return await self._start("/run", body, key or secrets.token_urlsafe(16))

    async def resume(
        self, approval_id: str, *, wait: float = 0, on_progress: OnProgress | None = None
    ) -> Reply:
        """Run the call behind an approval, or replay its reply if it has run."""
        path = route("/approvals/{}/resume", approval_id)
        try:
            if wait > 0:
                await self.wait_for_approval(approval_id, wait)
            answer = await self._channel.ask("POST", path, repeatable=True, on_progress=on_progress)
        except (NoReply, Busy) as error:
            error.details["approval_id"] = approval_id  # the way to learn how it ended
            raise
        return convert(answer, Reply)

    async def wait_for_approval(self, approval_id: str, seconds: float) -> Approval:
        """Its state, as soon as it is answered or the time is up."""
        deadline = time.monotonic() + seconds
        while True:
            wait = round(min(max(deadline - time.monotonic(), 0), LONG_POLL_SECONDS), 3)
            path = route("/approvals/{}", approval_id)
            approval = convert(await self.request("GET", path, params={"wait": wait}), Approval)
            if approval.state != "pending" or time.monotonic() >= deadline:
                return approval

    async def record(self, call_id: str) -> Record:
        """The trace and logs of a call or a failed submit, for the tool's author."""
        return convert(await self.request("GET", route("/calls/{}", call_id)), Record)

    async def value(self, value: Reference) -> Value:
        return convert(await self.request("GET", route("/values/{}", id_of(value))), Value)

    async def endorse(self, value: Reference, slot: str) -> Value:
        """Make a copy of a value that is static in the slot `TOOL.PARAMETER`."""
        path = route("/values/{}/endorse", id_of(value))
        return convert(await self.request("POST", path, {"slot": slot}), Value)

    async def upload(
        self,
        source: str | os.PathLike[str] | bytes | BinaryIO,
        name: str | None = None,
        *,
        flow: Flow = "static",
        session: Session | str | None = None,
        on_bytes: OnBytes | None = None,
    ) -> File:
        """Stream a path, bytes or an open file. The name's extension reaches the tool.

        It also goes into the folder that runs work in: the caller's, or a host's `session`'s.
        """
        if isinstance(source, str | os.PathLike):
            with open(source, "rb") as opened:
                name = name or Path(source).name
                return await self.upload(
                    opened, name, flow=flow, session=session, on_bytes=on_bytes
                )
        if not name:
            raise ValueError("Bytes and open files need a name, such as 'sales.csv'.")
        stream = io.BytesIO(source) if isinstance(source, bytes) else source

        def read() -> bytes:
            chunk = stream.read(_CHUNK)
            if on_bytes:
                on_bytes(len(chunk))
            return chunk

        answer = await self._channel.ask(
            "POST",
            "/files",
            params={"name": name, "flow": flow, "session": _session_id(session)},
            size=_size_left(stream),
            content=self._channel.wire.body(read),
        )
        return convert(answer["file"] | {"warnings": answer.get("warnings", [])}, File)

    async def file(self, file_id: str) -> File:
        return convert((await self.request("GET", route("/files/{}", file_id)))["file"], File)

    async def files(self, *, limit: int | None = None) -> list[File]:
        """The uploads and output files that this token may delete, oldest first."""
        return convert(await self.items("/files", limit=limit), list[File])

    async def folder(self, session: Session | str | None = None) -> list[File]:
        """The files that a run finds, by path: the caller's, or a host's `session`'s."""
        answer = await self.request("GET", "/folder", params={"session": _session_id(session)})
        return convert(answer["items"], list[File])

    async def delete_file(self, file: File | str) -> File:
        """Drop a file's contents. Its provenance and lineage stay."""
        path = route("/files/{}", file if isinstance(file, str) else file.id)
        return convert((await self.request("DELETE", path))["file"], File)

    async def download(
        self,
        file: File | str,
        to: str | os.PathLike[str] | BinaryIO,
        *,
        on_bytes: OnBytes | None = None,
    ) -> File:
        """Stream to a path or an open file. The path is written only once the digest matches."""
        if isinstance(file, str):
            file = await self.file(file)
        if isinstance(to, str | os.PathLike):
            with _replacing(Path(to)) as opened:
                return await self.download(file, opened, on_bytes=on_bytes)
        digest = hashlib.sha256()

        def write(chunk: bytes) -> None:
            digest.update(chunk)
            to.write(chunk)
            if on_bytes:
                on_bytes(len(chunk))

        await self._channel.download(route("/files/{}/content", file.id), write)
        if f"sha256:{digest.hexdigest()}" != file.digest:
            raise NoReply.of("no_reply", f"What arrived does not match the digest of {file.id}.")
        return file

    async def open_session(
        self, bind: Mapping[str, Any] | None = None, *, expires_in_seconds: int | None = None
    ) -> Session:
        """An agent token for one task. `bind` fills static slots, by `TOOL.PARAMETER`."""
        body = {"bind": dict(bind or {}), "expires_in_seconds": expires_in_seconds}
        return convert(await self.request("POST", "/sessions", body), Session)

    async def end_session(self, session_id: str) -> None:
        await self.request("DELETE", route("/sessions/{}", session_id))

    async def pending_approvals(self) -> list[Approval]:
        return convert(await self.items("/admin/approvals", {"state": "pending"}), list[Approval])

    async def approval(self, approval_id: str) -> Approval:
        """With its arguments, for an approver."""
        path = route("/admin/approvals/{}", approval_id)
        return convert(await self.request("GET", path), Approval)

    async def approve(self, approval: Approval | str, reason: str = "") -> Approval:
        return await self._answer(approval, "approve", reason)

    async def deny(self, approval: Approval | str, reason: str = "") -> Approval:
        return await self._answer(approval, "deny", reason)

    async def request(
        self, method: str, path: str, json: Any = None, *, params: Mapping[str, Any] | None = None
    ) -> Any:
        """The JSON of any route, with the same errors and retries."""
        if not path.startswith("/"):
            raise ValueError(f"A path starts with a slash, and {path!r} does not.")
        return await self._channel.ask(method.upper(), path, json=json, params=params)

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

    async def _answer(
        self, approval: Approval | str, answer: Literal["approve", "deny"], reason: str
    ) -> Approval:
        body = {"reason": reason}
        if isinstance(approval, Approval):
            body["action_digest"], approval = approval.action_digest, approval.id
        path = route("/admin/approvals/{}/{}", approval, answer)
        return convert(await self.request("POST", path, body), Approval)


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    if path.exists() and not path.is_file():  # a device or a pipe is written to, never replaced
        with path.open("wb") as opened:
            yield opened
        return
    partial = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with partial.open("xb") as opened:
            yield opened
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _call_body(
    arguments: Mapping[str, Any] | str | None,
    refs: Mapping[str, Reference | Sequence[Reference]] | None,
    fluid: Sequence[str],
    **flags: bool,
) -> dict[str, Any]:
    return _given(
        arguments=_plain(arguments or {}),
        refs=refs and {parameter: ids_of(each) for parameter, each in refs.items()},
        fluid=list(fluid),
        **flags,
    )


def _session_id(session: Session | str | None) -> str | None:
    return session.id if isinstance(session, Session) else session


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _plain(arguments: Mapping[str, Any] | str) -> dict[str, Any] | str:
    return arguments if isinstance(arguments, str) else dict(arguments)


def _tool(answer: dict[str, Any]) -> Tool:
    return convert(answer["tool"] | {"warnings": answer["warnings"]}, Tool)


def _submitted(path: str, content: str | bytes) -> dict[str, str]:
    if isinstance(content, str):
        return {"path": path, "content": content}
    return {"path": path, "content": base64.b64encode(content).decode(), "encoding": "base64"}


def _size_left(stream: BinaryIO) -> int | None:
    """Stated up front, so that the service refuses too large a file without reading it."""
    if not stream.seekable():
        return None
    start = stream.tell()
    end = stream.seek(0, os.SEEK_END)
    stream.seek(start)
    return end - start
