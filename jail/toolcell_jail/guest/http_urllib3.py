"""Carrying urllib3, and with it requests. Its `Retry` works as ever, but never repeats a write."""

from __future__ import annotations

import io
from urllib.parse import urljoin

from toolcell_jail.guest.http import Carrier, as_bytes, reason_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_POSITIONAL = ("body", "headers", "retries", "redirect", "assert_same_host", "timeout")


def patch_urllib3(connectionpool: Any, carrier: Carrier) -> None:
    on_socket = connectionpool.HTTPConnectionPool.urlopen

    def urlopen(pool: Any, method: str, url: str, *more: Any, **options: Any) -> Any:
        host = f"[{pool.host}]" if ":" in pool.host else pool.host
        whole = f"{pool.scheme}://{host}:{pool.port or ''}{url}" if url.startswith("/") else url
        if not carrier.takes(whole):
            return on_socket(pool, method, url, *more, **options)
        options |= zip(_POSITIONAL, more, strict=False)
        return _with_retries(carrier, pool, method, whole, options)

    connectionpool.HTTPConnectionPool.urlopen = urlopen


def _with_retries(carrier: Carrier, pool: Any, method: str, url: str, options: Any) -> Any:
    from urllib3 import HTTPResponse, Retry, exceptions

    redirect = options.get("redirect", True)
    retries = Retry.from_int(options.get("retries"), redirect=redirect, default=pool.retries)
    sent = pool.headers if options.get("headers") is None else options["headers"]
    content, patience = as_bytes(options.get("body")), _patience(pool, options)
    while True:
        try:
            status, headers, body, write = carrier.send(
                method, url, sent.items(), content, patience
            )
        except (TimeoutError, ConnectionError) as error:  # a write's failure ends the call instead
            retries = retries.increment(
                method, url, error=_translated(error, pool, url), _pool=pool
            )
            retries.sleep()
            continue
        response = HTTPResponse(
            io.BytesIO(body),
            headers,  # type: ignore[arg-type]
            status,
            version=11,
            reason=reason_for(status),
            preload_content=options.get("preload_content", True),
            retries=retries,
            request_method=method,
            request_url=url,
        )
        location = redirect and response.get_redirect_location()
        retry = not write and retries.is_retry(method, status, "Retry-After" in response.headers)
        if not location and not retry:
            return response
        try:
            retries = retries.increment(method, url, response=response, _pool=pool)
        except exceptions.MaxRetryError:
            if retries.raise_on_redirect if location else retries.raise_on_status:
                raise
            return response
        retries.sleep(response)
        if location:  # only for a pool that is used directly: requests and PoolManager follow it
            url = urljoin(url, location)
            method, content = ("GET", b"") if status == 303 else (method, content)


def _patience(pool: Any, options: Any) -> Any:
    timeout = options.get("timeout", pool.timeout)
    if not hasattr(timeout, "clone"):
        return timeout
    timeout = timeout.clone()
    timeout.start_connect()
    return timeout.read_timeout


def _translated(error: OSError, pool: Any, url: str) -> Exception:
    from urllib3 import exceptions

    if isinstance(error, TimeoutError):
        return exceptions.ReadTimeoutError(pool, url, str(error))
    if isinstance(error, ConnectionRefusedError):
        return exceptions.NewConnectionError(pool, str(error))
    return exceptions.ProtocolError(str(error), error)
