// Kernels about whole numbers: rows by index, pooling masks, and reports of a bad label.

// An index that is NaN or outside the table is clamped; `report` tells the host of it.
DEVICE i64 row_at(T index, i64 height) { return index > 0 ? (index < height ? least((i64)index, height - 1) : height - 1) : 0; }

KERNEL take_rows(i64 count, const T *table, const T *indices, T *rows, i64 height, Divisor width) {
    FOR_EACH(index, count) {
        unsigned row = index;
        const i64 column = take_digit(row, width);
        rows[index] = table[row_at(indices[row], height) * width.value + column];
    }
}

// Each thread owns one column of the table rows that fall in its bucket, so that no two write the
// same element, and repeated indices are added in order. `buckets` is a power of two.
KERNEL add_rows(i64 count, T *table, const T *indices, const T *rows, i64 height, Divisor width,
                i64 given, i64 buckets) {
    FOR_EACH(index, count) {
        unsigned bucket = index;
        const i64 column = take_digit(bucket, width);
        for (i64 row = 0; row < given; row++) {
            const i64 target = row_at(indices[row], height);
            if ((target & (buckets - 1)) == bucket)
                table[target * width.value + column] += rows[row * width.value + column];
        }
    }
}

KERNEL convert(i64 count, const int *integers, T *output) {
    FOR_EACH(index, count) output[index] = (T)integers[index];
}

// `mailbox` is host memory, which is touched only when there is something to report.
KERNEL report(const T *offender, double *mailbox, double complaint) {
    if (*offender != -infinity() && mailbox[0] == 0) mailbox[0] = complaint, mailbox[1] = *offender;
}
