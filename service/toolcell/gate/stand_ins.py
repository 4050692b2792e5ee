"""What code is told in place of the response to a write that is only planned."""

import hashlib
import re
from typing import Any, Final

from toolcell import jsontext
from toolcell.schema.examples import sample_arguments

# Most SDKs take any JSON object for a success. Slack's and Cloudflare's look for these fields.
_SUCCESS: Final = {"ok": True, "success": True}
FOR_TEXT: Final = jsontext.dumps("{}")  # code often parses it


def for_request(status: int = 200, body: Any = _SUCCESS) -> tuple[dict[str, Any], bytes]:
    content = b"" if status == 204 else jsontext.dumps(body)
    headers = [["content-type", "application/json"], ["content-length", str(len(content))]]
    return {"status": status, "headers": headers}, content


def for_aws(request_headers: dict[str, str], request_body: bytes) -> tuple[dict[str, Any], bytes]:
    """AWS's SDKs read XML from S3, and from an API that takes an `Action`, under that name."""
    action = re.match(rb"Action=(\w{1,100})", request_body)
    name = action[1] if action else b""
    content = b"<%bResponse><%bResult/></%bResponse>" % (name, name, name)
    # What S3 says of a part of an upload, which the request that completes it must repeat.
    etag = hashlib.md5(request_body, usedforsecurity=False).hexdigest()
    sums = [list(each) for each in request_headers.items() if each[0].startswith("x-amz-checksum-")]
    headers = [["content-type", "text/xml"], ["etag", f'"{etag}"'], *sums]
    return {"status": 200, "headers": headers}, content


def for_tool(output_schema: dict[str, Any]) -> bytes:
    """A small value that fits what the tool says it returns."""
    return jsontext.dumps(sample_arguments(output_schema) if output_schema else {})
