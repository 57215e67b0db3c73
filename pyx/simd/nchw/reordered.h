/* The NHWC convolutions, for NCHW images and weights that may have changed.

   Layout: the workspace holds the packed weights, a bias of zeros, and a block of images on each
   side, in NHWC.
   Loops: pack once; then blocks of images, which are reordered, convolved and reordered back. */
#ifndef PYCAFFE_LITE_NCHW_REORDERED_H
#define PYCAFFE_LITE_NCHW_REORDERED_H

#include "../nhwc/windows.h"
#include "winograd_gradient.h"

enum { REORDERED_L2S = 3 }; /* the images that are reordered together fill L2 about this often */
#define LATE_SHARE 0.3      /* of L2, for weights that a task packs itself */

static void zero_bias_task(const void *untyped, int64_t task, void *scratch) {
    const WindowJob *job = untyped;
    fill_run(job->bias, job->plan.output_stride, (Floats){0});
}

static void nchw_reordered(const void *untyped, void *const *operands, JobList *list) {
    const WindowJob given = window_job(untyped, operands);
    WindowJob job = given;
    WindowPlan *plan = &job.plan;
    const int64_t inputs = volume(plan->input);
    const int64_t outputs = volume(plan->output);
    const int64_t channels = plan->input_stride;
    const int64_t filters = plan->output_stride;
    plan->images = plan->image_block;
    job.stored_weights = given.weights;
    job.input = reserve(list, plan->images * inputs * channels * sizeof(float));
    job.output = reserve(list, plan->images * outputs * filters * sizeof(float));
    float *shared = reserve(list, shared_floats(&job) * sizeof(float));
    if (!given.bias) {
        job.bias = reserve(list, filters * sizeof(float));
        ADD_JOB(list, zero_bias_task, job, 1, 0);
    }
    if (!plan->packs_late) {
        job.weights = reserve(list, packed_panel_floats(plan) * sizeof(float));
        add_packing(list, &job);
    }
    for (int64_t image = 0; image < given.plan.images; image += plan->images) {
        plan->images = min64(plan->image_block, given.plan.images - image);
        float *input = given.input + image * inputs * channels;
        float *output = given.output + image * outputs * filters;
        transpose_dense(list, plan->images, channels, inputs, input, job.input);
        add_windows(list, &job, shared);
        transpose_dense(list, plan->images, outputs, filters, job.output, output);
    }
}

static void block_reordered(WindowPlan *plan, int direction, const Hardware *hardware) {
    const int64_t images = plan->images;
    const int is_gradient = direction == BACKWARD_WEIGHTS;
    /* Each block of images reads the weights once, or adds to them, so it should outweigh them. */
    const int64_t weights = float32_weights(plan) * (is_gradient ? 2 : 1);
    const int64_t fitting = max64(REORDERED_L2S * hardware->l2, weights);
    plan->image_block = even_block(images, fitting * images / pixel_floats(plan), 1);
    plan->images = plan->image_block;
    if (is_gradient)
        block_gradient(plan, hardware);
    else
        block_windows(plan, hardware);
    plan->images = images;
    if (plan->kind != KIND_WINOGRAD || is_gradient || plan->splits_points) return;
    const int64_t per_channel = volume(plan->points) * volume(plan->slices) * PANEL;
    const int64_t most = max64((int64_t)(LATE_SHARE * hardware->l2) / per_channel, LANES);
    plan->packs_late = plan->row_block >= count_panel_rows(plan) && plan->image_block == images;
    plan->depth_block = even_block(plan->channels, most, 4);
}

static Work reordered_work(const WindowPlan *plan, const Algorithm *algorithm, int direction,
                           const Hardware *hardware) {
    Work work;
    if (direction == BACKWARD_WEIGHTS) {
        WindowPlan blocked = *plan;
        block_reordered(&blocked, direction, hardware);
        work = gradient_work(&blocked, hardware);
    } else {
        const int64_t stored =
            plan->groups * plan->filters * plan->channels * volume(plan->stored_kernel);
        work = algorithm->work(plan, hardware);
        work.weights += float32_weights(plan);
        work.transposed += stored * volume(plan->phases); /* each phase transposes all the taps */
    }
    work.transposed += pixel_floats(plan);
    return work;
}

#endif
