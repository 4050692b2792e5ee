"""Arranging the heap of the zygote or a snapshot, so that a fork copies few pages of it.

Copying pages on their first write is most of what a call costs.
"""

import ctypes

PLUG_SIZES = (4096, 1024, 520, 128, 24)
CHUNK_OVERHEAD = 24
FRESH_RUN = 32 << 10  # this many bytes in a row come from the end of the heap, not from a hole
MAX_PLUGS = 100_000
MALLOC_ROOM = 12 << 20  # costs nothing until it is written
OBJECT_ROOM, OBJECT_SIZE, OBJECTS_APART = 2 << 20, 512, 256

_pins: list[bytes] = []


def prepare_for_forks(with_room: bool) -> None:
    """`with_room` lets a modest call do without asking the kernel for memory, which spoils it."""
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
    if with_room:
        # Freeing a large block raises glibc's thresholds, so the second stays in the heap.
        for size in (2 * MALLOC_ROOM, MALLOC_ROOM):
            libc.free(ctypes.c_void_p(libc.malloc(size)))
        # Python gives an arena of small objects back once it is empty, so keep a few in each.
        objects = [bytes(OBJECT_SIZE - 40) for _ in range(OBJECT_ROOM // OBJECT_SIZE)]
        _pins.extend([*objects[::OBJECTS_APART], objects[-1]])
