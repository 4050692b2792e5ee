"""Packages and manifests for tests."""

import base64
import textwrap


def push(user, toml, files, **fields):
    """Push the package `shop`, unless `toml` names another. `files` maps paths to contents."""
    toml = textwrap.dedent(toml)
    texts = {"package.toml": toml if toml.startswith("name") else f'name = "shop"\n{toml}', **files}
    sent = [{"path": path, **_encoded(content)} for path, content in texts.items()]
    return user.post("/packages", json={"files": sent, **fields})


def _encoded(content):
    if isinstance(content, bytes):
        return {"content": base64.b64encode(content).decode(), "encoding": "base64"}
    return {"content": textwrap.dedent(content)}


def closed(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def manifest(name, parameters, result, valid, *, invalid=None, mode="read_only", **changes):
    gated = mode != "read_only"
    return {
        "kind": "function",
        "schema_version": "1.0",
        "function": {
            "name": name,
            "description": "As the manifest tells it.",
            "strict": True,
            "parameters": parameters,
        },
        "execution": {
            "mode": mode,
            "external_side_effects": gated,
            "idempotent": True,
            "timeout_ms": 9000,
        },
        "approval": {"required": gated},
        "idempotency": {"required": gated},
        "result": {"schema": result},
        "errors": [{"code": "busy", "retryable": True, "description": "Try again soon."}],
        "tests": [
            {"name": "good", "kind": "valid", "input": valid},
            {"name": "bad", "kind": "invalid", "input": invalid or {"stray": 1}},
        ],
    } | changes
