"""The layers of BVLC Caffe, other than those that read or write data."""
