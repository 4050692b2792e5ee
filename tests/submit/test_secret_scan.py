"""The scan for credentials. The keys here are made up, and joined so that no scanner flags them."""

import sysconfig
from pathlib import Path

import pytest

from toolcell.errors import ToolcellError
from toolcell.submit.secret_scan import refuse_credentials

RANDOM = "q8Zr3LmX0vTk7PwB2nHs5YdJ9cGf4AeU6iRo1KtM"


@pytest.mark.parametrize(
    "line",
    [
        "key = 'AKIA" + RANDOM[:16].upper() + "'",
        f"# ghp_{RANDOM}",
        f"Client('sk-{RANDOM}')",
        f"Client('sk-ant-api03-{RANDOM[:9]}_{RANDOM}')",
        f"stripe = 'sk_live_{RANDOM}'",
        f"slack = 'xoxb-1234567890-{RANDOM}'",
        f"mine = 'tc_{RANDOM}abc'",
        f"API_KEY = '{RANDOM}'",
        f"db_password: str = '{RANDOM[:16]}'",
        '{"client_secret": "' + "9f86d081884c7d65" * 2 + '"}',
        f"headers = {{'Authorization': 'Bearer {RANDOM}'}}",
        f"DSN = 'postgresql://app:{RANDOM[:12]}@db.invalid/app'",
        "PEM = '-----BEGIN RSA PRIVATE " + f"KEY-----\\n{RANDOM}'",
    ],
)
def test_a_credential_is_refused_by_its_line_and_not_repeated(line):
    with pytest.raises(ToolcellError) as caught:
        refuse_credentials(f"import os\n{line}\n".encode(), "tool.py")
    assert "tool.py, line 2" in caught.value.message
    assert RANDOM[:8].lower() not in caught.value.message.lower()


@pytest.mark.parametrize(
    "line",
    [
        "api_key = os.environ['SERVICE_API_KEY_V2']",
        "secret = 'projects/shop-2024/secrets/database'",
        "password = 'correct horse battery staple'",
        "API_KEY = 'YOUR_API_KEY_GOES_HERE_123'",
        "headers = {'Authorization': f'Bearer {token}'}",
        r"PATTERNS = [r'AKIA[0-9A-Z]{16}', r'ghp_\w{36}', '-----BEGIN PRIVATE KEY-----']",
        "'''Parses postgres://user:password@host/db or https://ann:s3cr3t99@example.com.'''",
        f"digest = '{RANDOM}'; next_page_token = '{RANDOM}'; cache_key = '{RANDOM}'",
        f"name = 'task-{RANDOM}'",
        "css = 'sk-folding-cube-animation-delay'",
    ],
)
def test_ordinary_code_is_not_accused(line):
    assert refuse_credentials(line.encode(), "tool.py") is None


def test_the_standard_library_is_not_accused():
    library = Path(sysconfig.get_path("stdlib"))
    sources = [*library.glob("*.py"), *library.glob("[eu]*/*.py"), *library.glob("http/*.py")]
    assert len(sources) > 100
    for source in sources:
        refuse_credentials(source.read_bytes(), source.name)
