from collections.abc import Mapping

from pycaffe_lite.backend.cpu._threads import Step
from pycaffe_lite.backend.cpu.correlation import Layout
from pycaffe_lite.backend.memory import Array

class Variant:
    name: str
    lanes: int
    tile_vectors: int
    def __init__(self, address: int) -> None: ...

def supported_variants() -> list[Variant]: ...

class SweepStep(Step):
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

class CorrelationStep(Step):
    def __init__(
        self,
        variant: Variant,
        layout: Layout,
        input: Array,
        weights: Array,
        bias: Array | None,
        output: Array,
        to_weights: bool,
    ) -> None: ...

class DotsStep(Step):
    def __init__(
        self,
        variant: Variant,
        plan: Mapping[str, object],
        a: Array,
        b: Array,
        bias: Array | None,
        c: Array,
    ) -> None: ...

class PoolingStep(Step):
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

class TranspositionStep(Step):
    def __init__(
        self, variant: Variant, plan: Mapping[str, object], input: Array, output: Array
    ) -> None: ...

class NormalizationStep(Step):
    def __init__(
        self, variant: Variant, plan: Mapping[str, object], *arrays: Array | None
    ) -> None: ...

class GemmStep(Step):
    def __init__(
        self, variant: Variant, plan: Mapping[str, object], *arrays: Array | None
    ) -> None: ...

class PackingStep(Step):
    def __init__(
        self, variant: Variant, plan: Mapping[str, object], source: Array, packed: Array
    ) -> None: ...

class PackedStep(Step):
    def __init__(
        self, variant: Variant, kernel: str, plan: Mapping[str, object], *arrays: Array | None
    ) -> None: ...
