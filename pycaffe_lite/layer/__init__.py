"""Layers. `catalog.py` says which module has each built-in type."""
