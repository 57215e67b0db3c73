from pycaffe_lite.backend.mode import set_mode_cpu
from pycaffe_lite.net import Net
from pycaffe_lite.proto.caffe_pb2 import TEST, TRAIN
