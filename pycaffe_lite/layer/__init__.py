"""Layers. Importing this package registers the built-in ones."""

from pycaffe_lite.layer import stock

__all__ = ["stock"]
