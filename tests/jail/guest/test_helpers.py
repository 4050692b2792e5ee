"""In the jail, a helper is one module, by whatever way code reaches it."""

import pytest

from support.server import ok

FILES = {
    "shapes.py": """
import enum, logging
print("loaded")
Kind = enum.Enum("Kind", "A")
log, handlers = logging.getLogger(__name__), []
def ask(): return input()
""",
    "plugins/__init__.py": "from . import lower\nfrom .parse import parse",
    "plugins/parse.py": "def parse(): ...",
    "plugins/lower.py": "import plugins, shapes",
    "plugins/upper.py": "from shapes import handlers\nhandlers.append(__name__)",
    "plugins/words.txt": "hi",
    "loose/part.py": "from .. import shapes",
    "loose/words.txt": "ho",
    "near.py": "from . import shapes\nfrom .plugins.lower import plugins",
    "slow.py": "import time\ntime.sleep(0.05)\nDONE = True",
    "broken.py": "raise ValueError",
    "swapped.py": "import sys\nsys.modules[__name__] = 'another'",
    "statistics.py": "MINE = True",
}
CASES = {
    "pickle.loads(b'cshapes\\nKind\\n.') is shapes.Kind": True,
    "b'cshapes\\nKind' in pickle.dumps(shapes.Kind, 0)": True,
    "import_module('plugins.upper') and shapes.handlers": ["plugins.upper"],
    "shapes.log.name": "shapes",
    "importlib.resources.files('plugins').joinpath('words.txt').read_text()": "hi",
    "import_module('.loose.part', __package__) is __import__('loose.part').part": True,
    "import_module('loose.part').shapes is shapes": True,
    "gettext.install('app') or _('hello')": "hello",
    "mock.patch('builtins.input', lambda: 'yes')(shapes.ask)()": "yes",
    "[fails('broken'), fails('broken'), fails('plugins.missing')]": [True] * 3,
    "import_module('.swapped', __package__)": "another",
    "import_module('.plugins.parse', __package__) and callable(sys.modules['plugins'].parse)": True,
    "(near := import_module('near')).shapes is shapes and near.plugins.__spec__.name": "plugins",
    "importlib.resources.files('loose').joinpath('words.txt').read_text()": "ho",
    "all(ThreadPoolExecutor(8).map(lambda _: __import__('slow').DONE, range(8)))": True,
    "sys.modules.pop('slow') is import_module('slow')": False,
}
START = """
import gettext, importlib.resources, pickle, shapes, sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from unittest import mock

def fails(name):
    try:
        import_module(name)
    except (ValueError, ImportError):
        return True
"""


def files(*but):
    return [{"path": path, "content": text} for path, text in FILES.items() if path not in but]


def test_a_helper_is_reached_by_its_name_on_every_call(agent):
    agent.add(
        f"{START}\ndef look():\n    return [{', '.join(CASES)}]", files=files("statistics.py")
    )
    for _ in range(5):  # from a snapshot too
        reply = ok(agent.call("look"))
        assert dict(zip(CASES, reply["result"], strict=True)) == CASES
        assert ok(agent.get(f"/calls/{reply['call_id']}"))["logs"] == "loaded\n"


@pytest.mark.parametrize("role", ["agent", "human"])
def test_a_helper_with_a_library_s_name_replaces_it_only_for_the_tool(user, role):
    source = """
        import importlib, statistics, shapes, plugins
        def look():
            library = importlib.import_module("statistics")
            return statistics.MINE, library.mean([1, 3]), plugins.lower.shapes is shapes
    """
    (author := user(role)).add(source, files=files(), mode="read_only")
    assert ok(author.call("look"))["result"] == [True, 2, True]


def test_a_decorated_function_may_come_from_a_helper(agent):
    helper = """
class Tool:
    def __init__(self, func): self.func = func
@Tool
def double(n: int) -> int: return 2 * n
"""
    agent.add(
        "from made import double", name="double", files=[{"path": "made.py", "content": helper}]
    )
    assert ok(agent.call("double", {"n": 2}))["result"] == 4
