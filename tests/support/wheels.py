"""A package index that is a folder of made-up wheels, for real uv to resolve and install from."""

import zipfile

from toolcell.policy import make_policy
from toolcell.runners.environments.builder import Environments
from toolcell.runners.environments.requirements import GUEST_REQUIREMENT
from toolcell.runners.environments.target import Platform


def environments_in(folder, platform=None, **settings):
    policy = make_policy(dependencies=settings)
    return Environments(folder, platform or Platform.of_service(), policy)


def local_index(tmp_path, monkeypatch):
    """Returns a function that adds a wheel to a folder that is uv's only source of packages."""
    index = tmp_path / "index"
    index.mkdir()
    (tmp_path / "uv.toml").write_text(f"no-index = true\nfind-links = ['{index}']")
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.delenv("UV_CACHE_DIR", raising=False)

    def publish(name, version, *requires, tag="py3-none-any", files=None, extras=()):
        facts = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
        facts += [f"Provides-Extra: {extra}" for extra in extras]
        info = f"{name}-{version}.dist-info"
        with zipfile.ZipFile(index / f"{name}-{version}-{tag}.whl", "w") as wheel:
            wheel.writestr(f"{info}/METADATA", "\n".join(["Metadata-Version: 2.1", *facts]))
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
            wheel.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{name} = {name}:main")
            wheel.writestr(f"{info}/RECORD", f"{name}.py,,")
            for path, text in ({f"{name}.py": f"TAG = {tag!r}"} | (files or {})).items():
                wheel.writestr(path, text)

    publish(*GUEST_REQUIREMENT.split("=="))
    return publish
