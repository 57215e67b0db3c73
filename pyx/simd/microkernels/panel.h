/* The micro-kernel of matrix products: some rows of a, times one packed panel of b.

   Layout: a is [row][depth], at any stride. A panel is [depth][width], where the width is its
   columns rounded up to whole vectors, PANEL at most.
   Loops: register tiles down the rows; then the depth; then the tile, which is unrolled. */
#ifndef PYCAFFE_LITE_MICROKERNELS_PANEL_H
#define PYCAFFE_LITE_MICROKERNELS_PANEL_H

#include <math.h>

#include "../epilogue.h"
#if IS_NEON
#include "neon.h"
#endif

enum { PANEL = TILE_VECTORS * LANES, STEPS_AT_ONCE = 4, FETCHING_TILES = 8 };

/* c[rows, columns] = a[rows, depth] @ b[depth, columns], added to c if it `resumes`. */
typedef struct {
    const float *a, *b;
    const float *next_b; /* what to fetch meanwhile */
    float *c;
    int64_t a_stride, c_stride, rows, columns, depth;
    int64_t further_runs, run_stride; /* a row may have more runs of that depth, and b with it */
    int64_t first_pixel;              /* the first row's place in the residual */
    int resumes;
    int prefetches; /* whether c lies too far off for the processor to foresee */
    const float *row_bias;
    const Epilogue *epilogue; /* NULL leaves the sums as they are */
} Panel;

/* How a register tile multiplies. The last two are for int16.c, and sum integers. */
enum { OF_FLOATS, PAIRS_THEN_SUM, PAIRS_AT_ONCE };

typedef Floats Totals[TILE_ROWS][TILE_VECTORS];

#define FOR_EACH_TOTAL(r, v)                                                                       \
    UNROLLED_FOR (int r = 0; r < rows; r++)                                                        \
        UNROLLED_FOR (int v = 0; v < vectors; v++)

/* Of the panel that starts with this many columns left. */
INLINE int64_t panel_width(int64_t columns) { return min64(round_up(columns, LANES), PANEL); }

INLINE void add_products(Totals totals, const float *const *a, int64_t k, const float *b,
                         const int rows, const int vectors) {
    Floats filters[TILE_VECTORS];
    UNROLLED_FOR (int v = 0; v < vectors; v++) filters[v] = load(b + v * LANES);
    UNROLLED_FOR (int r = 0; r < rows; r++) {
        const Floats value = in_last_register(splat(a[r][k]));
        UNROLLED_FOR (int v = 0; v < vectors; v++) MULTIPLY_ADD(totals[r][v], value, filters[v]);
    }
}

INLINE void add_step(Totals totals, const float *const *a, int64_t k, const float *b,
                     const int rows, const int vectors, const int products) {
    if (products == OF_FLOATS) {
        add_products(totals, a, k, b, rows, vectors);
        return;
    }
    Floats filters[TILE_VECTORS];
    UNROLLED_FOR (int v = 0; v < vectors; v++) filters[v] = load(b + v * LANES);
    UNROLLED_FOR (int r = 0; r < rows; r++) {
        int32_t word;
        memcpy(&word, a[r] + k, sizeof word);
        const Ints pair = word + (Ints){0};
        UNROLLED_FOR (int v = 0; v < vectors; v++)
            totals[r][v] = with_pairs(totals[r][v], pair, filters[v], products == PAIRS_AT_ONCE);
    }
}

INLINE void prefetch_tile(const Panel *panel, int64_t row, const int rows, const int vectors) {
    const Epilogue *epilogue = panel->epilogue;
    const int lines = ceil_div(vectors * VECTOR_BYTES, CACHE_LINE);
    UNROLLED_FOR (int r = 0; r < rows; r++) {
        const float *last = panel->c + (row + r) * panel->c_stride + vectors * LANES - 1;
        UNROLLED_FOR (int i = 0; i < lines; i++)
            __builtin_prefetch((const char *)last - i * CACHE_LINE, 1);
    }
    if (!epilogue || !epilogue->residual) return;
    UNROLLED_FOR (int r = 0; r < rows; r++) {
        const float *first =
            epilogue->residual + (panel->first_pixel + row + r) * epilogue->residual_stride;
        UNROLLED_FOR (int i = 0; i < lines; i++)
            __builtin_prefetch((const char *)first + i * CACHE_LINE);
    }
}

/* As apply_epilogue, with each question asked once for the whole tile. */
INLINE void apply_to_tile(Totals totals, const Epilogue *epilogue, int64_t pixel, const int rows,
                          const int vectors) {
    if (epilogue->residual) {
        const int64_t row_stride = epilogue->residual_stride;
        const float *residual = epilogue->residual + pixel * row_stride;
        FOR_EACH_TOTAL (r, v) totals[r][v] += load(residual + r * row_stride + v * LANES);
    }
    if (epilogue->slopes) {
        FOR_EACH_TOTAL (r, v)
            totals[r][v] = leaky(totals[r][v], load(epilogue->slopes + v * LANES));
    }
    if (epilogue->low != -INFINITY) {
        FOR_EACH_TOTAL (r, v) totals[r][v] = raised_to(totals[r][v], splat(epilogue->low));
    }
    if (epilogue->high != INFINITY) {
        FOR_EACH_TOTAL (r, v) totals[r][v] = lowered_to(totals[r][v], splat(epilogue->high));
    }
}

/* From integers to floats, with the bias. A row's scale is its float number `words`. */
INLINE void scale_sums(Totals totals, const Panel *panel, const float *const *a, int64_t words,
                       const float *filter_scales, const int rows, const int vectors) {
    FOR_EACH_TOTAL (r, v) {
        const Floats sums = __builtin_convertvector((Ints)totals[r][v], Floats);
        totals[r][v] = sums * load(filter_scales + v * LANES) * a[r][words];
    }
    if (panel->epilogue)
        FOR_EACH_TOTAL (r, v) totals[r][v] += load(panel->epilogue->bias + v * LANES);
}

INLINE void finish_tile(Totals totals, const Panel *panel, int64_t row, int64_t c_stride,
                        const int rows, const int vectors) {
    float *c = panel->c + row * c_stride;
    if (panel->resumes) {
        FOR_EACH_TOTAL (r, v) totals[r][v] += load(c + r * c_stride + v * LANES);
    }
    if (panel->row_bias) {
        FOR_EACH_TOTAL (r, v) totals[r][v] += panel->row_bias[row + r];
    }
    if (panel->epilogue)
        apply_to_tile(totals, panel->epilogue, panel->first_pixel + row, rows, vectors);
    if (panel->columns == vectors * LANES) {
        FOR_EACH_TOTAL (r, v) store(c + r * c_stride + v * LANES, totals[r][v]);
        return;
    }
    const int64_t last_lanes = panel->columns - (vectors - 1) * LANES;
    FOR_EACH_TOTAL (r, v)
        store_lanes(c + r * c_stride + v * LANES, totals[r][v],
                    v + 1 < vectors ? LANES : last_lanes);
}

/* For NEON, from b to what this tile fetches. The tiles take turns at the next panel's lines. */
INLINE intptr_t lead_of_tile(const Panel *panel, uint64_t row) {
    return (intptr_t)panel->next_b - (intptr_t)panel->b +
           row / TILE_ROWS % FETCHING_TILES * CACHE_LINE;
}

/* A quarter of those that the same steps read. */
INLINE int lines_fetched_at_once(int vectors) {
    return (vectors * VECTOR_BYTES + CACHE_LINE - 1) / CACHE_LINE;
}

/* `rows` and `vectors` must be constants, so that the totals live in registers. */
INLINE void multiply_register_tile(const Panel *panel, int64_t row, const char *ahead,
                                   int64_t ahead_step, const int rows, const int vectors,
                                   const int products) {
    const int64_t c_stride = panel->c_stride;
    const int64_t depth = panel->depth;
    const int width = vectors * LANES;
    const int fetched_lines = lines_fetched_at_once(vectors);
    const float *a[TILE_ROWS];
    const float *b = panel->b;
    Totals totals;
    UNROLLED_FOR (int r = 0; r < rows; r++) a[r] = panel->a + (row + r) * panel->a_stride;
    if (panel->epilogue && products == OF_FLOATS) {
        FOR_EACH_TOTAL (r, v) totals[r][v] = load(panel->epilogue->bias + v * LANES);
    } else {
        FOR_EACH_TOTAL (r, v) totals[r][v] = (Floats){0};
    }
    if (panel->prefetches) prefetch_tile(panel, row, rows, vectors);

    for (int64_t run = 0; run <= panel->further_runs; run++) {
        int64_t k = run * panel->run_stride;
        const int64_t end = k + depth;
#if IS_NEON
        const int64_t steps = depth & -LANE_STEPS;
        add_by_lanes(totals, a, k, b, steps, lead_of_tile(panel, row), rows, vectors, 1, 0);
        k += steps;
        b += steps * width;
#else
        for (; k + STEPS_AT_ONCE <= end; k += STEPS_AT_ONCE) {
            UNROLLED_FOR (int i = 0; i < fetched_lines; i++) {
                __builtin_prefetch(ahead, 0, 2);
                ahead += ahead_step;
            }
            UNROLLED_FOR (int i = 0; i < STEPS_AT_ONCE; i++)
                add_step(totals, a, k + i, b + i * width, rows, vectors, products);
            b += STEPS_AT_ONCE * width;
        }
#endif
        for (; k < end; k++) {
            add_step(totals, a, k, b, rows, vectors, products);
            b += width;
        }
    }

    if (products != OF_FLOATS) scale_sums(totals, panel, a, depth, b, rows, vectors);
    finish_tile(totals, panel, row, c_stride, rows, vectors);
}

/* The last rows are split evenly, since a tile of one or two rows cannot keep the units busy. */
INLINE int64_t rows_of_next_tile(int64_t rows_left) {
    if (rows_left > TILE_ROWS + 2) return TILE_ROWS;
    return rows_left > TILE_ROWS ? TILE_ROWS / 2 + 1 : rows_left;
}

/* The next panel is fetched bit by bit during this one, so that weights stream while we compute. */
INLINE void multiply_rows(const Panel *panel, const int vectors, const int products) {
    const int64_t bytes_at_once =
        STEPS_AT_ONCE * vectors * VECTOR_BYTES / lines_fetched_at_once(vectors);
    const int64_t step = min64((int)(bytes_at_once * TILE_ROWS) / (int)panel->rows + 1, CACHE_LINE);
    const char *ahead = (const char *)panel->next_b;
    for (int64_t row = 0; row < panel->rows;) {
        const int64_t rows = rows_of_next_tile(panel->rows - row);
        switch (rows) {
#if TILE_ROWS > 4
            case 6: multiply_register_tile(panel, row, ahead, step, 6, vectors, products); break;
            case 5: multiply_register_tile(panel, row, ahead, step, 5, vectors, products); break;
#endif
            case 4: multiply_register_tile(panel, row, ahead, step, 4, vectors, products); break;
            case 3: multiply_register_tile(panel, row, ahead, step, 3, vectors, products); break;
            case 2: multiply_register_tile(panel, row, ahead, step, 2, vectors, products); break;
            default: multiply_register_tile(panel, row, ahead, step, 1, vectors, products);
        }
        row += rows;
        ahead += panel->depth / STEPS_AT_ONCE * lines_fetched_at_once(vectors) * step;
    }
}

INLINE void multiply_with(const Panel *panel, const int products) {
    switch (ceil_div(panel->columns, LANES)) {
        case 1: multiply_rows(panel, 1, products); break;
#if TILE_VECTORS > 2
        case 2: multiply_rows(panel, 2, products); break;
        case 3: multiply_rows(panel, 3, products); break;
#endif
        default: multiply_rows(panel, TILE_VECTORS, products);
    }
}

extern const MicroKernel JOIN(float32, ISA);

INLINE void multiply_panel(const Panel *panel) { JOIN(float32, ISA).multiply(panel); }

#endif
