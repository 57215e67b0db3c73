/* Products on ARM's dot-product and matrix instructions, of 16-bit integers that are split into two
   signed bytes. The digits, and the bound on their sums, are those of amx.c.

   Layout: the depth is rounded up to whole chunks of 32. A row has all its high digits, all its low
   digits, and its scale. A filter has the low digits first. So one pass over both sums the mixed
   products. Those are divided by 256, and a pass of half the length adds high times high.
   For sdot a panel is [4 of the depth][column], and for smmla [8 of the depth][column].
   Loops: register tiles down the rows; the two passes; then chunks. */
#include "panel.h"

#if IS_NEON && !defined(LACKS_I8MM)
#include "rounding.h"

enum { CHUNK = 4 * LANE_STEPS };

/* The room that one digit of each value takes. */
INLINE int64_t digit_floats(int64_t depth) { return ceil_div(depth, CHUNK) * LANE_STEPS; }

static int64_t floats_in_digits(int64_t depth) { return 2 * digit_floats(depth) + 1; }

typedef struct {
    int8x16_t high, low;
} Digits;

/* Of four vectors, in their order. */
INLINE Digits digits_of(const Floats *values, Floats factors) {
    int16x8_t whole[4];
    UNROLLED_FOR (int i = 0; i < 4; i++) whole[i] = (int16x8_t)vcvtnq_s32_f32(values[i] * factors);
    const int16x8_t first = vuzp1q_s16(whole[0], whole[1]);
    const int16x8_t second = vuzp1q_s16(whole[2], whole[3]);
    return (Digits){.high = vrshrn_high_n_s16(vrshrn_n_s16(first, 8), second, 8),
                    .low = vuzp1q_s8((int8x16_t)first, (int8x16_t)second)};
}

static void load_digits(const float *from, int64_t from_stride, int64_t rows, int64_t depth,
                        float *to, int64_t to_stride) {
    const int64_t half = digit_floats(depth);
    for (int64_t r = 0; r < rows; r++, from += from_stride, to += to_stride) {
        const float peak = row_peak(from, depth);
        const float factor = LARGEST_DIGITS / peak;
        for (int64_t k = 0; k < half; k += LANES) {
            Floats values[4];
            UNROLLED_FOR (int i = 0; i < 4; i++) values[i] = load(from + 4 * k + i * LANES);
            const Digits digits = digits_of(values, splat(factor));
            store(to + k, (Floats)digits.high);
            store(to + half + k, (Floats)digits.low);
        }
        to[2 * half] = SCALE_FOR(factor, peak);
    }
}

/* From [4 of the depth][column] to [column][4 of the depth]. */
INLINE Floats by_column(int8x16_t digits) {
    const uint8x16_t order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return (Floats)vqtbl1q_s8(digits, order);
}

/* Eight of the depth, for the vector of columns from `column` on. */
INLINE void store_eight(float *to, int64_t column, int64_t width, int8x16_t first, int8x16_t second,
                        const int is_for_matrices) {
    if (is_for_matrices) {
        store(to + 2 * column, vzip1q_f32(by_column(first), by_column(second)));
        store(to + 2 * column + LANES, vzip2q_f32(by_column(first), by_column(second)));
    } else {
        store(to + column, by_column(first));
        store(to + width + column, by_column(second));
    }
}

INLINE void pack_digits(const float *from, int64_t depth, int64_t width, float *to,
                        const int is_for_matrices) {
    const int64_t half = digit_floats(depth);
    for (int64_t v = 0; v < width; v += LANES) {
        const Floats peaks = column_peaks(from + v, depth, width);
        const Floats factors = LARGEST_DIGITS / peaks;
        for (int64_t k = 0; k < half; k += 2) {
            Floats values[8];
            UNROLLED_FOR (int i = 0; i < 8; i++)
                values[i] = weights_at(from + v, 4 * k + i, depth, width);
            const Digits first = digits_of(values, factors);
            const Digits second = digits_of(values + 4, factors);
            float *low = to + k * width;
            store_eight(low, v, width, first.low, second.low, is_for_matrices);
            store_eight(low + half * width, v, width, first.high, second.high, is_for_matrices);
        }
        store(to + 2 * half * width + v, 256 * 256 * SCALE_FOR(factors, peaks));
    }
}

/* Each total is of two rows and two columns: totals[r + i][v] has half i of the vector's columns.
 */
INLINE void add_matrices(Totals totals, const float *const *a, const float *b, int64_t steps,
                         intptr_t lead, const int rows, const int vectors) {
    for (int64_t k = 0; k < steps; k += LANES) {
        Floats values[2][TILE_ROWS / 2];
        prefetch_after(b, lead);
        UNROLLED_FOR (int r = 0; r < rows; r += 2) {
            const uint64x2_t upper = (uint64x2_t)load(a[r] + k);
            const uint64x2_t lower = (uint64x2_t)load(a[min64(r + 1, rows - 1)] + k);
            values[0][r / 2] = (Floats)vzip1q_u64(upper, lower);
            values[1][r / 2] = (Floats)vzip2q_u64(upper, lower);
        }
        UNROLLED_FOR (int step = 0; step < 2; step++)
            UNROLLED_FOR (int v = 0; v < vectors; v++) {
                Floats filters[2];
                load_next_two(filters, &b);
                UNROLLED_FOR (int r = 0; r < round_up(rows, 2); r++)
                    __asm__ volatile(".arch_extension i8mm\nsmmla %0.4s, %1.16b, %2.16b"
                                     : "+w"(totals[r][v])
                                     : "w"(values[step][r / 2]), "w"(filters[r % 2]));
            }
    }
}

INLINE void separate_rows(Totals totals, const int rows, const int vectors) {
    UNROLLED_FOR (int r = 0; r < rows; r += 2)
        UNROLLED_FOR (int v = 0; v < vectors; v++) {
            const uint64x2_t left = (uint64x2_t)totals[r][v];
            const uint64x2_t right = (uint64x2_t)totals[r + 1][v];
            totals[r][v] = (Floats)vzip1q_u64(left, right);
            totals[r + 1][v] = (Floats)vzip2q_u64(left, right);
        }
}

INLINE void multiply_digit_tile(const Panel *panel, int64_t row, const int rows, const int vectors,
                                const int has_matrices) {
    const int64_t half = digit_floats(panel->depth);
    const int width = vectors * LANES;
    const int held = has_matrices ? round_up(rows, 2) : rows;
    const intptr_t lead = lead_of_tile(panel, row);
    const float *a[TILE_ROWS];
    Totals totals;
    UNROLLED_FOR (int r = 0; r < rows; r++) a[r] = panel->a + (row + r) * panel->a_stride;
    UNROLLED_FOR (int r = 0; r < held; r++)
        UNROLLED_FOR (int v = 0; v < vectors; v++) totals[r][v] = (Floats){0};
    if (panel->prefetches) prefetch_tile(panel, row, rows, vectors);

    UNROLLED_FOR (int pass = 0; pass < 2; pass++) {
        const float *b = panel->b + pass * half * width;
        if (has_matrices)
            add_matrices(totals, a, b, (2 - pass) * half, lead, rows, vectors);
        else
            add_by_lanes(totals, a, 0, b, (2 - pass) * half, lead, rows, vectors, 1, 1);
        UNROLLED_FOR (int r = 0; r < held && pass == 0; r++)
            UNROLLED_FOR (int v = 0; v < vectors; v++)
                totals[r][v] = (Floats)vrshrq_n_s32((int32x4_t)totals[r][v], 8);
    }

    if (has_matrices) separate_rows(totals, rows, vectors);
    scale_sums(totals, panel, a, 2 * half, panel->b + 2 * half * width, rows, vectors);
    finish_tile(totals, panel, row, panel->c_stride, rows, vectors);
}

INLINE void multiply_digit_rows(const Panel *panel, const int vectors, const int has_matrices) {
    for (int64_t row = 0, rows; row < panel->rows; row += rows) {
        rows = min64(panel->rows - row, TILE_ROWS);
        switch (rows) {
            case 1: multiply_digit_tile(panel, row, 1, vectors, has_matrices); break;
            case 2: multiply_digit_tile(panel, row, 2, vectors, has_matrices); break;
            case 3: multiply_digit_tile(panel, row, 3, vectors, has_matrices); break;
            default: multiply_digit_tile(panel, row, TILE_ROWS, vectors, has_matrices);
        }
    }
}

INLINE void multiply_digits(const Panel *panel, const int has_matrices) {
    switch (ceil_div(panel->columns, LANES)) {
        case 1: multiply_digit_rows(panel, 1, has_matrices); break;
        case 2: multiply_digit_rows(panel, 2, has_matrices); break;
        case 3: multiply_digit_rows(panel, 3, has_matrices); break;
        default: multiply_digit_rows(panel, TILE_VECTORS, has_matrices);
    }
}

#define DIGIT_MICRO_KERNEL(which, has_matrices)                                                    \
    static void pack_##which(const float *from, int64_t depth, int64_t width, float *to) {         \
        pack_digits(from, depth, width, to, has_matrices);                                         \
    }                                                                                              \
    static void multiply_##which(const void *panel) { multiply_digits(panel, has_matrices); }      \
    const MicroKernel which##_neon = {.name = #which,                                              \
                                      .input_bits = 16,                                            \
                                      .tile_rows = has_matrices ? 2 : 1,                           \
                                      .tile_depth = CHUNK,                                         \
                                      .max_depth = MAX_INT16_DEPTH,                                \
                                      .floats = floats_in_digits,                                  \
                                      .load = load_digits,                                         \
                                      .pack = pack_##which,                                        \
                                      .multiply = multiply_##which}

DIGIT_MICRO_KERNEL(sdot, 0);
DIGIT_MICRO_KERNEL(smmla, 1);
#endif
