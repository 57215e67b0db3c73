/* The broadcast micro-kernel: sums[r, i] += weights[r, k] * staged[offsets[k] + i].
   Weights are read where they lie, so nothing derived from them has to be kept. */
#ifndef PYCAFFE_LITE_NCHW_MULTIPLY_H
#define PYCAFFE_LITE_NCHW_MULTIPLY_H

#include "../vector.h"

enum { MAX_VECTORS = 8 };

typedef struct {
    const float *weights;
    int64_t weights_stride;
    const float *staged;
    const int32_t *offsets;
    int64_t depth;
    const float *start; /* each row's first value, or NULL to go on from what `sums` holds */
    float *sums;
    int64_t sums_stride;
} Product;

/* `rows` and `vectors` must be constants, so that the totals live in registers. */
INLINE void multiply_tile(const Product *product, int64_t at, const int rows, const int vectors) {
    Floats totals[TILE_ROWS][MAX_VECTORS];
    const float *weights[TILE_ROWS], *staged = product->staged + at;
    const int32_t *offsets = product->offsets;
    const int64_t depth = product->depth, row_stride = product->sums_stride;
    float *sums = product->sums + at;
    UNROLL for (int r = 0; r < rows; r++) weights[r] =
        product->weights + r * product->weights_stride;
    if (product->start) {
        UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++)
            totals[r][v] = splat(product->start[r]);
    } else {
        UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++)
            totals[r][v] = load(sums + r * row_stride + v * LANES);
    }
    OPAQUE(staged);
    int64_t first = 0;
#if IS_NEON /* one load takes four of a row's weights */
    for (; first + LANES <= depth; first += LANES) {
        Floats held[TILE_ROWS];
        UNROLLED_FOR (int r = 0; r < rows; r++) held[r] = load(weights[r] + first);
        Floats pixels[2][MAX_VECTORS];
        UNROLLED_FOR (int step = -1; step < LANES; step++) {
            UNROLLED_FOR (int v = 0; v < vectors && step + 1 < LANES; v++)
                pixels[(step + 1) % 2][v] = load(staged + offsets[first + step + 1] + v * LANES);
            UNROLLED_FOR (int v = 0; v < vectors && step >= 0; v++)
                UNROLLED_FOR (int r = 0; r < rows; r++)
                    totals[r][v] = with_lane(totals[r][v], pixels[step % 2][v], held[r], step);
        }
    }
#endif
    _Pragma("GCC unroll 2") for (int64_t k = first; k < depth; k++) {
        const float *run = staged + offsets[k];
        Floats held[MAX_VECTORS]; /* the shorter side of the tile */
        if (rows < vectors) {
            UNROLL for (int r = 0; r < rows; r++) held[r] = splat(weights[r][k]);
            UNROLL for (int v = 0; v < vectors; v++) {
                const Floats pixels = load(run + v * LANES);
                UNROLL for (int r = 0; r < rows; r++) MULTIPLY_ADD(totals[r][v], held[r], pixels);
            }
            continue;
        }
        UNROLL for (int v = 0; v < vectors; v++) held[v] = load(run + v * LANES);
        UNROLL for (int r = 0; r < rows; r++) {
            const Floats weight = splat(weights[r][k]);
            UNROLL for (int v = 0; v < vectors; v++) MULTIPLY_ADD(totals[r][v], weight, held[v]);
        }
    }
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++)
        store(sums + r * row_stride + v * LANES, totals[r][v]);
}

INLINE void multiply_run(const Product *product, int64_t vectors, const int rows,
                         const int widest) {
    int64_t at = 0;
    for (; vectors >= widest; vectors -= widest, at += widest * LANES)
        multiply_tile(product, at, rows, widest);
    if (widest > 4 && vectors & 4) multiply_tile(product, at, rows, 4), at += 4 * LANES;
    if (widest > 2 && vectors & 2) multiply_tile(product, at, rows, 2), at += 2 * LANES;
    if (vectors & 1) multiply_tile(product, at, rows, 1);
}

/* Fewer rows take a wider tile, to keep enough independent sums in flight. */
static __attribute__((noinline)) void multiply(const Product *product, int64_t rows, int64_t run) {
    int64_t vectors = ceil_div(run, LANES);
    switch (rows) {
        case 1: multiply_run(product, vectors, 1, MAX_VECTORS); break;
        case 2: multiply_run(product, vectors, 2, 4); break;
        case 3: multiply_run(product, vectors, 3, 4); break;
#if TILE_ROWS > 4
        case 4: multiply_run(product, vectors, 4, TILE_VECTORS); break;
        case 5: multiply_run(product, vectors, 5, TILE_VECTORS); break;
#endif
        default: multiply_run(product, vectors, TILE_ROWS, TILE_VECTORS);
    }
}

#endif
