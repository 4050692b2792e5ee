"""Snapshots and rewinding: how a call gets a process that has already done its loading.

    zygote ── fork ──> snapshot of libraries ── copy ──> snapshot of one version ── copy ──> a call
                                                                                 ^            │
                                                                                 └── rewind ──┘

A snapshot has seen no call's data. It is held stopped at a `clone`, which the warden has it repeat
for each copy. Nothing here trusts a snapshot or a copy: either may be hostile.
"""
