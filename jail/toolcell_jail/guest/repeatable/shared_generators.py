"""Generators that the code leaves unseeded, such as that of `random.random`, or Faker's.

Each is seeded from the call's bytes. Threads and tasks take turns differently in every pass, so
each draws from a generator of its own, until the code seeds the shared one or handles its state.
"""

import _random
from collections.abc import Callable
from typing import Any

from toolcell_jail.guest import generators, native
from toolcell_jail.guest.repeatable import places

_MARK = "_toolcell_seed"  # on a generator: its seed, and the strand that draws from it directly
_Base: Any = _random.Random  # patched here, so that `from random import seed` is seen too


def install(random: Any, named: Callable[[str], bytes], fresh: Callable[[], bytes]) -> None:
    """`named` gives the same seed for the same name, and `fresh` a new one each time."""
    seed_with, shared = random.Random.seed, vars(random)["_inst"]

    def start(generator: Any, seed: bytes, owner: places.Strand = places.MAIN) -> None:
        seed_with(generator, seed)
        setattr(generator, _MARK, (seed, owner))

    def seed(self: Any, a: Any = None, version: int = 2) -> None:
        if a is not None:
            seed_with(self, a, version)
        elif places.is_in_an_import():  # which a snapshot may have done in another pass
            start(self, named(generators.next_name()))
        else:
            start(self, fresh(), places.strand.get())

    for name in ("seed", "getstate", "setstate"):
        setattr(_Base, name, _unmarking(getattr(_Base, name)))
    random.Random.seed = seed
    random.seed = shared.seed
    for name, generator in {"random": shared, **generators.in_snapshot}.items():
        if isinstance(generator, _Base):
            start(generator, named(name))
    places.before_a_second_strand(lambda: _split(random, shared))


def _unmarking(method: Any) -> Any:
    def unmark_and_call(self: Any, *arguments: Any) -> Any:
        getattr(self, "__dict__", {}).pop(_MARK, None)
        return method(self, *arguments)

    return unmark_and_call


def _split(random: Any, shared: Any) -> None:
    """Not from the start, since it makes a draw a few times slower."""
    for name in ("random", "getrandbits"):
        setattr(_Base, name, _by_strand(getattr(_Base, name)))
        if type(held := getattr(random, name)) is type(len):  # unless the code has replaced it
            native.redirect(held, getattr(shared, name))


def _by_strand(method: Any) -> Any:
    def draw(self: Any, *arguments: Any) -> Any:
        strand = places.strand.get()
        seed, owner = getattr(self, _MARK, (b"", strand))
        if owner is not strand and (self := strand.generators.get(seed)) is None:
            self = strand.generators[seed] = _Base(int.from_bytes(seed + strand.name.encode()))
        return method(self, *arguments)

    return draw
