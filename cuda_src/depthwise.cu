// The three directions of a depthwise convolution: see depthwise.cuh.

KERNEL depthwise_forward(i64 count, const T *image, const T *weights, T *output, Planes planes,
                           Axis rows, Axis cols) {
    FOR_EACH(index, count) output[index] = depthwise_sum(index, image, weights, planes, rows, cols);
}

KERNEL depthwise_backward_data(i64 count, T *image, const T *weights, const T *output, Planes planes,
                          Axis rows, Axis cols) {
    FOR_EACH(index, count) {
        unsigned source = index;
        const i64 col = take_digit(source, cols.image), row = take_digit(source, rows.image);
        T total = 0;
        for (i64 plane = source * planes.multiplier; plane < (source + 1) * planes.multiplier; plane++) {
            const T *from = output + plane * rows.grid.value * cols.grid.value;
            const T *filter = weights + (unsigned)plane % (unsigned)planes.filters * rows.kernel * cols.kernel;
            for (i64 i = 0; i < rows.kernel; i++) {
                const i64 y = window_over(rows, row, i);
                for (i64 j = 0; j < cols.kernel && y >= 0; j++) {
                    const i64 x = window_over(cols, col, j);
                    if (x >= 0) total += filter[i * cols.kernel + j] * from[y * cols.grid.value + x];
                }
            }
        }
        image[index] = total;
    }
}

// A block for each weight; `terms` counts the windows of one filter in all images.
KERNEL depthwise_backward_weights(i64 count, const T *image, T *weights, const T *output, Planes planes,
                            Axis rows, Axis cols, i64 terms) {
    for (i64 weight = blockIdx.x; weight < count; weight += gridDim.x) {
        const i64 j = weight % cols.kernel, i = weight / cols.kernel % rows.kernel;
        const i64 filter = weight / (rows.kernel * cols.kernel);
        T total = 0;
        for (i64 term = threadIdx.x; term < terms; term += blockDim.x) {
            unsigned sample = term;
            const i64 x = take_digit(sample, cols.grid), y = take_digit(sample, rows.grid);
            const i64 row = pixel_under(rows, y, i), col = pixel_under(cols, x, j);
            const i64 plane = sample * planes.filters + filter;
            const i64 source = (unsigned)plane / (unsigned)planes.multiplier;
            if (row >= 0 && col >= 0)
                total += output[(plane * rows.grid.value + y) * cols.grid.value + x] *
                         image[(source * rows.image.value + row) * cols.image.value + col];
        }
        total = fold_lanes(false, total, threadIdx.x, blockDim.x, 1);
        if (threadIdx.x == 0) weights[weight] += total;
    }
}
