/* The channels-last convolutions, for planar images and weights that may have changed.

   Layout: the workspace holds the packed weights, a bias of zeros, and a block of images on each
   side, turned channels-last.
   Loops: pack once; then blocks of images, which are turned, convolved and turned back. */
#ifndef PYCAFFE_LITE_PLANAR_H
#define PYCAFFE_LITE_PLANAR_H

#include "../transpose.h"
#include "windows.h"

static int convolve_planar(const Pool *pool, const WindowJob *given) {
    WindowJob job = *given;
    WindowPlan *plan = &job.plan;
    const int64_t images = plan->images;
    const int64_t inputs = volume(plan->input);
    const int64_t outputs = volume(plan->output);
    const int64_t channels = plan->input_pitch;
    const int64_t filters = plan->output_pitch;
    const int is_winograd = plan->kind == KIND_WINOGRAD;
    const Packing packing = {plan, given->weights, NULL, factors_of(plan)};
    plan->images = plan->image_block;
    job.stored_weights = given->weights;

    const Winograd widest = is_winograd ? lay_out_winograd(&job) : (Winograd){0};
    const int64_t weight_floats = plan->packs_late ? 0 : packed_columns(plan) * packed_depth(plan);
    const int64_t bias_floats = padded_pitch(filters);
    const int64_t input_floats = padded_pitch(plan->images * inputs * channels);
    const int64_t output_floats = padded_pitch(plan->images * outputs * filters);
    const int64_t floats = weight_floats + bias_floats + input_floats + output_floats +
                           (is_winograd ? shared_floats(&widest) : 0);
    job.weights = pool->workspace(floats * sizeof(float));
    if (!job.weights) return -1;
    job.input = job.weights + weight_floats + bias_floats;
    job.output = job.input + input_floats;
    if (!job.bias) {
        job.bias = job.weights + weight_floats;
        fill_run(job.bias, filters, (Floats){0});
    }
    if (!plan->packs_late && pack_weights(pool, plan, given->weights, job.weights)) return -1;

    for (int64_t image = 0; image < images; image += plan->images) {
        plan->images = min64(plan->image_block, images - image);
        float *input = given->input + image * inputs * channels;
        float *output = given->output + image * outputs * filters;
        if (turn(pool, plan->images, channels, inputs, input, job.input)) return -1;
        if (is_winograd) {
            Winograd w = lay_out_winograd(&job);
            w.packing = plan->packs_late ? &packing : NULL;
            if (run_winograd(pool, w, job.output + output_floats)) return -1;
        } else if (run_windows(pool, &job)) {
            return -1;
        }
        if (turn(pool, plan->images, outputs, filters, job.output, output)) return -1;
    }
    return 0;
}

#endif
