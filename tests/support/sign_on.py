"""A real OpenID Connect provider on 127.0.0.1, and servers that sign people on through it."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
from joserfc import jwt
from joserfc.jwk import RSAKey

from support.server import Server

SECRET = "made-up-client-secret"
GROUPS = """
    { name = "platform", role = "admin", workspace = "acme" },
    { name = "finance", role = "approver", workspace = "acme", tools = ["pay"] },
    { name = "support", role = "approver", workspace = "acme", tools = ["mail_*"] },
    { name = "staff", role = "agent", workspace = "acme" },
    { name = "lab", role = "admin", workspace = "lab" },
"""
_ADMIN = {"email": "admin@example.com", "email_verified": True, "groups": ["platform", "lab"]}
PEOPLE = {
    "admin": _ADMIN,
    "claims-an-email": _ADMIN | {"email_verified": False},
    "payer": {"email": "payer@example.com", "email_verified": True, "groups": ["finance"]},
    "two-desks": {"groups": ["finance", "support"]},
    "worker": {"email": "worker@example.com", "email_verified": True, "groups": ["staff"]},
    "visitor": {"email": "visitor@example.com", "email_verified": True, "groups": ["guests"]},
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        return unused.getsockname()[1]


def new_key():
    return RSAKey.generate_key(2048, auto_kid=True)


class Provider:
    """For the service at `origin`. It signs with the first of its `keys`."""

    def __init__(self, origin):
        self.origin, self.issuer = origin, f"http://127.0.0.1:{free_port()}"
        self.keys, self.process = [new_key()], None

    def start(self):
        library = Path(sys.prefix, "npm/node_modules/oidc-provider/lib/index.js")
        assert library.exists(), "Run `.ci/system-packages test`, which installs it."
        client = {"client_id": "console", "client_secret": SECRET}
        client["redirect_uris"] = [f"{self.origin}/console/sign-on/callback"]
        settings = {"library": str(library), "issuer": self.issuer, "client": client}
        settings |= {"people": PEOPLE, "keys": [key.as_dict(private=True) for key in self.keys]}
        command = ["node", Path(__file__).with_name("provider.mjs")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(command, env={"PATH": os.environ["PATH"]}, **pipes)
        print(json.dumps(settings), file=self.process.stdin, flush=True)
        assert "listening\n" in self.process.stdout, "The provider did not start."

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def key_fetches(self):
        return httpx.get(f"{self.issuer}/key-fetches", trust_env=False).json()

    def token(self, key=None, **changes):
        """An access token like its own, for tests of each claim. None leaves a claim out."""
        key, now = key or self.keys[0], int(time.time())
        claims = {"iss": self.issuer, "aud": f"{self.origin}/mcp", "sub": "worker"}
        claims |= {"iat": now, "exp": now + 600, "groups": ["staff"]} | changes
        claims = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode({"alg": "RS256", "kid": key.kid, "typ": "at+jwt"}, claims, key)

    def visit(self, url, login):
        """Go through its pages as `login`. Returns the URL to which it sends the browser back."""
        with httpx.Client(trust_env=False, timeout=60) as browser:
            while url.startswith(f"{self.issuer}/"):
                page = browser.get(url)
                if page.status_code == 200:
                    prompt = re.search(r'name="prompt" value="(\w+)"', page.text)[1]
                    form = {"prompt": prompt, "login": login, "password": "any"}
                    page = browser.post(url, data=form)
                assert page.is_redirect, page.text
                url = str(page.url.join(page.headers["location"]))
        return url


class SignOnServer(Server):
    """Its port is given, because the policy must name the service's address."""

    def __init__(self, data, provider, port, **options):
        self.provider, self.groups, self._port = provider, GROUPS, port
        super().__init__(data, env=os.environ | {"TOOLCELL_SIGN_ON_SECRET": SECRET}, **options)

    def start(self):
        self.port = self._port
        (self.data / "policy.toml").write_text(f"""
            [sign_on]
            issuer = "{self.provider.issuer}"
            client_id = "console"
            url = "{self.provider.origin}"
            mcp_scopes = ["tools"]
            groups = [{self.groups}]
        """)
        super().start()
