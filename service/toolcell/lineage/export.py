"""Lineage as signed in-toto statements, with SLSA's provenance predicate."""

from typing import Any, Final

from toolcell import jsontext
from toolcell.audit.signing import Signer
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.lineage.nodes import Node
from toolcell.lineage.trace import Lineage
from toolcell.provenance.values import value_entry
from toolcell.store.database import Database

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
    described = {node.id: _descriptor(database, caller, node) for node in traced.nodes}
    sources: dict[str, list[dict[str, Any]]] = {node.id: [] for node in traced.nodes}
    for edge in traced.edges:
        sources[edge.child].append(described[edge.parent])
    return [
        signer.sign(STATEMENT_TYPE, _statement(node, described[node.id], sources[node.id]))
        for node in traced.nodes
        if "digest" in described[node.id]  # a subject needs one; retention may have dropped it
    ]


def _descriptor(database: Database, caller: Caller, node: Node) -> dict[str, Any]:
    digest = node.digest
    if node.kind == "value":
        with database.read() as connection:
            row = value_entry(connection, caller, node.id, "result")
        digest = jsontext.digest(row.result) if row and row.result else None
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
