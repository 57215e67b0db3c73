/* An NHWC kernel of any kind: as jobs, or some lines of it in the calling task. */
#ifndef PYCAFFE_LITE_NHWC_WINDOWS_H
#define PYCAFFE_LITE_NHWC_WINDOWS_H

#include "depthwise.h"
#include "direct_plan.h"
#include "lines.h"
#include "local_response.h"
#include "neighbours.h"
#include "overlap.h"
#include "softmax.h"
#include "winograd_plan.h"

/* In floats. */
static int64_t window_scratch(const WindowJob *job) {
    switch (job->plan.kind) {
        case KIND_DIRECT:
        case KIND_DOTS: return direct_scratch(&job->plan);
        case KIND_LINES: return lines_scratch(&job->plan);
        case KIND_STRIPS: return strips_scratch(&job->plan);
        case KIND_LOCAL_RESPONSE: return local_response_scratch(&job->plan);
        case KIND_SOFTMAX: return softmax_scratch(&job->plan);
        case KIND_WINOGRAD: {
            const Winograd w = lay_out_winograd(job);
            return winograd_scratch(&w);
        }
        default: return 0;
    }
}

INLINE int has_panels(const WindowPlan *plan) { return plan->kind <= KIND_WINOGRAD; }

/* Its rows are windows, or for strips whole lines. Without panels, a block is of channels. */
static void slide_share(const WindowJob *job, Share share, float *scratch) {
    const int64_t end = share.row + share.rows;
    switch (job->plan.kind) {
        case KIND_DIRECT: convolve_directly(job, share, scratch); break;
        case KIND_DOTS: convolve_by_dots(job, share, scratch); break;
        case KIND_LINES: convolve_along_lines(job, share, scratch); break;
        case KIND_STRIPS: convolve_strips(job, share.row, end, scratch); break;
        case KIND_LOCAL_RESPONSE: normalize_locally(job, share.row, share.rows, scratch); break;
        case KIND_SOFTMAX: softmax_pixels(job, share.row, share.rows, scratch); break;
        default: fold_windows(job, share.row, end, share.panel, share.last_panel);
    }
}

INLINE int64_t count_rows(const WindowPlan *plan) {
    return plan->kind == KIND_STRIPS ? plan->images * plan->grid[1] : count_windows(plan);
}

static Share locate_windows(const WindowPlan *plan, int64_t task) {
    if (has_panels(plan)) return locate_share(plan, count_rows(plan), task);
    Share share = {0};
    share.panel =
        take_digit(&task, ceil_div(plan->channels, plan->depth_block)) * plan->depth_block;
    share.last_panel = min64(share.panel + plan->depth_block, plan->channels);
    share.row = task * plan->row_block;
    share.rows = min64(plan->row_block, count_rows(plan) - share.row);
    return share;
}

static void window_task(const void *untyped, int64_t task, void *scratch) {
    const WindowJob *job = untyped;
    slide_share(job, locate_windows(&job->plan, task), scratch);
}

static Lines window_lines(const void *untyped, int64_t task) {
    const WindowPlan *plan = &((const WindowJob *)untyped)->plan;
    return lines_under(plan, locate_windows(plan, task));
}

static TaskSet window_writers(const void *untyped, Lines lines) {
    const WindowPlan *plan = &((const WindowJob *)untyped)->plan;
    if (has_panels(plan)) return shares_writing(plan, count_rows(plan), lines);
    TaskSet tasks = row_blocks_of(plan, lines);
    tasks.first *= ceil_div(plan->channels, plan->depth_block);
    tasks.count *= ceil_div(plan->channels, plan->depth_block);
    return tasks;
}

/* `shared` has room for shared_floats. */
static void add_windows(JobList *list, const WindowJob *job, float *shared) {
    const WindowPlan *plan = &job->plan;
    if (plan->kind == KIND_WINOGRAD) {
        add_winograd(list, job, shared);
        return;
    }
    const int64_t rows = count_rows(plan);
    const int64_t tasks = has_panels(plan) ? count_shares(plan, rows)
                                           : ceil_div(rows, plan->row_block) *
                                                 ceil_div(plan->channels, plan->depth_block);
    ADD_JOB(list, window_task, *job, tasks, window_scratch(job) * sizeof(float));
    if (works_by_lines(plan)) describe_lines(list, window_lines, window_writers);
}

static void nhwc_windows(const void *plan, void *const *operands, JobList *list) {
    const WindowJob job = window_job(plan, operands);
    add_windows(list, &job, reserve(list, shared_floats(&job) * sizeof(float)));
}

/* Cuts the plan into tasks, once its strides are known. */
static void block_windows(WindowPlan *plan, const Hardware *hardware) {
    /* A part of a Concat is not dense, and is gathered instead, with the same packed weights. */
    if (plan->kind == KIND_LINES && plan->input_stride != plan->channels) plan->kind = KIND_DIRECT;
    switch (plan->kind) {
        case KIND_DIRECT:
        case KIND_DOTS: block_direct(plan, hardware); break;
        case KIND_LINES: block_lines(plan, hardware); break;
        case KIND_WINOGRAD: block_winograd(plan, hardware); break;
        case KIND_STRIPS: block_strips(plan); break;
        case KIND_LOCAL_RESPONSE: block_local_response(plan); break;
        case KIND_SOFTMAX: block_softmax(plan); break;
        default: block_neighbours(plan, hardware);
    }
}

/* Lines `first` to `last` of the first image. For Winograd, `first` starts a line of tiles. */
static void slide_lines(const WindowJob *job, int64_t first, int64_t last, float *scratch) {
    const WindowPlan *plan = &job->plan;
    int64_t per_line = plan->kind == KIND_STRIPS ? 1 : plan->grid[2];
    Winograd w;
    if (plan->kind == KIND_WINOGRAD) {
        w = lay_out_winograd(job);
        per_line = w.tiling.grid[2];
        first /= w.tiling.size[1];
        last = ceil_div(last, w.tiling.size[1]);
    }
    const int64_t end = last * per_line;
    Share share = {.last_panel = has_panels(plan) ? count_panels(plan) : plan->channels};
    for (share.row = first * per_line; share.row < end; share.row += share.rows) {
        share.rows = min64(plan->row_block, end - share.row);
        for (share.group = 0; share.group < plan->groups; share.group++) {
            if (plan->kind == KIND_WINOGRAD)
                convolve_tiles(&w, share, scratch);
            else
                slide_share(job, share, scratch);
        }
    }
}

#endif
