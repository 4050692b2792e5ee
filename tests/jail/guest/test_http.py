"""The guest's HTTP server needs nothing that a plain cell lacks, under either launcher."""

from support.jails import Hooks

CONNECTIONS = {"api": "https://localhost:8443/v1"}


class Echo(Hooks):
    async def request(self, head, body):
        return {"status": 200, "headers": []}, f"{head['method']} {head['path']} ".encode() + body


def test_blocking_and_asyncio_sockets_reach_the_service(jail):
    body = r"""
        import asyncio, urllib.request
        async def by_stream():
            reader, writer = await asyncio.open_connection("localhost", 8443, ssl=True)
            writer.write(b"GET /v1/b HTTP/1.0\r\n\r\n")
            return (await reader.read()).rpartition(b"\r\n")[2].decode()
        blocking = urllib.request.urlopen("https://localhost:8443/v1/a?q=1", b"hello")
        return blocking.read().decode(), asyncio.run(by_stream())
    """
    said = jail.value(body, hooks=Echo(), connections=CONNECTIONS)
    assert said == ["POST /a?q=1 hello", "GET /b "]


def test_a_socket_may_be_wrapped_in_tls_before_it_connects(jail):
    body = r"""
        import socket, ssl
        context = ssl.create_default_context()
        sock = context.wrap_socket(socket.socket(), server_hostname="localhost")
        sock.connect(("localhost", 8443))
        sock.sendall(b"GET /v1/a HTTP/1.0\r\n\r\n")
        return sock.makefile().read().splitlines()[-1]
    """
    assert jail.value(body, hooks=Echo(), connections=CONNECTIONS) == "GET /a "


def test_a_request_that_is_not_http_names_its_fault(jail):
    body = r"""
        import socket
        with socket.create_connection(("localhost", 8443)) as sock:
            sock.sendall(b"\x00nonsense\r\n\r\n" + bytes(1 << 20))
            sock.recv(1)
    """
    outcome = jail.call(body, hooks=Echo(), connections=CONNECTIONS)
    assert "not valid HTTP/1.1" in outcome.error.message
