"""All that the Python code needs of the operating system. pyx/system.h is the same for the C."""

from __future__ import annotations

import ctypes
import errno
import io
import itertools
import mmap
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, BinaryIO, NoReturn, cast

if TYPE_CHECKING:
    from pathlib import Path

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl
    import resource


IS_ARM_LINUX = sys.platform == "linux" and os.uname().machine == "aarch64"
LINUX_CORES = "/sys/devices/system/cpu"
SLOW_CORE = 0.8  # of the fastest one's speed
FORKS_SAFELY = sys.platform == "linux"
HAS_HUGE_PAGES = hasattr(mmap, "MADV_HUGEPAGE")
ACCESS_LIST = "system.posix_acl_access"
SECONDS_FOR_A_SCANNER = 2
MAX_PROCESSOR_GROUPS = 64
GROUP_SIZE = 64

_seeking = threading.Lock()


# Processes and processors


def at_fork(**hooks: Callable[[], object]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(**hooks)


def become(words: list[str]) -> NoReturn:
    """Run a command in this process's place. Windows cannot, so there we wait for it."""
    import signal

    if sys.platform == "win32":
        import shutil
        import subprocess

        for number in signal.SIGINT, signal.SIGBREAK:  # the console sends them to the child too
            signal.signal(number, lambda *_: None)
        raise SystemExit(subprocess.call([shutil.which(words[0]) or words[0], *words[1:]]))
    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores them, and that is inherited
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(words[0], words)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    os.execv("/bin/sh", ["sh", "-c", 'exec "$0" "$@"', *words])  # a script with no #! line


def hangup_signal() -> int:
    import signal

    if sys.platform == "win32":
        return signal.SIGBREAK  # Ctrl-Break
    return signal.SIGHUP


def _sysctl_bytes(name: str) -> bytes:
    """Of macOS; empty if it has no such value."""
    value = ctypes.create_string_buffer(64)
    size = ctypes.c_size_t(len(value))
    function = ctypes.CDLL(None).sysctlbyname
    has_failed = function(name.encode(), value, ctypes.byref(size), None, ctypes.c_size_t())
    return b"" if has_failed else value.raw[: size.value]


def _sysctl(name: str) -> int:
    return int.from_bytes(_sysctl_bytes(name), "little")


def _apple_levels() -> list[str]:
    """The kinds of core, without the efficiency cores, since every job would wait for one."""
    levels = [f"hw.perflevel{level}" for level in range(_sysctl("hw.nperflevels"))]
    return [level for level in levels if _sysctl_bytes(f"{level}.name") != b"Efficiency\0"]


def _apple_cores() -> set[int]:
    count = sum(_sysctl(f"{level}.logicalcpu") for level in _apple_levels())
    return set(range(count or os.cpu_count() or 1))


def _windows_cores(kernel32: Any) -> set[int]:
    """Processors come in groups of up to 64. Before Windows 11, a process has only one group."""
    this_process = ctypes.c_void_p(-1)
    room = (ctypes.c_uint16 * MAX_PROCESSOR_GROUPS)()
    count = ctypes.c_uint16(len(room))
    is_known = kernel32.GetProcessGroupAffinity(this_process, ctypes.byref(count), room)
    groups = room[: count.value] if is_known else [0]
    if len(groups) > 1:
        sizes = {group: kernel32.GetActiveProcessorCount(group) for group in groups}
        return {group * GROUP_SIZE + core for group, size in sizes.items() for core in range(size)}
    ours, everyones = ctypes.c_size_t(), ctypes.c_size_t()
    kernel32.GetProcessAffinityMask(this_process, ctypes.byref(ours), ctypes.byref(everyones))
    return {groups[0] * GROUP_SIZE + core for core in range(GROUP_SIZE) if ours.value >> core & 1}


def allowed_cores() -> set[int]:
    """Their numbers."""
    if sys.platform == "linux":
        return os.sched_getaffinity(0)
    if sys.platform == "darwin":
        return _apple_cores()
    if sys.platform == "win32" and (cores := _windows_cores(ctypes.WinDLL("kernel32"))):
        return cores
    return set(range(os.cpu_count() or 1))


def _of_linux_core(core: int, name: str) -> str:
    with open(f"{LINUX_CORES}/cpu{core}/{name}") as file:
        return file.read().strip()


def _arm_speeds() -> dict[int, int]:
    """Of each allowed core, as Linux rates it against the others."""
    try:
        return {core: int(_of_linux_core(core, "cpu_capacity")) for core in sorted(allowed_cores())}
    except (OSError, ValueError):
        return {0: 1}


def has_unequal_cores() -> bool:
    """Whether some of the allowed cores are much slower than others, as with ARM's big.LITTLE."""
    if sys.platform == "darwin":
        return len(_apple_levels()) > 1
    if not IS_ARM_LINUX:
        return False
    speeds = _arm_speeds().values()
    return min(speeds) < SLOW_CORE * max(speeds)


class _WindowsProcessorRecord(ctypes.Structure):
    """SYSTEM_LOGICAL_PROCESSOR_INFORMATION, as it describes a cache."""

    _fields_ = (
        ("cores", ctypes.c_uint64),
        ("relationship", ctypes.c_uint32),
        ("padding", ctypes.c_uint32),
        ("level", ctypes.c_uint8),
        ("associativity", ctypes.c_uint8),
        ("line", ctypes.c_uint16),
        ("size", ctypes.c_uint32),
        ("kind", ctypes.c_uint32),
    )
    CACHE = 2
    INSTRUCTIONS = 1


def _linux_caches(core: int) -> Iterator[tuple[int, int, str]]:
    """Each data cache's level, bytes and folder."""
    for index in itertools.count():
        folder = f"cache/index{index}"
        try:
            kind, level, size = (
                _of_linux_core(core, f"{folder}/{name}") for name in ("type", "level", "size")
            )
            if kind != "Instruction":
                yield int(level), int(size.removesuffix("K")) * 1024, folder
        except (OSError, ValueError):
            return


def _arm_cache_bytes() -> dict[int, int]:
    """The first core is often a small one. A cluster may share its L2, and have no L3."""
    speeds = _arm_speeds()
    core = max(speeds, key=speeds.__getitem__)
    sizes = {}
    for level, size, folder in _linux_caches(core):
        sizes[level] = size
        if level == 2:
            sizes.setdefault(3, size)
            with suppress(OSError, ValueError, ZeroDivisionError):
                sharers = _of_linux_core(core, f"{folder}/shared_cpu_map").replace(",", "")
                sizes[2] //= int(sharers, 16).bit_count()
    return sizes


def cache_bytes() -> dict[int, int]:
    """One core's data caches by level, as far as the system tells."""
    if IS_ARM_LINUX:
        return _arm_cache_bytes()
    sizes = {level: size for level, size, _ in _linux_caches(0)}
    if sys.platform == "darwin":
        sizes[1] = _sysctl("hw.perflevel0.l1dcachesize")
        sizes[3] = _sysctl("hw.perflevel0.l2cachesize")  # which a cluster of cores shares
        sizes[2] = sizes[3] // max(_sysctl("hw.perflevel0.cpusperl2"), 1)
    if sys.platform == "win32":
        records = (_WindowsProcessorRecord * 1024)()
        length = ctypes.c_uint32(ctypes.sizeof(records))
        ctypes.WinDLL("kernel32").GetLogicalProcessorInformation(records, ctypes.byref(length))
        for each in records:
            if each.relationship == each.CACHE and each.kind != each.INSTRUCTIONS:
                sizes.setdefault(each.level, each.size)
    return sizes


def load_nvidia_library(name: str, version: int, wheels: Iterable[Path]) -> Any:
    """From the folders of its wheel, or else from the system's path; None if it is in neither."""
    from pathlib import Path

    is_windows = sys.platform == "win32"
    file = f"{name}64_{version}.dll" if is_windows else f"lib{name}.so.{version}"
    paths = [str(folder / ("bin" if is_windows else "lib") / file) for folder in wheels]
    for path in *paths, file:
        with suppress(OSError):
            library = ctypes.CDLL(path, winmode=0)  # which searches PATH, as installers expect
            # It loads its other parts by name alone, which works for those that are loaded.
            for part in Path(path).parent.glob(f"{name}_*.dll") if path != file else ():
                ctypes.CDLL(str(part))
            return library
    return None


# Memory


def map_huge_pages(size: int) -> mmap.mmap:
    """Zeros, of which a forked child gets a copy on writing. Only where HAS_HUGE_PAGES."""
    if sys.platform != "linux":
        raise NotImplementedError
    try:
        mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise MemoryError from None
    with suppress(OSError):  # the kernel may be built without them
        mapping.madvise(mmap.MADV_HUGEPAGE)
    return mapping


def release_pages(mapping: mmap.mmap, start: int, size: int) -> None:
    if sys.platform == "linux":
        with suppress(OSError):  # the process may have locked its memory
            mapping.madvise(mmap.MADV_DONTNEED, start, size)


# Files


def read_at(file: BinaryIO, start: int, target: memoryview) -> int:
    """Threads may call this at once. Returns the count of bytes, which is short at the end."""
    done = 0
    while done < len(target):
        if sys.platform == "linux":
            count = os.preadv(file.fileno(), [target[done:]], start + done)
        else:
            with _seeking:
                file.seek(start + done)
                count = cast(io.BufferedReader, file).readinto(target[done:])
        if not count:
            break
        done += count
    return done


def cache_folder() -> Path:
    from pathlib import Path

    usual = {"win32": os.environ.get("LOCALAPPDATA"), "darwin": "~/Library/Caches"}
    folder = os.environ.get("XDG_CACHE_HOME") or usual.get(sys.platform) or "~/.cache"
    return Path(os.path.expanduser(folder))


def user_id() -> int:
    """As a file's st_uid, which is always 0 on Windows."""
    if sys.platform == "win32":
        return 0
    return os.geteuid()


def give_owners(path: Path, like: os.stat_result) -> None:
    """As far as we may: only root may give a file away."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(path, -1, like.st_gid)
        with suppress(OSError):
            os.chown(path, like.st_uid, -1)


def copy_access_list(old: Path, new: Path) -> None:
    if sys.platform == "linux":
        with suppress(OSError):  # it may have inherited one from the folder
            os.removexattr(new, ACCESS_LIST)
        with suppress(OSError):
            os.setxattr(new, ACCESS_LIST, os.getxattr(old, ACCESS_LIST))


def largest_file() -> int | None:
    if sys.platform == "win32":
        return None
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    return None if limit == resource.RLIM_INFINITY else limit


def require_short_name(path: Path) -> None:
    """Asked about a name that is too long, Windows only says that there is no such file."""
    if sys.platform == "win32" and len(path.name.encode("utf-16-le", "surrogatepass")) > 2 * 255:
        raise OSError(errno.ENAMETOOLONG, "File name too long")


def take_lock(descriptor: int) -> bool:
    """False if it is taken, or the file system has no locks. It lasts until the file is closed."""
    try:
        if sys.platform == "win32":
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def move(source: Path, target: Path) -> None:
    """Replace `target`. Windows refuses while either is open, as in a virus scanner."""
    deadline = time.monotonic() + SECONDS_FOR_A_SCANNER
    while True:
        try:
            return os.replace(source, target)
        except PermissionError as error:
            if sys.platform != "win32":
                raise
            if time.monotonic() > deadline:
                cause = "it cannot be replaced while it is open in a program, or read-only"
                raise PermissionError(error.errno, cause) from error
        time.sleep(0.05)


@contextmanager
def open_pipe(path: str, seconds: float) -> Iterator[io.BufferedReader]:
    """Waits only so long for a writer. Windows has no pipe that waits for one."""
    import selectors

    if sys.platform == "win32":
        with open(path, "rb") as file:
            yield file
        return
    with open(path, "rb", opener=lambda name, how: os.open(name, how | os.O_NONBLOCK)) as file:
        with selectors.DefaultSelector() as selector:
            selector.register(file, selectors.EVENT_READ)
            selector.select(seconds)
        os.set_blocking(file.fileno(), True)
        yield file


class SharedFile:
    """A file that threads, and forked processes, read at places of their own."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        weakref.finalize(self, os.close, self._descriptor)
        self._lock = threading.Lock()

    def size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def read(self, start: int, size: int) -> bytes:
        if sys.platform != "win32":
            return os.pread(self._descriptor, size, start)
        with self._lock:
            os.lseek(self._descriptor, start, os.SEEK_SET)
            return os.read(self._descriptor, size)
