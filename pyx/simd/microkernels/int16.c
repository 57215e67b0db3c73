/* Products of 16-bit integers, two to a lane, summed in 32 bits.

   Each row is scaled to the length ROW_LENGTH, and each filter to FILTER_LENGTH at most. Rounding
   adds at most sqrt(depth) / 2 = 128 to a length, and the float arithmetic under a thousandth. No
   sum of products exceeds the product of the lengths (Cauchy and Schwarz), and 32160 * 65193 <
   2^31.

   Layout: word i of a row or a filter holds its values i and i + half, where half is half the
   depth, rounded up. The scale follows the words. */
#include "panel.h"

#if IS_AVX2 || IS_AVX512
#include "rounding.h"

#define ROW_LENGTH 32000.0f
#define FILTER_LENGTH 65000.0f
#define LARGEST_VALUE 32767.0f
enum { ROWS_AT_ONCE = 4 };

static int64_t floats_in_pairs(int64_t depth) { return (depth + 1) / 2 + 1; }

INLINE Floats squares_of(const float *row, int64_t depth, float divisor, const int divides) {
    Floats totals[2] = {0};
    int64_t k = 0;
    for (; k + 2 * LANES <= depth; k += 2 * LANES)
        UNROLLED_FOR (int i = 0; i < 2; i++) {
            const Floats values = load(row + k + i * LANES);
            totals[i] += divides ? values / divisor * (values / divisor) : values * values;
        }
    for (; k < depth; k += LANES) {
        const Floats values = first_lanes(load(row + k), depth - k);
        totals[0] += divides ? values / divisor * (values / divisor) : values * values;
    }
    return totals[0] + totals[1];
}

/* For a row whose squares are too large or too small for a float. */
NOINLINE float careful_factor(const float *row, int64_t depth) {
    const float peak = row_peak(row, depth);
    if (peak == MIN_PEAK) return ROW_LENGTH / (peak * sqrtf(depth));
    const Quad parts = fold_to_quad(squares_of(row, depth, peak, 1));
    return ROW_LENGTH / sqrtf(parts[0] + parts[1] + parts[2] + parts[3]) / peak;
}

static void load_pairs(const float *from, int64_t from_stride, int64_t rows, int64_t depth,
                       float *to, int64_t to_stride) {
    const int64_t half = (depth + 1) / 2;
    for (int64_t first = 0; first < rows; first += ROWS_AT_ONCE) {
        const int64_t count = min64(ROWS_AT_ONCE, rows - first);
        Floats squares[ROWS_AT_ONCE];
        UNROLLED_FOR (int r = 0; r < ROWS_AT_ONCE; r++)
            squares[r] =
                squares_of(from + (first + min64(r, count - 1)) * from_stride, depth, 1, 0);
        const Quad sums = sum_each(squares[0], squares[1], squares[2], squares[3]);
        const Quad lengths = _mm_sqrt_ps(sums);
        const Quad factors = ROW_LENGTH / lengths;
        for (int r = 0; r < count; r++) {
            const float *row = from + (first + r) * from_stride;
            float *out = to + (first + r) * to_stride;
            float factor = factors[r];
            float scale = lengths[r] * (1 / ROW_LENGTH);
            if (!(sums[r] > 1e-24f && sums[r] < 1e36f)) {
                factor = careful_factor(row, depth);
                scale = 1 / factor;
            }
            for (int64_t k = 0; k < half; k += LANES) {
                const Floats low = load(row + k) * factor + ROUNDER;
                store(out + k, (Floats)paired(low, load(row + half + k) * factor + ROUNDER));
            }
            out[half] = scale;
        }
    }
}

static void pack_pairs(const float *from, int64_t depth, int64_t width, float *to) {
    const int64_t half = (depth + 1) / 2;
    for (int64_t v = 0; v < width; v += LANES) {
        const Floats peaks = column_peaks(from + v, depth, width);
        Floats lengths = {0};
        for (int64_t k = 0; k < depth; k++) {
            const Floats shares = load(from + k * width + v) / peaks;
            lengths += shares * shares;
        }
        for (int lane = 0; lane < LANES; lane++) lengths[lane] = sqrtf(lengths[lane]);
        const Floats factors = at_most(FILTER_LENGTH / lengths, splat(LARGEST_VALUE)) / peaks;
        for (int64_t k = 0; k < half; k++) {
            const Floats low = load(from + k * width + v) * factors + ROUNDER;
            const Floats high = weights_at(from + v, half + k, depth, width) * factors + ROUNDER;
            store(to + k * width + v, (Floats)paired(low, high));
        }
        store(to + half * width + v, SCALE_FOR(factors, peaks));
    }
}

INLINE void multiply_pairs(const Panel *given, const int products) {
    Panel panel = *given;
    panel.depth = (panel.depth + 1) / 2;
    multiply_with(&panel, products);
}

static void multiply_and_add(const void *panel) { multiply_pairs(panel, PAIRS_THEN_SUM); }

#define IN_PAIRS                                                                                   \
    .input_bits = 16, .tile_rows = 1, .tile_depth = 2, .max_depth = MAX_INT16_DEPTH,               \
    .floats = floats_in_pairs, .load = load_pairs, .pack = pack_pairs

const MicroKernel JOIN(madd, ISA) = {.name = "madd", .multiply = multiply_and_add, IN_PAIRS};

#if IS_AVX512 ? !LACKS_AVX512_VNNI : !LACKS_AVX_VNNI
static void multiply_at_once(const void *panel) { multiply_pairs(panel, PAIRS_AT_ONCE); }

const MicroKernel JOIN(vnni, ISA) = {.name = "vnni", .multiply = multiply_at_once, IN_PAIRS};
#endif
#endif
