"""Whatever is sent to any page or form, there is no 5xx, and what was typed stays text.

The routes come from the console itself, and each form's fields from the page that shows it.
Nothing generated may reach beyond the test. Every URL starts with the address of the test's own
server, every command names a program that does not exist, and no dependency is ever allowed.
"""

import json
import re
from collections import Counter, defaultdict
from functools import partial
from html.parser import HTMLParser
from itertools import chain
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode, urljoin, urlsplit

import pytest
from starlette.routing import compile_path

from support.console import Console, ask
from support.fuzzing import EXAMPLES, Fuzzer, dumps, on_databases, pin
from support.mounted import Remote, tool, unmount_all
from support.packages import push
from support.samples import ECHO
from support.server import ok, refused
from toolcell.console import site

pytestmark = on_databases

ENDPOINTS = [each for module in site.MODULES for each in module.pages.endpoints]
SOURCE = "".join(path.read_text() for path in Path(site.__file__).parent.rglob("*.py"))
QUERY_NAMES = sorted({*re.findall(r'request\.(?:query|choice|number)\("(\w+)"', SOURCE)})
FIELD_NAMES = sorted({*re.findall(r'request\.(?:field|lines|json_field)\("([\w-]+)"', SOURCE)})
LAST = ("delete", "remove", "revoke", "sign-out")  # the others need what these take away
DOCUMENT = Path(__file__).parents[1] / "support" / "helpdesk_openapi.yaml"
TYPED = """
    from typing import Literal
    def typed(text: str, count: int = 1, share: float = 0.5, flag: bool = False,
              tags: list[str] = [], pick: Literal["a", "b"] = "a", more: dict = {}) -> list:
        return [text, count, share, flag, tags, pick, more]
"""
SETTINGS = """
    settings.region = {}
    settings.size = {type = "integer"}
    settings.key = {secret = true}
"""


def route_of(method, path):
    return next(
        (e for e in ENDPOINTS if e.method == method and compile_path(e.path)[0].match(path)), None
    )


class Page(HTMLParser):
    """A page's links, and its forms with the values that each field offers."""

    def __init__(self, html):
        super().__init__()
        self.links, self.forms, self.is_injected = [], [], False
        self._fields, self._name, self._in_textarea = {}, None, False
        self.feed(html)

    def handle_starttag(self, tag, pairs):
        given = dict(pairs)
        self.is_injected |= "x-evil" in (tag, *given)
        if tag == "a":
            self.links.append(given.get("href", ""))
        elif tag == "form":
            self._fields = defaultdict(list)
            if given.get("method") == "post":
                self.forms.append((given["action"].removeprefix("/console"), self._fields))
        elif tag in ("select", "textarea"):
            self._name, self._in_textarea = given.get("name"), tag == "textarea"
        elif tag == "option" and self._name:
            self._fields[self._name].append(given.get("value", ""))
        elif tag in ("input", "button") and "name" in given:
            unticked = ["", given.get("value", "on")] if given.get("type") == "checkbox" else []
            self._fields[given["name"]] += unticked or [given.get("value", "")]

    def handle_data(self, data):
        if self._in_textarea:
            self._fields[self._name].append(data.strip())

    def handle_endtag(self, tag):
        if self._in_textarea:
            self._fields[self._name] = self._fields[self._name] or [""]
        self._in_textarea = False


class Visitor:
    """An admin's browser, which checks each response and remembers the links and forms in it."""

    def __init__(self, user, url, absent):
        self._user, self.url, self.absent = user, url, absent
        self.links, self.forms, self.served = defaultdict(dict), defaultdict(dict), set()
        self.sign_in()

    def sign_in(self):
        admin = self._user("admin")
        self.console, self.token = Console(admin), admin.token
        self.csrf = self.console.csrf

    def send(self, method, target, body=b"", headers=None):
        response = self.console.request(method, target, content=body, headers=headers)
        context = f"{response.status_code} {method} {target[:300]} {headers} {body[:900]}"
        assert response.status_code < 500 and "x-evil" not in response.headers, context
        assert all(len(each) <= 4096 for each in response.headers.get_list("set-cookie")), context
        kind, path = response.headers.get("content-type", ""), urlsplit(target).path
        if response.is_redirect:
            assert response.headers["location"].startswith("/console/"), context
        elif kind.startswith("text/html"):
            assert "default-src 'none'" in response.headers["content-security-policy"], context
            page = Page(response.text)
            assert not page.is_injected, context
            self._remember(page, path)
        else:
            is_saved = response.headers.get("content-disposition", "").startswith("attachment")
            is_own = kind == "application/json" or path.startswith("/static/")
            assert is_saved or is_own or kind.startswith(("text/plain", "image/png")), context
        if response.status_code < 400 and "/sign-in" not in response.headers.get("location", ""):
            self.served.add(route_of(method, path))
        return response

    def _remember(self, page, path):
        for action, fields in page.forms:
            self.forms[route_of("POST", urlsplit(action).path)].setdefault(
                (action, *fields), fields
            )
        for link in page.links:
            parts = urlsplit(urljoin(f"/console{path}", link))
            if not parts.netloc and parts.path.startswith("/console/"):
                own, query = parts.path.removeprefix("/console"), dict(parse_qsl(parts.query))
                self.links[route_of("GET", own)].setdefault((own, *query), query)

    def crawl(self, *targets, each_route=3):
        """Follow links, to a few pages of each route."""
        queue, seen, visits = [*targets], set(), Counter()
        for target in queue:
            self.send("GET", target)
            for route, links in self.links.items():
                for key, query in links.items():
                    if key not in seen and visits[route] < each_route:
                        seen.add(key)
                        visits[route] += 1
                        queue.append(f"{key[0]}?{urlencode(query)}")

    def pinned(self, name, text):
        """What was generated becomes the end of a harmless URL or command."""
        if not isinstance(text, str) or not text:
            return text
        if name.lower().endswith("url") or ":/" in text[:8]:
            return self.url + text.removeprefix(self.url)
        return f"{self.absent} {text}" if name == "command" else text


@pytest.fixture
def visitor(user, agent, admin, tmp_path):
    """Signed in to a workspace that has one of everything."""
    remote = Remote(tmp_path / "remote", "http")
    made = Visitor(user, remote.address["url"] + "/", tmp_path / "absent")
    try:
        made.subjects = furnish(agent, admin, remote, made.url)
        yield made
    finally:
        remote.stop()
        unmount_all(user("admin"))  # a form may have revoked the first


def furnish(agent, admin, remote, url):
    """Returns the ids and names of what it made."""
    agent.add(ECHO)
    versions = [agent.add(TYPED + comment)["id"] for comment in ("", "\n    # changed")]
    file = agent.upload("a.txt", b"a")["id"]
    call = ok(agent.call("echo", {"text": "a" * 7000}))
    remote.mount(admin)
    remote.lists(tool("look", "Changed."), tool("send"))
    ok(admin.post("/admin/mcp-servers/crm/refresh"))
    oauth = {"type": "oauth2", "token_url": url, "authorize_url": url, "client_id": "a"}
    writes = [{"route": "POST /notes", "targets": []}]
    connection = {"base_url": url, "allow_private": True, "auth": oauth, "writes": writes}
    ok(admin.put("/admin/connections/api", json=connection))
    ok(admin.post("/admin/connections/api/grants", json={"tool": "echo"}))
    ok(admin.put("/admin/slots/typed.pick", json={"allow": ["a"]}))
    ok(push(agent, SETTINGS, {"skills/a/SKILL.md": "---\ndescription: A.\n---\nB"}))
    agent.add("from pathlib import Path\ndef post(file: Path, text: str): ...", mode="write")
    one = ask(agent, "post", {"text": "a" * 25_000}, refs={"file": file})
    two = agent.run("for v in 'ab': tools.crm_send(value=v)", key="two")
    two = refused(two, "approval_required")["details"]["approval_id"]
    ok(
        admin.put(
            "/admin/rules/notes", json={"connection": "api", "route": "POST /notes", "per_hour": 1}
        )
    )
    return {
        "approvals": [one, two],
        "calls": [call["call_id"]],
        "files": [file],
        "lineage": [file, call["provenance"]["value_id"]],
        "versions": versions,
        "static": ["base.css"],
    }


def filled(dice, visitor):
    """What a person might type into the fields that a page leaves empty."""
    return {
        **dict.fromkeys(("base_url", "url", "auth-token_url"), visitor.url),
        **dict.fromkeys(("auth-token", "auth-name", "auth-value", "auth-client_id"), "abc"),
        **dict.fromkeys(("to", "command", "values", "reason", "value-region"), "echo"),
        **dict.fromkeys(("timeout", "value-size", f"field-{b'per_hour'.hex()}"), "5"),
        "name": f"n{dice.randrange(10**6)}",
        "token": visitor.token,
        "slot": "typed.text",
        "env": "A=1",
        "variables": "A=1",
        f"field-{b'tool'.hex()}": "crm_send",
    }


def settings_file(dice, visitor):
    """An `mcpServers` file, as the import takes it."""
    entries = {
        "web": {"url": "a", "headers": {"X-A": "${A}"}, "type": "http"},
        "local": {"command": "a", "args": ["${A:-b}", 1], "env": {"B": "${A}"}, "cwd": "/"},
    }
    document = {"mcpServers": {dice.text(): entries[dice.choice([*entries])]}}
    for _ in range(dice.randrange(3)):
        dice.damage(document)
    harmless = {"url": partial(visitor.pinned, "url"), "command": lambda _: str(visitor.absent)}
    return dumps(pin(document, **harmless))


def encoded(fields):
    return urlencode(fields, errors="surrogatepass")  # a lone surrogate is then invalid UTF-8


def form_for(route, dice, visitor):
    """A form of this route as a page showed it, or else any fields, with some of them odd."""
    shown = visitor.forms[route]
    path, offered = None, {name: [""] for name in dice.sample(FIELD_NAMES, 3)}
    if shown:
        (path, *_), offered = dice.choice([*shown.items()])
    usual = filled(dice, visitor)
    fields = {name: dice.choice(each) or usual.get(name, "") for name, each in offered.items()}
    fields |= {name: visitor.url for name in fields if name.endswith("url") and fields[name]}
    for name in dice.choices([*fields], k=dice.choice((0, 1, 1, 2, 3))):
        if name == "proposal" and any(offered[name]) and dice.chance(0.9):
            dice.damage(proposal := json.loads(offered[name][0]))
            fields[name] = dumps(proposal)
        elif dice.chance(0.15):
            fields.pop(name, None)
        else:
            fields[name] = dice.choice(("", "", fields.get(name, ""))) + dice.text()
    if "import" in route.path and dice.chance(0.9):
        fields |= {"text": settings_file(dice, visitor), "allow_private": "on"}
    if route.path == "/dependencies":
        fields["answer"] = "deny"
    fields = {name: visitor.pinned(name, text) for name, text in fields.items()}
    return path, fields | {"csrf": visitor.csrf}


def visit(visitor, route, dice):
    path, query, body, headers = None, {}, b"", {}
    if route.upload:
        headers["toolcell-csrf"], query["name"] = visitor.csrf, dice.text()
        text = DOCUMENT.read_text()
        cut = dice.randrange(len(text))
        body = (text[:cut] + dice.text() + text[cut:]).encode(errors="surrogatepass")
    elif route.method == "POST":
        path, fields = form_for(route, dice, visitor)
        body = encoded(fields).encode()
    elif visitor.links[route]:
        (path, *_), query = dice.choice([*visitor.links[route].items()])
    if not path or dice.chance(0.15):
        known = visitor.subjects.get(route.path.split("/")[1], ["absent"])
        subject = dice.choice(known) if dice.chance(0.6) else dice.text()
        subject = quote(subject, "", errors="surrogatepass").replace(".", "%2E")
        path = re.sub(r"\{.*\}", subject, route.path)
    names, usual = [*query, *QUERY_NAMES], ["1", "2", *chain(*visitor.subjects.values())]
    odd = dice.sample(names, dice.choice((0, 1, 3, 8) if route.method == "GET" else (0, 0, 3)))
    query = query | {name: dice.text() if dice.chance(0.7) else dice.choice(usual) for name in odd}
    if dice.chance(0.15):
        name = dice.choice(("referer", "origin", "sec-fetch-site", "cookie", "range"))
        headers[name] = dice.header()
    if dice.chance(0.05):  # signed out
        headers |= {"cookie": b"toolcell_sign_in=" + dice.header(), "referer": dice.header()}
    target = f"{path}{'&' if '?' in path else '?'}{encoded(query)}"
    response = visitor.send(route.method, target, body, headers)
    if response.is_redirect:
        visitor.send("GET", response.headers["location"].removeprefix("/console"))
    if route.method == "POST" and route.path.endswith(("revoke", "sign-out", "sign-in")):
        visitor.sign_in()


def test_every_page_and_form(server, visitor, user):
    fuzzer = Fuzzer(server)
    visitor.crawl("/", "/sign-in", *(f"/versions/{each}" for each in visitor.subjects["versions"]))
    headers = {"toolcell-csrf": visitor.csrf}
    read = visitor.send("POST", "/settings/openapi", DOCUMENT.read_bytes(), headers)
    proposal = {"proposal": read.json()["text"], "csrf": visitor.csrf}
    visitor.send("POST", "/settings/proposed-connection", encoded(proposal).encode())
    visitor.forms[route_of("POST", "/settings/proposed-connection")] = {
        (None,): {"proposal": [proposal["proposal"]]}
    }

    def fuzz(routes):
        for route in routes:
            examples = EXAMPLES if route.method == "POST" else max(EXAMPLES // 3, 1)
            fuzzer.run(f"{route.method} {route.path}", partial(visit, visitor, route), examples)

    first = [each for each in ENDPOINTS if not each.path.endswith(LAST)]
    fuzz(sorted(first, key=lambda each: each.method))
    visitor.crawl("/", each_route=max(EXAMPLES // 6, 1))  # which shows what the forms have stored
    fuzz(sorted(set(ENDPOINTS) - set(first), key=lambda each: (-len(each.path), each.path)))
    fuzzer.check_no_faults()

    served = [each for each in ENDPOINTS if each in visitor.served]
    print(f"{fuzzer.examples:,} requests; {len(served)} of {len(ENDPOINTS)} routes had a success")
    print("Always refused:", *(each.path for each in ENDPOINTS if each not in served))
    assert len(served) > 0.7 * len(ENDPOINTS)
    agent = user("agent")
    agent.add(ECHO.replace("echo", "honest"))
    assert ok(agent.call("honest", {"text": "a"}))["result"] == "a"
