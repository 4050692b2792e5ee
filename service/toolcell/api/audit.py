"""Lineage, checkpoints and exports."""

from typing import Any

from pydantic import Field

from toolcell.api.routing import CallerDep, Limit, ServiceDep, guarded_router
from toolcell.audit.signing import Signer
from toolcell.audit.verify import Verdict
from toolcell.lineage.export import attest
from toolcell.lineage.trace import Direction, Graph
from toolcell.models import Request, Success

router = guarded_router("audit")


class KeptCheckpoints(Request):
    checkpoints: list[dict[str, Any]] = Field(default_factory=list, max_length=100)


class Checkpoint(Success):
    checkpoint: dict[str, Any]
    """A DSSE envelope. Keep it where whoever runs the database cannot change it."""


class Attestations(Success):
    public_key: dict[str, Any]
    retired_keys: list[dict[str, Any]]
    """The keys that signed earlier exports, oldest first."""
    envelopes: list[dict[str, Any]]


class WebhookSecret(Success):
    secret: str


@router.get("/lineage/{node_id}")
def show_lineage(
    service: ServiceDep,
    caller: CallerDep,
    node_id: str,
    direction: Direction = "both",
    limit: Limit = 200,
    fan_out: Limit = 25,
    after: str = "",
) -> Graph:
    """Where a file, version, call or value came from (`up`), and what it reached (`down`)."""
    return service.lineage.trace(
        caller, node_id, direction, limit=limit, fan_out=fan_out, after=after
    )


@router.get("/admin/attestations/{node_id}")
def export_provenance(service: ServiceDep, caller: CallerDep, node_id: str) -> Attestations:
    """In-toto statements for a node and all that it came from, in DSSE envelopes."""
    signer = Signer(service.keys.ring)
    envelopes = attest(service.database, signer, caller, node_id)
    return Attestations(
        public_key=signer.public_key, retired_keys=signer.retired_keys, envelopes=envelopes
    )


@router.post("/admin/audit/checkpoint")
def make_checkpoint(service: ServiceDep, caller: CallerDep) -> Checkpoint:
    return Checkpoint(checkpoint=service.audit.checkpoint_for(caller))


@router.post("/admin/audit/verify")
def verify_record(service: ServiceDep, caller: CallerDep, kept: KeptCheckpoints) -> Verdict:
    return service.audit.verify_for(caller, kept.checkpoints)


@router.get("/admin/webhook")
def show_webhook_secret(service: ServiceDep, caller: CallerDep) -> WebhookSecret:
    """The secret with which to check the signature of a webhook."""
    return WebhookSecret(secret=service.webhook.secret(caller))
