"""Makes backward follow forward where a layer works in place on a view."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pycaffe_lite.backend.mode import active
from pycaffe_lite.blob import Blob, Stamp, stamp_of
from pycaffe_lite.ir.program import Program


class AliasDiffs:
    """A later reader of another view has read the layer's result, so its gradient is the top's.

    `tops` gives each view's top. The `unread` tops have no gradient of their own.
    """

    def __init__(self, tops: Mapping[Blob, Blob], unread: Sequence[Blob]) -> None:
        self._tops = tops
        self._unread = unread
        self._stamp: Stamp | None = None
        self._program = Program()

    def gather(self) -> None:
        stamp = stamp_of(*self._tops, *self._tops.values())
        if stamp != self._stamp:
            self._program = self._describe()
            self._stamp = stamp
        self._program.run(active.backend)

    def _describe(self) -> Program:
        program = Program()
        for top in self._unread:
            program.copy(top._tensor(diff=True), 0.0)
        for view, top in self._tops.items():
            total = top._tensor(diff=True)
            part = view._tensor(diff=True).reshape(*total.shape)
            program.map(total, lambda total, part: total + part, total, part)
            program.copy(part, 0.0)
        return program
