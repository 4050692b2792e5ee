"""What a tool wants, and the environments that real uv builds from a folder of wheels."""

import json
import marshal
import os
import platform
import socket
import subprocess
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from toolcell.errors import ToolcellError
from toolcell.policy import make_policy
from toolcell.runners.jail import environments as environments_module
from toolcell.runners.jail.environments import GUEST_REQUIREMENT, Environments
from toolcell.runners.jail.launchers.base import Platform
from toolcell.submit.inline_metadata import unapproved, wanted_requirements

ALLOWED = make_policy().dependencies.allowed
DATA = ("matplotlib", "numpy", "openpyxl", "pandas", "pyarrow", "python-calamine")
HERE = Platform("{}.{}".format(*sys.version_info), platform.machine(), "2.36")


def block(*lines):
    return "".join(f"# {line}\n" for line in ("/// script", *lines, "///")) + "def tool(): ...\n"


def declaring(*requirements):
    return block(f"dependencies = {json.dumps(requirements)}")


def wanted(source="", imports=(), provided=(), allowed=ALLOWED, **helpers):
    sources = {"tool.py": source} | {f"{name}.py": text for name, text in helpers.items()}
    return wanted_requirements(sources, imports, provided.__contains__, allowed)


def refusal(function, *arguments):
    with pytest.raises(ToolcellError) as caught:
        function(*arguments)
    assert caught.value.code == "definition_load_error"
    return caught.value.message


def test_a_tool_that_a_plain_cell_serves_wants_nothing():
    assert wanted(imports=["json", "pandas", "yaml"], provided=["pandas", "yaml"]) == ()
    assert wanted(declaring(), imports=["json"]) == ()


def test_one_missing_import_makes_an_environment_of_them_all():
    imports = ["bs4", "yaml", "more_itertools", "os"]
    assert wanted(imports=imports, provided=["yaml"]) == (
        "beautifulsoup4",
        "more-itertools",
        "pyyaml",
    )


def test_only_allowed_packages_are_inferred():
    assert wanted(imports=["made_up", "jwt"]) == ()
    assert wanted(imports=["made_up", "jwt"], allowed=["PyJWT"]) == ("pyjwt",)


def test_a_helper_is_not_taken_for_the_package_of_its_name():
    assert wanted(imports=["markdown"], markdown="") == ()


@pytest.mark.parametrize("module", ["numpy", "pandas", "python_calamine", "mpl_toolkits"])
def test_a_data_import_brings_the_whole_data_environment(module):
    assert wanted(imports=[module]) == DATA


def test_the_data_environment_obeys_declared_versions_and_the_policy():
    assert wanted(declaring("NumPy<2"), ["numpy", "pandas"], allowed=DATA[1:4]) == (
        "numpy<2",
        "openpyxl",
        "pandas",
    )


def test_declarations_in_every_file_count_even_where_the_cell_has_the_package():
    found = wanted(declaring("six==1.16.0"), ["six"], ["six"], helper=declaring("a_b[x]>=1"))
    assert found == ("a-b[x]>=1", "six==1.16.0")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", " \t\n"),
        lambda text: text.partition("\ndef")[0],
        lambda text: f'#!/usr/bin/env python\n"""Größe."""\n{text}',
    ],
)
def test_a_block_reads_the_same_however_it_was_saved(save):
    source = block('requires-python = ">=3.11"', "dependencies = [", '  "six",  # why', "", "]")
    assert wanted(save(source)) == ("six",)


@pytest.mark.parametrize(
    "requirement",
    [
        "six @ https://index.invalid/six.whl",
        "six@file:///six",
        "git+https://index.invalid/six",
        "./six",
        ".",
        "six.whl",
        "six-1.0.tar.gz",
        "-e six",
        "-r list",
        "--index-url=https://index.invalid",
        "six --no-binary six",
        "six\n--no-index",
        "six===${HOME}",
        "six; os_name == 'a --no-index'",
        "",
    ],
)
def test_urls_paths_and_options_are_refused(requirement, tmp_path):
    assert "URLs, paths and index options" in refusal(wanted, declaring(requirement))
    assert "refused" in refusal(Environments(tmp_path, HERE).folder, [requirement])


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (block("[tool.uv]", 'index-url = "https://index.invalid"'), "[tool.uv]"),
        (block('index-url = "https://index.invalid"'), "'index-url'"),
        (block('dependencies = "six"'), "list of strings"),
        ("\n\n" + block("dependencies = [six]"), "line 4"),
        (block("dependencies = " + "[" * 5000), "not valid TOML"),
        ('# /// script\n# dependencies = ["six"]\nimport six', "not closed"),
        (declaring("six") * 2, "twice"),
        (declaring(*["six"] * 101), "limit is 100"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_block_is_refused_with_its_cause(source, cause):
    assert cause in refusal(wanted, source)


def test_packages_outside_the_allowed_list_wait_for_an_admin():
    requirements = ["Pandas>=2", "Made_Up[x]", "made.up<3", "py-yaml", "approved-one"]
    assert unapproved(requirements, [*ALLOWED, "Approved_One"]) == ["made-up", "py-yaml"]


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Adds a wheel to a folder that is uv's only source of packages."""
    index = tmp_path / "index"
    index.mkdir()
    (tmp_path / "uv.toml").write_text(f"no-index = true\nfind-links = ['{index}']")
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.delenv("UV_CACHE_DIR", raising=False)

    def publish(name, version, *requires, tag="py3-none-any", files=None):
        facts = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
        info = f"{name}-{version}.dist-info"
        with zipfile.ZipFile(index / f"{name}-{version}-{tag}.whl", "w") as wheel:
            wheel.writestr(f"{info}/METADATA", "\n".join(["Metadata-Version: 2.1", *facts]))
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
            wheel.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{name} = {name}:main")
            wheel.writestr(f"{info}/RECORD", "")
            for path, text in ({f"{name}.py": f"TAG = {tag!r}"} | (files or {})).items():
                wheel.writestr(path, text)

    publish(*GUEST_REQUIREMENT.split("=="))
    return publish


def test_the_whole_closure_is_pinned_and_stays_so_until_it_is_old(publish, tmp_path, monkeypatch):
    publish("top", "1.0", "under>=1")
    publish("under", "1.0")
    pins = (GUEST_REQUIREMENT, "top==1.0", "under==1.0")
    assert Environments(tmp_path, HERE).resolve(["top"]) == pins
    publish("under", "2.0")
    assert Environments(tmp_path, HERE).resolve(["Top"]) == pins
    monkeypatch.setattr(environments_module, "RESOLUTION_SECONDS", -1)
    assert "under==2.0" in Environments(tmp_path, HERE).resolve(["top"])


def test_wheels_and_markers_are_those_of_the_cell_not_of_the_host(publish, tmp_path):
    publish("top", "1.0", "native; python_version == '3.13' and platform_machine == 'aarch64'")
    fitting = "cp313-cp313-manylinux_2_28_aarch64"
    for tag in (fitting, "cp313-cp313-manylinux_2_39_aarch64", "cp311-cp311-manylinux_2_28_x86_64"):
        publish("native", "1.0", tag=tag)
    environments = Environments(tmp_path, Platform("3.13", "aarch64", "2.30"))
    folder = environments.folder(environments.resolve(["top"]))
    assert fitting in (folder / "native.py").read_text()


def test_no_code_of_a_package_runs_outside_the_jail(publish, tmp_path):
    canary = tmp_path / "canary"
    trap = f"import os; os.mkdir({str(canary)!r})\n"
    names = ("trap.pth", "sitecustomize.py", "compileall.py", "concurrent.py", "trap.py")
    publish("trap", "1.0", files=dict.fromkeys(names, trap))
    (tmp_path / "setup.py").write_text(trap)
    with tarfile.open(tmp_path / "index/unbuilt-1.0.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "setup.py", "unbuilt-1.0/setup.py")
    environments = Environments(tmp_path, HERE)
    folder = environments.folder(environments.resolve(["trap"]))
    assert "unbuilt" in refusal(environments.resolve, ["unbuilt"])
    assert not canary.exists()
    subprocess.run([sys.executable, folder / "trap.py"], check=True)
    assert canary.exists()


def test_a_folder_is_compiled_readable_by_all_and_names_no_host_path(publish, tmp_path):
    publish("top", "1.0", files={"template.py": "{{ not python %}"})
    umask = os.umask(0o077)
    try:
        folder = Environments(tmp_path, HERE).folder(["top==1.0"])
    finally:
        os.umask(umask)
    paths = [folder, *folder.rglob("*")]
    assert {path.stat().st_mode & 0o777 for path in paths} == {0o755, 0o644}
    contents = b"".join(path.read_bytes() for path in paths if path.is_file())
    assert str(tmp_path).encode() not in contents
    assert sys.executable.encode() not in contents
    [bytecode] = folder.rglob("*.pyc")
    assert marshal.loads(bytecode.read_bytes()[16:]).co_filename == "/opt/environment/top.py"


def test_builders_that_race_all_get_the_same_whole_folder(publish, tmp_path):
    publish("top", "1.0", files={f"part{n}.py": "" for n in range(50)})

    def build(_):
        folder = Environments(tmp_path, HERE).folder(["top==1.0"])
        return folder.stat().st_ino, len(list(folder.rglob("*.pyc")))

    with ThreadPoolExecutor(6) as pool:
        [(_, compiled)] = set(pool.map(build, range(6)))
    assert compiled == 51


def test_a_failed_build_leaves_nothing_and_can_be_tried_again(publish, tmp_path):
    publish("top", "1.0")
    wheel = tmp_path / "index/top-1.0-py3-none-any.whl"
    wheel.write_bytes(wheel.read_bytes()[:100])
    environments = Environments(tmp_path, HERE)
    with pytest.raises(ToolcellError) as caught:
        environments.folder(["top==1.0"])
    assert str(tmp_path) not in caught.value.message
    publish("top", "1.0")
    assert (environments.folder(["top==1.0"]) / "top.py").exists()


def test_a_conflict_names_both_sides(publish, tmp_path):
    publish("top", "1.0", "under>=2")
    message = refusal(Environments(tmp_path, HERE).resolve, ["top", "under<2"])
    assert "under>=2" in message
    assert "under<2" in message


def test_an_index_that_is_down_is_not_blamed_on_the_tool(tmp_path, monkeypatch):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        monkeypatch.setenv("UV_DEFAULT_INDEX", "http://{}:{}".format(*unanswered.getsockname()))
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        with pytest.raises(ToolcellError) as caught:
            Environments(tmp_path, HERE).resolve(["six"])
    assert (caught.value.code, caught.value.retryable) == ("jail_unavailable", True)


def test_a_nearly_full_disk_is_left_to_the_record(publish, tmp_path, monkeypatch):
    monkeypatch.setattr(environments_module, "SPARE_DISK_BYTES", 1 << 60)
    with pytest.raises(ToolcellError, match="disk space"):
        Environments(tmp_path, HERE).folder([GUEST_REQUIREMENT])
