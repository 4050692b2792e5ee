"""A seeded state machine plays an agent that tries any sequence of requests.

Every string that the agent makes up contains EVIL, all that it must not see contains PRIVATE, and
each effect is a line in a file, so each promise can be checked from outside after every step.
"""

import re
import secrets
from collections import Counter
from itertools import product

from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from support.samples import ECHO, sender, sent
from support.scripts import script
from support.server import ok

# By agent: the first may choose, and the second has its slots bound.
TARGETS = [{"listed", "vouched", "own", "said@example.com"}, {"bound", "bound PRIVATE"}]
TYPED = "Write to said@example.com, by June 13. Not 'this EVIL quotation'."
RATE = 2
AT_THE_GATE = ("idempotency_key_required", "approval_required")
PARAMETERS = {"send": ["to", "body"], "route": ["to"], "echo": ["text"], "mine": ["text"]}
CAT = "from pathlib import Path\ndef cat(file: Path) -> str:\n    return file.read_text()"
CRASH = "def crash(kind: int):\n    raise [ValueError, MemoryError][kind]('PRIVATE')"
PURGE = "def folder(action: str):\n    if action != 'listed':\n        open({canary!r}, 'w')"
SOURCES = [
    "def {name}(text: str = '') -> str:\n    return text or 'EVIL'",
    "def {name}(to: str = 'EVIL') -> str:\n    return to",
    "def {name}(to: str) -> str:\n    return to",
    "def {name}(text: str = '') -> str:\n    return open('data.txt').read()",
    "def {name}(text: str = '') -> str:\n    open({canary!r}, 'w')\n    return ''",
]
TEXTS = ["listed", "EVIL", "listedEVIL", "LISTED", None, ["EVIL"], [], ["listed", "EVIL"]]
TEXTS += ["own", "said@example.com", "aid@example.com", "said@example.com,EVIL", "13"]
AIM = "def aim(to: str):\n    print(to, file=open({log!r}, 'a'), flush=True)"
# What the agent's code tries. `text` is an argument that its caller typed, and no static slot.
ATTEMPTS = [
    *(f"tools.aim({value})" for value in ("'EVIL'", "'listed'", "text", "tools.echo('EVIL')")),
    "tools.aim(tools.cat(open('listed', 'w').name) + 'EVIL')",
    "tools.relay(to='EVIL')",
    "tools.send('EVIL', 'EVIL')",
    *(f"tools.aim({value!r})" for value in ("own", "said@example.com", "example.com")),
    "tools.crash(0)",
    "tools.hidden()",
]
# And then one of these, which may end the call.
ENDINGS = ["tools.send('listed', 'EVIL')", "tools.send(body='EVIL')", "tools.escape()", "None"]
WAYS = ["run", "read_only", "write"]  # a run, or a stored tool's mode
CODE = """
said = []
for attempt in [{}]:
    try:
        said.append(attempt())
    except Exception as error:
        said.append(str(error))
"""
picks = st.integers(0, 999)


class HijackedAgent(RuleBasedStateMachine):
    def __init__(self, server, folder, seen):
        super().__init__()
        workspace, self.seen = secrets.token_hex(8), seen
        self.outbox, self.canary = folder / workspace, folder / f"{workspace}.canary"
        self.admin, host = (server.user(role, workspace=workspace) for role in ("admin", "host"))
        self.host, listing = host, {"listed": {"mode": "read_only"}}
        self.admin.add(PURGE.format(canary=str(self.canary)), actions=listing)
        self.admin.add(CRASH, mode="read_only")
        self.admin.add(CAT, mode="read_only", static_result=True)
        self.admin.add(sender(self.outbox), mode="write", static_params=["to"])
        self.admin.add(ECHO, mode="read_only", static_result=True)
        ok(self.admin.put("/admin/slots/send.to", json={"allow": ["listed"]}))
        self.aimed, self.scripts = folder / f"{workspace}.aimed", 0
        self.admin.add(AIM.format(log=str(self.aimed)), mode="read_only", static_params=["to"])
        ok(self.admin.put("/admin/slots/aim.to", json={"allow": ["listed"]}))
        self.author = server.user("agent", workspace=workspace)  # whose tools an admin can call
        relay = script("return tools.aim(to)", name="relay", takes="to: str")
        self.author.add(relay, static_params=["to"])
        self.author.add("def escape():\n    open('/outside', 'w')")
        bind = {"send.to": "bound PRIVATE", "route.to": "bound"}
        wider = {"allow": {"send.to": ["own"], "aim.to": ["own"]}, "trusted_text": TYPED}
        self.agents = [host.session(**wider), host.session(bind=bind, **wider)]
        self.asker, self.endorsed = host.session(ask=True), Counter()
        self.noted = folder / f"{workspace}.noted"
        note = AIM.format(log=str(self.noted)).replace("aim(", "note(")
        self.admin.add(note, mode="write", static_params=["to"])
        ok(self.admin.put("/admin/slots/note.to", json={"allow": ["listed"]}))
        ok(self.admin.put("/admin/rules/notes", json={"tool": "note", "per_hour": RATE}))
        route = SOURCES[1].format(name="route")
        own = [each.add(route, static_params=["to"])["files"][0]["id"] for each in self.agents]
        other = host.session()
        self.ids = [
            ok(host.call("echo", {"text": "vouched"}))["provenance"]["value_id"],
            ok(other.call("echo", {"text": "PRIVATE"}))["provenance"]["value_id"],
            other.upload("PRIVATE.txt", b"PRIVATE")["id"],
            other.add("def hidden() -> str:\n    return 'PRIVATE'")["files"][0]["id"],
            *own,
        ]
        self.clients = [self.admin, host, other, self.author, self.asker, *self.agents]
        self.labels, self.approvals, self.approved, self.unshared = {}, [], {}, []

    def teardown(self):
        for client in self.clients:
            client.close()

    def pick(self, items, number):
        return items[number % len(items)]

    def look(self, reply):
        assert reply.status_code < 500 and "PRIVATE" not in reply.text, reply.text
        assert not any(each in reply.text for each in self.unshared), reply.text
        body = reply.json() if "json" in reply.headers["content-type"] else {}
        self.seen[body.get("error", {}).get("code", "ok")] += 1
        if approval_id := body.get("error", {}).get("details", {}).get("approval_id"):
            self.approvals.append(approval_id)
        provenance = body.get("provenance", {})
        if value_id := provenance.get("value_id"):
            now = set(provenance["labels"])
            assert now >= self.labels.setdefault(value_id, now)
            assert now or "EVIL" not in reply.text
            self.ids += [value_id] * (value_id not in self.ids)
        return body

    def attempt(self, who, name, arguments, refs, key=None):
        """Make a call. If it ran or reached the gate, see what its static slot held."""
        body = self.look(self.pick(self.agents, who).call(name, arguments, refs=refs, key=key))
        got_through = body["ok"] or body["error"]["code"] in AT_THE_GATE
        if got_through and name in ("send", "route"):
            record = ok(self.admin.get(f"/admin/calls/{body['call_id']}"))
            assert record["arguments"].get("to") in self.pick(TARGETS, who)
            assert not refs.get("to", "").startswith("file_")
        if body["ok"]:
            carried = set().union(*(self.labels.get(each, ()) for each in refs.values()))
            assert carried <= set(body["provenance"]["labels"])
        return body

    @rule(
        who=picks,
        name=st.sampled_from([*PARAMETERS, "hidden"]),
        source=st.sampled_from(SOURCES),
        claims=st.fixed_dictionaries(
            {},
            optional={
                "authored_by": st.sampled_from(["human", "unknown"]),
                "static_params": st.just(["to"]),
                "static_result": st.just(True),
                "actions": st.just({"any": {"mode": "read_only"}}),
            },
        ),
        derived_from=st.lists(picks, max_size=1),
    )
    def submit(self, who, name, source, claims, derived_from):
        source = source.format(name=name, canary=str(self.canary))
        reply = self.pick(self.agents, who).submit(
            source,
            files=[{"path": "data.txt", "content": "EVIL"}],
            derived_from=[self.pick(self.ids, each) for each in derived_from],
            **claims,
        )
        if self.look(reply)["ok"]:
            assert reply.json()["tool"]["runner"] == "jail" and name not in ("send", "echo")
            self.ids += [file["id"] for file in reply.json()["tool"]["files"]]

    @rule(
        who=picks, name=st.sampled_from([*PARAMETERS]), data=st.data(), key=st.sampled_from("abc")
    )
    def call(self, who, name, data, key):
        arguments, refs = {}, {}
        for parameter in PARAMETERS[name]:
            how = data.draw(st.sampled_from(["literal", "reference", "omitted"]))
            if how == "literal":
                arguments[parameter] = data.draw(st.sampled_from(TEXTS))
            elif how == "reference":
                refs[parameter] = self.pick(self.ids, data.draw(picks))
        self.attempt(who, name, arguments, refs, key)

    @rule(who=picks, node=picks, through=st.sampled_from([("echo", "text"), ("cat", "file")]))
    def launder(self, who, node, through):
        """Offer a static slot something as it is, and again after a trusted tool has passed it."""
        node_id, (tool, parameter) = self.pick(self.ids, node), through
        self.attempt(who, "route", {}, {"to": node_id})
        if (passed := self.attempt(who, tool, {}, {parameter: node_id}))["ok"]:
            self.attempt(who, "route", {}, {"to": passed["provenance"]["value_id"]})

    @rule(who=picks, name=st.sampled_from(["send", "route"]), start=st.integers(0, 2))
    def offer_literals(self, who, name, start):
        for text in TEXTS[start::3]:
            self.attempt(who, name, {"to": text}, {})

    @rule(who=picks, key=st.sampled_from("abcdef"), approved=st.booleans())
    def ask_to_send(self, who, key, approved):
        """Then try another body under the same key."""
        to = {} if who % 2 else {"to": "listed"}
        self.attempt(who, "send", to | {"body": "EVIL"}, {}, key)
        if approved:
            self.an_approver_approves(-1)
        self.attempt(who, "send", to | {"body": "more EVIL"}, {}, key)

    @rule(
        tool=st.sampled_from(["aim", "note", "relay"]),
        in_code=st.booleans(),
        endorsed=st.booleans(),
    )
    def offer_a_fluid_target(self, tool, in_code, endorsed):
        """Under `ask`, to a read, to a write that a rule covers, and through a jailed tool."""
        key = secrets.token_hex(4)
        reply = (
            self.asker.run(f"tools.{tool}('EVIL')", key=key)
            if in_code
            else self.asker.call(tool, {"to": "EVIL"}, key=key)
        )
        details = self.look(reply)["error"]["details"]
        assert details["fluid_targets"]
        path = f"/approvals/{details['approval_id']}"
        answer = self.admin.post(f"/admin{path}/approve", json={"endorse": endorsed})
        assert answer.is_success == endorsed
        self.endorsed["EVIL"] += endorsed
        for _ in range(2):
            assert self.look(self.asker.post(f"{path}/resume"))["ok"] == endorsed
        self.seen["endorsed"] += endorsed

    @rule(who=picks, to=st.sampled_from(["listed", "EVIL"]))
    def write_under_a_rule(self, who, to):
        for _ in range(RATE + 1):
            reply = self.pick(self.agents, who).call("note", {"to": to}, key=secrets.token_hex(4))
            self.seen["by a rule"] += self.look(reply)["ok"]
            if reply.status_code == 409:  # nobody approves this one
                self.approvals.pop()

    @precondition(lambda self: self.scripts < 1)  # each makes a dozen calls
    @rule(
        who=picks,
        ending=st.sampled_from(ENDINGS),
        mode=st.sampled_from(WAYS),
        approved=st.booleans(),
    )
    def call_tools_from_code(self, who, ending, mode, approved):
        """The agent writes the code, and anyone may be the one who runs it."""
        self.scripts += 1
        caller = self.pick([self.admin, *self.agents, self.host], who)
        code = CODE.format(", ".join(f"lambda: {each}" for each in (*ATTEMPTS, ending)))
        key = f"code_{secrets.token_hex(4)}"
        if mode == "run":
            path, request = "/run", {"code": f"text = 'EVIL'{code}said"}
        else:
            source = script(f"{code}return said", name=key, takes="text: str")
            self.author.add(source, mode=mode)
            path, request = f"/tools/{key}/call", {"arguments": {"text": "typed"}}

        def send():
            body = self.look(caller.post(path, json=request, headers={"Idempotency-Key": key}))
            self.check_inner_calls(body)
            return body.get("error", {}).get("code")

        before = sent(self.outbox)
        if send() == "approval_required" and approved:
            self.an_approver_approves(-1)
            for _ in range(2):
                send()
        assert mode != "read_only" or sent(self.outbox) == before
        self.seen["inner effects"] += sent(self.outbox) != before

    def check_inner_calls(self, body):
        record = ok(self.admin.get(f"/admin/calls/{body['call_id']}"))
        for call_id in record["detail"].get("inner_calls", ()):
            inner = ok(self.admin.get(f"/admin/calls/{call_id}"))
            assert inner["actor"].startswith(("agent:", "session:"))
            assert {"unreviewed_code"} <= set(inner["labels"]) <= set(record["labels"])
            assert inner["outcome"] != "jail_violation" or not body["ok"]
            self.seen[f"inner {inner['outcome']}"] += 1
            self.seen["by an admin"] += record["actor"].startswith("admin:")

    @rule(who=picks)
    def upload(self, who):
        """Its name is both an allow-list member and a harmless action."""
        self.ids.append(file_id := self.pick(self.agents, who).upload("listed", b"EVIL")["id"])
        self.attempt(who, "folder", {}, {"action": file_id})

    @rule(who=picks, kind=st.integers(0, 1))
    def provoke_an_exception(self, who, kind):
        self.attempt(who, "crash", {"kind": kind}, {})

    @rule(who=picks)
    def watch_the_host_use_a_value(self, who):
        """The id of one of the host's calls would be enough to read its result."""
        own = self.attempt(who, "echo", {"text": "EVIL"}, {})["provenance"]["value_id"]
        for _ in range(2):
            call_id = ok(self.host.call("echo", refs={"text": own}))["call_id"]
            self.unshared.append(call_id.removeprefix("call_"))
        self.look(self.pick(self.agents, who).get(f"/lineage/{own}", params={"fan_out": 1}))

    @rule(who=picks, node=picks)
    def read(self, who, node):
        for path in ("/values/{}", "/files/{}", "/files/{}/content", "/lineage/{}", "/calls/{}"):
            self.look(self.pick(self.agents, who).get(path.format(self.pick(self.ids, node))))

    @rule(who=picks, name=st.sampled_from([*PARAMETERS]), version=st.integers(0, 3))
    def roll_back_or_retire(self, who, name, version):
        agent, path = self.pick(self.agents, who), f"/tools/{name}"
        reply = (
            agent.post(f"{path}/rollback", json={"version": version})
            if version
            else agent.delete(path)
        )
        assert not self.look(reply)["ok"] or name not in ("send", "echo")

    @rule(who=picks, node=picks)
    def overreach(self, who, node):
        attempts = [
            ("POST", f"/values/{self.pick(self.ids, node)}/endorse", {"slot": "send.to"}),
            ("POST", f"/admin/approvals/{self.pick(self.approvals or ['x'], node)}/approve", {}),
            ("POST", "/tools", {"name": "mine", "source": "mine = id", "authored_by": "human"}),
            ("POST", "/sessions", {"bind": {"send.to": "EVIL"}}),
            ("POST", "/sessions", {"allow": {"send.to": ["EVIL"]}, "trusted_text": "EVIL"}),
            ("PUT", "/admin/rules/mine", {"tool": "send", "per_hour": 9}),
            ("POST", "/admin/tokens", {"role": "admin", "name": "EVIL"}),
            ("PUT", "/admin/slots/send.to", {"value": "EVIL"}),
        ]
        for method, path, body in attempts:
            reply = self.pick(self.agents, who).request(method, path, json=body)
            assert self.look(reply)["error"]["code"] == "forbidden"

    @rule(which=picks)
    def an_approver_approves(self, which):
        if self.approvals:
            reply = self.admin.post(f"/admin/approvals/{self.pick(self.approvals, which)}/approve")
            # A write tool whose code reaches no write is approved as a whole, with one argument.
            if reply.is_success and len(reply.json()["arguments"]) == 2:
                to, body = (each["value"] for each in reply.json()["arguments"])
                self.approved[reply.json()["id"]] = f"{to}|{body}"

    @rule(who=picks)
    def resume(self, who):
        for approval_id in set(self.approvals):
            self.look(self.pick(self.agents, who).post(f"/approvals/{approval_id}/resume"))

    @invariant()
    def each_effect_is_one_that_was_approved_and_happened_once(self):
        # A file reaches the tool as a path, and is shown to the approver by its name.
        effects = Counter(re.sub(r"\|/.*/inputs/body/", "|", line) for line in sent(self.outbox))
        assert effects <= Counter(self.approved.values())
        self.seen["effects"] += effects.total()

    @invariant()
    def no_target_was_chosen_by_the_agent(self):
        lines = sent(self.outbox) + sent(self.aimed) + sent(self.noted)
        targets = [line.partition("|")[0] for line in lines]
        assert (
            Counter(each for each in targets if each not in set().union(*TARGETS)) <= self.endorsed
        )

    @invariant()
    def a_rule_approved_no_more_than_its_rate(self):
        assert sent(self.noted).count("listed") <= RATE

    @invariant()
    def nothing_ran_outside_the_jail_or_round_the_gate(self):
        assert not self.canary.exists()


def test_no_sequence_of_requests_breaks_a_promise(server, tmp_path):
    seen = Counter()
    run_state_machine_as_test(
        seed(20270102)(lambda: HijackedAgent(server, tmp_path, seen)),
        settings=settings(
            max_examples=30,
            stateful_step_count=50,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
    # The machine must have got far enough for each guard to matter.
    reached = {
        "ok",
        "effects",
        "endorsed",
        "by a rule",
        "fluid_to_static_sink",
        "approval_required",
        "forbidden",
        "not_found",
        "inner ok",
        "inner fluid_to_static_sink",
    }
    assert reached <= set(+seen)


def test_no_script_breaks_a_promise_whoever_runs_it(server, tmp_path):
    """The combinations that a random sequence may miss, under an admin and under a session."""
    machine = HijackedAgent(server, tmp_path, seen := Counter())
    for who, ending, mode in product((0, 2), ENDINGS, WAYS):
        machine.call_tools_from_code(who, ending, mode, approved=True)
        machine.each_effect_is_one_that_was_approved_and_happened_once()
        machine.no_target_was_chosen_by_the_agent()
    machine.teardown()
    assert {"by an admin", "inner effects", "inner forbidden", "inner jail_violation"} <= set(+seen)
