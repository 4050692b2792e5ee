"""What the standard library stamps on archives and mail, other than the clock and random bytes."""

import os
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from toolcell_jail.guest import patching

_SLACK = 2  # seconds; a file's time is coarser than the clock


def install(real_time: Callable[[], float]) -> None:
    """A file that this pass has written is packed with the repeated time."""
    began = real_time()

    def is_new(modified: float) -> bool:
        return began - _SLACK < modified < real_time() + _SLACK

    def patch_zipfile(zipfile: Any) -> None:  # an .xlsx file is such an archive too
        from_file = zipfile.ZipInfo.from_file.__func__

        def stamped(cls: Any, filename: Any, *arguments: Any, **named: Any) -> Any:
            info = from_file(cls, filename, *arguments, **named)
            if is_new(os.stat(filename).st_mtime):
                info.date_time = time.localtime()[:6]
            return info

        zipfile.ZipInfo.from_file = classmethod(stamped)

    def patch_tarfile(tarfile: Any) -> None:
        describe = tarfile.TarFile.gettarinfo

        def stamped(*arguments: Any, **named: Any) -> Any:
            info = describe(*arguments, **named)
            if info and is_new(info.mtime):
                info.mtime = time.time()
            return info

        tarfile.TarFile.gettarinfo = stamped

    def patch_mail(utils: Any) -> None:  # it uses `os` only for the process id in a Message-ID
        utils.os = SimpleNamespace(**vars(os) | {"getpid": lambda: 1})

    patching.apply({"zipfile": patch_zipfile, "tarfile": patch_tarfile, "email.utils": patch_mail})
