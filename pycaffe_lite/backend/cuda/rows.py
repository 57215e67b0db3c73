"""Launches the kernels that take rows from a table by their indices, or return them."""

from __future__ import annotations

from pycaffe_lite.backend.base import Call
from pycaffe_lite.backend.cuda import kernels, teams
from pycaffe_lite.backend.cuda.device import Gpu
from pycaffe_lite.backend.cuda.kernels import INT_BYTES, Launch, declared, divisor
from pycaffe_lite.ir import ops

ELEMENTS_TAKEN = 4  # by a thread of take_rows
MIN_ROWS_ADDED = 4  # by a thread of add_rows
SORTED_TILE = 1024  # as in rows.cu
KEY_BYTES = 8


def bind(gpu: Gpu, op: ops.Gather) -> list[Call]:
    if not op.rows.size:
        return []
    _, height, width = op.table.shape
    given = op.rows.shape[1]
    lists = op.indices.size // given
    dtype = op.table.dtype
    table, indices, rows = map(gpu.address_of, (op.table, op.indices, op.rows))
    sizes = *divisor(height), *divisor(width), *divisor(given), len(op.indices.shape) > 1

    def over(name: str, count: int, *arguments: kernels.Argument) -> Launch:
        return kernels.over(gpu, declared(name, dtype), count, *arguments)

    if op.action == "take":
        count = -(-op.rows.size // ELEMENTS_TAKEN)
        return [over("take_rows", count, table, indices, rows, sizes, op.rows.size)]
    if op.action == "put":
        nbytes = lists * height * INT_BYTES
        owners = gpu.workspace(nbytes)
        return [
            kernels.clearing(gpu, owners, nbytes),
            over("claim_rows", op.indices.size, indices, owners.address, sizes),
            over("put_rows", op.rows.size, table, indices, rows, owners.address, sizes),
        ]

    key_bytes = op.indices.size * KEY_BYTES
    workspace = gpu.workspace(2 * key_bytes + (lists * height + 1) * INT_BYTES)
    keys, spare, starts = (workspace.address + number * key_bytes for number in range(3))
    tiles = -(-given // SORTED_TILE)
    sort = Launch(
        gpu,
        declared("sort_tiles", dtype),
        [lists * tiles, indices, keys, sizes, divisor(tiles)],
        blocks=lists * tiles,
        threads=min(kernels.power_of_two_above(max(given, kernels.WARP)), SORTED_TILE),
        holding=workspace,
    )
    calls: list[Call] = [sort]
    for doubling in range((tiles - 1).bit_length()):
        run = SORTED_TILE << doubling
        calls.append(over("merge_runs", op.indices.size, keys, spare, sizes, run))
        keys, spare = spare, keys
    calls.append(over("find_starts", lists * height + 1, keys, starts, sizes))
    add = teams.launch(
        gpu,
        declared("add_rows", dtype),
        [table, rows, keys, starts, sizes],
        results=op.table.size,
        terms=given // height,  # on average
        value_bytes=dtype.itemsize,
        terms_are_adjacent=width == 1,
        min_terms=MIN_ROWS_ADDED,
    )
    return [*calls, add]
