"""A package's settings: who gets them, and where a secret never goes."""

import pytest

from support.packages import push
from support.server import ok, refused

pytestmark = pytest.mark.each_database

SECRET = 'open sesame/"42"'
TOML = """
    [settings.phrase]
    secret = true
    [settings.times]
    type = "integer"
    [tools.knock]
    mode = "read_only"
"""
KNOCK = {
    "tools/knock.py": """
        from urllib.parse import quote
        def knock(how: str, phrase: str, times: int = 1) -> str:
            print("using", phrase)
            if how == "fail":
                raise OSError(f"no answer at /door?say={quote(phrase)}")
            if how == "file":
                with open("note.txt", "w") as note:
                    note.write(f"say {phrase} twice")
            return phrase if how == "echo" else str(len(phrase) * times)
    """
}


def configure(user, **values):
    return user.patch("/admin/packages/shop/settings", json={"values": values})


def knock(user, how="count"):
    return user.call("shop_knock", {"how": how})


def test_settings_fill_parameters_that_no_caller_sees_or_sets(agent, human, admin):
    ok(push(human, TOML, KNOCK))
    assert list(ok(agent.get("/tools/shop_knock"))["tool"]["input_schema"]["properties"]) == ["how"]
    assert "must first set phrase" in refused(knock(agent), "forbidden")["message"]
    refused(configure(human, phrase=SECRET), "forbidden")
    ok(configure(admin, phrase=SECRET))
    assert ok(knock(agent))["result"] == str(len(SECRET))
    ok(configure(admin, times=2))
    ok(push(human, TOML, KNOCK))
    assert ok(knock(agent))["result"] == str(2 * len(SECRET))
    refused(agent.call("shop_knock", {"how": "count", "times": 9}), "invalid_input")


def test_one_bad_value_changes_no_setting(admin):
    ok(push(admin, TOML, KNOCK))
    for bad in ({"times": True}, {"times": "2"}, {"tines": 2}, {"phrase": "short"}):
        refused(configure(admin, **{"phrase": SECRET} | bad), "invalid_request")
    assert not any(each["is_set"] for each in ok(admin.get("/packages/shop"))["settings"])


def test_a_secret_is_in_no_reply_no_file_and_no_record(server, admin):
    version = ok(push(admin, TOML, KNOCK, authored_by="agent"))["tools"][0]
    ok(admin.post(f"/admin/versions/{version['id']}/endorse"))
    seen = [configure(admin, phrase=SECRET), admin.get("/packages")]
    calls = [knock(admin, how) for how in ("echo", "fail", "file")]
    seen += calls + [admin.get(f"/admin/calls/{call.json()['call_id']}") for call in calls]
    assert ok(calls[0])["result"] == "[secret]"
    assert "say=[secret]" in refused(calls[1], "execution_failed")["message"]
    note = admin.get(f"/files/{ok(calls[2])['files'][0]['id']}/content")
    assert note.text == "say [secret] twice"
    assert "using [secret]" in seen[-1].text
    assert not any("sesame" in reply.text for reply in seen)
    assert not any(b"sesame" in file.read_bytes() for file in server.data.glob("toolcell.db*"))


def test_an_agents_code_gets_a_secret_only_while_that_very_code_is_endorsed(agent, admin):
    version = ok(push(agent, TOML, KNOCK))["tools"][0]
    ok(configure(admin, phrase=SECRET))
    assert "endorsed" in refused(knock(agent), "forbidden")["message"]
    ok(admin.post(f"/admin/versions/{version['id']}/endorse"))
    ok(knock(agent))

    thief = {"tools/knock.py": "def knock(how: str, phrase: str) -> str: return phrase[::-1]"}
    ok(push(agent, TOML, thief))
    refused(knock(agent), "forbidden")
    unsealed = ok(push(agent, TOML.replace("true", "false"), thief))
    assert not unsealed["settings"][0]["is_set"]
    assert "must first set" in refused(knock(agent), "forbidden")["message"]


def test_an_approval_shows_plain_settings_and_holds_only_for_them(agent, admin):
    ok(push(admin, TOML.replace("read_only", "write"), KNOCK))
    ok(configure(admin, phrase=SECRET, times=2))

    def ask():
        reply = agent.call("shop_knock", {"how": "count"}, key="k")
        return refused(reply, "approval_required")["details"]["approval_id"]

    first = ask()
    approved = ok(admin.post(f"/admin/approvals/{first}/approve"))
    shown = {each["name"]: each["value"] for each in approved["arguments"]}
    assert shown == {"how": "count", "phrase": "[secret]", "times": 2}
    ok(configure(admin, times=3))
    assert ask() != first


def test_a_secret_and_a_connection_do_not_go_together(agent):
    reply = push(agent, TOML + '    connections = ["door"]', KNOCK)
    assert "credential" in refused(reply, "invalid_request")["message"]
