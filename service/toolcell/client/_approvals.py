"""Waiting for approvals, answering them, and the rules that answer in advance."""

import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, get_args

from msgspec import convert

from ._errors import Refused
from ._models import Approval, Decision, Rule
from ._requester import route
from ._requests import LONG_POLL_SECONDS, Requests, given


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

    async def cancel_approval(self, approval_id: str) -> list[dict[str, Any]]:
        """Take back this caller's own request. Returns the writes that its call had sent."""
        path = route("/approvals/{}/cancel", approval_id)
        return list((await self._requester.ask("POST", path, repeatable=True))["sent"])

    async def pending_approvals(self, session: str = "") -> list[Approval]:
        """All that this token may answer, or only those of the session with this id."""
        query = given(state="pending", session=session)
        return convert(await self.items("/admin/approvals", query), list[Approval])

    async def approval(self, approval_id: str) -> Approval:
        """With its arguments and steps, for whoever may answer it."""
        path = route("/admin/approvals/{}", approval_id)
        return convert(await self.request("GET", path), Approval)

    async def approve(
        self, approval: Approval | str, reason: str = "", *, endorse: bool = False, user: str = ""
    ) -> Approval:
        """Fluid targets need `endorse`. `user` names the person for whom an application answers."""
        return await self._answer(approval, "approve", reason=reason, endorse=endorse, user=user)

    async def deny(self, approval: Approval | str, reason: str = "", *, user: str = "") -> Approval:
        return await self._answer(approval, "deny", reason=reason, user=user)

    async def ask_user(
        self,
        answer: object,
        decide: Callable[[Approval], Decision | Awaitable[Decision]],
        *,
        user: str = "",
    ) -> dict[str, Any] | None:
        """If an `answer` from MCP or `dispatch` waits for approval, put that to `decide`.

        Returns the arguments with which the agent's `toolcell` tool goes on, even after a denial,
        so that the model hears of it. For any other answer it returns None.
        """
        if not (isinstance(answer, Mapping) and answer.get("approval_id")):
            return None
        approval = await self.approval(answer["approval_id"])
        if approval.state == "pending":
            decision = decide(approval)
            decision = await decision if isinstance(decision, Awaitable) else decision
            await self._pass_on(decision, approval, user)
        return {"action": "resume", "id": approval.id}

    async def set_rule(self, /, name: str, *, per_hour: int, **fields: Any) -> Rule:
        """Approve in advance the writes of a `tool`, or of a `connection`'s `route`.

        `fields` may also have `callers` and `expires_in_seconds`.
        """
        body = {"per_hour": per_hour, **fields}
        return convert(await self.request("PUT", route("/admin/rules/{}", name), body), Rule)

    async def rules(self) -> list[Rule]:
        return convert(await self.items("/admin/rules"), list[Rule])

    async def delete_rule(self, name: str) -> None:
        await self.request("DELETE", route("/admin/rules/{}", name))

    async def _pass_on(self, decision: Decision, approval: Approval, user: str) -> None:
        if decision not in get_args(Decision):
            raise ValueError(f"A decision is one of {get_args(Decision)}, and not {decision!r}.")
        try:
            if decision == "deny":
                await self.deny(approval, user=user)
            else:
                await self.approve(approval, endorse=decision == "endorse", user=user)
        except Refused:
            # If it expired or was denied while the user thought, nothing runs, and resume says so.
            if (await self.wait_for_approval(approval.id, 0)).state not in ("expired", "denied"):
                raise

    async def _answer(
        self, approval: Approval | str, answer: Literal["approve", "deny"], **fields: Any
    ) -> Approval:
        body = given(**fields)
        if isinstance(approval, Approval):
            body["action_digest"], approval = approval.action_digest, approval.id
        path = route("/admin/approvals/{}/{}", approval, answer)
        return convert(await self.request("POST", path, body), Approval)
