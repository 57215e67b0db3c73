"""Each kernel of cuda_src/, in the variant that needs the most registers in common nets."""

from pycaffe_lite.backend.cuda import boxes, depthwise, elementwise, kernels, pooling, windows
from pycaffe_lite.ir.formula import trace
from pycaffe_lite.ir.windows import Windows


def sliding(strip, size=3, stride=1, dilation=1, axes=2):
    geometry = Windows(*((each,) * axes for each in (56, size, size // 2, stride, dilation)))
    return windows.Sliding(windows.axes_of(geometry), windows.MIN_SPECIALIZED, strip)


def every_kernel(dtype):
    for name, (files, _) in kernels.DECLARED.items():
        if "columns.cu" in files:
            kernel = sliding(1, axes=3).kernel(name, dtype, OUTER=1)
            yield kernel._replace(signature=kernel.signature.format(outer="26q"))
        elif "depthwise.cu" in files:
            yield sliding(depthwise.STRIP, size=5).kernel(name, dtype, TILE_ROWS=5, TILE_COLS=5)
        elif "pooling.cu" in files:
            yield sliding(pooling.STRIP).kernel(name, dtype, IS_MAX=True, OVERHANGS=False)
        elif "boxes.cu" in files:
            sizes = kernels.enum(IS_MAX=True, CHANNELS=boxes.CHANNELS, NEIGHBOURS=boxes.NEIGHBOURS)
            yield kernels.declared(name, dtype, sizes)
        else:
            yield kernels.declared(name, dtype)
    for name in elementwise.TEMPLATES:
        function = (lambda a, b, c: a * b + c) if name == "reduce" else (lambda a, b, c: (a * b, c))
        kind = elementwise.Kind(trace(function, 3), (True, False, True), dtype, 4)
        lanes = kind._replace(width=16 // dtype.itemsize, varying=0b1101)
        yield elementwise.formula_kernel(name, lanes)
