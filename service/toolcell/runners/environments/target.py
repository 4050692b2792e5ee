"""The Python that an environment is built for."""

import platform
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True, slots=True)
class Platform:
    python_version: str  # "3.13.2"
    machine: str  # "x86_64" or "aarch64"
    glibc_version: str  # "2.36", or empty on a host that has no glibc

    @classmethod
    def of_service(cls) -> Self:
        library, version = platform.libc_ver()
        glibc_version = version if library == "glibc" else ""
        return cls(platform.python_version().rstrip("+"), platform.machine(), glibc_version)

    @property
    def python_series(self) -> str:
        """Such as "3.13". Wheels and bytecode are the same for all of a series."""
        return ".".join(self.python_version.split(".")[:2])

    def markers(self) -> dict[str, str]:
        """Values for PEP 508 markers, where they may differ from the service's own."""
        linux = {"sys_platform": "linux", "platform_system": "Linux"} if self.glibc_version else {}
        return linux | {
            "python_version": self.python_series,
            "python_full_version": self.python_version,
            "platform_machine": self.machine,
        }
