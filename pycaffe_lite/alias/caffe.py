"""What `import caffe` finds in a worker of multiprocessing, which inherits only sys.path."""

import sys

from pycaffe_lite.alias import install_as_caffe

del sys.modules[__name__]
install_as_caffe()
