"""Waiting for approvals, and answering them."""

import time
from typing import Literal

from msgspec import convert

from ._channel import route
from ._models import (
    Approval,
)
from ._requests import LONG_POLL_SECONDS, Requests


class ApprovalOperations(Requests):
    async def wait_for_approval(self, approval_id: str, seconds: float) -> Approval:
        """Its state, as soon as it is answered or the time is up."""
        deadline = time.monotonic() + seconds
        while True:
            wait = round(min(max(deadline - time.monotonic(), 0), LONG_POLL_SECONDS), 3)
            path = route("/approvals/{}", approval_id)
            approval = convert(await self.request("GET", path, params={"wait": wait}), Approval)
            if approval.state != "pending" or time.monotonic() >= deadline:
                return approval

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

    async def _answer(
        self, approval: Approval | str, answer: Literal["approve", "deny"], reason: str
    ) -> Approval:
        body = {"reason": reason}
        if isinstance(approval, Approval):
            body["action_digest"], approval = approval.action_digest, approval.id
        path = route("/admin/approvals/{}/{}", approval, answer)
        return convert(await self.request("POST", path, body), Approval)
