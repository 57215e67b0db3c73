from pycaffe_lite.ir.memory import Array

def bilinear(
    picture: Array, out: Array, two_rows: Array, row_step: float, column_step: float
) -> None: ...
def halve(picture: Array, out: Array) -> None: ...
def to_planes(
    picture: Array,
    out: Array,
    mean: Array,
    scale: float,
    swaps: bool,
    max_threads: int,
    steps: tuple[float, float] | None = None,
    top: int = 0,
    left: int = 0,
) -> None: ...
def mix_rows(rows: Array, indices: Array, weights: Array, out: Array) -> None: ...
def resample(
    picture: Array,
    rows: Array,
    row_weights: Array,
    columns: Array,
    column_weights: Array,
    out: Array,
) -> None: ...
def look_up(picture: Array, tables: Array, out: Array) -> None: ...
def to_hsv(pixels: Array) -> None: ...
def from_hsv(pixels: Array, losses: Array) -> None: ...
