import asyncio
import base64
import html
import json
from urllib.parse import quote, quote_plus

import pytest

from support.mock_api import TOKEN
from toolcell.redaction import Redactor


def redact(data, *secrets):
    return Redactor(secrets, "[redacted]").data(data)


@pytest.mark.parametrize("secret", [TOKEN, 'pä"ss <w&rd>\\ 😀99', "line\none\t'\x08\xa0z"])
@pytest.mark.parametrize(
    "spell",
    [
        *(str, quote, quote_plus, html.escape, json.dumps, repr, ascii),
        lambda text: repr(text.encode())[1:],
        lambda text: base64.b64encode(text.encode()).decode(),
        lambda text: quote(quote(text, safe=""), safe=""),
        lambda text: json.dumps(json.dumps(text).replace("/", "\\/")),
        lambda text: json.dumps(text).replace("+", "\\u002B"),
        lambda text: text.encode().hex(),
    ],
)
def test_an_echo_is_redacted_however_it_is_escaped(secret, spell):
    cleaned = redact(f"({spell(secret)})".encode(), secret)
    assert cleaned.translate(None, b"\"'\\") == b"([redacted])"


@pytest.mark.parametrize("before", ["Key: ", "Token ", "Bearer "])
@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
def test_an_echo_is_redacted_inside_base64(before, encode):
    head, mark, tail = redact(encode(f"{before}{TOKEN}!".encode()), TOKEN).partition(b"[redacted]")
    assert mark and len(head + tail) <= 16


def test_other_text_is_left_alone():
    body = b'{"canary": "Token 0123456789", "image": "%s"}' % base64.b64encode(bytes(range(256)))
    assert redact(body, TOKEN) == body


def test_a_secret_that_contains_another_goes_whole():
    assert redact(b"(password-and-more)", "password", "password-and-more") == b"([redacted])"


def test_a_secret_is_found_across_the_chunks_of_a_stream():
    text = f"{'a' * 5000} {quote(quote(TOKEN, safe=''))} {'z' * 5000}".encode()

    async def chunks():
        for start in range(0, len(text), 7):
            yield text[start : start + 7]

    async def joined():
        return b"".join([each async for each in Redactor([TOKEN], "*").stream(chunks())])

    assert asyncio.run(joined()) == b"a" * 5000 + b" * " + b"z" * 5000
