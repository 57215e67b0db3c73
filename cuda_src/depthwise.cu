// 2-D convolution with one channel in each group, where a matrix product would have one row.
// Output plane p reads image plane p / multiplier and filter p % filters. Neighbouring threads take
// neighbouring columns, and each a strip of STRIP rows.

struct Planes {
    Divisor filters, multiplier;
    Divisor strips; // in a plane of the array that the threads are spread over
};

// ir/epilogue.py has the meaning. Any pointer may be null; without `slopes`, `slope` serves.
struct Epilogue {
    const T *pointers[4]; // scale, bias, residual, slopes
};
struct Activation {
    double slope, low, high;
};

// The first row of a strip whose rows lie `gap` apart. Strips interleave, to fill the gaps.
DEVICE int top_of(unsigned strip, unsigned gap) {
    return STRIP > 1 ? strip / gap * gap * STRIP + strip % gap : strip;
}

// Calls visit(r, i, j, pixel) for tap (i, j) of each window r in a strip. The windows lie one
// dilation apart, so that they share pixels, and each pixel is loaded once.
template <class Visit>
DEVICE void under_strip(ReadOnly plane, const Rows &rows, const Cols &cols, Place top, Place left,
                        int height, int width, Visit visit) {
    UNROLLED_FOR (int line = 0; line < (STRIP - 1) * rows.stride() + height; line++) {
        const Place row = top + line * rows.dilation();
        const T *from = plane + (row * cols.image + left);
        UNROLLED_FOR (int j = 0; j < width; j++) {
            const bool is_inside =
                rows.has_pixel(row) && cols.has_pixel(left + j * cols.dilation());
            const T pixel = is_inside ? from[j * cols.dilation()] : 0;
            UNROLLED_FOR (int r = 0; r < STRIP; r++) {
                const int i = line - r * rows.stride();
                if (i >= 0 && i < height) visit(r, i, j, pixel);
            }
        }
    }
}

DEVICE const T *plane_under(ReadOnly image, unsigned plane, const Planes &planes, const Rows &rows,
                            const Cols &cols) {
    take_digit(plane, planes.multiplier);
    return image + plane * rows.image * cols.image;
}

KERNEL depthwise_forward(i64 count, ReadOnly image, ReadOnly weights, T *output, Planes planes,
                         Rows rows, Cols cols, Epilogue epilogue, Activation activation) {
    const T *scales = epilogue.pointers[0], *biases = epilogue.pointers[1];
    const T *residuals = epilogue.pointers[2], *slopes = epilogue.pointers[3];
    const int gap = rows.dilation();
    const T low = activation.low, high = activation.high;
    FOR_EACH (index, count) {
        unsigned plane = index;
        const int x = take_digit(plane, cols.grid),
                  y = top_of(take_digit(plane, planes.strips), gap);
        unsigned sample = plane;
        const unsigned filter = take_digit(sample, planes.filters);
        const unsigned first = (plane * rows.grid + y) * cols.grid + x;
        const T *taps = weights + filter * rows.kernel() * cols.kernel();
        const T scale = scales ? scales[filter] : 1, bias = biases ? biases[filter] : 0;
        const T slope = slopes ? slopes[filter] : (T)activation.slope;
        T sums[STRIP] = {}, added[STRIP] = {};
        UNROLLED_FOR (int r = 0; r < STRIP; r++)
            if (residuals && y + r * gap < rows.grid)
                added[r] = residuals[first + r * gap * cols.grid];
        under_strip(
            plane_under(image, plane, planes, rows, cols), rows, cols, rows.pixel_under(y, 0),
            cols.pixel_under(x, 0), rows.kernel(), cols.kernel(),
            [&](int r, int i, int j, T pixel) { sums[r] += taps[i * cols.kernel() + j] * pixel; });
        UNROLLED_FOR (int r = 0; r < STRIP; r++) {
            T value = sums[r] * scale + bias + added[r];
            value = value < 0 ? value * slope : value;
            value = value < low ? low : value;
            value = value > high ? high : value;
            if (y + r * gap < rows.grid) output[first + r * gap * cols.grid] = value;
        }
    }
}

// A strip's rows lie a stride or a dilation apart, so that the same taps cover them all.
KERNEL depthwise_backward_data(i64 count, T *image, ReadOnly weights, ReadOnly output,
                               Planes planes, Rows rows, Cols cols) {
    FOR_EACH (index, count) {
        unsigned source = index;
        const int col = take_digit(source, cols.image);
        const int gap = STRIP > 1 ? rows.stride() * rows.dilation() : 0;
        const int top = top_of(take_digit(source, planes.strips), gap),
                  bottom = top + (STRIP - 1) * gap;
        T sums[STRIP] = {};
        ROLLED_FOR (int nth = 0; nth < planes.multiplier; nth++) {
            unsigned plane = source * planes.multiplier + nth;
            const T *from = output + plane * rows.grid * cols.grid;
            const T *taps =
                weights + take_digit(plane, planes.filters) * rows.kernel() * cols.kernel();
            UNROLLED_FOR (int line = 0; line < STRIP - 1 + rows.covers(); line++)
                UNROLLED_FOR (int b = 0; b < cols.covers(); b++) {
                    const Place y = rows.window_over(bottom, line);
                    const Place x = cols.window_over(col, b), j = cols.tap_over(col, b);
                    const bool exists =
                        rows.has_window(y) & cols.has_window(x) & (j < cols.kernel());
                    const T gradient = exists ? from[y * cols.grid + x] : 0;
                    UNROLLED_FOR (int r = 0; r < STRIP; r++) {
                        const int a = line - (STRIP - 1 - r);
                        if (a < 0 || a >= rows.covers()) continue;
                        const Place i = rows.tap_over(top, a);
                        const T weight = taps[least<Place>(i, rows.kernel() - 1) * cols.kernel() +
                                              least<Place>(j, cols.kernel() - 1)];
                        if (i < rows.kernel()) sums[r] += weight * gradient;
                    }
                }
        }
        UNROLLED_FOR (int r = 0; r < STRIP; r++)
            if (top + r * gap < rows.image)
                image[(source * rows.image + top + r * gap) * cols.image + col] = sums[r];
    }
}

// A team sums a tile of one filter's taps, over the strips of all images. Generated lines in front
// define the tile, whose sides divide the kernel's.
KERNEL depthwise_backward_weights(Teams teams, int *scratch, ReadOnly image, T *weights,
                                  ReadOnly output, Planes planes, Rows rows, Cols cols) {
    typedef Several<Sum<T>, TILE_ROWS * TILE_COLS> Tile;
    const int gap = rows.dilation();
    unsigned filter, first_row, first_col;
    const auto fold_share = [&](unsigned result, const Share &share) {
        const unsigned down = rows.kernel() / TILE_ROWS, across = cols.kernel() / TILE_COLS;
        filter = result / across / down;
        first_row = result / across % down * TILE_ROWS;
        first_col = result % across * TILE_COLS;
        Tile tile;
        ROLLED_FOR (unsigned term = share.first; term < share.end; term += share.step) {
            unsigned sample = term;
            const int x = take_digit(sample, cols.grid),
                      y = top_of(take_digit(sample, planes.strips), gap);
            const unsigned plane = sample * planes.filters + filter;
            T gradients[STRIP];
            UNROLLED_FOR (int r = 0; r < STRIP; r++)
                gradients[r] = y + r * gap < rows.grid
                                   ? output[(plane * rows.grid + y + r * gap) * cols.grid + x]
                                   : 0;
            under_strip(plane_under(image, plane, planes, rows, cols), rows, cols,
                        rows.pixel_under(y, first_row), cols.pixel_under(x, first_col), TILE_ROWS,
                        TILE_COLS, [&](int r, int i, int j, T pixel) {
                            if (r == 0 || y + r * gap < rows.grid)
                                tile.at[i * TILE_COLS + j].value += gradients[r] * pixel;
                        });
        }
        return tile;
    };
    fold_in_teams<Tile>(teams, scratch, fold_share, [&](unsigned, const Tile &tile) {
        T *first = weights + (filter * rows.kernel() + first_row) * cols.kernel() + first_col;
        UNROLLED_FOR (int i = 0; i < TILE_ROWS; i++)
            UNROLLED_FOR (int j = 0; j < TILE_COLS; j++)
                first[i * cols.kernel() + j] += tile.at[i * TILE_COLS + j].value;
    });
}
