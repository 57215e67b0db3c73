/* The dot-product micro-kernel, for operands that are both contiguous along the summed axis,
   and the matrix product a @ b.T built on it. Neither operand is packed. */
#ifndef PYCAFFE_LITE_DOTS_H
#define PYCAFFE_LITE_DOTS_H

#include "stage.h"

enum { HELD = 4, STREAMED = 3 };

/* out[r, j] += streamed[r, :] . held[j][:], for r < rows and j < columns.
   All of `held` must be readable, however few the columns. */
typedef struct {
    const float *held[HELD], *streamed;
    int64_t columns, streamed_pitch, length;
    float *out;
    int64_t out_pitch;
} DotStrip;

INLINE void dot_tile(const DotStrip *strip, int64_t row, const int rows) {
    Floats totals[STREAMED][HELD], values[STREAMED];
    const float *streamed = strip->streamed + row * strip->streamed_pitch;
    const int64_t pitch = strip->streamed_pitch, length = strip->length;
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int j = 0; j < HELD; j++) totals[r][j] = (Floats){0};
    int64_t i = 0;
    for (; i + LANES <= length; i += LANES) {
        UNROLL for (int r = 0; r < rows; r++) values[r] = load(streamed + r * pitch + i);
        UNROLL for (int j = 0; j < HELD; j++) {
            Floats held = load(strip->held[j] + i);
            UNROLL for (int r = 0; r < rows; r++) MULTIPLY_ADD(totals[r][j], held, values[r]);
        }
    }
    if (i < length) {
        Ints wanted = lane_numbers() < (int32_t)(length - i);
        UNROLL for (int r = 0; r < rows; r++) {
            Floats value = (Floats)((Ints)load(streamed + r * pitch + i) & wanted);
            UNROLL for (int j = 0; j < HELD; j++)
                totals[r][j] += (Floats)((Ints)load(strip->held[j] + i) & wanted) * value;
        }
    }
    UNROLL for (int r = 0; r < rows; r++) {
        Quad sums = sum_each(totals[r][0], totals[r][1], totals[r][2], totals[r][3]);
        float *out = strip->out + (row + r) * strip->out_pitch;
        if (strip->columns == HELD)
            *(LooseQuad *)out += sums;
        else
            for (int j = 0; j < strip->columns; j++) out[j] += sums[j];
    }
}

static __attribute__((noinline)) void dot_strip(const DotStrip *strip, int64_t rows) {
    int64_t row = 0;
    for (; row + STREAMED <= rows; row += STREAMED) dot_tile(strip, row, STREAMED);
    if (rows - row == 2) dot_tile(strip, row, 2);
    if (rows - row == 1) dot_tile(strip, row, 1);
}

static void dots_task(const void *untyped, int64_t task, void *scratch) {
    (void)scratch;
    const Dots *job = untyped;
    const DotsPlan *plan = &job->plan;
    const int64_t row = take_digit(&task, ceil_div(plan->m, plan->m_block)) * plan->m_block;
    const int64_t rows = min64(plan->m_block, plan->m - row);
    const int64_t first = task * plan->n_block, last = min64(first + plan->n_block, plan->n);
    float *c = job->c + row * plan->c_pitch;
    for (int64_t r = 0; r < rows; r++)
        for (int64_t j = first; j < last; j++) {
            float *out = c + r * plan->c_pitch + j;
            *out = (plan->accumulate ? *out : 0) + (job->bias ? job->bias[j] : 0);
        }
    DotStrip strip = {.streamed_pitch = plan->a_pitch, .out_pitch = plan->c_pitch};
    for (int64_t k = 0; k < plan->k; k += plan->k_block) {
        strip.streamed = job->a + row * plan->a_pitch + k;
        strip.length = min64(plan->k_block, plan->k - k);
        for (int64_t j = first; j < last; j += HELD) {
            strip.columns = min64(HELD, last - j);
            strip.out = c + j;
            for (int i = 0; i < HELD; i++) strip.held[i] = job->b + min64(j + i, last - 1) * plan->b_pitch + k;
            dot_strip(&strip, rows);
        }
    }
}

static int dots(const Pool *pool, const Dots *job) {
    const DotsPlan *plan = &job->plan;
    return pool->run(dots_task, job, ceil_div(plan->m, plan->m_block) * ceil_div(plan->n, plan->n_block), 0);
}

#endif
