// im2col from (planes, *image) to (planes, *kernel, *grid), and col2im back. A thread of im2col
// takes the last two axes of one window, and a thread of col2im one pixel. A generated line in
// front defines OUTER, the number of axes before the last two.

struct Outer {
    Divisor taps;
    i64 positions; // along all the axes
    Axis along[OUTER + 1];
};

KERNEL im2col(i64 count, ReadOnly image, T *columns, Rows rows, Cols cols, Outer outer) {
    const unsigned positions = outer.positions;
    FOR_EACH (index, count) {
        unsigned rest = index, pixel = 0, pixels = rows.image * cols.image;
        const int x = take_digit(rest, cols.grid), y = take_digit(rest, rows.grid);
        int windows[OUTER + 1];
        UNROLLED_FOR (int a = OUTER - 1; a >= 0; a--)
            windows[a] = take_digit(rest, outer.along[a].grid);
        T *to = columns + (u64)rest * rows.kernel() * cols.kernel() * positions +
                (index - rest * positions);

        unsigned taps = OUTER ? take_digit(rest, outer.taps) : 0;
        bool is_inside = true;
        UNROLLED_FOR (int a = OUTER - 1; a >= 0; a--) {
            const Axis &axis = outer.along[a];
            const Place place = axis.pixel_under(windows[a], a ? taps % axis.kernel() : taps);
            is_inside &= axis.has_pixel(place);
            pixel += place * pixels;
            pixels *= axis.image;
            taps /= axis.kernel();
        }
        const T *from = image + (rest * pixels + pixel);
        UNROLLED_FOR (int i = 0; i < rows.kernel(); i++)
            UNROLLED_FOR (int j = 0; j < cols.kernel(); j++, to += positions) {
                const Place row = rows.pixel_under(y, i), col = cols.pixel_under(x, j);
                *to = is_inside && rows.has_pixel(row) && cols.has_pixel(col)
                          ? from[row * cols.image + col]
                          : 0;
            }
    }
}

// A pixel's taps are added in their order in the kernel.
KERNEL col2im(i64 count, T *image, ReadOnly columns, Rows rows, Cols cols, Outer outer) {
    const unsigned positions = outer.positions, outer_taps = OUTER ? outer.taps : 1;
    FOR_EACH (index, count) {
        unsigned plane = index;
        const int col = take_digit(plane, cols.image), row = take_digit(plane, rows.image);
        int places[OUTER + 1];
        UNROLLED_FOR (int a = OUTER - 1; a >= 0; a--)
            places[a] = take_digit(plane, outer.along[a].image);
        T total = 0;
        ROLLED_FOR (unsigned tap = 0; tap < outer_taps; tap++) {
            unsigned taps = tap, window = 0, windows = rows.grid * cols.grid;
            bool exists = true;
            UNROLLED_FOR (int a = OUTER - 1; a >= 0; a--) {
                const Axis &axis = outer.along[a];
                const Place start =
                    places[a] - axis.pixel_under(0, a ? taps % axis.kernel() : taps);
                const Place place = axis.stride() == 1 ? start : start / axis.stride();
                exists &= place * axis.stride() == start && axis.has_window(place);
                window += place * windows;
                windows *= axis.grid;
                taps /= axis.kernel();
            }
            if (!exists) continue;
            const T *from =
                columns +
                (u64)(plane * outer_taps + tap) * rows.kernel() * cols.kernel() * positions +
                window;
            UNROLLED_FOR (int a = 0; a < rows.covers(); a++)
                UNROLLED_FOR (int b = 0; b < cols.covers(); b++) {
                    const Place y = rows.window_over(row, a), i = rows.tap_over(row, a);
                    const Place x = cols.window_over(col, b), j = cols.tap_over(col, b);
                    const bool covers = rows.has_window(y) & cols.has_window(x) &
                                        (i < rows.kernel()) & (j < cols.kernel());
                    total += covers ? from[(u64)(unsigned)(i * cols.kernel() + j) * positions +
                                           (unsigned)(y * cols.grid + x)]
                                    : 0;
                }
        }
        image[index] = total;
    }
}
