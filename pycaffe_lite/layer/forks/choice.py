"""The forks that gave a layer type another meaning, and the one that the user has chosen."""

from __future__ import annotations

from pycaffe_lite.errors import require_known

NO_FORK = "none"
CHANGED_TYPES = {
    "c3d": ["VideoData"],
    "faceboxes": ["PriorBox"],
    "happynear": ["Normalize"],
    "hed": ["Crop", "SigmoidCrossEntropyLoss", "ImageLabelmapData"],
    "liteflownet": ["Warp"],
    "nvidia": ["BatchNorm"],
    "nvidia-0.15": ["BatchNorm"],
    "r-fcn": ["SmoothL1Loss"],
    "rcf": ["SigmoidCrossEntropyLoss", "ImageLabelmapData"],
    "segnet": ["Accuracy"],
    "sstd": ["PriorBox"],
    "textboxes": ["PriorBox"],
    "textboxes++": ["DetectionOutput"],
    "tsn": ["VideoData"],
}
FORKS = [*CHANGED_TYPES, NO_FORK]

_chosen = ""


def set_fork(name: str | None) -> None:
    """Give nets built from now on that fork's layers, where a type has several meanings.

    A `fork` field in a net or a layer goes before this. With None, the files decide.
    """
    global _chosen
    if name:
        require_known("fork", name, FORKS)
    _chosen = name or ""


def chosen_fork() -> str:
    return _chosen
