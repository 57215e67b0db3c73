// Max and average pooling of (planes, height, width), and their gradients.

// The pixels of a window, and its length with the padding but without what overhangs that.
struct Extent {
    i64 first, last, padded;
};

DEVICE Extent extent(const Axis &axis, i64 window) {
    const i64 start = window * axis.stride - axis.pad;
    const i64 stop = least(start + axis.kernel, axis.image.value + axis.pad);
    return {most(start, 0), least(stop, axis.image.value), stop - start};
}

// The windows that cover a pixel.
DEVICE Extent covering(const Axis &axis, i64 pixel) {
    const i64 at = pixel + axis.pad;
    const i64 first = at < axis.kernel ? 0 : (unsigned)(at - axis.kernel) / (unsigned)axis.stride + 1;
    return {first, least((unsigned)at / (unsigned)axis.stride + 1, axis.grid.value), 0};
}

KERNEL pool(i64 count, const T *image, T *pooled, int *winners, i64 is_max, Axis rows, Axis cols) {
    FOR_EACH(index, count) {
        unsigned plane = index;
        const Extent xs = extent(cols, take_digit(plane, cols.grid));
        const Extent ys = extent(rows, take_digit(plane, rows.grid));
        const int width = cols.image.value;
        const T *from = image + plane * rows.image.value * width;
        const bool is_empty = ys.first >= ys.last || xs.first >= xs.last;
        T result = is_max && !is_empty ? -3.402823466e38f : 0;
        int winner = -1;
        for (i64 y = ys.first; y < ys.last && !is_empty; y++)
            for (int at = y * width + xs.first; at < y * width + xs.last; at++) {
                if (!is_max)
                    result += from[at];
                else if (from[at] > result)
                    result = from[at], winner = at;
            }
        pooled[index] = is_max || is_empty ? result : result / (ys.padded * xs.padded);
        if (winners) winners[index] = winner;
    }
}

KERNEL unpool(i64 count, T *image, const T *pooled, const int *winners, i64 is_max, Axis rows, Axis cols) {
    FOR_EACH(index, count) {
        unsigned plane = index;
        const i64 col = take_digit(plane, cols.image), row = take_digit(plane, rows.image);
        const Extent ys = covering(rows, row), xs = covering(cols, col);
        T total = 0;
        for (i64 y = ys.first; y < ys.last; y++)
            for (i64 x = xs.first; x < xs.last; x++) {
                const i64 window = (plane * rows.grid.value + y) * cols.grid.value + x;
                if (!is_max)
                    total += pooled[window] / (extent(rows, y).padded * extent(cols, x).padded);
                else if (winners[window] == row * cols.image.value + col)
                    total += pooled[window];
            }
        image[index] = total;
    }
}
