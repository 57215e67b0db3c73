/* Transposes a batch of matrices, which is what turns planar images channels-last and back. */
#ifndef PYCAFFE_LITE_TRANSPOSE_H
#define PYCAFFE_LITE_TRANSPOSE_H

#include "stage.h"

enum { TRANSPOSED_PER_TASK = 8192 };

/* The longer side is cut into strips. */
INLINE int64_t strip_length(const TranspositionPlan *plan) {
    return max64(TRANSPOSED_PER_TASK / min64(plan->rows, plan->columns) / 16, 2) * 16;
}

INLINE void transpose_quads(const float *from, int64_t from_pitch, int last_row, float *to, int64_t to_pitch) {
    Quad a = *(const LooseQuad *)from, b = *(const LooseQuad *)(from + from_pitch);
    Quad c = *(const LooseQuad *)(from + 2 * from_pitch), d = *(const LooseQuad *)(from + last_row * from_pitch);
    Quad ab_low = SHUFFLE_QUAD(a, b, 0, 4, 1, 5), ab_high = SHUFFLE_QUAD(a, b, 2, 6, 3, 7);
    Quad cd_low = SHUFFLE_QUAD(c, d, 0, 4, 1, 5), cd_high = SHUFFLE_QUAD(c, d, 2, 6, 3, 7);
    *(LooseQuad *)to = SHUFFLE_QUAD(ab_low, cd_low, 0, 1, 4, 5);
    *(LooseQuad *)(to + to_pitch) = SHUFFLE_QUAD(ab_low, cd_low, 2, 3, 6, 7);
    *(LooseQuad *)(to + 2 * to_pitch) = SHUFFLE_QUAD(ab_high, cd_high, 0, 1, 4, 5);
    *(LooseQuad *)(to + 3 * to_pitch) = SHUFFLE_QUAD(ab_high, cd_high, 2, 3, 6, 7);
}

static void transpose_block(const float *from, int64_t from_pitch, int64_t rows, int64_t columns, float *to,
                            int64_t to_pitch, int is_tall) {
    const int64_t whole_rows = rows / 4 * 4, whole_columns = columns / 4 * 4;
    /* Four long lines of the planar side at a time, which the prefetcher can follow. */
    for (int64_t outer = 0; outer < (is_tall ? whole_columns : whole_rows); outer += 4)
        for (int64_t inner = 0; inner < (is_tall ? whole_rows : whole_columns); inner += 4) {
            const int64_t row = is_tall ? inner : outer, column = is_tall ? outer : inner;
            transpose_quads(from + row * from_pitch + column, from_pitch, 3,
                            to + column * to_pitch + row, to_pitch);
        }
    for (int64_t row = whole_rows; row < rows; row++)
        for (int64_t column = 0; column < whole_columns; column++)
            to[column * to_pitch + row] = from[row * from_pitch + column];
    for (int64_t column = whole_columns; column < columns; column++)
        for (int64_t row = 0; row < rows; row++) to[column * to_pitch + row] = from[row * from_pitch + column];
}

static void transposition_task(const void *untyped, int64_t task, void *scratch) {
    (void)scratch;
    const Transposition *job = untyped;
    const TranspositionPlan plan = job->plan;
    const int is_tall = plan.rows > plan.columns;
    const int64_t strip = strip_length(&plan), first = take_digit(&task, ceil_div(max64(plan.rows, plan.columns), strip)) * strip;
    const int64_t rows = is_tall ? min64(strip, plan.rows - first) : plan.rows;
    const int64_t columns = is_tall ? plan.columns : min64(strip, plan.columns - first);
    const float *from = job->input + task * plan.input_stride + first * (is_tall ? plan.input_pitch : 1);
    float *to = job->output + task * plan.output_stride + first * (is_tall ? 1 : plan.output_pitch);
    if (rows == 3 && plan.output_pitch == 3) { /* a picture: each pixel spills into the next */
        int64_t column = 0;
        for (; column + 4 < columns; column += 4) transpose_quads(from + column, plan.input_pitch, 2, to + 3 * column, 3);
        for (int64_t i = 3 * column; i < 3 * columns; i++) to[i] = from[i % 3 * plan.input_pitch + i / 3];
        return;
    }
    transpose_block(from, plan.input_pitch, rows, columns, to, plan.output_pitch, is_tall);
}

static int transpose(const Pool *pool, const Transposition *job) {
    const TranspositionPlan *plan = &job->plan;
    return pool->run(transposition_task, job, plan->batch * ceil_div(max64(plan->rows, plan->columns), strip_length(plan)), 0);
}

/* The same, of dense matrices. */
static int turn(const Pool *pool, int64_t batch, int64_t rows, int64_t columns, float *from, float *to) {
    return transpose(pool, &(Transposition){{batch, rows, columns, columns, rows, rows * columns, rows * columns}, from, to});
}

#endif
