"""A long JSON text in brief, so that a model sees all of its shape and not only its start."""

from itertools import islice
from typing import Final

from msgspec import Raw, json

_LARGEST: Final = 1 << 20  # bytes; splitting more would hold up the event loop
_DEEPEST: Final = 4
_LEAST_ROOM: Final = 60  # for one member of an object


def outline(text: Raw, room: int, depth: int = 0) -> str:
    """About `room` bytes of it. An array keeps its first items, and an object its first keys."""
    whole = memoryview(text)
    if len(whole) <= room:
        return bytes(whole).decode()
    if whole[0] not in b"[{" or len(whole) > _LARGEST or depth == _DEEPEST:
        return _start(whole, room)
    if whole[0] == ord("["):
        return _array(json.decode(whole, type=list[Raw]), room, depth)
    return _object(json.decode(whole, type=dict[str, Raw]), room, depth)


def _array(items: list[Raw], room: int, depth: int) -> str:
    shown = [outline(items[0], room, depth + 1)]
    room -= len(items[0])
    for item in islice(items, 1, None):
        if (room := room - len(item) - 1) < 0:
            break
        shown.append(bytes(item).decode())
    return f"[{_joined(shown, len(items), 'items')}]"


def _object(members: dict[str, Raw], room: int, depth: int) -> str:
    keys = list(islice(members, max(room // _LEAST_ROOM, 1)))
    shown = dict.fromkeys(keys, "")
    # Short members first, since the others can use the room that they leave.
    for done, key in enumerate(sorted(keys, key=lambda key: len(members[key]))):
        share = max(room // (len(keys) - done), _LEAST_ROOM)
        name = outline(Raw(json.encode(key)), _LEAST_ROOM)
        shown[key] = f"{name}:{outline(members[key], share, depth + 1)}"
        room -= len(shown[key].encode())
    return f"{{{_joined(list(shown.values()), len(members), 'keys')}}}"


def _joined(shown: list[str], total: int, what: str) -> str:
    return ",".join(shown) + (f",… {total} {what} in all" if total > len(shown) else "")


def _start(text: memoryview, room: int) -> str:
    return bytes(text[:room]).decode(errors="ignore") + "…"
