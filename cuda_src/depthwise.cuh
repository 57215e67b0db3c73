// 2-D convolution with one channel in each group, where a matrix product would have one row.
// Output plane p reads image plane p / multiplier and filter p % filters.

struct Planes {
    i64 filters, multiplier;
};

DEVICE T depthwise_sum(unsigned index, const T *image, const T *weights, const Planes &planes,
                       const Axis &rows, const Axis &cols) {
    const i64 x = take_digit(index, cols.grid), y = take_digit(index, rows.grid);
    const T *from = image + index / (unsigned)planes.multiplier * rows.image.value * cols.image.value;
    const T *filter = weights + index % (unsigned)planes.filters * rows.kernel * cols.kernel;
    T total = 0;
    for (int i = 0; i < (int)rows.kernel; i++) {
        const int row = pixel_under(rows, y, i);
        for (int j = 0; j < (int)cols.kernel && row >= 0; j++) {
            const int col = pixel_under(cols, x, j);
            if (col >= 0) total += filter[i * (int)cols.kernel + j] * from[row * (int)cols.image.value + col];
        }
    }
    return total;
}
