"""Layers from the forks of Caffe, by the field of work."""
