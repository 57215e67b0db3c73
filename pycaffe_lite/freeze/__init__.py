"""Runs a flow for inference.

frozen.py       cuts the flow into segments, which a backend prepares, and opaque steps
forking.py      packs weights before a fork, so that workers share them
report.py       what `describe` returns
feeds.py        the inputs that MemoryData stands for
opaque.py       runs a layer as it is
on_device.py    inputs and outputs that stay on the GPU
"""
