// Max and average pooling of (planes, height, width), and their gradients. An average counts the
// padding, but not what overhangs it. A generated line in front defines IS_MAX, and OVERHANGS:
// whether the gradient of an average must mind that.

typedef Pooled<IS_MAX> Fold;

// The pixels of a window, and its length with the padding.
struct Extent {
    Place first, end, padded;
};

template <class A> DEVICE Extent extent(const A &axis, Place window) {
    const Place start = axis.pixel_under(window, 0),
                end = least<Place>(start + axis.kernel(), axis.image + axis.pad());
    return {most<Place>(start, 0), least<Place>(end, axis.image), end - start};
}

DEVICE void store_window(T *pooled, int *winners, unsigned index, const Fold &fold,
                         const Extent &ys, const Extent &xs) {
    const bool is_empty = ys.first >= ys.end || xs.first >= xs.end;
    pooled[index] = is_empty ? 0 : IS_MAX ? fold.value : fold.value / ((T)ys.padded * (T)xs.padded);
    if (IS_MAX && winners) winners[index] = fold.place;
}

// A thread for each strip of windows. It folds each line once, for all the windows that have it.
KERNEL pool(i64 count, ReadOnly image, T *pooled, int *winners, Rows rows, Cols cols,
            Divisor strips) {
    FOR_EACH (index, count) {
        unsigned plane = index;
        const int x = take_digit(plane, cols.grid), y = take_digit(plane, strips) * STRIP;
        const Place left = cols.pixel_under(x, 0);
        Fold folds[STRIP];
        UNROLLED_FOR (int line = 0; line < (STRIP - 1) * rows.stride() + rows.kernel(); line++) {
            const Place row = rows.pixel_under(y, line), first = row * cols.image + left;
            const T *from = image + plane * rows.image * cols.image + first;
            Fold across;
            UNROLLED_FOR (int j = 0; j < cols.kernel(); j++) {
                const T pixel =
                    rows.has_pixel(row) && cols.has_pixel(left + j) ? from[j] : Fold().value;
                across.merge_later({pixel, (int)(first + j)});
            }
            UNROLLED_FOR (int r = 0; r < STRIP; r++) {
                const int i = line - r * rows.stride();
                if (i >= 0 && i < rows.kernel()) folds[r].merge_later(across);
            }
        }
        UNROLLED_FOR (int r = 0; r < STRIP; r++)
            if (y + r < rows.grid)
                store_window(pooled, winners, (plane * rows.grid + y + r) * cols.grid + x, folds[r],
                             extent(rows, y + r), extent(cols, x));
    }
}

// A team for each window. The terms lie in lines of `width`, from the window's first pixel on.
KERNEL pool_in_teams(Teams teams, int *scratch, ReadOnly image, T *pooled, int *winners, Rows rows,
                     Cols cols, Divisor width) {
    Extent ys, xs;
    const auto fold_share = [&](unsigned plane, const Share &share) {
        xs = extent(cols, take_digit(plane, cols.grid));
        ys = extent(rows, take_digit(plane, rows.grid));
        const T *from = image + plane * rows.image * cols.image;
        const auto load = [&](unsigned term) {
            unsigned line = term;
            const Place col = xs.first + take_digit(line, width), row = ys.first + line;
            const int place = row * cols.image + col;
            return Fold{row < ys.end && col < xs.end ? from[place] : Fold().value, place};
        };
        Fold fold;
        for_each_term<8>(share, load, [&](const Fold &pixel) { fold.merge_later(pixel); });
        return fold;
    };
    fold_in_teams<Fold>(teams, scratch, fold_share, [&](unsigned index, const Fold &fold) {
        store_window(pooled, winners, index, fold, ys, xs);
    });
}

// One of the windows that may cover a pixel. An average's gradient is spread over a whole kernel,
// and `gain` makes up for what overhangs.
struct Cover {
    Place window;
    bool exists;
    T gain;
};

template <class A> DEVICE Cover cover(const A &axis, int pixel, int nth) {
    const Place window = least<Place>(axis.window_over(pixel, 0), axis.grid - 1) - nth;
    const Place padded = extent(axis, window).padded;
    const bool exists = window >= 0 && pixel - axis.pixel_under(window, 0) < axis.kernel();
    return {window, exists,
            !OVERHANGS || !exists || padded == axis.kernel() ? 1 : axis.kernel() / (T)padded};
}

// A thread for each strip of pixels.
KERNEL unpool(i64 count, T *image, ReadOnly pooled, const int *__restrict__ winners, Rows rows,
              Cols cols, Divisor strips) {
    const T share = 1 / ((T)rows.kernel() * (T)cols.kernel());
    FOR_EACH (index, count) {
        unsigned plane = index;
        const int col = take_digit(plane, cols.image), top = take_digit(plane, strips) * STRIP;
        T totals[STRIP] = {};
        UNROLLED_FOR (int b = 0; b < cols.covers(); b++) {
            const Cover x = cover(cols, col, b);
            UNROLLED_FOR (int r = 0; r < STRIP; r++)
                UNROLLED_FOR (int a = 0; a < rows.covers(); a++) {
                    const Cover y = cover(rows, top + r, a);
                    const bool exists = y.exists && x.exists;
                    const unsigned window = (plane * rows.grid + y.window) * cols.grid + x.window;
                    const T gradient = exists ? pooled[window] : 0;
                    if (!IS_MAX)
                        totals[r] += gradient * y.gain * x.gain;
                    else if ((exists ? winners[window] : -1) == (top + r) * cols.image + col)
                        totals[r] += gradient;
                }
        }
        UNROLLED_FOR (int r = 0; r < STRIP; r++)
            if (top + r < rows.image)
                image[(plane * rows.image + top + r) * cols.image + col] =
                    IS_MAX ? totals[r] : totals[r] * share;
    }
}
