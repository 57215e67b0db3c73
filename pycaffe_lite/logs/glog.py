"""Shows the library's log in the format of Caffe's, which its log parsers read."""

from __future__ import annotations

import functools
import logging
import os
import sys
import time
from contextlib import suppress

from pycaffe_lite.logs import logger

SEVERITIES = logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL


class GlogFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = time.strftime("%m%d %H:%M:%S", time.localtime(record.created))
        return (
            f"{record.levelname[0]}{moment}.{int(record.created % 1 * 1e6):06d} {record.process:5} "
            f"{record.filename}:{record.lineno}] {record.getMessage()}"
        )


def is_severe_enough(record: logging.LogRecord) -> bool:
    least = os.environ.get("GLOG_minloglevel", "")  # noqa: SIM112 (scripts set it as they run)
    return not least.isdecimal() or record.levelno >= SEVERITIES[min(int(least), 3)]


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if sys.stderr and is_severe_enough(record):
            from tqdm import tqdm

            # Ctrl-C also ends a `| tee`, and the snapshot that it asks for must still be saved.
            with suppress(OSError):
                tqdm.write(self.format(record), sys.stderr)  # above a progress bar, if there is one


_handler = _Console()
_handler.setFormatter(GlogFormatter())


def init_log(level: int = 0, stderr: bool = True) -> None:
    """Log from `level` up (0 information, 1 warnings, 2 errors), and show it on standard error."""
    logger.setLevel(SEVERITIES[min(max(level, 0), 3)])
    (logger.addHandler if stderr else logger.removeHandler)(_handler)


@functools.cache
def log_to_folder(folder: str | None) -> None:
    """Also write the log to a new file there, as glog's log_dir does."""
    if not folder:
        return
    from pycaffe_lite.files import using

    name = f"pycaffe-lite.log.INFO.{time.strftime('%Y%m%d-%H%M%S')}.{os.getpid()}"
    with using(os.path.join(folder, name)) as path:
        handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(GlogFormatter())
    handler.addFilter(is_severe_enough)
    logger.addHandler(handler)


def log(message: str) -> None:
    """Log a message at the information level, as the library logs its own."""
    logger.info("%s", message, stacklevel=2, extra={"is_from_user": True})
