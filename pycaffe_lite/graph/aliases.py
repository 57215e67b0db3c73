"""Which blobs are views of one memory.

As in Caffe, the tops of Split, Reshape and their kin share their bottom's data. So a layer that
works in place on one of them changes all the others.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from pycaffe_lite.blob import Blob
from pycaffe_lite.graph.node import Node


def memory_roots(nodes: list[Node], inputs: Iterable[Blob] = ()) -> dict[Blob, Blob]:
    """For each blob, the first one that has its data."""
    roots = {blob: blob for blob in inputs}
    for node in nodes:
        for blob in node.top:
            if node.computer and node.computer.shares_data:
                sources = node.bottom
            else:  # a user's layer may call share_data
                sources = [source for source in node.bottom if source._data is blob._data]
            roots.setdefault(blob, roots[sources[0]] if sources else blob)
    return roots


def find_aliases(nodes: list[Node], roots: dict[Blob, Blob]) -> None:
    """Sets each node's `aliases`. After the splits are in, a top has one reader at most."""
    unread: dict[Blob, dict[Blob, None]] = defaultdict(dict)
    for node in nodes:
        for blob in node.bottom:
            unread[roots[blob]].pop(blob, None)
        for blob in node.top:
            if blob in node.bottom:
                node.aliases |= dict.fromkeys(unread[roots[blob]], blob)
        for blob in node.top:
            unread[roots[blob]][blob] = None
