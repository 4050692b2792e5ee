"""The code that shares a process with a tool: it loads it, describes it, calls it and converts.

The jail and the trusted runners run this same code. A jailed call is a fresh fork that pays for
every page it touches, so `hints`, `schemas`, `pydantic_adapters` and `compiling`, which need
inspect and pydantic, are imported only by a compile and by calls whose plan asks for them.
"""

from toolcell_jail.guest.jobs import run
from toolcell_jail.guest.loading import LoadedToolCache
from toolcell_jail.guest.warmup import warm_zygote

__all__ = ["LoadedToolCache", "run", "warm_zygote"]
