"""Which packages a tool gets, from a folder of made-up wheels and the service's own packages."""

import socket

import pytest
from packaging.requirements import Requirement

from support.wheels import environments_in, local_index
from toolcell.errors import ToolcellError
from toolcell.policy import make_policy
from toolcell.runners.environments.metadata import Installed
from toolcell.runners.environments.requirements import names_of
from toolcell.runners.environments.target import Platform
from toolcell.submit.pinning import Permitted, Pinner, packages_used

HERE = Platform.of_service()
DEFAULT = Permitted(frozenset(make_policy().dependencies.allowed), frozenset())
EVERYTHING = Installed(HERE, lambda module: True)


@pytest.fixture
def publish(tmp_path, monkeypatch):
    return local_index(tmp_path, monkeypatch)


@pytest.fixture
def pin(tmp_path):
    """The packages of a tool in a cell that has none of its own."""
    pinner = Pinner(environments_in(tmp_path), Installed(HERE, lambda module: False))

    def pin(imports, allowed, denied="", declared=()):
        permitted = Permitted(frozenset(allowed.split()), frozenset(denied.split()))
        pins = pinner.pin([Requirement(each) for each in declared], imports.split(), permitted)
        return " ".join(each.removesuffix("==1.0") for each in pins if "pydantic" not in each)

    return pin


def publish_tables(publish):
    optional = {"pretty": "output", "fast": "speed", "checker": "tests"}
    requires = [f"{name}; extra == '{extra}'" for name, extra in optional.items()]
    publish("tables", "1.0", "arrays", *requires, extras=optional.values())
    publish("pretty", "1.0", "widths")
    for name in ("arrays", "fast", "checker", "widths"):
        publish(name, "1.0")


def test_a_library_brings_the_allowed_packages_of_its_extras_but_not_of_its_tests(publish, pin):
    publish_tables(publish)
    assert pin("tables os", "tables pretty checker") == "arrays pretty tables widths"
    assert pin("", "tables fast", declared=["tables"]) == "arrays fast tables"


def test_an_optional_package_that_cannot_be_had_is_left_out_and_moves_nothing(publish, pin):
    publish_tables(publish)
    assert pin("tables", "tables pretty fast", denied="widths") == "arrays fast tables"
    publish("arrays", "2.0")
    publish("fast", "1.0", "arrays<2")
    assert pin("", "tables pretty fast", declared=["tables>0"]) == (
        "arrays==2.0 pretty tables widths"
    )


def test_what_comes_with_an_allowed_package_can_be_imported_alone(publish, pin):
    publish_tables(publish)
    assert pin("widths", "tables pretty not-in-the-index") == "widths"
    assert pin("widths", "tables pretty", denied="pretty") == ""


def test_a_name_that_is_only_guessed_is_never_installed(publish, pin, tmp_path):
    publish_tables(publish)
    publish("opencv_python_headless", "1.0")
    publish("cv2", "1.0")
    assert pin("cv2 fast", "tables") == ""
    assert list(tmp_path.glob("environments/package-*")) == []
    assert pin("cv2", "opencv-python-headless") == "opencv-python-headless"


def test_a_denied_dependency_of_a_dependency_is_refused_and_not_fetched(publish, pin, tmp_path):
    publish_tables(publish)
    with pytest.raises(ToolcellError) as caught:
        pin("tables", "tables", denied="arrays")
    assert caught.value.details == {"dependencies": ["arrays"]}
    assert list(tmp_path.glob("environments/package-*")) == []


def test_the_data_extra_has_all_that_its_libraries_can_use(tmp_path):
    imports = ["pandas", "matplotlib", "openpyxl", "pyarrow", "requests", "bs4", "jinja2", "scipy"]
    assert Pinner(environments_in(tmp_path), EVERYTHING).needs_nothing(imports, DEFAULT)


def test_a_plain_cell_that_lacks_an_optional_package_is_not_enough(publish, tmp_path):
    publish("jinja2", "1.0", "babel; extra == 'i18n'", extras=["i18n"])
    publish("babel", "1.0")
    pinner = Pinner(environments_in(tmp_path), Installed(HERE, lambda module: module != "babel"))
    assert not pinner.needs_nothing(["jinja2"], DEFAULT)
    assert names_of(pinner.pin([], ["jinja2"], DEFAULT)) == {"babel", "jinja2", "pydantic"}


def test_with_no_index_a_plain_cell_still_serves_what_it_has(tmp_path, monkeypatch):
    pinner = Pinner(environments_in(tmp_path), Installed(HERE, {"jinja2"}.__contains__))
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        monkeypatch.setenv("UV_DEFAULT_INDEX", "http://{}:{}".format(*unanswered.getsockname()))
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        assert pinner.pin([], ["jinja2", "mistyped"], DEFAULT) == ()


def test_a_tool_uses_its_pins_and_all_that_its_other_imports_reach():
    used = packages_used(["six==1.16.0", "pydantic==2"], ["pandas", "os"], EVERYTHING, DEFAULT)
    assert {"six", "pandas", "numpy", "tabulate", "soupsieve"} <= used
    assert used.isdisjoint({"pydantic", "sqlalchemy", "pytest"})
