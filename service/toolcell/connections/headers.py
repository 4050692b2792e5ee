"""Which of a tool's headers are sent, which are dropped, and which fail the request.

Dropping a header such as `Stripe-Account` would send a different request from the one that the
tool wrote. So only those that are known to mean nothing to the API are dropped.
"""

import re
from collections.abc import Collection
from typing import Final

import httpx


def _any_of(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns.split()))


# They choose a format or a version of the API, and never an account or a recipient.
_ORDINARY: Final = _any_of(r"""
    accept accept-(language|charset) content-(type|language) user-agent cache-control pragma prefer
    if-(none-)?match if-(un)?modified-since origin referer x-requested-with
    [a-z0-9-]+-version (anthropic|openai)-beta
""")
# The service sets its own.
_REPLACED: Final = _any_of(r"""
    host connection keep-alive te expect accept-encoding content-length transfer-encoding
    authorization idempotency-key
""")
_TELEMETRY: Final = _any_of(r"""
    traceparent tracestate baggage b3 sentry-trace newrelic (uber|x-amzn)-trace-id
    x-cloud-trace-context (x-)?(ms-)?(client-)?(request|correlation)-id
    x-(b3|datadog|stainless|fern|sdk|stripe-client)-.+ (amz-sdk|apollographql-client)-.+
    .+-user-agent x-(goog-api|twilio)-client x-client-(info|name) x-elastic-client-meta
    (x-ms-)?date (x-)?retry-(count|attempt) x-goog-gcs-idempotency-token
    dnt sec-(ch|fetch)-.+ upgrade-insecure-requests
""")
# These choose the host, frame the message or change its method, so no connection may list them.
_RESERVED: Final = (
    *("host", "forwarded", "x-forwarded-", "x-original-", "x-rewrite-", "proxy-", "connection"),
    *("content-length", "content-encoding", "transfer-encoding", "upgrade", "expect", "trailer"),
    *("accept-encoding", "range", "x-http-method", "x-method-override", "idempotency-key"),
)
# AWS's and Slack's SDKs name the host's kernel, and the features used so far. These can differ by
# the time that an approved write is made again.
_UNSTEADY_AGENT: Final = re.compile(r" (m|os|Linux)/[^ ]+")
_VALUE: Final = re.compile(r"[ -~]{0,8000}")


def is_reserved(name: str) -> bool:
    return name.lower().replace("_", "-").startswith(_RESERVED)


def headers_to_send(
    given: dict[str, str], url: httpx.URL, listed: Collection[str], credential: Collection[str]
) -> dict[str, str]:
    """Raises ValueError for a header that can be neither sent nor dropped."""
    headers = {name.lower(): value.strip(" ") for name, value in given.items()}
    if "host" in headers and httpx.URL(f"//{headers['host']}").raw_host != url.raw_host:
        raise ValueError("its Host header names another host")
    sent = {}
    for name, value in sorted(headers.items()):
        dropped = name in credential or _REPLACED.fullmatch(name) or _TELEMETRY.fullmatch(name)
        if dropped and name not in listed:
            continue
        if is_reserved(name) and name not in listed:  # an admin can list none, but S3 needs two
            raise ValueError(f"a tool may not set the header {name[:100]}")
        if name not in listed and not _ORDINARY.fullmatch(name):
            raise ValueError(
                f"the header {name[:100]} may change its meaning. Leave it out, or ask an admin to "
                "add it to the connection's `headers`"
            )
        if not _VALUE.fullmatch(value):
            raise ValueError(f"the header {name[:100]} is too long, or not printable ASCII")
        sent[name] = _UNSTEADY_AGENT.sub("", value) if name == "user-agent" else value
    return sent
