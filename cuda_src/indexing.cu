// Kernels about whole numbers: rows and boxes by index, pooling masks, and reports of a bad label.

// An index that is NaN or outside the table is clamped; `report` tells the host of it.
DEVICE i64 clamped(T index, i64 last) { return index > 0 ? (index < last ? least((i64)index, last) : last) : 0; }

// The table is (batch, height, width) and the rows (batch, given, width).
struct Rows {
    i64 height, index_pitch;
    Divisor width, given;
};

KERNEL take_rows(i64 count, const T *table, const T *indices, T *rows, Rows sizes) {
    FOR_EACH(index, count) {
        unsigned batch = index;
        const i64 column = take_digit(batch, sizes.width), row = take_digit(batch, sizes.given);
        const i64 source = clamped(indices[batch * sizes.index_pitch + row], sizes.height - 1);
        rows[index] = table[(batch * sizes.height + source) * sizes.width.value + column];
    }
}

// Each thread owns one column of the table rows that fall in its bucket, so that no two write the
// same element, and repeated indices come in order. The number of buckets is a power of two.
KERNEL return_rows(i64 count, T *table, const T *indices, const T *rows, Rows sizes, Divisor buckets, i64 adds) {
    FOR_EACH(index, count) {
        unsigned batch = index;
        const i64 column = take_digit(batch, sizes.width), bucket = take_digit(batch, buckets);
        for (i64 row = 0; row < sizes.given.value; row++) {
            const i64 target = clamped(indices[batch * sizes.index_pitch + row], sizes.height - 1);
            if ((target & (buckets.value - 1)) != bucket) continue;
            T &held = table[(batch * sizes.height + target) * sizes.width.value + column];
            const T value = rows[(batch * sizes.given.value + row) * sizes.width.value + column];
            held = adds ? held + value : value;
        }
    }
}

// The shapes of the image and of the result; BoxPool in ir/ops.py has the rules.
struct Boxes {
    i64 images, channels, height, width, regions, outputs, bin_rows, bin_columns;
};

struct Span {
    i64 first, last;
};

DEVICE Span span(const T *edges, i64 regions, i64 bins, i64 region, i64 bin, i64 size) {
    return {clamped(edges[region * bins + bin], size), clamped(edges[(regions + region) * bins + bin], size)};
}

KERNEL pool_boxes(i64 count, const T *image, const T *samples, const T *rows, const T *columns, T *pooled,
                  int *winners, Boxes s) {
    FOR_EACH(index, count) {
        const i64 bins = s.bin_rows * s.bin_columns, region = index / (s.outputs * bins);
        const i64 place = index % (s.outputs * bins), channel = winners ? place / bins : place;
        const Span ys = span(rows, s.regions, s.bin_rows, region, place % bins / s.bin_columns, s.height);
        const Span xs = span(columns, s.regions, s.bin_columns, region, place % s.bin_columns, s.width);
        const T *from = image + (clamped(samples[region], s.images - 1) * s.channels + channel) * s.height * s.width;
        const i64 area = most(ys.last - ys.first, 0) * most(xs.last - xs.first, 0);
        T result = winners && area ? -3.402823466e38f : 0;
        int winner = -1;
        for (i64 y = ys.first; y < ys.last; y++)
            for (i64 at = y * s.width + xs.first; at < y * s.width + xs.last; at++) {
                if (!winners)
                    result += from[at];
                else if (from[at] > result)
                    result = from[at], winner = at;
            }
        pooled[index] = winners ? result : result / most(area, 1);
        if (winners) winners[index] = winner;
    }
}

KERNEL unpool_boxes(i64 count, T *image, const T *samples, const T *rows, const T *columns, const T *pooled,
                    const int *winners, Boxes s) {
    FOR_EACH(index, count) {
        const i64 pixel = index % (s.height * s.width), plane = index / (s.height * s.width);
        const i64 y = pixel / s.width, x = pixel % s.width, bins = s.bin_rows * s.bin_columns;
        const i64 channel = plane % s.channels, first = winners ? channel * bins : channel;
        T total = 0;
        for (i64 region = 0; region < s.regions; region++) {
            if (clamped(samples[region], s.images - 1) != plane / s.channels) continue;
            for (i64 place = first; place < first + (winners ? bins : 1); place++) {
                const i64 at = region * s.outputs * bins + place;
                if (winners) {
                    if (winners[at] == pixel) total += pooled[at];
                    continue;
                }
                const Span ys = span(rows, s.regions, s.bin_rows, region, place % bins / s.bin_columns, s.height);
                const Span xs = span(columns, s.regions, s.bin_columns, region, place % s.bin_columns, s.width);
                if (y >= ys.first && y < ys.last && x >= xs.first && x < xs.last)
                    total += pooled[at] / ((ys.last - ys.first) * (xs.last - xs.first));
            }
        }
        image[index] = total;
    }
}

KERNEL convert(i64 count, const int *integers, T *output) {
    FOR_EACH(index, count) output[index] = (T)integers[index];
}

// `mailbox` is host memory, which is touched only when there is something to report.
KERNEL report(const T *offender, double *mailbox, double complaint) {
    if (*offender != -infinity() && mailbox[0] == 0) mailbox[0] = complaint, mailbox[1] = *offender;
}
