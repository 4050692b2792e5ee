"""AWS Signature Version 4: taking off what an SDK signed with its made-up key, and signing again.

botocore would add 25 MB for these few lines, so it only checks them, in the tests.
"""

import hashlib
import hmac
import re
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Final
from urllib.parse import quote, unquote_to_bytes

import httpx

from toolcell.connections.definition import AwsSigV4

_ALGORITHM: Final = "AWS4-HMAC-SHA256"
_SIGNATURE: Final = ("x-amz-date", "x-amz-security-token", "x-amz-content-sha256")
_CHUNKING: Final = ("x-amz-trailer", "x-amz-decoded-content-length")
_CHECKSUM: Final = re.compile(r"x-amz-checksum-\w+|x-amz-sdk-checksum-algorithm|content-md5")
_FORMAT: Final = ("x-amzn-query-mode", "smithy-protocol")
_CHUNK: Final = re.compile(rb"([0-9a-fA-F]{1,8})(?:;chunk-signature=\w{1,200})?\r\n")
_MOST_CHUNKS: Final = 10_000
_S3: Final = ("s3", "s3-outposts", "s3-object-lambda")
# Which part of an object to read, and what is stored beside it.
_OF_AN_OBJECT: Final = re.compile(
    r"range|content-(encoding|disposition)|x-amz-(meta-[\w.-]+|mp-object-size|storage-class)"
)


def is_s3(auth: object) -> bool:
    return isinstance(auth, AwsSigV4) and auth.service in _S3


def object_headers(headers: Collection[str]) -> list[str]:
    """Those that S3 needs. It never echoes a credential in an object, so a range cuts up none."""
    return list(filter(_OF_AN_OBJECT.fullmatch, headers))


def unsigned(
    given: Mapping[str, str], query: bytes, body: bytes, listed: Collection[str]
) -> tuple[dict[str, str], bytes, list[str]]:
    """An AWS SDK's headers and body without its signature, and which of the headers are harmless.

    What is left holds no time, so it is the same when a write is made again after approval.
    Raises ValueError.
    """
    headers = {name.lower(): value for name, value in given.items()}
    if not any(name.startswith("x-amz") for name in headers):
        return headers, body, []
    if "x-amz-target" in headers and (query or "json" not in headers.get("content-type", "")):
        raise ValueError("beside X-Amz-Target, a query or a form could name another action")
    *codings, last = map(str.strip, headers.get("content-encoding", "").split(","))
    if last == "aws-chunked":
        del headers["content-encoding"]
        headers |= {"content-encoding": ",".join(codings)} if codings else {}
        body, checksums = _unchunked(body)
        headers |= checksums
    dropped = {*_SIGNATURE, *_CHUNKING}.difference(listed)
    headers = {name: value for name, value in headers.items() if name not in dropped}
    return headers, body, [name for name in headers if _CHECKSUM.fullmatch(name) or name in _FORMAT]


def _unchunked(body: bytes) -> tuple[bytes, dict[str, str]]:
    """The content, and the checksums that trail it."""
    chunks: list[bytes] = []
    at = 0
    while (head := _CHUNK.match(body, at)) and len(chunks) < _MOST_CHUNKS:
        start, size = head.end(), int(head[1], 16)
        if size == 0:
            lines = body[start : start + 1000].decode("latin-1").split("\r\n")
            trailers = {k.lower(): v for k, _, v in (line.partition(":") for line in lines)}
            return b"".join(chunks), {k: v for k, v in trailers.items() if _CHECKSUM.fullmatch(k)}
        if body[start + size : start + size + 2] != b"\r\n":
            break
        chunks.append(body[start : start + size])
        at = start + size + 2
    raise ValueError(f"its aws-chunked body is broken, or has over {_MOST_CHUNKS} chunks")


def signed(
    auth: AwsSigV4,
    method: str,
    url: httpx.URL,
    headers: Mapping[str, str],
    body: bytes,
    now: datetime,
) -> tuple[httpx.URL, dict[str, str]]:
    """The URL and the headers to send. `now` is in UTC."""
    stamp, payload = f"{now:%Y%m%dT%H%M%SZ}", hashlib.sha256(body).hexdigest()
    sent = {name: value for name, value in headers.items() if name not in _SIGNATURE}
    sent |= {"host": url.netloc.decode(), "x-amz-date": stamp}
    if auth.session_token:
        sent["x-amz-security-token"] = auth.session_token
    if auth.service in (*_S3, "aoss", "glacier"):
        sent["x-amz-content-sha256"] = payload

    # Each is sent as it is signed, so that AWS cannot read it in another way.
    path = url.raw_path.partition(b"?")[0].decode()
    path = "/".join(map(_encoded, path.split("/"))) if auth.service in _S3 else path
    fields = [
        each.partition("=") for each in url.query.decode().replace("+", " ").split("&") if each
    ]
    pairs = [(_encoded(name), equals, _encoded(value)) for name, equals, value in fields]
    query = "&".join(map("".join, pairs))
    url = url.copy_with(raw_path=(f"{path}?{query}" if query else path).encode())

    names = sorted(sent.keys() - {"user-agent", "accept-encoding"})  # which proxies rewrite
    request = [
        method,
        path if auth.service in _S3 else quote(path),  # all but S3 encode it twice
        "&".join(map("=".join, sorted((name, value) for name, _, value in pairs))),
        *(f"{name}:{' '.join(sent[name].split())}" for name in names),
        "",
        ";".join(names),
        payload,
    ]
    scope = f"{stamp[:8]}/{auth.region}/{auth.service}/aws4_request"
    digest = hashlib.sha256("\n".join(request).encode()).hexdigest()
    key = f"AWS4{auth.secret_access_key}".encode()
    for part in (*scope.split("/"), f"{_ALGORITHM}\n{stamp}\n{scope}\n{digest}"):
        key = hmac.digest(key, part.encode(), "sha256")
    sent["authorization"] = (
        f"{_ALGORITHM} Credential={auth.access_key_id}/{scope}, "
        f"SignedHeaders={';'.join(names)}, Signature={key.hex()}"
    )
    return url, sent


def _encoded(text: str) -> str:
    return quote(unquote_to_bytes(text), safe="")
