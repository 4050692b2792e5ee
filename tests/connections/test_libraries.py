"""Each HTTP library does in the jail what it does on a network, over HTTP and over HTTPS."""

import gzip
import hashlib
import threading
import time

import pytest

from support.mock_api import TOKEN, MockApi, as_json
from support.sdks import add_tool, approved
from support.server import eventually, ok, refused

# Each gives `fetch(method, url, body, timeout)`, which follows redirects and returns the body.
CLIENTS = {
    "urllib": """
        import urllib.request
        def fetch(method, url, body=None, timeout=30):
            request = urllib.request.Request(url, body, method=method)
            return urllib.request.urlopen(request, timeout=timeout).read()
    """,
    "requests": """
        import requests
        session = requests.Session()
        def fetch(method, url, body=None, timeout=30):
            response = session.request(method, url, data=body, timeout=timeout, stream=True)
            return b"".join(response.iter_content(65536))
    """,
    "urllib3": """
        import urllib3
        pool = urllib3.PoolManager(retries=urllib3.Retry(read=False))
        def fetch(method, url, body=None, timeout=30):
            return pool.request(method, url, body=body, timeout=timeout).data
    """,
    "httplib2": """
        import httplib2
        def fetch(method, url, body=None, timeout=30):
            return httplib2.Http(timeout=timeout).request(url, method, body)[1]
    """,
    "httpx": """
        import httpx
        client = httpx.Client(follow_redirects=True)
        def fetch(method, url, body=None, timeout=30):
            with client.stream(method, url, content=body, timeout=timeout) as response:
                return b"".join(response.iter_bytes())
    """,
    "httpx2 on uvloop": """
        import httpx2, uvloop
        async def send(method, url, body, timeout):
            async with httpx2.AsyncClient(follow_redirects=True, timeout=timeout) as client:
                return (await client.request(method, url, content=as_async(body))).content
        def fetch(method, url, body=None, timeout=30):
            return uvloop.run(send(method, url, body, timeout))
    """,
    "aiohttp": """
        import aiohttp, asyncio
        async def send(method, url, body, timeout):
            limit = aiohttp.ClientTimeout(sock_read=timeout)
            async with aiohttp.request(method, url, data=as_async(body), timeout=limit) as response:
                return b"".join([part async for part in response.content.iter_any()])
        def fetch(method, url, body=None, timeout=30):
            return asyncio.run(send(method, url, body, timeout))
    """,
}
EVERYTHING = """
        import hashlib
        def as_async(body):
            async def parts():
                for part in body:
                    yield part
            return parts() if hasattr(body, "__next__") else body
        def failure(*arguments, **options):
            try:
                fetch(*arguments, **options)
            except Exception as error:
                return type(error).__name__
        def use(api: str):
            return {
                "redirected": fetch("GET", api + "/moved").decode(),
                "large": hashlib.sha256(fetch("GET", api + "/large")).hexdigest(),
                "chunked": fetch("POST", api + "/size", iter([b"a" * 500_000, b"b"])).decode(),
                "empty": fetch("HEAD", api + "/large").decode(),
                "slow": failure("GET", api + "/slow", timeout=0.5),
                "after": fetch("GET", api + "/here").decode(),
            }
"""
TIMEOUTS = {"TimeoutError", "ReadTimeout", "ReadTimeoutError", "SocketTimeoutError"}
LARGE = bytes(range(256)) * 8192


@pytest.fixture
def server(sdk_server):
    return sdk_server


@pytest.fixture
def api(request, localhost_tls, admin):
    """Under a name on HTTPS, unless the test asks for `http`, which is by address."""
    secure = getattr(request, "param", "https") == "https"
    with MockApi(localhost_tls if secure else None) as started:
        if secure:
            started.url = f"https://localhost:{started.server_port}/v1"
        started.routes |= {
            "/v1/here": lambda seen: (200, {}, b"here"),
            "/v1/moved": lambda seen: (302, {"Location": f"{started.url}/here"}, b""),
            "/v1/large": lambda seen: (200, {"Content-Encoding": "gzip"}, gzip.compress(LARGE, 1)),
            "/v1/size": lambda seen: (200, {}, b"%d" % len(seen.body)),
            "/v1/slow": started.hang,
        }
        started.connect(
            admin,
            reads=["GET /**", "HEAD /**", "POST /size"],
            writes=[{"route": "POST /notes", "targets": []}],
            grant={"agent": "author", "writes": True},
        )
        yield started


@pytest.fixture
def agent(user):
    return user("agent", "author")


@pytest.fixture
def result_of(api, agent):
    def call(source):
        add_tool(agent, source)
        return ok(agent.call("use", {"api": api.url}))["result"]

    return call


@pytest.mark.parametrize("api", ["http", "https"], indirect=True)
@pytest.mark.parametrize("library", CLIENTS)
def test_a_library_keeps_its_redirects_streams_chunks_and_timeouts(api, result_of, library):
    result = result_of(CLIENTS[library] + EVERYTHING)
    assert result.pop("slow") in TIMEOUTS
    assert result == {
        "redirected": "here",
        "large": hashlib.sha256(LARGE).hexdigest(),
        "chunked": "500001",
        "empty": "",
        "after": "here",
    }
    assert {seen.headers["authorization"] for seen in api.seen} == {f"Bearer {TOKEN}"}


def test_a_socket_is_kept_alive_and_told_to_continue(api, result_of):
    source = """
        import gzip, http.client, urllib.parse
        def use(api: str):
            connection = http.client.HTTPSConnection(urllib.parse.urlsplit(api).netloc)
            connection.request("GET", "/v1/here")
            said, first = [connection.getresponse().read().decode()], connection.sock
            body = gzip.compress(b"a" * 1000)
            headers = {"Expect": "100-continue", "Content-Encoding": "gzip"}
            connection.request("POST", "/v1/size", None, headers | {"Content-Length": len(body)})
            said.append(connection.sock.recv(100).decode().strip())
            connection.send(body)
            return [*said, connection.getresponse().read().decode(), connection.sock is first]
    """
    assert result_of(source) == ["here", "HTTP/1.1 100 Continue", "1000", True]


def test_threads_and_tasks_wait_side_by_side(api, result_of):
    together = threading.Barrier(24, timeout=30)
    api.routes["/v1/meet"] = lambda seen: as_json(200, together.wait())
    source = """
        import aiohttp, asyncio, concurrent.futures, httpx, requests
        async def use(api: str):
            url, loop = api + "/meet", asyncio.get_running_loop()
            pool = concurrent.futures.ThreadPoolExecutor(8)
            async with httpx.AsyncClient(timeout=60) as client, aiohttp.ClientSession() as session:
                async def by_aiohttp():
                    return await (await session.get(url)).json()
                async def by_httpx():
                    return (await client.get(url)).json()
                def by_requests():
                    return loop.run_in_executor(pool, lambda: requests.get(url).json())
                ways = [by_aiohttp] * 80 + [by_httpx, by_requests] * 8  # more than can be open
                return await asyncio.gather(*(way() for way in ways))
    """
    assert sorted(result_of(source)) == sorted([*range(24)] * 4)


@pytest.mark.parametrize("api", ["http"], indirect=True)
def test_paging_without_keep_alive_does_not_run_out_of_sockets(api, result_of):
    source = """
        import urllib.request
        def use(api: str):
            return sum(urllib.request.urlopen(api + "/here").read() == b"here" for _ in range(210))
    """
    assert result_of(source) == 210


def test_a_result_does_not_wait_for_a_read_that_nobody_wants(api, agent):
    source = """
        import requests, threading
        def use(api: str):
            threading.Thread(target=requests.get, args=(api + "/slow",), daemon=True).start()
            return requests.get(api + "/once_slow_has_come").text
    """

    def once_slow_has_come(seen):
        eventually(lambda: any(each.target == "/v1/slow" for each in api.seen))
        return 200, {}, b"done"

    api.routes["/v1/once_slow_has_come"] = once_slow_has_come
    add_tool(agent, source, timeout_ms=20_000)  # the read would hang for longer
    assert ok(agent.call("use", {"api": api.url}))["result"] == "done"


@pytest.mark.parametrize("library", ["requests", "aiohttp", "httpx2 on uvloop"])
def test_a_failure_names_its_cause_whatever_the_library_makes_of_it(api, agent, library):
    api.routes["/v1/cut"] = lambda seen: None
    api.routes["/v1/away"] = lambda seen: (302, {"Location": "https://cdn.invalid/f"}, b"")
    get = """
        def as_async(body): return body
        def use(method: str, url: str): fetch(method, url)
    """
    add_tool(agent, CLIENTS[library] + get)

    def message(code, path, method="GET"):
        return refused(agent.call("use", {"method": method, "url": api.url + path}), code)[
            "message"
        ]

    assert "'helpdesk' gave no response: it broke off" in message("execution_failed", "/cut")
    assert "cdn.invalid/f leaves the tool's connections" in message("execution_failed", "/away")
    assert "no such route" in message("forbidden", "/here", "DELETE")


@pytest.mark.parametrize(
    "attempt",
    [
        "socket.create_connection(('localhost', other))",
        "socket.socket().connect((socket.gethostbyname('localhost'), other))",
        "socket.socket().listen()",
        "urllib.request.urlopen(api.removesuffix('/v1') + '/admin')",
    ],
)
def test_any_other_destination_is_still_a_violation(api, agent, attempt):
    source = f"""
        import socket, urllib.request
        def use(api: str, other: int):
            urllib.request.urlopen(api + "/here")
            try:
                {attempt}
            except OSError:
                return "hidden"
    """
    add_tool(agent, source)
    with MockApi() as elsewhere:
        reply = agent.call("use", {"api": api.url, "other": elsewhere.server_port})
    assert refused(reply, "jail_violation")["details"]["kind"] == "egress"
    assert (len(api.seen), elsewhere.seen) == (1, [])


def test_tls_that_is_not_for_a_connection_is_real(result_of):
    source = """
        import certifi, contextlib, ssl
        def use(api: str):
            context, sent = ssl.create_default_context(cafile=certifi.where()), ssl.MemoryBIO()
            with contextlib.suppress(ssl.SSLWantReadError):
                context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname="a.invalid").do_handshake()
            return b"a.invalid" in sent.read(), len(context.get_ca_certs()) > 50
    """
    assert result_of(source) == [True, True]


@pytest.fixture
def slow_write(api):
    def answer(seen):
        time.sleep(0.6)
        return as_json(201, "noted")

    api.routes["/v1/notes"] = answer


def test_a_write_outlasts_a_blocking_library_s_timeout(api, slow_write, agent, approver):
    source = f"""
        import requests
        def use(): return requests.post("{api.url}/notes", timeout=0.2).json()
    """
    add_tool(agent, source, mode="write")
    reply = ok(approved(agent, approver))
    assert (reply["result"], reply.get("warnings"), len(api.writes)) == ("noted", None, 1)


@pytest.mark.parametrize(
    ("timeouts", "result", "warning"),
    [([0.3, 30], "noted", "retries got the same response"), ([0.3], None, "stopped waiting")],
)
def test_a_write_that_a_task_gave_up_on_is_finished_and_not_sent_again(
    api, slow_write, agent, approver, timeouts, result, warning
):
    source = f"""
        import httpx
        async def use():
            for seconds in {timeouts}:
                async with httpx.AsyncClient(timeout=httpx.Timeout(30, read=seconds)) as client:
                    try:
                        return (await client.post("{api.url}/notes")).json()
                    except httpx.ReadTimeout:
                        pass
    """
    add_tool(agent, source, mode="write")
    reply = ok(approved(agent, approver))
    assert reply["result"] == result and len(api.writes) == 1
    assert [warning in each for each in reply["warnings"]] == [True]


@pytest.mark.parametrize(
    ("statuses", "headers", "results"),
    [
        ([201, 202, 203], [{}, {}, {}], [201, 202, 203]),  # the code means each of them
        ([503], [{}, {}, {}], [503, 503, 503]),
        ([201, 202], [{"Idempotency-Key": key} for key in "aba"], [201, 202, 201]),
    ],
)
def test_equal_writes_are_each_sent_unless_one_is_a_retry(
    api, agent, approver, statuses, headers, results
):
    api.routes["/v1/notes"] = lambda seen: as_json(statuses[len(api.writes) - 1], {})
    source = f"""
        import requests
        def use():
            return [requests.post("{api.url}/notes", headers=h).status_code for h in {headers}]
    """
    add_tool(agent, source, mode="write")
    assert ok(approved(agent, approver))["result"] == results
    assert len(api.writes) == len(statuses)


def test_requests_and_inner_calls_share_the_channel(api, agent, result_of):
    agent.add("def double(n: int) -> int: return 2 * n")
    source = """
        import concurrent.futures, requests, tools
        def use(api: str):
            def either(n):
                return tools.double(n=n) if n % 2 else requests.get(f"{api}/{n}").json()["target"]
            with concurrent.futures.ThreadPoolExecutor(4) as pool:
                return list(pool.map(either, range(12)))
    """
    assert result_of(source) == [2 * n if n % 2 else f"/v1/{n}" for n in range(12)]
