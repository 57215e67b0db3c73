// im2col from (planes, *image) to (planes, taps, *grid), and col2im back. im2col has a thread for
// each window of each plane, and col2im one for each pixel. Both forms of col2im add a pixel's
// taps in the same order, so they give the same bits.

KERNEL im2col(i64 count, const T *image, T *columns, Axis rows, Axis cols) {
    const i64 positions = rows.grid.value * cols.grid.value;
    FOR_EACH(index, count) {
        unsigned plane = index;
        const i64 x = take_digit(plane, cols.grid), y = take_digit(plane, rows.grid);
        const T *from = image + plane * rows.image.value * cols.image.value;
        T *to = columns + plane * rows.kernel * cols.kernel * positions + y * cols.grid.value + x;
        for (i64 i = 0; i < rows.kernel; i++)
            for (i64 j = 0; j < cols.kernel; j++, to += positions) {
                const i64 row = pixel_under(rows, y, i), col = pixel_under(cols, x, j);
                *to = row >= 0 && col >= 0 ? from[row * cols.image.value + col] : 0;
            }
    }
}

KERNEL col2im(i64 count, T *image, const T *columns, Axis rows, Axis cols) {
    const i64 positions = rows.grid.value * cols.grid.value;
    FOR_EACH(index, count) {
        unsigned plane = index;
        const i64 col = take_digit(plane, cols.image), row = take_digit(plane, rows.image);
        const T *from = columns + plane * rows.kernel * cols.kernel * positions;
        T total = 0;
        for (i64 i = 0; i < rows.kernel; i++) {
            const i64 y = window_over(rows, row, i);
            for (i64 j = 0; j < cols.kernel && y >= 0; j++) {
                const i64 x = window_over(cols, col, j);
                if (x >= 0) total += from[(i * cols.kernel + j) * positions + y * cols.grid.value + x];
            }
        }
        image[index] = total;
    }
}

struct Windows {
    i64 axes, pixels, taps, positions;
    Axis along[MAX_AXES];
};

KERNEL im2col_nd(i64 count, const T *image, T *columns, Windows windows) {
    FOR_EACH(index, count) {
        const i64 plane = index / (unsigned)windows.positions, position = index - plane * windows.positions;
        for (i64 tap = 0; tap < windows.taps; tap++) {
            unsigned window_digits = position, tap_digits = tap;
            i64 offset = 0, pitch = 1;
            for (int a = windows.axes - 1; a >= 0 && offset >= 0; a--) {
                const Axis &axis = windows.along[a];
                const i64 window = take_digit(window_digits, axis.grid);
                const i64 pixel = pixel_under(axis, window, tap_digits % (unsigned)axis.kernel);
                offset = pixel < 0 ? -1 : offset + pixel * pitch;
                tap_digits /= (unsigned)axis.kernel, pitch *= axis.image.value;
            }
            columns[(plane * windows.taps + tap) * windows.positions + position] =
                offset < 0 ? 0 : image[plane * windows.pixels + offset];
        }
    }
}

KERNEL col2im_nd(i64 count, T *image, const T *columns, Windows windows) {
    FOR_EACH(index, count) {
        const i64 plane = index / (unsigned)windows.pixels;
        T total = 0;
        for (i64 tap = 0; tap < windows.taps; tap++) {
            unsigned pixel_digits = index, tap_digits = tap;
            i64 offset = 0, pitch = 1;
            for (int a = windows.axes - 1; a >= 0 && offset >= 0; a--) {
                const Axis &axis = windows.along[a];
                const i64 pixel = take_digit(pixel_digits, axis.image);
                const i64 window = window_over(axis, pixel, tap_digits % (unsigned)axis.kernel);
                offset = window < 0 ? -1 : offset + window * pitch;
                tap_digits /= (unsigned)axis.kernel, pitch *= axis.grid.value;
            }
            if (offset >= 0) total += columns[(plane * windows.taps + tap) * windows.positions + offset];
        }
        image[index] = total;
    }
}
