"""The layers that read or write data."""

from pycaffe_lite.layer.feeds import files, hdf5_output, memory

__all__ = ["files", "hdf5_output", "memory"]
