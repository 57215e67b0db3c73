"""Float32 images whose channels are adjacent, for the kernels of pyx/simd/channels_last.

ops.py          the operations, which only the CPU's lowering makes and only its backend runs
algorithms.py   the ways to convolve, and the work of each
blocks.py       how a convolution is cut into tasks
kernels.py      binds the operations, and packs their weights
phases.py       a transposed convolution as ordinary ones
"""
