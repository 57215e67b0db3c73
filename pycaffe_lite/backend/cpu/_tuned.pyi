from collections.abc import Mapping, Sequence

from pycaffe_lite.backend.cpu._threads import Call
from pycaffe_lite.backend.cpu.correlation import Tables
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape

class Scheme:
    address: int
    name: str
    def floats(self, depth: int) -> int: ...

class Variant:
    name: str
    lanes: int
    tile_rows: int
    tile_vectors: int
    def schemes(self) -> list[Scheme]: ...
    def __init__(self, address: int) -> None: ...

def supported_variants() -> list[Variant]: ...

class SweepCall(Call):
    def __init__(
        self,
        variant: Variant,
        plan: Mapping[str, object],
        code: Array,
        constants: Array,
        counts: Array,
        strides: Array,
        operands: list[Array],
    ) -> None: ...

class CorrelationCall(Call):
    def __init__(
        self,
        variant: Variant,
        tables: Tables,
        input: Array,
        weights: Array,
        bias: Array | None,
        output: Array,
        to_weights: bool,
    ) -> None: ...

class DotsCall(Call):
    def __init__(
        self,
        variant: Variant,
        plan: Mapping[str, object],
        a: Array,
        b: Array,
        bias: Array | None,
        c: Array,
    ) -> None: ...

class PoolingCall(Call):
    def __init__(
        self,
        variant: Variant,
        plan: Mapping[str, object],
        row_sizes: Array,
        column_sizes: Array,
        input: Array,
        output: Array,
        winners: Array | None,
    ) -> None: ...

class TranspositionCall(Call):
    def __init__(
        self,
        variant: Variant,
        plan: Mapping[str, object],
        input: Array,
        output: Array,
        is_from_planar: bool = False,
    ) -> None: ...
    def resize(self, input_shape: Shape, output_shape: Shape) -> None: ...

class NormalizationCall(Call):
    def __init__(
        self, variant: Variant, plan: Mapping[str, object], *arrays: Array | None
    ) -> None: ...

class GemmCall(Call):
    def __init__(
        self, variant: Variant, plan: Mapping[str, object], *arrays: Array | None
    ) -> None: ...

class PackingCall(Call):
    def __init__(
        self, variant: Variant, plan: Mapping[str, object], source: Array, packed: Array
    ) -> None: ...

class WindowCall(Call):
    def __init__(
        self,
        variant: Variant,
        kernel: str,
        plan: Mapping[str, object],
        *arrays: Array | None,
        stored_weights: Array | None = None,
    ) -> None: ...
    def resize(self, input_shape: Shape, output_shape: Shape) -> None: ...

class BandsCall(Call):
    def __init__(
        self,
        variant: Variant,
        stages: list[WindowCall],
        step: int,
        held_lines: Sequence[int],
        reach: Sequence[int],
        unit: Sequence[int],
    ) -> None: ...

class UnfoldedCall(Call):
    def __init__(
        self, variant: Variant, plan: Mapping[str, object], *arrays: Array | None
    ) -> None: ...
