"""Caffe's file formats. Only `caffe_pb2` is public."""
