/* The lines that a task reads and writes, by which a job starts before its producer has ended. */
#ifndef PYCAFFE_LITE_NHWC_OVERLAP_H
#define PYCAFFE_LITE_NHWC_OVERLAP_H

#include "work.h"

/* Whether each of its rows lies within a few neighbouring lines of a 2-D output. */
INLINE int works_by_lines(const WindowPlan *plan) {
    const int is_flat = plan->input[0] == 1 && plan->grid[0] == 1 && plan->kernel[0] == 1;
    const int interleaves = plan->points[1] > 1 && plan->dilation[1] > 1;
    return is_flat && !interleaves && volume(plan->phases) == 1;
}

/* The output lines that are made together. */
INLINE int64_t line_unit(const WindowPlan *plan) {
    return plan->points[1] == 1 ? 1 : plan->points[1] - plan->slice_taps + 1;
}

/* The input lines under one window. The zeros that fill up Winograd's last slice read some too. */
INLINE int64_t line_reach(const WindowPlan *plan) {
    if (plan->points[1] > 1) return round_up(plan->kernel[1], plan->slice_taps * plan->stride[1]);
    return (plan->kernel[1] - 1) * plan->dilation[1] + 1;
}

INLINE int64_t rows_per_unit(const WindowPlan *plan) {
    return plan->kind == KIND_STRIPS ? 1 : rows_along(plan, 2);
}

/* Counted through all images, and cut to the image of the row. */
INLINE int64_t input_line(const WindowPlan *plan, int64_t row, int64_t lines_down) {
    int64_t image = row / rows_per_unit(plan);
    const int64_t top = take_digit(&image, rows_along(plan, 1)) * line_unit(plan);
    const int64_t line = top * plan->stride[1] - plan->pad[1] + lines_down;
    return image * plan->input[1] + min64(max64(line, 0), plan->input[1]);
}

static Lines lines_under(const WindowPlan *plan, Share share) {
    const int64_t height = (line_unit(plan) - 1) * plan->stride[1] + line_reach(plan);
    return (Lines){.first = input_line(plan, share.row, 0),
                   .end = input_line(plan, share.row + share.rows - 1, height)};
}

INLINE int64_t first_row_of(const WindowPlan *plan, int64_t line) {
    const int64_t unit = line % plan->output[1] / line_unit(plan);
    return (line / plan->output[1] * rows_along(plan, 1) + unit) * rows_per_unit(plan);
}

/* The blocks of rows that write these lines, as if each were one task. */
static TaskSet row_blocks_of(const WindowPlan *plan, Lines lines) {
    const int64_t first = first_row_of(plan, lines.first) / plan->row_block;
    const int64_t last_row = first_row_of(plan, lines.end - 1) + rows_per_unit(plan) - 1;
    return (TaskSet){.first = first, .count = last_row / plan->row_block + 1 - first, .repeats = 1};
}

/* For tasks in the order of locate_share. */
static TaskSet shares_writing(const WindowPlan *plan, int64_t rows, Lines lines) {
    TaskSet tasks = row_blocks_of(plan, lines);
    tasks.step = ceil_div(rows, plan->row_block);
    tasks.repeats = count_shares(plan, rows) / tasks.step;
    return tasks;
}

#endif
