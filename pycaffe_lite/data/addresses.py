"""Reads what an http, https or file address names. Only `io.load_image` does."""

from __future__ import annotations

import io
import re
import time
from typing import BinaryIO, TypeGuard

from pycaffe_lite.errors import CaffeError, FileError, MissingFileError, require
from pycaffe_lite.proto import opening

ADDRESS = re.compile(r"(https?|file)://", re.IGNORECASE)
TIMEOUT_SECONDS = 20
LEAST_BYTES_A_SECOND = 2**13  # on average; else a server could trickle for ever
PIECE_BYTES = 2**16
NOT_FOUND = 404


def is_address(name: object) -> TypeGuard[str]:
    return isinstance(name, str) and bool(ADDRESS.match(name))


def local_path(address: str) -> str | None:
    """None unless it is a file address."""
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    if not address.lower().startswith("file:"):
        return None
    parts = urlsplit(address)
    require(parts.netloc in ("", "localhost"), "a file address may not name another host")
    return url2pathname(parts.path)


def download(address: str) -> BinaryIO:
    """It has a file's limit if the server states its size, and else a pipe's."""
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import urlopen

    content = io.BytesIO()
    started = time.monotonic()
    try:
        with urlopen(address, timeout=TIMEOUT_SECONDS) as response:
            size = getattr(response, "length", None)
            if size is not None:
                opening.require_size(size, opening.MAX_DATA_BYTES, "a picture")
            while piece := response.read1(PIECE_BYTES):
                content.write(piece)
                require(
                    content.tell() <= (size or opening.MAX_PIPED_BYTES_HELD),
                    "a download of no stated size may give 64 MiB at most",
                )
                allowed_seconds = TIMEOUT_SECONDS + content.tell() / LEAST_BYTES_A_SECOND
                if time.monotonic() - started > allowed_seconds:
                    raise TimeoutError("timed out")
    except CaffeError:
        raise
    except HTTPError as error:
        error.close()
        raise (MissingFileError if error.code == NOT_FOUND else FileError)(str(error)) from None
    except (OSError, HTTPException, ValueError) as error:
        raise FileError(f"it cannot be fetched: {getattr(error, 'reason', error)}") from error
    if content.tell() < (size or 0):
        raise FileError(f"the download ended after {content.tell():,} of {size:,} bytes")
    return content
