"""One process that serves the API, MCP and the console."""

import gc
import logging
import resource
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from types import FrameType
from typing import TYPE_CHECKING

import uvicorn
import uvloop

from toolcell.api.admission import Admitting
from toolcell.api.app import Api, make_api
from toolcell.api.slow_clients import TimeoutProtocol, drop_deaf_peers
from toolcell.console.site import mount_console
from toolcell.errors import SetupError
from toolcell.mcp.endpoint import serve_mcp
from toolcell.policy import Policy
from toolcell.service import Service, Settings, open_service
from toolcell.telemetry import JsonLog, Traces

if TYPE_CHECKING:
    from toolcell.auth.sign_on import SignOn

OnReady = Callable[[Service, str], None]


def serve(settings: Settings, host: str, port: int, on_ready: OnReady) -> None:
    """Serve until a signal, then drain. `on_ready` gets the service and its URL."""
    log = JsonLog()
    logging.basicConfig(level=logging.WARNING, handlers=[log])
    _allow_more_descriptors()
    try:
        uvloop.run(_serve(settings, host, port, on_ready, log))
    finally:
        log.close()


async def _serve(settings: Settings, host: str, port: int, on_ready: OnReady, log: JsonLog) -> None:
    async with AsyncExitStack() as stack:
        traces = Traces() if Traces.are_configured() else None
        if traces:
            stack.callback(traces.provider.shutdown)
        service = await stack.enter_async_context(open_service(settings))
        service.record.observers += [log.observe, traces.observe] if traces else [log.observe]
        app = make_api(service, traces)
        app.state.sign_on = await _start_sign_on(service, stack)
        mount_console(app, service)
        await stack.enter_async_context(serve_mcp(app, service))

        listener, server = _listen(host, port), _http_server(app, settings.policy)
        app.state.server = server  # so that open MCP streams can end when it is told to stop
        # uvicorn raises the signal again once it has drained, which would skip our own clean-up.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        shown_host = f"[{host}]" if ":" in host else host
        on_ready(service, f"http://{shown_host}:{listener.getsockname()[1]}")
        # A thread that is at work hands the event loop its turn this soon, and not after 5 ms.
        sys.setswitchinterval(0.0002)
        gc.freeze()  # or every full collection would walk all that was imported, in some call
        await server.serve([listener])


async def _start_sign_on(service: Service, stack: AsyncExitStack) -> "SignOn | None":
    if not service.policy.sign_on.issuer:
        return None
    from toolcell.auth.people import People
    from toolcell.auth.sign_on import SignOn

    sign_on = SignOn(service.policy.sign_on, People(service.record, service.tokens))
    return await stack.enter_async_context(sign_on.running())


class _DrainingServer(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._running = service.calls.running

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        super().handle_exit(sig, frame)
        self._running.start_draining(at_once=self.force_exit)  # Ctrl-C for the second time


def _http_server(app: Api, policy: Policy) -> uvicorn.Server:
    longest_call = policy.pool.queue_seconds + policy.limits.max_timeout_ms // 1000
    config = uvicorn.Config(
        Admitting(app, app.service, app.state.sign_on),
        http=TimeoutProtocol,
        lifespan="off",
        ws="none",
        access_log=False,
        log_config=None,
        server_header=False,
        timeout_keep_alive=75,  # longer than a load balancer's, so that it closes first
        timeout_graceful_shutdown=longest_call + 5,
    )
    return _DrainingServer(config, app.service)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise SetupError(f"Cannot listen on {host}:{port}: {error}") from error
    drop_deaf_peers(listener)
    return listener


def _allow_more_descriptors() -> None:
    """With the usual 1,024, a thousand idle connections would keep cells from starting."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 1 << 16)), hard))
