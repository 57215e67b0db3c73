"""Tells what a file is from its first bytes, to explain why it is not what was asked for."""

from __future__ import annotations

import re

from pycaffe_lite.errors import InvalidInputError

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_COMMENT_OR_STRING = re.compile(rb"#.*|\"[^\"\n]*\"|'[^'\n]*'")
_SOLVER_FIELD = re.compile(
    rb"\b(base_lr|lr_policy|max_iter|solver_type|(train_)?net(_param)?) *[:{]"
)
_NET_FIELD = re.compile(rb"\b(layers?|input) *[:{]")
_IMPOSTORS = {
    rb"\s*\Z": "the file is empty",
    rb"version https://git-lfs": "this is a Git LFS pointer, not the file: run `git lfs pull`",
    rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)": "this is an HTML page, not the raw file",
    rb"PK\x03\x04|\x1f\x8b": "this is a compressed archive: unpack it first",
    rb"\xff\xfe|\xfe\xff": "this is UTF-16 text: save it as UTF-8",
}


def is_text(content: bytes) -> bool:
    return not _CONTROL_BYTES.search(content[:4096])


def is_solver(content: bytes) -> bool:
    return bool(_SOLVER_FIELD.search(_COMMENT_OR_STRING.sub(b"", content)))


def is_net(content: bytes) -> bool:
    return not is_solver(content) and bool(_NET_FIELD.search(content))


def refuse_impostors(content: bytes) -> None:
    for pattern, complaint in _IMPOSTORS.items():
        if re.match(pattern, content, re.IGNORECASE):
            raise InvalidInputError(complaint)
