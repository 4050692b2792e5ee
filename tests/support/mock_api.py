"""A helpdesk API and its OAuth server on 127.0.0.1, and shorthands for tools that use them."""

import base64
import hashlib
import json
import secrets
import textwrap
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from support.server import ok

TOKEN = "canary/Token+0123456789=="
CLIENT = ("toolcell", "example-client-secret")
REPLIES = {"route": "POST /tickets/{ticket}/replies", "targets": ["to", "cc?"]}


@dataclass
class Seen:
    method: str
    target: str
    headers: Message
    body: bytes


class MockApi(ThreadingHTTPServer):
    """`routes` maps a path to a function from the request to (status, headers, body), or None."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/v1"
        self.seen = []
        self.routes = {"/oauth/authorize": self._authorize, "/oauth/token": self._token}
        self.closing = threading.Event()
        self.access_tokens, self.refresh_tokens, self.issued = {TOKEN}, set(), []
        self.expires_in = 3600
        self._codes = {}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # the service hangs up on responses that are too large or too slow

    @property
    def writes(self):
        return [seen for seen in self.seen if seen.method != "GET" and "/v1/" in seen.target]

    def hang(self, seen):
        self.closing.wait(30)

    _grant = None

    def connect(self, admin, *, grant=None, **fields):
        """Define this API as the connection `helpdesk`, and grant it."""
        auth = {"type": "bearer", "token": TOKEN}
        definition = {"base_url": self.url, "auth": auth, "allow_private": True} | fields
        ok(admin.put("/admin/connections/helpdesk", json=definition))
        self._grant = None if grant == {} else (admin, grant or {"tool": "use"})
        self.grant()

    def grant(self):
        """Make the grant that `connect` was given, unless it must wait for its tool."""
        if self._grant:
            admin, grant = self._grant
            if (
                "tool" not in grant
                or "owner" in grant
                or admin.get(f"/tools/{grant['tool']}").is_success
            ):
                ok(admin.post("/admin/connections/helpdesk/grants", json=grant))
                self._grant = None

    def add_tool(self, author, body, *, takes="", imports="requests", **fields):
        """Submit the tool `use`, whose body may refer to `API`."""
        indented = textwrap.indent(textwrap.dedent(body).strip(), "    ")
        source = f"import {imports}\nAPI = {self.url!r}\ndef use({takes}):\n{indented}\n"
        tool = author.add(source, **{"name": "use", "connections": ["helpdesk"]} | fields)
        self.grant()
        return tool

    def answer(self, seen):
        path = urlsplit(seen.target).path
        if path in self.routes:
            return self.routes[path](seen)
        if seen.headers.get("authorization", "").removeprefix("Bearer ") not in self.access_tokens:
            return as_json(401, {"error": "unauthorized"})
        if seen.method == "POST":
            return as_json(201, {"reply": len(self.writes)})
        return as_json(200, {"customer": "Zoë", "target": seen.target})

    def _authorize(self, seen):
        query = dict(parse_qsl(urlsplit(seen.target).query))
        code = secrets.token_hex(8)
        self._codes[code] = (query["code_challenge"], query["redirect_uri"])
        back = urlencode({"code": code, "state": query["state"]})
        return 302, {"Location": f"{query['redirect_uri']}?{back}"}, b""

    def _token(self, seen):
        form = dict(parse_qsl(seen.body.decode()))
        client = base64.b64encode(":".join(CLIENT).encode()).decode()
        if seen.headers["authorization"] != f"Basic {client}":
            return as_json(401, {"error": "invalid_client", "error_description": str(seen.headers)})
        if not self._accepts(form):
            return as_json(400, {"error": "invalid_grant"})
        access, refresh = secrets.token_urlsafe(), secrets.token_urlsafe()
        self.access_tokens.add(access)
        self.refresh_tokens.add(refresh)
        self.issued.append((form["grant_type"], access, refresh))
        tokens = {"access_token": access, "refresh_token": refresh, "token_type": "Bearer"}
        return as_json(200, tokens | {"expires_in": self.expires_in})

    def _accepts(self, form):
        if form["grant_type"] == "authorization_code":
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            challenge = base64.urlsafe_b64encode(digest).decode().rstrip("=")
            return self._codes.pop(form["code"], None) == (challenge, form["redirect_uri"])
        if form["grant_type"] == "refresh_token":  # each works once
            known = form["refresh_token"] in self.refresh_tokens
            self.refresh_tokens.discard(form["refresh_token"])
            return known
        return form["grant_type"] == "client_credentials"


def as_json(status, value):
    return status, {"Content-Type": "application/json"}, json.dumps(value).encode()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_any(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        seen = Seen(self.command, self.path, self.headers, body)
        self.server.seen.append(seen)
        if (answer := self.server.answer(seen)) is None:
            self.close_connection = True
            return
        status, headers, body = answer
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

    def log_message(self, *_):
        pass
