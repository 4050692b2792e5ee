"""Search and `describe` show a tool as code would call it."""

import pytest

from support.server import ok
from toolcell.schema.signature import signature

ORDERS = """
    from pathlib import Path
    from typing import Literal, NotRequired
    from typing_extensions import TypedDict
    class Order(TypedDict):
        id: int
        note: NotRequired[str | None]
        parts: list["Order"]
    def orders(
        shop: str, file: Path, state: Literal["open", "paid"] = "open", at: tuple[int, int] = (0, 1)
    ) -> dict[str, list[Order]]:
        return {}
"""
REST = (
    "file: Path, state: Literal['open', 'paid'] = 'open', at: [int, int] = [0, 1]) -> "
    "dict[str, list[{'id': int, 'note'?: str | None, 'parts': list[...]}]]"
)


def manage(caller, **arguments):
    return ok(caller.post("/dispatch", json={"name": "toolcell", "arguments": arguments}))


def test_every_way_to_a_tool_gives_one_signature_without_its_bound_slots(agent, host):
    agent.add(ORDERS)
    for caller, start in ((agent, "shop: str, "), (host.session(bind={"orders.shop": "a"}), "")):
        assert {
            manage(caller, action="search", query="orders")["tools"][0]["signature"],
            manage(caller, action="describe", name="orders")["tool"]["signature"],
            ok(caller.get("/tools/orders"))["tool"]["signature"],
        } == {f"orders({start}{REST}"}


@pytest.mark.parametrize("keyword", ["anyOf", "prefixItems"])
def test_a_schema_that_doubles_at_each_level_stays_short(keyword):
    kind = {"type": "array"} if keyword == "prefixItems" else {}
    levels = {str(n): kind | {keyword: [{"$ref": f"#/$defs/{n + 1}"}] * 20} for n in range(50)}
    schema = {"$defs": levels | {"50": {}}, "$ref": "#/$defs/0"}
    assert len(signature("f", {"properties": {}}, schema)) < 4000


def test_text_that_stands_for_another_type_says_so(agent):
    tool = agent.add("""
        from datetime import date
        from decimal import Decimal
        def price(photo: bytes, day: date) -> list[Decimal]:
            return [Decimal("1.10")]
    """)
    assert tool["signature"] == "price(photo: str[base64], day: str[date]) -> list[str[decimal]]"
    assert ok(agent.call("price", {"photo": "", "day": "2030-01-01"}))["result"] == ["1.10"]
