"""Float32 images whose channels are adjacent, for the kernels of pyx/simd/channels_last.

ops.py          the operations, which only the CPU's lowering makes and only its backend runs
ordinary.py     a convolution, or a transposed one as the ordinary ones of its phases
tiling.py       how Winograd's tiles cover one
algorithms.py   the ways to convolve, and the work of each
plan.py         what a kernel is told
blocks.py       how a convolution is cut into tasks
bands.py        which operations run together, a few lines at a time
kernels.py      binds the operations, and packs their weights
"""
