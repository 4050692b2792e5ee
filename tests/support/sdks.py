"""A server whose tools may use the HTTP libraries and SDKs of `sdks.txt`, and mocks on HTTPS."""

import json
import os
import ssl
import textwrap
from pathlib import Path

import certifi
import pytest

from support.certificates import self_signed
from support.prebuilt import preinstall
from support.server import Server, ok, refused

PINS = Path(__file__).with_name("sdks.txt").read_text().splitlines()[1:]
DEPENDENCIES = f"# /// script\n# dependencies = {json.dumps(PINS)}\n# ///\n"


@pytest.fixture(scope="session")
def localhost_certificate(tmp_path_factory):
    return self_signed(tmp_path_factory.mktemp("tls") / "localhost.pem", "localhost")


@pytest.fixture(scope="session")
def localhost_tls(localhost_certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(localhost_certificate)
    return context


@pytest.fixture(scope="session")
def sdk_server(tmp_path_factory, localhost_certificate):
    """The service trusts the mocks' certificate. uv keeps the authorities that it had."""
    folder = tmp_path_factory.mktemp("sdks")
    usual = Path(os.environ.get("SSL_CERT_FILE") or certifi.where()).read_text()
    (folder / "trusted.pem").write_text(f"{usual}\n{localhost_certificate.read_text()}")
    preinstall(folder / "data", PINS)
    started = Server(
        folder / "data",
        policy={"dependencies": {"allowed": [pin.partition("==")[0] for pin in PINS]}},
        env=os.environ | {"SSL_CERT_FILE": str(folder / "trusted.pem")},
    )
    try:
        builder = started.user("agent")
        builder.timeout = 280  # this submit builds the environment, which yields to all other work
        builder.add(f"{DEPENDENCIES}def build(): pass")
        yield started
    finally:
        started.stop()


def add_tool(author, source, **fields):
    """Submit the tool `use`, which names the connection `helpdesk`."""
    source = DEPENDENCIES + textwrap.dedent(source)
    return author.add(source, name="use", connections=["helpdesk"], **fields)


def approved(agent, approver, arguments=None):
    """Call `use`, approve once, and return the second call's response."""
    error = refused(agent.call("use", arguments, key="k"), "approval_required")
    ok(approver.post(f"/admin/approvals/{error['details']['approval_id']}/approve"))
    return agent.call("use", arguments, key="k")
