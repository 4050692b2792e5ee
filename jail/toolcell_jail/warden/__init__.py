"""The trusted part of a cell. It uses only the standard library and libseccomp.

    service ── frames ── warden (PID 1; traces every process of a call)
                           └─ zygote (holds Landlock and the filter)
                                └─ for each call, a fork of it or a copy of one of the `snapshots`

The kernel does the blocking. The warden sees: the filter stops a process at each syscall that could
be an attempt, and the warden lets it through, answers in the kernel's place, or ends the call.
"""
