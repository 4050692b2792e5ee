"""Telling the operator's systems that an approval is pending, in the Standard Webhooks format."""

import asyncio
import base64
import hmac
import logging
from typing import Any

import httpx
from sqlalchemy import Row, select, update

from toolcell import jsontext
from toolcell.caller import Caller
from toolcell.store.database import Database
from toolcell.store.ids import now_ms
from toolcell.store.keys import Keys
from toolcell.store.tables import approvals

log = logging.getLogger("toolcell")

_TIMEOUT_SECONDS = 5
_RETRY_MS = 10_000
_DELIVERED = 1 << 62
_TOLD = (
    *("id", "workspace", "tool", "mode", "actor", "action_digest", "step_count"),
    *("created_at", "expires_at"),
)


class Webhook:
    """`approvals.notified_at` is the outbox: the time of the last try, or never again."""

    def __init__(self, database: Database, keys: Keys, url: str) -> None:
        self._database = database
        self._key = keys.derive("webhook")
        self._url = url

    def secret(self, caller: Caller) -> str:
        caller.require("administer")
        return "whsec_" + base64.b64encode(self._key).decode()

    async def deliver_due(self) -> None:
        """Each pending approval is told at least once; a receiver drops repeats by `webhook-id`."""
        if not self._url or not (due := await asyncio.to_thread(self._claim_due)):
            return
        async with httpx.AsyncClient(timeout=_TIMEOUT_SECONDS) as client:
            await asyncio.gather(*(self._deliver(client, row) for row in due))

    def _claim_due(self) -> list[Row[Any]]:
        now, tried = now_ms(), approvals.c.notified_at
        is_due = (approvals.c.state == "pending") & (tried.is_(None) | (tried < now - _RETRY_MS))
        with self._database.read() as connection:
            ids = connection.scalars(select(approvals.c.id).where(is_due).limit(50)).all()
        if not ids:
            return []
        claim = update(approvals).where(approvals.c.id.in_(ids), is_due).values(notified_at=now)
        with self._database.write() as connection:
            return list(connection.execute(claim.returning(*approvals.c[_TOLD])))

    async def _deliver(self, client: httpx.AsyncClient, row: Row[Any]) -> None:
        # No arguments: they may be private, and an approver reads them behind a token.
        body = jsontext.dumps({"type": "approval.pending", "data": row._asdict()})
        timestamp = str(now_ms() // 1000)
        signature = hmac.digest(self._key, f"{row.id}.{timestamp}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": row.id,
            "webhook-timestamp": timestamp,
            "webhook-signature": "v1," + base64.b64encode(signature).decode(),
        }
        try:
            (await client.post(self._url, content=body, headers=headers)).raise_for_status()
        except httpx.HTTPError as error:
            # Only its type, since the URL may hold a secret.
            log.warning("The webhook for %s failed (%s).", row.id, type(error).__name__)
        else:
            await asyncio.to_thread(self._mark_delivered, row.id)

    def _mark_delivered(self, approval_id: str) -> None:
        with self._database.write() as connection:
            done = update(approvals).filter_by(id=approval_id).values(notified_at=_DELIVERED)
            connection.execute(done)
