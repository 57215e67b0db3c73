// How a kernel slides along one axis of an image.
struct Axis {
    Divisor image, grid;
    i64 kernel, pad, stride, dilation;
};

// The pixel under a tap of a window, or -1 in the padding.
DEVICE i64 pixel_under(const Axis &axis, i64 window, i64 tap) {
    i64 pixel = window * axis.stride - axis.pad + tap * axis.dilation;
    return pixel >= 0 && pixel < axis.image.value ? pixel : -1;
}

// The window that has this tap over a pixel, or -1 if none has.
DEVICE i64 window_over(const Axis &axis, i64 pixel, i64 tap) {
    i64 start = pixel + axis.pad - tap * axis.dilation;
    if (start < 0) return -1;
    unsigned window = axis.stride == 1 ? (unsigned)start : (unsigned)start / (unsigned)axis.stride;
    return window * axis.stride == start && window < axis.grid.value ? (i64)window : -1;
}
