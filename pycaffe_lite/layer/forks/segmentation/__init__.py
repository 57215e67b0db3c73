"""SegNet, DeepLab, DeconvNet, HED and CRF-RNN."""
