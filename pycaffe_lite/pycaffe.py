"""pycaffe's module of this name, which had the same classes as `_caffe`."""

import sys

from pycaffe_lite import _caffe

sys.modules[__name__] = _caffe
