/* Matrix products whose operands both change: pack a block of b into panels, and multiply. */
#ifndef PYCAFFE_LITE_GEMM_H
#define PYCAFFE_LITE_GEMM_H

#include "../runtime/partials.h"
#include "microkernels/panel.h"
#include "transpose.h"

typedef struct {
    GemmPlan plan;
    float *a, *b, *bias, *c;
    float *partials; /* the sums of every part but the first */
} Gemm;

/* The columns of c run through the batch, unless it is summed: then the depth does. */
INLINE int64_t gemm_panels(const GemmPlan *plan) {
    return (plan->sums_batch ? 1 : plan->batch) * ceil_div(plan->n, PANEL);
}

/* Rows `first` on of an operand that is `rows` x `depth`, at the depths from `k`, as runs along the
 * depth. */
static void pack_a(const Gemm *job, int64_t first, int64_t rows, int64_t k, int64_t depth,
                   float *to, int64_t row_stride) {
    const GemmPlan *plan = &job->plan;
    for (int64_t done = 0, length; done < depth; done += length) {
        const int64_t at = (k + done) % plan->k;
        const float *a = job->a + (k + done) / plan->k * plan->a_batch_stride;
        length = min64(depth - done, plan->k - at);
        if (plan->a_transposed)
            transpose_block(a + at * plan->a_stride + first, plan->a_stride, length, rows,
                            to + done, row_stride, 0);
        else
            for (int64_t r = 0; r < rows; r++)
                copy_run(to + r * row_stride + done, a + (first + r) * plan->a_stride + at, length);
    }
}

static void pack_b(const Gemm *job, int64_t first, int64_t count, int64_t k, int64_t depth,
                   float *to) {
    const GemmPlan *plan = &job->plan;
    const int64_t per_matrix = ceil_div(plan->n, PANEL), row_stride = plan->b_stride,
                  size = (depth + 1) * PANEL;
    for (int64_t p = first, run; p < first + count; p += run, to += run * size) {
        const int64_t column = p % per_matrix * PANEL;
        run = plan->b_transposed ? 1 : min64(first + count - p, per_matrix - p % per_matrix);
        for (int64_t done = 0, length; done < depth; done += length) {
            const int64_t at = (k + done) % plan->k, columns = min64(run * PANEL, plan->n - column);
            const float *b =
                job->b + (p / per_matrix + (k + done) / plan->k) * plan->b_batch_stride;
            length = min64(depth - done, plan->k - at);
            if (plan->b_transposed) {
                const int64_t width = panel_width(columns);
                if (columns < width) fill_run(to + done * width, length * width, (Floats){0});
                transpose_block(b + column * row_stride + at, row_stride, columns, length,
                                to + done * width, width, 0);
                continue;
            }
            b += at * row_stride + column;
            for (int64_t i = done; i < done + length; i++, b += row_stride)
                for (int64_t j = 0; j < run; j++) {
                    const int64_t width = panel_width(columns - j * PANEL);
                    __builtin_prefetch(b + 4 * row_stride + j * PANEL);
                    UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++)
                        if (v * LANES < width)
                            store(to + j * size + i * width + v * LANES,
                                  load(b + j * PANEL + v * LANES));
                }
        }
    }
}

static void gemm_task(const void *untyped, int64_t task, void *scratch) {
    const Gemm *job = untyped;
    const GemmPlan *plan = &job->plan;
    const int64_t panels = gemm_panels(plan), per_matrix = ceil_div(plan->n, PANEL);
    const int64_t piece = take_digit(&task, plan->column_pieces),
                  first = panels * piece / plan->column_pieces;
    const int64_t count = panels * (piece + 1) / plan->column_pieces - first;
    const int64_t top = take_digit(&task, ceil_div(plan->m, plan->m_block)) * plan->m_block;
    const int64_t bottom = min64(top + plan->m_block, plan->m), part = task;
    const int64_t whole = plan->k * (plan->sums_batch ? plan->batch : 1),
                  blocks = ceil_div(whole, plan->k_block);
    const int64_t start = blocks * part / plan->parts * plan->k_block;
    const int64_t stop = min64(blocks * (part + 1) / plan->parts * plan->k_block, whole);
    float *c = part ? job->partials + (part - 1) * plan->m * plan->n : job->c;
    float *rows = scratch, *packed = rows + plan->row_block * padded_stride(plan->k_block);
    static const float no_bias[PANEL];
    const Epilogue epilogue = {.bias = no_bias, .low = plan->low, .high = INFINITY};
    const int clamps = plan->parts == 1 && plan->low != -INFINITY;
    Panel panel = {.c_stride = plan->n, .prefetches = 1};
    for (int64_t k = start; k < stop; k += plan->k_block) {
        panel.depth = min64(plan->k_block, stop - k),
        panel.resumes = k > start || (plan->accumulate && !part);
        panel.epilogue = clamps && k + panel.depth == stop ? &epilogue : NULL;
        pack_b(job, first, count, k, panel.depth, packed);
        for (int64_t row = top; row < bottom; row += plan->row_block) {
            panel.rows = min64(plan->row_block, bottom - row);
            panel.a =
                job->a + k / plan->k * plan->a_batch_stride + row * plan->a_stride + k % plan->k,
            panel.a_stride = plan->a_stride;
            if (plan->a_transposed || k % plan->k + panel.depth > plan->k) {
                panel.a = rows, panel.a_stride = padded_stride(plan->k_block);
                pack_a(job, row, panel.rows, k, panel.depth, rows, panel.a_stride);
            }
            panel.row_bias = job->bias && !k ? job->bias + row : NULL;
            for (int64_t p = 0, matrix = first / per_matrix, column = first % per_matrix * PANEL;
                 p < count; p++) {
                panel.b = packed + p * (panel.depth + 1) * PANEL, panel.next_b = panel.b;
                panel.c = c + (matrix * plan->m + row) * plan->n + column,
                panel.columns = min64(PANEL, plan->n - column);
                multiply_panel(&panel);
                if ((column += PANEL) >= plan->n) column = 0, matrix++;
            }
        }
    }
}

static void gemm(const void *untyped, void *const *at, JobList *list) {
    const GemmPlan *plan = untyped;
    const int64_t panels = ceil_div(gemm_panels(plan), plan->column_pieces);
    const int64_t floats =
        plan->row_block * padded_stride(plan->k_block) + panels * (plan->k_block + 1) * PANEL;
    const int64_t tasks = plan->parts * ceil_div(plan->m, plan->m_block) * plan->column_pieces;
    Partials partials =
        reserve_partials(list, at[3], plan->parts, plan->m * plan->n, sizeof(float));
    partials.low = plan->low;
    const Gemm job = {*plan, at[0], at[1], at[2], at[3], partials.arrays};
    ADD_JOB(list, gemm_task, job, tasks, floats * sizeof(float));
    add_partials(list, partials);
}

#endif
