/* The dot-product micro-kernel, for operands that are both contiguous along the summed axis,
   and the matrix product a @ b.T built on it.

   Layout: neither operand is packed.
   Loops: tasks over blocks of rows and columns; blocks of the depth; HELD rows of b, which stay in
   L1; STREAMED rows of a at a time; then the depth. */
#ifndef PYCAFFE_LITE_DOTS_H
#define PYCAFFE_LITE_DOTS_H

#include "stage.h"

typedef struct {
    DotsPlan plan;
    float *a, *b, *bias, *c;
} Dots;

enum { HELD = 4, STREAMED = TILE_VECTORS > 2 ? 6 : 3 };

/* out[r, j] += streamed[r, :] . held[j][:], for r < rows and j < columns.
   All of `held` must be readable, however few the columns. */
typedef struct {
    const float *held[HELD], *streamed;
    int64_t columns, streamed_stride, length;
    float *out;
    int64_t out_stride;
    const float *ahead; /* rows that are needed next: one is fetched during each register tile */
    int64_t ahead_stride, ahead_rows;
} DotStrip;

INLINE void dot_tile(const DotStrip *strip, int64_t row, const int rows) {
    const float *streamed = strip->streamed + row * strip->streamed_stride;
    const int64_t row_stride = strip->streamed_stride;
    const int64_t length = strip->length;
    const int64_t tile = row / STREAMED;
    const float *ahead =
        tile < strip->ahead_rows ? strip->ahead + tile * strip->ahead_stride : streamed;
    Floats totals[STREAMED][HELD], values[STREAMED];
    UNROLLED_FOR (int r = 0; r < rows; r++)
        UNROLLED_FOR (int j = 0; j < HELD; j++) totals[r][j] = (Floats){0};
    int64_t i = 0;
    for (; i + LANES <= length; i += LANES) {
        __builtin_prefetch(ahead + i, 0, 2);
        UNROLLED_FOR (int r = 0; r < rows; r++) values[r] = load(streamed + r * row_stride + i);
        UNROLLED_FOR (int j = 0; j < HELD; j++) {
            const Floats held = load(strip->held[j] + i);
            UNROLLED_FOR (int r = 0; r < rows; r++) MULTIPLY_ADD(totals[r][j], held, values[r]);
        }
    }
    if (i < length)
        UNROLLED_FOR (int r = 0; r < rows; r++) {
            const Floats value = first_lanes(load(streamed + r * row_stride + i), length - i);
            UNROLLED_FOR (int j = 0; j < HELD; j++)
                totals[r][j] += first_lanes(load(strip->held[j] + i), length - i) * value;
        }
    UNROLLED_FOR (int r = 0; r < rows; r++) {
        const Quad sums = sum_each(totals[r][0], totals[r][1], totals[r][2], totals[r][3]);
        float *out = strip->out + (row + r) * strip->out_stride;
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
    int64_t a_stride, b_stride, c_stride, rows, columns, length;
} DotBlock;

/* `ahead` is as in DotStrip. */
INLINE void add_strip(const DotBlock *block, int64_t column, const float *ahead,
                      int64_t ahead_stride, int64_t ahead_rows) {
    DotStrip strip = {
        .streamed = block->a,
        .columns = min64(HELD, block->columns - column),
        .streamed_stride = block->a_stride,
        .length = block->length,
        .out = block->c + column,
        .out_stride = block->c_stride,
        .ahead = ahead,
        .ahead_stride = ahead_stride,
        .ahead_rows = ahead_rows,
    };
    for (int i = 0; i < HELD; i++)
        strip.held[i] = block->b + min64(column + i, block->columns - 1) * block->b_stride;
    dot_strip(&strip, block->rows);
}

/* For an a that is in the cache, and a b that is read once. */
static void add_dots_streaming_b(const DotBlock *block) {
    for (int64_t column = 0; column < block->columns; column += HELD)
        add_strip(block, column, block->b + (column + HELD) * block->b_stride, block->b_stride,
                  HELD);
}

/* And for the reverse. */
static void add_dots_streaming_a(const DotBlock *whole) {
    DotBlock block = *whole;
    for (int64_t row = 0; row < whole->rows; row += STREAMED) {
        block.a = whole->a + row * whole->a_stride;
        block.c = whole->c + row * whole->c_stride;
        block.rows = min64(STREAMED, whole->rows - row);
        for (int64_t column = 0; column < block.columns; column += HELD) {
            const int64_t strip = column / HELD;
            add_strip(&block, column, block.a + (STREAMED + strip) * block.a_stride, 0,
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
        .c = job->c + row * plan->c_stride + column,
        .a_stride = plan->a_stride,
        .b_stride = plan->b_stride,
        .c_stride = plan->c_stride,
        .rows = min64(plan->m_block, plan->m - row),
        .columns = min64(plan->n_block, plan->n - column),
    };
    for (int64_t r = 0; r < block.rows; r++)
        for (int64_t j = 0; j < block.columns; j++) {
            float *out = block.c + r * plan->c_stride + j;
            *out = (plan->accumulate ? *out : 0) + (job->bias ? job->bias[column + j] : 0);
        }
    for (int64_t k = 0; k < plan->k; k += plan->k_block) {
        block.a = job->a + row * plan->a_stride + k;
        block.b = job->b + column * plan->b_stride + k;
        block.length = min64(plan->k_block, plan->k - k);
        add_dots_streaming_b(&block);
    }
}

static void dots(const void *untyped, void *const *at, JobList *list) {
    const DotsPlan *plan = untyped;
    const Dots job = {*plan, at[0], at[1], at[2], at[3]};
    const int64_t tasks = ceil_div(plan->m, plan->m_block) * ceil_div(plan->n, plan->n_block);
    ADD_JOB(list, dots_task, job, tasks, 0);
}

#endif
