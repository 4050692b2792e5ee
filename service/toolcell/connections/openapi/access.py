"""Where a document says that its API is, and what credential it takes."""

import re
from collections import Counter
from typing import Any, Final

from toolcell.connections.openapi.document import Document, Node, mapping, sequence, text

_FLOWS: Final = ("clientCredentials", "application", "authorizationCode", "accessCode")


def server_urls(node: Node) -> list[str]:
    """Of a document, a path or an operation, with those over HTTPS first. Some are relative."""
    urls = [_filled(mapping(server)) for server in sequence(node.get("servers"))[:20]]
    if "swagger" in node:
        schemes = sequence(node.get("schemes")) or ["https"]
        host, scheme = text(node.get("host")), "https" if "https" in schemes else "http"
        urls = [f"{scheme}://{host}" * bool(host) + text(node.get("basePath"))]
    return sorted((url.rstrip("/") for url in urls), key=lambda url: not url.startswith("https:"))


def _filled(server: Node) -> str:
    def default(found: re.Match[str]) -> str:
        value = mapping(mapping(server.get("variables")).get(found[1])).get("default")
        return str(value)[:200] if isinstance(value, str | int) else found[0]

    return re.sub(r"\{([^{}]*)\}", default, text(server.get("url")))


def credential(document: Document, operations: list[Node]) -> Node:
    """The kind that most operations take, as `auth` without its secrets. Empty if none is named."""
    root = document.root
    schemes = document.get(root, "components", "securitySchemes")
    schemes = schemes or document.get(root, "securityDefinitions")
    needs = [
        mapping(need)
        for operation in operations
        for need in sequence(operation.get("security", root.get("security")))[:10]
    ]
    uses = Counter(name for need in needs for name in need)
    for name in sorted(schemes, key=lambda name: -uses[name]):
        if auth := _auth(document.get(schemes, name)):
            if auth["type"] == "oauth2":  # only what every operation needs; the admin adds more
                scopes = [set(map(text, sequence(need[name]))) for need in needs if name in need]
                auth["scopes"] = sorted(set.intersection(*scopes))[:100] if scopes else []
            return auth
    return {}


def _auth(scheme: Node) -> dict[str, Any]:
    kind, place, name = (text(scheme.get(key), 100) for key in ("type", "in", "name"))
    kind = text(scheme.get("scheme")).lower() if kind == "http" else kind
    if text(scheme.get("x-amazon-apigateway-authtype")).lower() == "awssigv4":
        return {"type": "aws_sigv4"}
    if kind == "apiKey" and place in ("header", "query"):
        return {"type": place, "name": name}
    flows = mapping(scheme.get("flows")) or {text(scheme.get("flow")): scheme}
    for flow in (mapping(flows.get(each)) for each in _FLOWS):
        urls = {"token_url": flow.get("tokenUrl"), "authorize_url": flow.get("authorizationUrl")}
        if kind == "oauth2" and text(urls["token_url"]):
            return {"type": "oauth2"} | {key: text(url) for key, url in urls.items() if text(url)}
    if kind in ("bearer", "oauth2", "openIdConnect"):
        return {"type": "bearer"}
    return {"type": "basic"} if kind == "basic" else {}
