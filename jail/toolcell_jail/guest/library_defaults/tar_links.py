"""A tar archive gets the contents of a tool's files, not the working folder's links to them."""

import os
from typing import Any

from toolcell_jail.guest import loading


def patch(tarfile: Any) -> None:
    describe = tarfile.TarFile.gettarinfo

    def gettarinfo(archive: Any, name: Any = None, arcname: Any = None, fileobj: Any = None) -> Any:
        member = describe(archive, name, arcname, fileobj)
        if member and member.issym() and loading.is_tool_file(member.linkname):
            return describe(archive, os.path.realpath(name), member.name)
        return member

    tarfile.TarFile.gettarinfo = gettarinfo
