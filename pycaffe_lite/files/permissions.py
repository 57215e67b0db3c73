"""Who may use a file that takes the place of another."""

from __future__ import annotations

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

PRIVATE = 0o600
USUAL = 0o666  # less the umask
ACCESS_LIST = "system.posix_acl_access"


def copy(old: Path, new: Path) -> None:
    """Open the private file `new` to those who could use `old`, if that exists, and no others."""
    try:
        before = old.stat()
    except FileNotFoundError:
        return
    mode = stat.S_IMODE(before.st_mode)
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(new, -1, before.st_gid)
        with suppress(OSError):  # only root may give a file away
            os.chown(new, before.st_uid, -1)
    if new.stat().st_gid == before.st_gid:
        _copy_access_list(old, new)
    else:  # another group gets only what everybody had
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with suppress(OSError):  # some file systems have no modes
        new.chmod(mode)


def _copy_access_list(old: Path, new: Path) -> None:
    if sys.platform == "linux":
        with suppress(OSError):  # it may have inherited one from the folder
            os.removexattr(new, ACCESS_LIST)
        with suppress(OSError):
            os.setxattr(new, ACCESS_LIST, os.getxattr(old, ACCESS_LIST))


def is_protected(path: Path) -> bool:
    """In a sticky folder, such as /tmp, only the file's or the folder's owner may replace it."""
    folder = path.parent.stat()
    if not folder.st_mode & stat.S_ISVTX:
        return False
    return os.geteuid() not in (0, folder.st_uid, path.stat().st_uid)
