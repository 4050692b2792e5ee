"""What a launcher is: a way to start a warden behind walls, and nothing more."""

import socket
from pathlib import Path
from typing import Final, Protocol

from toolcell.policy import MB, Limits
from toolcell.runners.environments.target import Platform
from toolcell_jail import layout

HOSTNAME: Final = "toolcell"
FONT_SETTINGS: Final = "/opt/fonts.conf"

# What follows the interpreter on the warden's command line. The warden must be PID 1.
# Not `-I`, which would ignore PYTHONHASHSEED too.
WARDEN_ARGUMENTS: Final = (
    *("-s", "-P", "-S", "-B", "-X", "utf8", "-c"),
    # Imports make no garbage, and collections would take a tenth of a cell's start.
    f"import gc, sys; gc.disable(); sys.path.append({layout.PACKAGE_PARENT!r}); "
    "from toolcell_jail.warden.main import main; gc.freeze(); gc.enable(); main()",
)

VARIABLES: Final = {
    "HOME": layout.HOME,  # with USER, keeps libraries from looking in /etc/passwd
    "USER": "tool",
    "LOGNAME": "tool",
    "PATH": "/usr/bin",
    "LANG": "C.UTF-8",
    "TZ": "UTC",
    "PYTHONTZPATH": "/usr/share/zoneinfo",  # some builds look only beneath their own prefix
    "TMPDIR": "/tmp",
    "MPLBACKEND": "Agg",
    "XDG_CONFIG_HOME": f"{layout.HOME}/.cache/config",  # what an SDK keeps there is no output
    # Left to themselves, these libraries would do what a cell does not allow.
    "FONTCONFIG_FILE": FONT_SETTINGS,
    "JOBLIB_MULTIPROCESSING": "0",  # see `joblib_copies` in the guest
    "POLARS_TEMP_DIR": f"{layout.HOME}/.cache/polars",
    "POLARS_OOC_SPILL_DIR": f"{layout.HOME}/.cache/polars-spill",
    "AWS_EC2_METADATA_DISABLED": "true",  # these two would ask a cloud's metadata service
    "NO_GCE_CHECK": "true",
    "ORT_DISABLE_TELEMETRY": "1",  # or onnxruntime would report to its maker
    "LD_BIND_NOW": "1",  # or each fork would look up the same symbols again
    "GLIBC_TUNABLES": "glibc.pthread.rseq=0",  # see `rseq` in policies/syscalls.toml
    # A copy keeps only the thread that made it, so a library that starts one gets no snapshot.
    "_RJEM_MALLOC_CONF": "background_thread:false",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "NUMEXPR_NUM_THREADS": "1",
    # A thread for each core of a large host would pass the limit on processes.
    "POLARS_MAX_THREADS": "4",
    "RAYON_NUM_THREADS": "4",
}

# A cell's /etc. Users come from a service that does not exist (glibc crashes if none is named), and
# the lookup of any other host name goes to DNS, where the warden sees it.
SUPPLIED_FILES: Final = {
    "/etc/nsswitch.conf": "passwd: none\ngroup: none\nhosts: files dns\n",
    "/etc/hosts": f"127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n",
    "/etc/resolv.conf": "nameserver 127.0.0.1\n",
    # onnxruntime crashes if it finds no processor. With one, it also starts no threads.
    layout.CPU_INFO: "processor\t: 0\napicid\t\t: 0\n\n",
    # Or fontconfig, which Cairo and Pango use, would keep its cache in /var.
    FONT_SETTINGS: f"""<fontconfig>
{"".join(f"<dir>{folder}</dir>" for folder in layout.FONTS)}
<cachedir>{layout.HOME}/.cache/fontconfig</cachedir>
<alias><family>sans-serif</family><prefer><family>DejaVu Sans</family></prefer></alias>
<alias><family>serif</family><prefer><family>DejaVu Serif</family></prefer></alias>
<alias><family>monospace</family><prefer><family>DejaVu Sans Mono</family></prefer></alias>
</fontconfig>
""",
}


def variables(hash_seed: int) -> dict[str, str]:
    """With one hash seed in all cells, a set has the same order in every pass of a call."""
    return VARIABLES | {"PYTHONHASHSEED": str(hash_seed)}


def memory_mounts(limits: Limits) -> dict[str, int]:
    """The tmpfs mounts of a cell, each with mode 1777, and their sizes in bytes."""
    # One megabyte over, so that the warden sees the limit passed before the folder is full.
    scratch = dict.fromkeys(layout.EMPTY_AT_START, (limits.scratch_mb + 1) * MB)
    return scratch | dict.fromkeys(layout.GIVEN, 8 * limits.file_mb * MB)


class Launched(Protocol):
    """A running cell, seen from outside."""

    stream: socket.socket  # the warden's stdin and stdout; closing it ends the cell

    def unwrap(self, received: bytes) -> bytes:
        """The warden's own bytes among those just read from `stream`. There may be none."""

    def destroy(self) -> str:
        """End the cell and wait until it is gone. Returns the warden's stderr. May block."""


class Launcher(Protocol):
    name: str
    hash_seed: int  # of the Python in its cells

    def prepare(self) -> Platform:
        """Do the one-time work, or raise SetupError with the remedy. May block."""

    def provides(self, module: str) -> bool:
        """Whether a cell with no environment of its own can import this third-party module."""

    def install(self, environment: Path) -> None:
        """Do the slow work of bringing an environment to cells, before `launch`. May block."""

    def prune(self) -> None:
        """Remove what `install` made, where it is unused or past the policy's limit. May block."""

    def launch(self, environment: Path | None) -> Launched:
        """Start a cell. `environment` is a folder of installed packages. May block."""
