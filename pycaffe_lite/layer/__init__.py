"""Layers. Importing this package registers the built-in ones."""

from pycaffe_lite.layer import feeds, forks, stock

__all__ = ["feeds", "forks", "stock"]
