/* The dot-product micro-kernel, for operands that are both contiguous along the summed axis,
   and the matrix product a @ b.T built on it.

   Layout: neither operand is packed.
   Loops: tasks over blocks of rows and columns; blocks of the depth; HELD rows of b, which stay in
   the first cache; STREAMED rows of a at a time; then the depth. */
#ifndef PYCAFFE_LITE_DOTS_H
#define PYCAFFE_LITE_DOTS_H

#include "stage.h"

enum { HELD = 4, STREAMED = TILE_VECTORS > 2 ? 6 : 3 };

/* out[r, j] += streamed[r, :] . held[j][:], for r < rows and j < columns.
   All of `held` must be readable, however few the columns. */
typedef struct {
    const float *held[HELD], *streamed;
    int64_t columns, streamed_pitch, length;
    float *out;
    int64_t out_pitch;
    const float *ahead; /* rows that are needed next: one is fetched during each register tile */
    int64_t ahead_pitch, ahead_rows;
} DotStrip;

INLINE void dot_tile(const DotStrip *strip, int64_t row, const int rows) {
    const float *streamed = strip->streamed + row * strip->streamed_pitch;
    const int64_t pitch = strip->streamed_pitch;
    const int64_t length = strip->length;
    const int64_t tile = row / STREAMED;
    const float *ahead =
        tile < strip->ahead_rows ? strip->ahead + tile * strip->ahead_pitch : streamed;
    Floats totals[STREAMED][HELD], values[STREAMED];
    UNROLLED_FOR (int r = 0; r < rows; r++)
        UNROLLED_FOR (int j = 0; j < HELD; j++) totals[r][j] = (Floats){0};
    int64_t i = 0;
    for (; i + LANES <= length; i += LANES) {
        __builtin_prefetch(ahead + i, 0, 2);
        UNROLLED_FOR (int r = 0; r < rows; r++) values[r] = load(streamed + r * pitch + i);
        UNROLLED_FOR (int j = 0; j < HELD; j++) {
            const Floats held = load(strip->held[j] + i);
            UNROLLED_FOR (int r = 0; r < rows; r++) MULTIPLY_ADD(totals[r][j], held, values[r]);
        }
    }
    if (i < length)
        UNROLLED_FOR (int r = 0; r < rows; r++) {
            const Floats value = first_lanes(load(streamed + r * pitch + i), length - i);
            UNROLLED_FOR (int j = 0; j < HELD; j++)
                totals[r][j] += first_lanes(load(strip->held[j] + i), length - i) * value;
        }
    UNROLLED_FOR (int r = 0; r < rows; r++) {
        const Quad sums = sum_each(totals[r][0], totals[r][1], totals[r][2], totals[r][3]);
        float *out = strip->out + (row + r) * strip->out_pitch;
        if (strip->columns == HELD)
            *(LooseQuad *)out += sums;
        else
            for (int j = 0; j < strip->columns; j++) out[j] += sums[j];
    }
}

NOINLINE void dot_strip(const DotStrip *strip, int64_t rows) {
    int64_t row = 0;
    for (; row + STREAMED <= rows; row += STREAMED) dot_tile(strip, row, STREAMED);
    if (STREAMED > 3 && rows - row >= 3) {
        dot_tile(strip, row, 3);
        row += 3;
    }
    if (rows - row == 2) dot_tile(strip, row, 2);
    if (rows - row == 1) dot_tile(strip, row, 1);
}

/* c[rows, columns] += a[rows, length] @ b[columns, length].T */
typedef struct {
    const float *a, *b;
    float *c;
    int64_t a_pitch, b_pitch, c_pitch, rows, columns, length;
} DotBlock;

/* `ahead` is as in DotStrip. */
INLINE void add_strip(const DotBlock *block, int64_t column, const float *ahead,
                      int64_t ahead_pitch, int64_t ahead_rows) {
    DotStrip strip = {
        .streamed = block->a,
        .columns = min64(HELD, block->columns - column),
        .streamed_pitch = block->a_pitch,
        .length = block->length,
        .out = block->c + column,
        .out_pitch = block->c_pitch,
        .ahead = ahead,
        .ahead_pitch = ahead_pitch,
        .ahead_rows = ahead_rows,
    };
    for (int i = 0; i < HELD; i++)
        strip.held[i] = block->b + min64(column + i, block->columns - 1) * block->b_pitch;
    dot_strip(&strip, block->rows);
}

/* For an a that is in the cache, and a b that is read once. */
static void add_dots_streaming_b(const DotBlock *block) {
    for (int64_t column = 0; column < block->columns; column += HELD)
        add_strip(block, column, block->b + (column + HELD) * block->b_pitch, block->b_pitch, HELD);
}

/* And for the reverse. */
static void add_dots_streaming_a(const DotBlock *whole) {
    DotBlock block = *whole;
    for (int64_t row = 0; row < whole->rows; row += STREAMED) {
        block.a = whole->a + row * whole->a_pitch;
        block.c = whole->c + row * whole->c_pitch;
        block.rows = min64(STREAMED, whole->rows - row);
        for (int64_t column = 0; column < block.columns; column += HELD) {
            const int64_t strip = column / HELD;
            add_strip(&block, column, block.a + (STREAMED + strip) * block.a_pitch, 0,
                      strip < STREAMED);
        }
    }
}

static void dots_task(const void *untyped, int64_t task, void *scratch) {
    (void)scratch;
    const Dots *job = untyped;
    const DotsPlan *plan = &job->plan;
    const int64_t row = take_digit(&task, ceil_div(plan->m, plan->m_block)) * plan->m_block;
    const int64_t column = task * plan->n_block;
    DotBlock block = {
        .c = job->c + row * plan->c_pitch + column,
        .a_pitch = plan->a_pitch,
        .b_pitch = plan->b_pitch,
        .c_pitch = plan->c_pitch,
        .rows = min64(plan->m_block, plan->m - row),
        .columns = min64(plan->n_block, plan->n - column),
    };
    for (int64_t r = 0; r < block.rows; r++)
        for (int64_t j = 0; j < block.columns; j++) {
            float *out = block.c + r * plan->c_pitch + j;
            *out = (plan->accumulate ? *out : 0) + (job->bias ? job->bias[column + j] : 0);
        }
    for (int64_t k = 0; k < plan->k; k += plan->k_block) {
        block.a = job->a + row * plan->a_pitch + k;
        block.b = job->b + column * plan->b_pitch + k;
        block.length = min64(plan->k_block, plan->k - k);
        add_dots_streaming_b(&block);
    }
}

static int dots(const Pool *pool, const Dots *job) {
    const DotsPlan *plan = &job->plan;
    return pool->run(dots_task, job,
                     ceil_div(plan->m, plan->m_block) * ceil_div(plan->n, plan->n_block), 0);
}

#endif
