"""Arranging the zygote's heap so that a fork copies few pages of it.

Copying pages on their first write is most of what a call costs.
"""

import ctypes
import gc

PLUG_SIZES = (4096, 1024, 520, 128, 24)
CHUNK_OVERHEAD = 24
FRESH_RUN = 32 << 10  # this many bytes in a row come from the end of the heap, not from a hole
MAX_PLUGS = 100_000


def prepare_for_forks() -> None:
    gc.freeze()  # or a fork's first collection would write to every object
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_size_t
    libc.malloc_trim(0)  # merges freed chunks now, rather than once in every fork
    # With the holes plugged for good, what a fork allocates lands side by side on a few pages.
    for size in PLUG_SIZES:
        last = run = 0
        for _ in range(MAX_PLUGS):
            address = libc.malloc(size)
            run = run + size if 0 < address - last <= size + CHUNK_OVERHEAD else 0
            last = address
            if run >= FRESH_RUN:
                break
