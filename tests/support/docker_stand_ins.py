"""Stand-ins for the three official images that docker-compose.yml names, made from Debian's
packages. Each keeps to its original's documented interface, and needs no network in a build."""

import io
import re
import subprocess
import tarfile
import tomllib
from pathlib import Path

import uv

from support.docker_engine import cached, debian_tarball

PROJECT = Path(__file__).parents[2]

FOR_IMAGE = ["--python-version=3.11.2", "--only-binary=:all:"]  # Debian 12's Python
# The service's build would fetch these if they were missing.
SERVICE_PACKAGES = re.findall(
    r'ARG PACKAGES="(.*)"', (PROJECT / "images/service.Dockerfile").read_text()
)[0]
PACKAGES = (
    "base-passwd,coreutils,dash,dpkg,libc-bin,passwd,"
    "python3-venv,libstdc++6,tzdata,postgresql-15,haproxy," + SERVICE_PACKAGES.replace(" ", ",")
)
# Unpacking takes a third of the time of installing. This does the part of an install that matters.
INSTALL = rf"""
set -e; cd "$1"
install -d -m 1777 tmp
mkdir -p usr/local/bin run/postgresql
ln -s /run var/run
cp usr/share/base-passwd/passwd.master etc/passwd
cp usr/share/base-passwd/group.master etc/group
chroot . sh -ec 'ldconfig; useradd --system postgres; useradd --system haproxy'
printf 'Package: %s\nStatus: install ok installed\nVersion: 1\nArchitecture: all\n\n' \
    {SERVICE_PACKAGES} > var/lib/dpkg/status
# Half of the size: manuals, translations, and PostgreSQL's optional query compiler.
rm -r usr/share/doc usr/share/locale usr/share/i18n usr/share/man usr/lib/*/libLLVM* \
    usr/lib/*/libz3* usr/lib/postgresql/*/lib/llvmjit* usr/lib/postgresql/*/lib/bitcode
""".strip()

POSTGRES = r"""
ENV PATH=/usr/lib/postgresql/15/bin:$PATH PGDATA=/var/lib/postgresql/data
RUN install --directory --owner postgres $PGDATA && echo '[ -s $PGDATA/PG_VERSION ] || { \
    initdb --username=$POSTGRES_USER --pwfile=$POSTGRES_PASSWORD_FILE --encoding=UTF8 \
    && echo "CREATE DATABASE $POSTGRES_USER" | postgres --single postgres \
    && echo "host all all all scram-sha-256" >> $PGDATA/pg_hba.conf; } \
    && exec "$@" -c listen_addresses=*' > /entrypoint
ENTRYPOINT ["sh", "/entrypoint"]
"""
PROXY = """
USER haproxy
CMD ["haproxy", "-W", "-db", "-f", "/usr/local/etc/haproxy/haproxy.cfg"]
"""
PYTHON = r"""
COPY wheels /wheels
ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels
RUN mkdir /etc/uv && printf 'no-index = true\nfind-links = ["/wheels"]' > /etc/uv/uv.toml
"""
RECIPES = {
    "TOOLCELL_POSTGRES_IMAGE": POSTGRES,
    "TOOLCELL_PROXY_IMAGE": PROXY,
    "TOOLCELL_BASE_IMAGE": PYTHON,
}


def _wheels(*more):
    settings = tomllib.loads((PROJECT / "pyproject.toml").read_text())
    project = settings["project"]
    wanted = [*project["dependencies"], *project["optional-dependencies"]["data"], *more]
    wanted += settings["build-system"]["requires"]
    pins = PROJECT / ".ci/constraints.txt"

    def download(folder):
        # uv resolves, since pip would read markers for the Python that runs it, not the image's.
        resolve = ["pip", "compile", "--quiet", f"--constraints={pins}", "-"]
        listed = _uv(*resolve, *FOR_IMAGE, given="\n".join(wanted))
        pip = ["tool", "run", "--quiet", "pip", "download", "--quiet", "--no-deps", *FOR_IMAGE]
        _uv(*pip, "--requirement=/dev/stdin", f"--dest={folder}", given=listed)

    return cached((wanted, pins.read_text()), "", download)


def _uv(*arguments, given):
    return subprocess.check_output([uv.find_uv_bin(), *arguments], input=given, text=True)


def make_stand_ins(engine, *more_wheels):
    """Returns the variables that make docker-compose.yml use them."""
    engine.import_image("debian:test", debian_tarball(PACKAGES, f"--extract-hook={INSTALL}"))
    images = {}
    for variable, recipe in RECIPES.items():
        context = io.BytesIO()
        with tarfile.open(fileobj=context, mode="w") as archive:
            entry = tarfile.TarInfo("Dockerfile")
            entry.size = len(text := f"FROM debian:test{recipe}".encode())
            archive.addfile(entry, io.BytesIO(text))
            if recipe is PYTHON:
                archive.add(_wheels(*more_wheels), "wheels")
        context.seek(0)
        images[variable] = f"{variable.lower()}:test"
        engine.client.images.build(
            fileobj=context, custom_context=True, tag=images[variable], rm=True
        )
    return images
