"""The algorithms that convolve NCHW images, in all three directions, with weights that change."""
