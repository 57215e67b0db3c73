"""Says in one line, after an old script's traceback, what to try."""

from __future__ import annotations

import re
import sys
from types import TracebackType

PYTHON2_NAMES = {"xrange", "unicode", "basestring", "raw_input", "long", "execfile", "reload"}
PYTHON2_NAMES |= {"cPickle", "cStringIO", "StringIO", "ConfigParser", "Queue", "urllib2"}
PYTHON2_NAMES |= {"iteritems", "itervalues", "iterkeys", "has_key"}
OF_WHAT_IS_NOT_TRANSLATED = AttributeError, ImportError, NameError, OverflowError, TypeError
# By what the error says.
ABOUT_LIBRARIES = {
    "TensorFlow importer has been removed|(attribute|name) 'readNetFromTensorflow'": (
        "OpenCV 5.1 dropped its TensorFlow reader, and only the Caffe one is replaced: use OpenCV "
        "4, or an ONNX or Caffe model. opencv_face_detector's Caffe twin is res10_300x300_ssd"
    ),
    "(Darknet|Torch) importer has been removed|(attribute|name) 'readNetFrom(Darknet|Torch)'": (
        "OpenCV 5 dropped its Darknet and Torch readers, and only the Caffe one is replaced: "
        "use OpenCV 4, or an ONNX model"
    ),
    "(attribute|name) '(CascadeClassifier|HOGDescriptor|CASCADE_SCALE_IMAGE)'": (
        "OpenCV 5 moved CascadeClassifier and HOGDescriptor: install opencv-contrib-python "
        "in place of opencv-python, or use OpenCV 4"
    ),
    r"(module|from) '(scipy\.misc|PIL|skimage)\b|No module named '(PIL|skimage)\.": (
        "if that library once had this name, exec does not give it back; "
        "docs/python2.md lists those that it does"
    ),
}


def install(python2: bool) -> None:
    if not isinstance(sys.excepthook, _ExceptHook):
        sys.excepthook = _ExceptHook()
    sys.excepthook.python2 |= python2


def show(error: BaseException, python2: bool) -> None:
    if hint := _hint(error, python2):
        print(f"pycaffe-lite: {hint}", file=sys.stderr)


def _hint(error: BaseException, python2: bool) -> str | None:
    texts = f"{error} {error.__cause__}"  # OpenCV's constructors fail with a SystemError
    for pattern, hint in ABOUT_LIBRARIES.items():
        if re.search(pattern, texts):
            return hint
    if python2 and isinstance(error, OF_WHAT_IS_NOT_TRANSLATED):
        return "if Python 2 ran this, it is beyond --python2; docs/python2.md says what is covered"
    if isinstance(error, SyntaxError) or getattr(error, "name", None) in PYTHON2_NAMES:
        return None if python2 else "if this is Python 2, use `exec --python2`"
    return None


class _ExceptHook:
    def __init__(self) -> None:
        self.python2 = False
        self._print_traceback = sys.excepthook

    def __call__(
        self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        self._print_traceback(kind, error, traceback)
        show(error, self.python2)
