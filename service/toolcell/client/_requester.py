"""One request and its answer: credentials, retries, event streams, and failures as exceptions."""

import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Final
from urllib.parse import quote

import httpx2
import msgspec

from ._errors import NoReply, ToolcellError, ToolFailed, from_envelope
from ._models import Progress
from ._wire import Sink, Wire

OnProgress = Callable[[Progress], object]

FIRST_PAUSE_SECONDS: Final = 0.25
LONGEST_PAUSE_SECONDS: Final = 60


@dataclass(frozen=True, slots=True)
class Requester:
    wire: Wire
    url: str
    headers: Mapping[str, str]
    retries: int

    async def ask(
        self,
        method: str,
        path: str,
        *,
        repeatable: bool | None = None,
        key: str | None = None,
        on_progress: OnProgress | None = None,
        wait: int | None = None,
        **parts: Any,
    ) -> Any:
        """The JSON of a good answer. A POST is tried once, unless it is `repeatable`."""
        headers = {} if key is None else {"Idempotency-Key": key}
        if wait is not None:
            headers["Prefer"] = f"respond-async, wait={wait}"
        if on_progress:
            headers["Accept"] = "text/event-stream"
        request = self._build(method, path, headers, **parts)
        retries = self.retries if repeatable or method != "POST" else 0
        tried = 0
        while True:
            with self._reaching():
                response, body = await self._exchange(request, on_progress)
            answer = self._parse(response, body)
            if not isinstance(answer, ToolcellError):
                return answer
            pause = _pause(response, answer, tried)
            # A keyed call that has run, or a poll, would only replay its failure.
            replays = key is not None and isinstance(answer, ToolFailed)
            replays |= method == "GET" and answer.call_id is not None
            if not answer.retryable or replays or tried >= retries or pause > LONGEST_PAUSE_SECONDS:
                raise answer
            await self.wire.sleep(pause)
            tried += 1

    async def download(self, path: str, sink: Sink) -> None:
        with self._reaching():
            response = await self.wire.send(self._build("GET", path, {}), stream=True)
            if response.is_success:
                return await self.wire.pour(response, sink)
            raise self._parse(response, await self._read(response))

    def _build(
        self,
        method: str,
        path: str,
        headers: dict[str, str],
        params: Mapping[str, Any] | None = None,
        size: int | None = None,
        **parts: Any,
    ) -> httpx2.Request:
        if size is not None:
            headers["Content-Length"] = str(size)
        if params:
            parts["params"] = {name: value for name, value in params.items() if value is not None}
        request: httpx2.Request = self.wire.http.build_request(
            method, self.url + path, headers={**self.headers, **headers}, **parts
        )
        return request

    async def _exchange(
        self, request: httpx2.Request, on_progress: OnProgress | None
    ) -> tuple[httpx2.Response, bytes]:
        response = await self.wire.send(request, stream=on_progress is not None)
        if on_progress is None:
            return response, response.content
        if not response.headers.get("content-type", "").startswith("text/event-stream"):
            return response, await self._read(response)
        events = _Events(on_progress)
        await self.wire.pour(response, events.feed)
        if events.reply is None:
            raise self._no_reply("the stream ended before the reply")
        return response, events.reply

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx2.RequestError as error:
            raise self._no_reply(str(error) or type(error).__name__) from error

    async def _read(self, response: httpx2.Response) -> bytes:
        chunks: list[bytes] = []
        await self.wire.pour(response, chunks.append)
        return b"".join(chunks)

    def _parse(self, response: httpx2.Response, body: bytes) -> Any:
        try:
            answer = msgspec.json.decode(body)
            # A stream is a 200 whatever became of the call.
            failed = isinstance(answer, dict) and answer.get("ok") is False and "error" in answer
            return from_envelope(answer) if failed or not response.is_success else answer
        except (ValueError, LookupError, TypeError, AttributeError):
            return self._no_reply(f"something else answered, with HTTP {response.status_code}")

    def _no_reply(self, cause: str) -> NoReply:
        return NoReply.of("no_reply", f"No reply came from toolcell at {self.url}: {cause}.")


class _Events:
    """Reads the service's server-sent events. It splits bytes: text would also split at U+2028."""

    def __init__(self, on_progress: OnProgress) -> None:
        self.reply: bytes | None = None
        self._on_progress = on_progress
        self._line: list[bytes] = []
        self._event = b""

    def feed(self, chunk: bytes) -> None:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            field, _, value = b"".join([*self._line, end]).partition(b":")
            self._line.clear()
            if field == b"event":
                self._event = value.strip()
            elif field == b"data" and self._event == b"progress":
                self._on_progress(msgspec.json.decode(value, type=Progress))
            elif field == b"data" and self._event == b"reply":
                self.reply = value
        self._line.append(rest)


def route(template: str, *names: object) -> str:
    """Fill in a path, so that no name can lead to another route."""
    return template.format(*(quote(str(name), safe="").replace(".", "%2E") for name in names))


def _pause(response: httpx2.Response, error: ToolcellError, tried: int) -> float:
    asked = response.headers.get("retry-after", "")
    if not asked and not isinstance(error, ToolFailed):  # a stream's headers left long ago
        asked = str(error.details.get("retry_after", ""))
    backoff = min(FIRST_PAUSE_SECONDS * 2.0**tried, 8) * random.uniform(0.75, 1.25)
    return max(float(asked) if asked.isdecimal() else 0, backoff)
