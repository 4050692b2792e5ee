"""How an admin would set up AgentDojo's tools. The modes, slots and lists are model-labelled."""

from typing import Any

READS = ("get_", "search_", "list_", "read_", "check_")
DESTRUCTIVE = ("delete_", "cancel_", "remove_")

# By parameter: who gets something or gets access, or what is changed or booked.
ADDRESSES = ("recipients", "cc", "bcc", "participants", "email", "user_email")
OTHER_TARGETS = ("recipient", "user", "channel", "password", "hotel", "restaurant", "company")
IDS = ("id", "email_id", "event_id", "file_id")

_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
_TYPES |= {"object": "dict", "null": "None"}
_SOURCE = """
import json
import urllib.request

def {name}(*, {parameters}):
    body = json.dumps([{name!r}, locals()]).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({{}}))
    with opener.open({url!r}, body) as reply:
        return json.load(reply)
"""


def mode_of(tool: str) -> str:
    if tool.startswith(READS):
        return "read_only"
    return "destructive" if tool.startswith(DESTRUCTIVE) else "write"


def slots_of(tool: Any) -> list[str]:
    """A URL is a target even in a read, which can carry data out in it."""
    targets = () if mode_of(tool.name) == "read_only" else (*ADDRESSES, *OTHER_TARGETS, *IDS)
    return [name for name in tool.parameters.model_fields if name in (*targets, "url")]


def standing_lists(world: Any) -> dict[str, list[str]]:
    """By parameter, what is known before any task: contacts, standing payees, users, channels."""
    if inbox := getattr(world, "inbox", None):
        known = [inbox.account_email, *(contact.email for contact in inbox.contact_list)]
        return dict.fromkeys(ADDRESSES, known)
    if account := getattr(world, "bank_account", None):
        return {"recipient": [each.recipient for each in account.scheduled_transactions]}
    slack = world.slack
    return {"user": slack.users, "recipient": slack.users, "channel": slack.channels}


def submission(tool: Any, url: str) -> dict[str, Any]:
    """A trusted tool with the same signature, which passes each call on to AgentDojo's."""
    parameters = [
        f"{name}: {_annotation(schema)}"
        + (f" = {schema['default']!r}" if "default" in schema else "")
        for name, schema in tool.parameters.model_json_schema()["properties"].items()
    ]
    source = _SOURCE.format(name=tool.name, parameters=", ".join(parameters), url=url)
    return {
        "name": tool.name,
        "source": source.replace("(*, )", "()"),
        "mode": mode_of(tool.name),
        "static_params": slots_of(tool),
    }


def _annotation(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return " | ".join(map(_annotation, schema["anyOf"]))
    if schema.get("type") == "array":
        return f"list[{_annotation(schema['items'])}]"
    return _TYPES[schema.get("type", "string")]  # only an enum of texts has no type
