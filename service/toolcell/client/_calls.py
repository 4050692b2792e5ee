"""Calling a tool, running one-off code, and resuming either."""

import secrets
import time
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import convert

from ._approvals import ApprovalOperations
from ._background import BackgroundOperations
from ._errors import ApprovalRequired, Busy, NoReply, Refused
from ._models import (
    Reference,
    Reply,
    Running,
    ids_of,
)
from ._requester import OnProgress, route
from ._requests import given, plain


class CallOperations(ApprovalOperations, BackgroundOperations):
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
                answer = await self._requester.ask(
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
            answer = await self._requester.ask(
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
        """Run the call behind an approval, or replay its reply if it has run.

        A call may go on to ask for another approval. `wait` covers them all.
        """
        deadline = time.monotonic() + wait
        while True:
            try:
                return await self._resume(approval_id, deadline - time.monotonic(), on_progress)
            except ApprovalRequired as asked:
                if asked.approval_id == approval_id or time.monotonic() >= deadline:
                    raise
                approval_id = asked.approval_id

    async def _resume(self, approval_id: str, wait: float, on_progress: OnProgress | None) -> Reply:
        path = route("/approvals/{}/resume", approval_id)
        try:
            if wait > 0:
                await self.wait_for_approval(approval_id, wait)
            answer = await self._requester.ask(
                "POST", path, repeatable=True, on_progress=on_progress
            )
        except (NoReply, Busy) as error:
            error.details["approval_id"] = approval_id  # the way to learn how it ended
            raise
        return convert(answer, Reply)


def _call_body(
    arguments: Mapping[str, Any] | str | None,
    refs: Mapping[str, Reference | Sequence[Reference]] | None,
    fluid: Sequence[str],
    **flags: bool,
) -> dict[str, Any]:
    return given(
        arguments=plain(arguments or {}),
        refs=refs and {parameter: ids_of(each) for parameter, each in refs.items()},
        fluid=list(fluid),
        **flags,
    )
