"""The .npy files that `run` reads, and the .npz files that it writes."""

from __future__ import annotations

import zipfile
from collections.abc import Collection, Mapping
from math import prod
from pathlib import PureWindowsPath
from tokenize import TokenError
from typing import BinaryIO
from urllib.parse import quote

import numpy as np

from pycaffe_lite import names
from pycaffe_lite.blob import checked_shape
from pycaffe_lite.errors import CaffeError, InvalidInputError, require
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.logs import logger
from pycaffe_lite.proto.opening import opened, size_of

MAX_HEADER_BYTES = 2**16
MAX_MEMBER_LENGTH = 1000  # characters; a zip file takes 65,535 bytes


def read_npy(path: str) -> Array:
    """The header is checked against the file's size before any value is read."""
    with opened(path) as file:
        size = size_of(file)
        require(size, "this is not a .npy file: it is empty, a pipe or a device")
        require(file.read(2) != b"PK", "this is a .npz archive: give each array as a .npy file")
        file.seek(0)
        try:
            needed = _bytes_of_values(file)
            require(file.tell() + needed <= (size or 0), "this .npy file is truncated")
            file.seek(0)
            return np.lib.format.read_array(file, allow_pickle=False)
        except CaffeError:
            raise
        except (ValueError, EOFError, SyntaxError, TokenError) as error:
            raise InvalidInputError(f"this is not a .npy file of numbers: {error}") from None


def _bytes_of_values(file: BinaryIO) -> int:
    if np.lib.format.read_magic(file) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        start = file.tell()
        if int.from_bytes(file.read(4), "little") > MAX_HEADER_BYTES:
            raise ValueError("its header is too long")
        file.seek(start)
        shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    if dtype.kind not in "fiub":
        raise ValueError(f"it holds {dtype}")
    return prod(checked_shape((shape,))) * dtype.itemsize


def _is_plain(name: str, others: Collection[str]) -> bool:
    """Whether the name unpacks inside its folder on any system, and `np.load` finds it."""
    leaves_folder = (
        "\\" in name or PureWindowsPath(name).drive or {"", ".", ".."} & {*name.split("/")}
    )
    is_ambiguous = name.endswith(".npy") and name.removesuffix(".npy") in others
    is_text = name.isprintable() and len(name) <= MAX_MEMBER_LENGTH
    return is_text and not leaves_folder and not is_ambiguous


def write_npz(file: BinaryIO, arrays: Mapping[str, Array]) -> None:
    """A name that is not plain is percent-encoded. np.savez would reserve some names too."""
    taken = {"", *arrays}
    with zipfile.ZipFile(file, "w") as archive:
        for name, values in arrays.items():
            key = name
            if not _is_plain(name, arrays):
                key = quote(names.to_bytes(name), safe="").replace(".", "%2E")[:MAX_MEMBER_LENGTH]
                while key in taken:
                    key += "_"
                taken.add(key)
                logger.warning("The blob %r is stored as %r", name, key)
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, values)
