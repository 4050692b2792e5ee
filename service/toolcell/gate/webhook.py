"""Telling the operator's systems what waits for a person, in the Standard Webhooks format."""

import asyncio
import base64
import hmac
import logging
from typing import Any, Final

import httpx
from sqlalchemy import select

from toolcell import jsontext
from toolcell.caller import Caller
from toolcell.store.database import Database
from toolcell.store.ids import now_ms
from toolcell.store.keys import Keys
from toolcell.store.outbox import Outbox
from toolcell.store.tables import approvals
from toolcell.tools.review import QUARANTINES

log = logging.getLogger("toolcell")

_TIMEOUT_SECONDS: Final = 5
# No arguments: they may be private, and an approver reads them behind a token.
_TOLD: Final = ("id", "workspace", "tool", "mode", "actor", "action_digest", "step_count")
_OUTBOXES: Final = (
    Outbox(
        "approval.pending",
        approvals.c.id,
        approvals.c.state == "pending",
        approvals.c.notified_at,
        select(*approvals.c[*_TOLD, "created_at", "expires_at"]),
    ),
    Outbox(
        "approval.outcome_unknown",
        approvals.c.id,
        approvals.c.state == "unknown",
        approvals.c.unknown_notified_at,
        select(*approvals.c[*_TOLD, "created_at", "call_id"]),
        id_suffix="_unknown",
    ),
    QUARANTINES,
)

Event = tuple[Outbox, dict[str, Any]]


class Webhook:
    def __init__(self, database: Database, keys: Keys, url: str) -> None:
        self._database = database
        self._keys = keys
        self._url = url

    def secret(self, caller: Caller) -> str:
        caller.require("administer")
        return "whsec_" + base64.b64encode(self._key).decode()

    async def deliver_due(self) -> None:
        """Each event is told at least once; a receiver drops repeats by `webhook-id`."""
        if not self._url or not (due := await asyncio.to_thread(self._claim_due)):
            return
        async with httpx.AsyncClient(timeout=_TIMEOUT_SECONDS) as client:
            await asyncio.gather(*(self._deliver(client, *event) for event in due))

    @property
    def _key(self) -> bytes:
        return self._keys.derive("webhook")

    def _claim_due(self) -> list[Event]:
        with self._database.read() as connection:
            due = [(outbox, ids) for outbox in _OUTBOXES if (ids := outbox.due(connection))]
        events: list[Event] = []
        for outbox, ids in due:
            with self._database.write() as connection:
                self._keys.reload(connection)
                events += [(outbox, data) for data in outbox.claim(connection, ids)]
        return events

    async def _deliver(
        self, client: httpx.AsyncClient, outbox: Outbox, data: dict[str, Any]
    ) -> None:
        body = jsontext.dumps({"type": outbox.type, "data": data})
        webhook_id, timestamp = data["id"] + outbox.id_suffix, str(now_ms() // 1000)
        signature = hmac.digest(self._key, f"{webhook_id}.{timestamp}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": webhook_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": "v1," + base64.b64encode(signature).decode(),
        }
        try:
            (await client.post(self._url, content=body, headers=headers)).raise_for_status()
        except httpx.HTTPError as error:
            # Only its type, since the URL may hold a secret.
            log.warning("The webhook for %s failed (%s).", webhook_id, type(error).__name__)
        else:
            await asyncio.to_thread(self._mark_delivered, outbox, data["id"])

    def _mark_delivered(self, outbox: Outbox, event_id: str) -> None:
        with self._database.write() as connection:
            outbox.mark_delivered(connection, event_id)
