"""What `exec` gives back of other libraries. Each part is imported when a script first asks for it.

scipy_misc.py  the image functions of scipy.misc
pillow.py      Pillow's old pixels, and its sizes of text
skimage.py     scikit-image's old names and arguments
rcnn.py        the compiled extensions of the Faster R-CNN family

A newer script may rely on today's defaults, so the old ones are in python2/pictures.py.
"""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from pycaffe_lite.legacy import on_import

SCIPY_IMAGES = "bytescale fromimage imfilter imread imresize imrotate imsave imshow toimage"
# For each module, its removed names and where they are now. A leading dot means this package.
REMOVED = {
    "PIL.Image": {
        "ANTIALIAS": "PIL.Image.LANCZOS",
        "CUBIC": "PIL.Image.BICUBIC",
        "LINEAR": "PIL.Image.BILINEAR",
    },
    "scipy": {"misc": "scipy.misc"},  # other modules used to import it, so scripts did not
    "scipy.misc": {
        **{name: f".scipy_misc.{name}" for name in SCIPY_IMAGES.split()},
        **{name: f"scipy.special.{name}" for name in ("comb", "factorial", "logsumexp")},
    },
    "scipy.ndimage": {"imread": ".scipy_misc.imread"},
    "skimage.color": {"grey2rgb": "skimage.color.gray2rgb", "rgb2grey": "skimage.color.rgb2gray"},
    "skimage.draw": {"circle": ".skimage.circle"},
    "skimage.measure": {
        "compare_mse": "skimage.metrics.mean_squared_error",
        "compare_psnr": "skimage.metrics.peak_signal_noise_ratio",
        "compare_ssim": ".skimage.compare_ssim",
    },
    "skimage.morphology": {"watershed": "skimage.segmentation.watershed"},
    "skimage.util": {"pad": "numpy.pad"},
}
# For each module, the function that repairs it.
REPAIRS = {
    "PIL.ImageDraw": ".pillow.restore_textsize",
    "PIL.ImageFont": ".pillow.restore_getsize",
    "skimage.io": ".skimage.repair_io",
    "skimage.transform": ".skimage.repair_transform",
}
# For each compiled module, in whichever package, its functions that have a stand-in.
EXTENSIONS = {
    "cpu_nms": {"cpu_nms": ".rcnn.cpu_nms"},
    "gpu_nms": {"gpu_nms": ".rcnn.gpu_nms"},
    "cython_nms": {"nms": ".rcnn.cpu_nms"},
    "cython_bbox": {"bbox_overlaps": ".rcnn.bbox_overlaps"},
}
# The family's scripts import this whatever their data set, and only COCO needs it.
COCO_MASKS = "pycocotools._mask"


def install() -> None:
    for name in REMOVED:
        on_import.call_with(name, _restore_names)
    for name in REPAIRS:
        on_import.call_with(name, _repair)
    if _ABSENT not in sys.meta_path:
        sys.meta_path.append(_ABSENT)


def _resolved(path: str) -> Any:
    if path in REMOVED:
        return importlib.import_module(path)
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module, __name__), name)


def _repair(module: ModuleType) -> None:
    _resolved(REPAIRS[module.__name__])(module)


def _restore_names(module: ModuleType) -> None:
    removed = REMOVED[module.__name__]
    own = vars(module).get("__getattr__")

    def get(name: str) -> Any:
        if name in removed:
            return _resolved(removed[name])
        if own:
            return own(name)
        complaint = f"module {module.__name__!r} has no attribute {name!r}"
        raise AttributeError(complaint, name=name, obj=module)

    vars(module)["__getattr__"] = get
    if module.__name__ == "scipy.misc":
        vars(module)["__all__"] = [*vars(module).get("__all__", ()), *removed]


class _Extension(ModuleType):
    """A function that has no stand-in can be imported, and raises when it is called."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if path := EXTENSIONS.get(self.__name__.rpartition(".")[2], {}).get(name):
            return _resolved(path)

        def unbuilt(*arguments: object, **keywords: object) -> None:
            raise ImportError(
                f"{self.__name__} is not built, and pycaffe-lite has no stand-in for its {name}"
            )

        return unbuilt


class _Absent:
    """The last of the finders, so it is asked only for modules that are not there."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, last = name.rpartition(".")
        is_extension = (package and last in EXTENSIONS) or name == COCO_MASKS
        return ModuleSpec(name, self) if is_extension or name == "scipy.misc" else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return None if spec.name in REMOVED else _Extension(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


_ABSENT = _Absent()
