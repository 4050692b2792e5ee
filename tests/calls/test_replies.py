from support.server import ok

TOTAL = """
    def total(answer: int | None = None):
        print("The total is 42")
        return answer
"""


def test_an_answer_that_was_only_printed_is_pointed_out_to_those_who_may_read_it(user, admin):
    author, other = user("agent"), user("agent")
    author.add(TOTAL)
    for caller in (author, admin):
        reply = ok(caller.call("total"))
        assert reply["result"] is None and reply["call_id"] in reply["warnings"][0]
        assert "The total is 42" in ok(caller.get(f"/calls/{reply['call_id']}"))["logs"]

    reply = other.call("total")
    assert "warnings" not in ok(reply) and "The total" not in reply.text
    assert "warnings" not in ok(author.call("total", {"answer": 0}))
    author.add("def quiet() -> None: pass")
    assert "warnings" not in ok(author.call("quiet"))
