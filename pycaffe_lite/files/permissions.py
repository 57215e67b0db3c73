"""Who may use a file that takes the place of another."""

from __future__ import annotations

import stat
from contextlib import suppress
from pathlib import Path

from pycaffe_lite import system

PRIVATE = 0o600
USUAL = 0o666  # less the umask


def copy(old: Path, new: Path) -> None:
    """Open the private file `new` to those who could use `old`, if that exists, and no others."""
    try:
        before = old.stat()
    except FileNotFoundError:
        return
    mode = stat.S_IMODE(before.st_mode)
    system.give_owners(new, before)
    if new.stat().st_gid == before.st_gid:
        system.copy_access_list(old, new)
    else:  # another group gets only what everybody had
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with suppress(OSError):  # some file systems have no modes
        new.chmod(mode)


def is_protected(path: Path) -> bool:
    """In a sticky folder, such as /tmp, only the file's or the folder's owner may replace it."""
    folder = path.parent.stat()
    if not folder.st_mode & stat.S_ISVTX:
        return False
    return system.user_id() not in (0, folder.st_uid, path.stat().st_uid)
