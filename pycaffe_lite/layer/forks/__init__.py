"""Layers from the forks of Caffe, by the field of work. Every module here is imported."""

import importlib
import pkgutil

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
