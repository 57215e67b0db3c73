/* Products on Intel's AMX tiles, of 16-bit integers that are split into two signed bytes.

   Each row and each filter is scaled so that its largest value is LARGEST_DIGITS. Of the four
   products of digits, low times low is left out: it is about as small as the rounding. The other
   three go into two 32-bit sums, which gain under 2 * 2^14 for each step of the depth, so
   MAX_INT16_DEPTH of them cannot overflow.

   Layout: the depth is cut into chunks of 64. A row has each chunk's high digits and low digits,
   and then its scale. Packed weights are [vector of columns][chunk][high, low][tile], and then the
   scales. Loops: pairs of vectors of columns; tiles of 16 rows; chunks. The sums of one tile are
   finished while those of the next are being made. */
#include "panel.h"

#if IS_AVX512 && !LACKS_AMX
#include "rounding.h"

enum { CHUNK = 64, CHUNK_FLOATS = 2 * LANES, TILE_FLOATS = LANES * LANES };

/* The tiles: 0 and 1 sum high times high, and 2 and 3 the mixed products. 4 and 5 hold the rows'
   high and low digits, and 6 and 7 the weights'. */
#define TILE_LOAD(tile, from, bytes)                                                               \
    __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #tile : : "r"(from), "r"((int64_t)(bytes)))
#define TILE_STORE(tile, to)                                                                       \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)"                                        \
                     :                                                                             \
                     : "r"(to), "r"((int64_t)64)                                                   \
                     : "memory")
#define TILE_ZERO(tile) __asm__ volatile("tilezero %%tmm" #tile : :)
#define TILE_PRODUCT(sums, a, b)                                                                   \
    __asm__ volatile("tdpbssd %%tmm" #b ", %%tmm" #a ", %%tmm" #sums : :)

static void take_tiles(void) {
    static const struct {
        uint8_t palette, reserved[15];
        uint16_t bytes[16];
        uint8_t rows[16];
    } shapes = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
}

static void release_tiles(void) { __asm__ volatile("tilerelease"); }

static int64_t floats_in_digits(int64_t depth) { return ceil_div(depth, CHUNK) * CHUNK_FLOATS + 1; }

/* Four vectors, already scaled, as a vector of high digits and one of low digits. */
INLINE void store_digits(float *high, float *low, const Floats *values, Floats factors) {
    Floats sums[4];
    UNROLLED_FOR (int i = 0; i < 4; i++) sums[i] = values[i] * factors + (ROUNDER + 128);
    const Words first = paired(sums[0], sums[1]);
    const Words second = paired(sums[2], sums[3]);
    store(high, (Floats)((first >> 8 & 0x00ff00ff) | (second & 0xff00ff00)));
    store(low, (Floats)(((first & 0x00ff00ff) | (second << 8 & 0xff00ff00)) ^ 0x80808080));
}

static void load_digits(const float *from, int64_t from_stride, int64_t rows, int64_t depth,
                        float *to, int64_t to_stride) {
    for (int64_t first = 0; first < rows; first += LANES) {
        const int64_t count = min64(LANES, rows - first);
        Floats peaks = splat(1);
        for (int r = 0; r < count; r++)
            peaks[r] = row_peak(from + (first + r) * from_stride, depth);
        const Floats factors = LARGEST_DIGITS / peaks;
        const Floats scales = SCALE_FOR(factors, peaks);
        for (int r = 0; r < count; r++) {
            const float *row = from + (first + r) * from_stride;
            float *out = to + (first + r) * to_stride;
            for (int64_t k = 0; k < depth; k += CHUNK, out += CHUNK_FLOATS) {
                Floats values[4];
                UNROLLED_FOR (int i = 0; i < 4; i++) values[i] = load(row + k + i * LANES);
                store_digits(out, out + LANES, values, splat(factors[r]));
            }
            *out = scales[r];
        }
    }
}

static void pack_digits(const float *from, int64_t depth, int64_t width, float *to) {
    float *scales = to + (floats_in_digits(depth) - 1) * width;
    for (int64_t v = 0; v < width; v += LANES) {
        const Floats peaks = column_peaks(from + v, depth, width);
        const Floats factors = LARGEST_DIGITS / peaks;
        for (int64_t k = 0; k < depth; k += CHUNK, to += 2 * TILE_FLOATS)
            for (int line = 0; line < LANES; line++) {
                Floats values[4];
                UNROLLED_FOR (int i = 0; i < 4; i++)
                    values[i] = weights_at(from + v, k + i * LANES + line, depth, width);
                store_digits(to + line * LANES, to + TILE_FLOATS + line * LANES, values, factors);
            }
        store(scales + v, 256 * SCALE_FOR(factors, peaks));
    }
}

/* Sums that wait to be scaled, finished and stored. */
typedef struct {
    _Alignas(CACHE_LINE) int32_t sums[4][LANES][LANES];
    int64_t row, next, end; /* the tile's first row, and those that are left */
} Waiting;

INLINE void finish_waiting(const Panel *panel, Waiting *waiting, int64_t rows, int64_t column,
                           const Floats *scales, int64_t scale_place, const int vectors) {
    const Epilogue *epilogue = panel->epilogue;
    const int64_t end = min64(waiting->next + rows, waiting->end);
    for (int64_t row = waiting->next; row < end; row++) {
        const float row_scale = panel->a[row * panel->a_stride + scale_place];
        float *c = panel->c + row * panel->c_stride + column;
        UNROLLED_FOR (int v = 0; v < vectors; v++) {
            const Ints high = *(const Ints *)waiting->sums[v][row - waiting->row];
            const Ints mixed = *(const Ints *)waiting->sums[2 + v][row - waiting->row];
            const int64_t channel = column + v * LANES;
            Floats total = __builtin_convertvector(high, Floats) * 256;
            total = (total + __builtin_convertvector(mixed, Floats)) * scales[v] * row_scale;
            if (panel->resumes) total += load(c + v * LANES);
            if (epilogue) {
                total += load(epilogue->bias + channel);
                total = apply_epilogue(epilogue, total, panel->first_pixel + row, channel);
            }
            store_lanes(c + v * LANES, total, panel->columns - channel);
        }
    }
    waiting->next = end;
}

INLINE void prefetch_results(const Panel *panel, int64_t row, int64_t column, const int vectors) {
    const Epilogue *epilogue = panel->epilogue;
    for (const int64_t end = min64(row + LANES, panel->rows); row < end; row++)
        UNROLLED_FOR (int v = 0; v < vectors; v++) {
            const int64_t channel = column + v * LANES;
            __builtin_prefetch(panel->c + row * panel->c_stride + channel, 1);
            if (epilogue && epilogue->residual)
                __builtin_prefetch(epilogue->residual + channel +
                                   (panel->first_pixel + row) * epilogue->residual_stride);
        }
}

INLINE void multiply_columns(const Panel *given, int64_t column, const int vectors) {
    const Panel panel = *given;
    const int64_t chunks = ceil_div(panel.depth, CHUNK);
    const int64_t floats = chunks * CHUNK_FLOATS;
    const int64_t bytes = panel.a_stride * sizeof(float);
    const int64_t rows_per_chunk = ceil_div(LANES, chunks);
    const int64_t lines_per_chunk = ceil_div(2 * LANES * vectors, ceil_div(panel.rows, LANES));
    const char *ahead = (const char *)(panel.next_b + column * floats);
    Floats scales[2];
    UNROLLED_FOR (int v = 0; v < vectors; v++)
        scales[v] = load(panel.b + floats * panel_width(panel.columns) + column + v * LANES);
    Waiting waiting;
    waiting.row = waiting.next = waiting.end = 0;
    for (int64_t row = 0; row < panel.rows; row += LANES) {
        const float *a = panel.a + row * panel.a_stride;
        const float *b = panel.b + column * floats;
        TILE_ZERO(0);
        TILE_ZERO(2);
        if (vectors > 1) {
            TILE_ZERO(1);
            TILE_ZERO(3);
        }
        if (panel.prefetches) prefetch_results(&panel, row, column, vectors);
        for (int64_t chunk = 0; chunk < chunks; chunk++) {
            TILE_LOAD(4, a, bytes);
            TILE_LOAD(7, b + TILE_FLOATS, 64);
            TILE_PRODUCT(2, 4, 7);
            TILE_LOAD(6, b, 64);
            TILE_PRODUCT(0, 4, 6);
            TILE_LOAD(5, a + LANES, bytes);
            TILE_PRODUCT(2, 5, 6);
            if (vectors > 1) {
                TILE_LOAD(7, b + LANES * floats + TILE_FLOATS, 64);
                TILE_PRODUCT(3, 4, 7);
                TILE_LOAD(6, b + LANES * floats, 64);
                TILE_PRODUCT(1, 4, 6);
                TILE_PRODUCT(3, 5, 6);
            }
            a += CHUNK_FLOATS;
            b += 2 * TILE_FLOATS;
            for (int64_t line = 0; line < lines_per_chunk; line++, ahead += CACHE_LINE)
                __builtin_prefetch(ahead, 0, 2);
            finish_waiting(&panel, &waiting, rows_per_chunk, column, scales, floats, vectors);
        }
        TILE_STORE(0, waiting.sums[0]);
        TILE_STORE(2, waiting.sums[2]);
        if (vectors > 1) {
            TILE_STORE(1, waiting.sums[1]);
            TILE_STORE(3, waiting.sums[3]);
        }
        waiting.row = waiting.next = row;
        waiting.end = min64(row + LANES, panel.rows);
    }
    finish_waiting(&panel, &waiting, LANES, column, scales, floats, vectors);
}

static void multiply_digits(const void *untyped) {
    const Panel *panel = untyped;
    for (int64_t column = 0; column < panel->columns; column += 2 * LANES) {
        if (panel->columns - column > LANES)
            multiply_columns(panel, column, 2);
        else
            multiply_columns(panel, column, 1);
    }
}

const MicroKernel amx_avx512 = {
    .name = "amx",
    .input_bits = 16,
    .tile_rows = LANES,
    .tile_depth = CHUNK,
    .max_depth = MAX_INT16_DEPTH,
    .floats = floats_in_digits,
    .load = load_digits,
    .pack = pack_digits,
    .multiply = multiply_digits,
    .begin = take_tiles,
    .end = release_tiles,
};
#endif
