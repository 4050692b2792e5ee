"""Lineage as signed in-toto statements, with SLSA's provenance predicate."""

from typing import Any, Final

from sqlalchemy import select

from toolcell import jsontext
from toolcell.audit.signing import Signer
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.provenance.graph import call_of
from toolcell.provenance.lineage import Lineage
from toolcell.provenance.nodes import Node
from toolcell.store.database import Database
from toolcell.store.tables import entries

STATEMENT_TYPE: Final = "application/vnd.in-toto+json"
MOST_NODES: Final = 10_000


def attest(
    database: Database, signer: Signer, caller: Caller, node_id: str
) -> list[dict[str, Any]]:
    """One envelope for the node, then one for each thing that it came from."""
    caller.require("administer")
    traced = Lineage(database).trace(caller, node_id, "up", limit=MOST_NODES)
    if any(node.more for node in traced.nodes):
        raise ToolcellError("invalid_request", f"An export covers at most {MOST_NODES} sources.")
    described = {node.id: _descriptor(database, node) for node in traced.nodes}
    sources: dict[str, list[dict[str, Any]]] = {node.id: [] for node in traced.nodes}
    for edge in traced.edges:
        sources[edge.child].append(described[edge.parent])
    return [
        signer.sign(STATEMENT_TYPE, _statement(node, described[node.id], sources[node.id]))
        for node in traced.nodes
        if "digest" in described[node.id]  # a subject needs one; retention may have dropped it
    ]


def _descriptor(database: Database, node: Node) -> dict[str, Any]:
    digest = node.digest
    if node.kind == "value":
        query = select(entries.c.result).where(entries.c.id.in_([node.id, call_of(node.id)]))
        with database.read() as connection:
            result = connection.scalar(query)
        digest = result and jsontext.digest(result)
    descriptor = {
        "name": node.title,
        "uri": f"urn:toolcell:{node.id}",
        "annotations": {"labels": node.labels},
    }
    return descriptor | ({"digest": {"sha256": digest.removeprefix("sha256:")}} if digest else {})


def _statement(
    node: Node, subject: dict[str, Any], sources: list[dict[str, Any]]
) -> dict[str, Any]:
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [subject],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": f"urn:toolcell:{node.kind}:v1",
                "externalParameters": {"actor": node.actor, "tool": node.tool},
                "resolvedDependencies": sources,
            },
            "runDetails": {
                "builder": {"id": "urn:toolcell"},
                "metadata": {
                    "invocationId": node.id,
                    "finishedOn": node.at.isoformat().replace("+00:00", "Z"),
                },
            },
        },
    }
