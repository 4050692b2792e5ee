"""The module `tools`, through which code calls other tools. The service checks every call.

REQUEST head: "inner": "call", "tool" and "files" (path -> what `files_at` finds there, each as
its id); body: {"args": [...], "kwargs": {...}}.
RESPONSE head: "error" (as in the envelope); or "needs_files" (paths), after which the
call is sent again; or the result as the body, with "files" (name -> id of what the tool wrote),
"folders" (name -> where it wrote that), "inputs" (path -> the folders that it was put in),
"removed" (of those files), "writes_back" (whether the caller's own files may change), "root" (what
a worker's paths start with), "gives_paths" (its result's type has one) and "printed".
Either may have "datasets" (see `guest/datasets`). If a parameter wants one in another form, the
response is "send_again", with "json" (whether large ones need theirs) and "lists" (the paths of
Series whose values are wanted). The call is then sent with "again".

A run may also ask "inner": "describe". The body that answers is the help for "tool", or without
that the names of all tools, as JSON.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

from toolcell_jail import layout, protocol
from toolcell_jail.guest.channel import JobChannel
from toolcell_jail.guest.datasets import receiving
from toolcell_jail.guest.datasets.sending import place_of
from toolcell_jail.guest.failures import CATCHABLE, Refusal
from toolcell_jail.guest.inner.async_requests import AsyncRequests
from toolcell_jail.guest.results.encoding import Encoder, plain_json

if TYPE_CHECKING:
    from toolcell_jail.guest.inner.files import SentPath


class ToolError(Exception):
    """An inner call was refused or failed. The fields are those of the envelope's `error`."""

    __module__ = "tools"

    def __init__(
        self, code: str, message: str = "", details: Any = None, retryable: bool = False
    ) -> None:
        super().__init__(code, message)
        self.code, self.message = code, message
        self.details, self.retryable = details or {}, retryable

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    def __reduce__(self) -> tuple[Any, ...]:
        return _error, (self.code, self.message, self.details, self.retryable)


def _error(code: str, message: str, details: Any, retryable: bool) -> ToolError:
    raised = (details or {}).get("base") or (details or {}).get("type")
    return _error_class(str(raised))(code, message, details, retryable)


@cache
def _error_class(raised: str) -> type[ToolError]:
    """One that is also of the type that the tool raised."""
    also = [kind for kind in CATCHABLE if kind.__name__ == raised]
    return type("ToolError", (ToolError, *also), {"__module__": "tools"}) if also else ToolError


class Tools(ModuleType):
    """Call a tool as `tools.NAME(...)`, or in async code as `await tools.NAME.aio(...)`."""

    ToolError = ToolError

    def __init__(self, channel: JobChannel, job: dict[str, Any]) -> None:
        super().__init__("tools", self.__doc__)
        self._channel, self._job, self._requests = channel, job, AsyncRequests(channel)

    def __getattr__(self, name: str) -> "ToolFunction":
        if name.startswith("_"):
            raise AttributeError(f"module 'tools' has no attribute {name!r}")
        function = vars(self)[name] = ToolFunction(name, self._channel, self._job, self._requests)
        return function

    def __dir__(self) -> list[str]:
        return _describe(self._channel, self._job, None) or []


def install(channel: JobChannel, job: dict[str, Any]) -> None:
    sys.modules["tools"] = Tools(channel, job)


def _describe(channel: JobChannel, job: dict[str, Any], tool: str | None) -> Any:
    """None where there is nothing to say. Libraries look at any module or function, at any time."""
    if "run" in (job["plan"] or ()):
        with suppress(OSError):
            head, body = channel.ask({"inner": "describe", "tool": tool})
            return protocol.parse(body.decode())[0] if body else tool and head["error"]["message"]
    return None


class ToolFunction:
    _threads: Any = None  # for `aio`; asyncio's own executor has only a few

    def __init__(
        self, name: str, channel: JobChannel, job: dict[str, Any], requests: AsyncRequests
    ) -> None:
        self.__name__ = name
        self._channel, self._job, self._requests = channel, job, requests
        self._told_of: set[str] = set()

    def __repr__(self) -> str:
        return f"<tool {self.__name__}>"

    @property
    def __doc__(self) -> Any:  # type: ignore[override]
        return _describe(self._channel, self._job, self.__name__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(args, kwargs, all_files=False)[0]

    async def aio(self, /, *args: Any, **kwargs: Any) -> Any:
        """The same call, without blocking the event loop."""
        import asyncio

        answer = asyncio.get_running_loop().create_future()
        is_queued = self._queue(args, kwargs, answer)
        if not is_queued or "needs_files" in (arrived := await answer)[0]:  # it was not called
            return await self._in_thread(self, *args, **kwargs)
        response, result = self._unless_failed(*arrived)
        if response.get("files") or response.get("datasets"):
            return (await self._in_thread(self._decode, response, result))[0]
        return self._decode(response, result)[0]

    def with_files(self, /, *args: Any, **kwargs: Any) -> tuple[Any, dict[str, str]]:
        """The result, and the path here of each file that the tool wrote, by its name."""
        return self._call(args, kwargs, all_files=True)

    def _call(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], *, all_files: bool
    ) -> tuple[Any, dict[str, str]]:
        head: protocol.Head = {"inner": "call", "tool": self.__name__}
        encoder, sent = self._encoder(protocol.MAX_INNER_JSON), []
        try:
            body = self._encode(encoder, {"args": args, "kwargs": kwargs}, head)
            response, result = self._ask(head, body)
            if forms := response.get("send_again"):
                given = protocol.parse(body.decode())[0]  # an iterator in them is used up
                for path, dataset in encoder.discard_datasets():
                    holder, key = place_of(given, path)
                    holder[key] = dataset.tolist() if path in forms["lists"] else dataset
                max_json = self._job["max_result"] if forms["json"] else protocol.MAX_INNER_JSON
                encoder, head["again"] = self._encoder(max_json), True
                body = self._encode(encoder, given, head)
                response, result = self._ask(head, body)
            if wanted := response.get("needs_files"):
                sent = self._send_files(wanted, head)
                response, result = self._ask(head, body)
        finally:
            encoder.discard_datasets()
        return self._decode(response, result, all_files, sent)

    def _send_files(self, paths: list[str], head: protocol.Head) -> "list[SentPath]":
        from toolcell_jail.guest.inner.files import SentPath, touching

        with touching:
            sent = [SentPath(path, self.__name__) for path in paths]
            if sum(len(each.files) for each in sent) > (most := protocol.MAX_PASSED_FILES):
                message = f"A call takes at most {most} files, with those in directories."
                raise ToolError("invalid_input", f"{self.__name__}: {message} Pass fewer.")
            head["files"] = {each.text: each.send(self._ask) for each in sent}
        return sent

    def _queue(self, args: tuple[Any, ...], kwargs: dict[str, Any], answer: Any) -> bool:
        """False unless the arguments are JSON as they are, and there is room for them."""
        body = b""
        with suppress(Exception):  # the encoder will meet it again, and explain it
            body = (plain_json({"args": args, "kwargs": kwargs}) or "").encode()
        if not (0 < len(body) <= self._job["max_result"] and self._requests.has_room_for(body)):
            return False
        self._requests.ask({"inner": "call", "tool": self.__name__}, body, answer)
        return True

    def _encoder(self, max_json: int) -> Encoder:
        for_code = max_json == protocol.MAX_INNER_JSON
        return Encoder(self._job["max_result"], (layout.SPILL, max_json), "", for_code)

    def _encode(self, encoder: Encoder, given: dict[str, Any], head: protocol.Head) -> bytes:
        """Arguments take the forms that results do."""
        try:
            body = encoder.encode(given)
        except Refusal as refusal:
            message = str(refusal).replace(". Return ", ". Pass ")
            if refusal.code == "resource_limit":
                message = message.replace("The result is", "The arguments are")
                raise ToolError(refusal.code, message, refusal.details) from None
            raise ToolError("invalid_input", f"{self.__name__}: {message}") from None
        for warning in encoder.warnings:
            print(f"tools.{self.__name__}: {warning}", file=sys.stderr)
        head.pop("datasets", None)
        if datasets := encoder.head.get("datasets"):
            head["datasets"] = datasets
        return body

    def _decode(
        self,
        response: dict[str, Any],
        body: bytes,
        all_files: bool = False,
        sent: "list[SentPath] | None" = None,
    ) -> tuple[Any, dict[str, str]]:
        root = {"result": protocol.parse(text := body.decode())[0]}
        if datasets := response.get("datasets"):
            placed = [each | {"path": ["result", *each["path"]]} for each in datasets]
            try:
                found = receiving.find(placed, root, self._job["max_memory"], self._fetch)
                receiving.restore(found, root)
            except (Refusal, LookupError, TypeError) as error:
                raise ToolError("invalid_output", f"{self.__name__}: {error}") from None
        result = root["result"]
        if not (response.get("files") or response.get("inputs")):
            return result, {}
        from toolcell_jail.guest.inner.returned_files import ReturnedFiles

        files = ReturnedFiles(self._ask, self.__name__, response, text)
        files.fetch(sent or [], all_files or bool(datasets))  # which may mention any of them
        result = files.put_paths_in(result)
        for subject in sorted(files.notices.keys() - self._told_of):
            self._told_of.add(subject)
            print(f"tools.{self.__name__}: {files.notices[subject]}", file=sys.stderr)
        return result, files.paths

    def _fetch(self, dataset: dict[str, Any]) -> bytes:
        from toolcell_jail.guest.inner.files import fetch_file

        chunks: list[bytes] = []
        fetch_file(self._ask, dataset["file_id"], chunks.append)
        return b"".join(chunks)

    def _ask(self, head: protocol.Head, body: bytes) -> tuple[dict[str, Any], bytes]:
        return self._unless_failed(*self._channel.ask(head, body))

    def _unless_failed(self, response: dict[str, Any], body: bytes) -> tuple[dict[str, Any], bytes]:
        if printed := response.get("printed"):
            print(printed, end="")
        if error := response.get("error"):
            message = f"{self.__name__}: {error['message']}"
            raise _error(error["code"], message, error["details"], error["retryable"])
        return response, body

    @classmethod
    async def _in_thread(cls, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """For what takes more than one request or more than plain JSON, or cannot be queued."""
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        threads = cls._threads = cls._threads or ThreadPoolExecutor(protocol.MAX_OPEN_REQUESTS)
        return await asyncio.wrap_future(threads.submit(work, *args, **kwargs))
