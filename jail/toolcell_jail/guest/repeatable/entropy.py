"""Random bytes that follow from the call's seed. No two draws get the same ones."""

import operator
import os
from typing import Any

from toolcell_jail.guest import native, patching
from toolcell_jail.guest.repeatable import places, shared_generators

_MULTICAST = 1 << 40  # marks a made-up node in a uuid1


def install(seed: bytes) -> None:
    def derive(name: str, size: int) -> bytes:
        from hashlib import shake_256

        return shake_256(seed + f"{places.process()} {name}".encode()).digest(size)

    def number(name: str, size: int) -> int:
        return int.from_bytes(derive(name, size))

    def urandom(size: int, /, flags: int = 0) -> bytes:
        if operator.index(size) < 0:
            raise ValueError("negative argument not allowed")
        return derive(places.next_turn("bytes"), size)

    def patch_random(random: Any) -> None:
        shared_generators.install(
            random, lambda name: derive(f"generator {name}", 32), lambda: urandom(32)
        )

    def patch_uuid(uuid: Any) -> None:
        # Given a node and a clock sequence, it reads the time in Python.
        uuid.uuid1.__defaults__ = number("node", 6) | _MULTICAST, number("sequence", 2) >> 2

    for builtin in (os.urandom, os.getrandom):
        native.redirect(builtin, urandom)
    patching.apply(
        {
            "random": patch_random,
            "uuid": patch_uuid,
            "numpy.random": lambda module: module.seed(list(derive("numpy", 32))),
            "tempfile": lambda module: setattr(module, "_name_sequence", None),
        }
    )
