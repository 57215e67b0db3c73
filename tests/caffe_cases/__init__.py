"""The cases of five of BVLC Caffe's C++ test files, with their shapes, values and tolerances."""
