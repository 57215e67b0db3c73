/* The algorithms of direct.h: what each takes, its work, and its tasks. */
#ifndef PYCAFFE_LITE_NHWC_DIRECT_PLAN_H
#define PYCAFFE_LITE_NHWC_DIRECT_PLAN_H

#include "direct.h"
#include "packing.h"

enum {
    MAX_DOTTED_FILTERS = 8,
    DEEPEST_BLOCK = 1152, /* floats of one row */
    MAX_ROWS = 200,       /* that share one pass over large weights */
};

static int adopt_direct(WindowPlan *plan, const Hardware *hardware) {
    int has_missing_taps = 0;
    for (int axis = 0; axis < 3; axis++)
        has_missing_taps |= has_missing_tap(plan, axis, plan->phases[axis] - 1);
    /* All phases would share a converted row's scale, with pixels that only some of them see. */
    if (has_missing_taps && converts(plan)) return 0;
    return plan->is_pointwise || row_depth(plan) <= plan->micro_kernel->max_depth;
}

static void add_gathering(const WindowPlan *plan, Work *work) {
    if (plan->is_pointwise) return;
    const int64_t taps = volume(plan->kernel);
    const int is_dense = plan->groups == 1 && plan->dilation[2] == 1;
    const int64_t runs = is_dense ? taps / plan->kernel[2] : taps;
    const double gathered = (double)plan->groups * count_windows(plan) * runs;
    work->vectors += gathered * ceil_div(plan->channels * taps / runs, LANES);
    work->scalars += gathered;
}

static Work direct_work(const WindowPlan *plan, const Hardware *hardware) {
    Work work = panel_work(plan, hardware);
    add_gathering(plan, &work);
    if (volume(plan->phases) > 1)
        work.loops += (double)plan->groups * count_windows(plan) * count_panels(plan);
    return work;
}

static void block_direct(WindowPlan *plan, const Hardware *hardware) {
    const int64_t threads = hardware->threads;
    const int64_t rows = count_windows(plan);
    const int64_t panels = count_panels(plan);
    const int64_t unit = plan->is_pointwise ? 1 : plan->channels * plan->kernel[2];
    const int64_t weights = max64(cached_weights(plan) / plan->groups, 1);
    const int64_t min_rows = PRODUCTS_PER_TASK * LANES / weights;
    const int are_resident = 2 * weights <= RESIDENT_WEIGHTS * hardware->l2;
    plan->depth_block = unit * even_block(row_depth(plan) / unit, DEEPEST_BLOCK / unit, 1);
    plan->panel_block = panels;
    if (are_resident) { /* short blocks then write the output nearly in order */
        const int64_t fitting = hardware->l1 / (plan->depth_block + LANES);
        const int64_t most = max64(plan->is_pointwise ? min_rows : min64(min_rows, fitting),
                                   RESIDENT_ROW_TILES * register_rows(plan));
        plan->row_block = balanced_rows(plan, rows, most, threads);
    } else {
        const int64_t fitting = (int64_t)(ROWS_SHARE * hardware->l2) / plan->depth_block;
        plan->row_block = balanced_rows(plan, rows, min64(fitting, MAX_ROWS), 1);
    }
    const int64_t row_blocks = plan->groups * ceil_div(rows, plan->row_block);
    const int64_t wanted = are_resident ? threads : TASKS_PER_THREAD * threads;
    if (threads == 1 || rows <= min_rows || row_blocks >= wanted) return;
    /* Each block of panels gathers and converts its rows anew. */
    const int are_rows_ready =
        plan->is_pointwise && !(converts(plan) && rows > register_rows(plan));
    plan->panel_block = ceil_div(panels, are_rows_ready ? TASKS_PER_THREAD * threads : threads);
    shorten_row_blocks(plan, rows, plan->groups * ceil_div(panels, plan->panel_block), threads);
}

static const Algorithm direct_algorithm = {
    .name = "direct",
    .is_exact = 1,
    .adopt = adopt_direct,
    .work = direct_work,
    .packed_floats = packed_panel_floats,
    .pack = pack_panels,
};

static int adopt_dots(WindowPlan *plan, const Hardware *hardware) {
    plan->kind = KIND_DOTS;
    return plan->filters <= min64(MAX_DOTTED_FILTERS, PANEL) && !plan->transposed &&
           !converts(plan);
}

static Work dots_work(const WindowPlan *plan, const Hardware *hardware) {
    const double sums = (double)plan->groups * count_windows(plan) * round_up(plan->filters, HELD);
    Work work = {.products = sums * ceil_div(row_depth(plan), LANES),
                 .loops = sums,
                 .streamed = beyond_l2(pixel_floats(plan), hardware),
                 .calls = 1};
    add_gathering(plan, &work);
    return work;
}

static int64_t packed_row_floats(const WindowPlan *plan) {
    return plan->groups * plan->filters * row_depth(plan);
}

/* To [filter][tap][channel], a filter for each task. */
static void row_packing_task(const void *untyped, int64_t filter, void *scratch) {
    const WindowJob *job = untyped;
    const WindowPlan *plan = &job->plan;
    const int64_t taps = volume(plan->stored_kernel);
    const float scale = job->scale ? job->scale[filter] : 1;
    const float *from = job->stored_weights + filter * plan->channels * taps;
    float *to = job->weights + filter * row_depth(plan);
    for (Place tap = {0}; !tap.image; step_place(&tap, plan->kernel)) {
        const int64_t stored = stored_tap(plan, (int64_t[3]){0}, &tap, 0, 0);
        for (int64_t c = 0; c < plan->channels; c++) *to++ = from[c * taps + stored] * scale;
    }
}

static void pack_filter_rows(const void *plan, void *const *operands, JobList *list) {
    const WindowJob job = window_job(plan, operands);
    ADD_JOB(list, row_packing_task, job, job.plan.groups * job.plan.filters, 0);
}

static const Algorithm dots_algorithm = {
    .name = "dots",
    .is_exact = 1,
    .adopt = adopt_dots,
    .work = dots_work,
    .packed_floats = packed_row_floats,
    .pack = pack_filter_rows,
};

#endif
