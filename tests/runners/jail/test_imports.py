"""Which lines of source keep later imports from being done ahead."""

import pytest

from toolcell.runners.jail.imports import changes_imports


@pytest.mark.parametrize(
    "line",
    [
        "os.environ['A'] = 'b'",
        "os.environ[NAMES[0]] = 'b'",
        "os.environ['A'] += ':b'",
        "del os.environ['A']",
        "env = os.environ",
        "from os import environ as env",
        "load_dotenv()",
        "site.addsitedir('vendor')",
        "sys.path.insert(0, 'vendor')",
        "from sys import argv, path",
        "sys.modules['old'] = new",
        "sys.modules[\n    'old'\n] = new",
        "sys.modules['old']  = new",
        "sys.modules['old'], other = new, 1",
        "del(sys.modules['old'])",
        "loaded = sys.modules",
        "from sys import modules",
        "settings = environ",
        "sys.modules.pop('numpy')",
    ],
)
def test_a_change_is_seen(line):
    assert changes_imports(line.encode())


@pytest.mark.parametrize(
    "line",
    [
        "a = os.environ['A']",
        "a = os.environ.get('A')",
        "if os.environ['A'] == 'b': pass",
        "from os import environ",
        "this = sys.modules[__name__]",
        "environment = 'test'",
    ],
)
def test_a_read_is_no_change(line):
    assert not changes_imports(line.encode())
