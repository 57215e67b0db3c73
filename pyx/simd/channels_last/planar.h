/* Winograd for planar images and weights that may have changed: pack, turn the layout, convolve,
   and turn it back, a few images at a time. */
#ifndef PYCAFFE_LITE_PLANAR_H
#define PYCAFFE_LITE_PLANAR_H

#include "../transpose.h"
#include "winograd.h"

static int convolve_planar(const Pool *pool, const WindowJob *given) {
    WindowJob job = *given;
    WindowPlan *plan = &job.plan;
    const int64_t images = plan->images, inputs = volume(plan->input), outputs = volume(plan->output);
    const int64_t channels = plan->input_pitch, filters = plan->output_pitch;
    plan->images = plan->image_block;
    const Winograd widest = lay_out_winograd(&job);
    /* Weights that only one task reads are packed by that task, and never leave the cache. */
    const Packing packing = {plan, given->weights, NULL, factors_of(plan)};
    const int packs_late = plan->image_block >= images && plan->row_block >= widest.tiles;
    const int64_t weights = packs_late ? 0 : packed_floats(plan), biases = padded_pitch(filters);
    const int64_t input = padded_pitch(plan->images * inputs * channels), output = padded_pitch(plan->images * outputs * filters);
    job.weights = pool->workspace((weights + biases + input + output + shared_floats(&widest)) * sizeof(float));
    if (!job.weights || (!packs_late && pack_weights(pool, plan, given->weights, job.weights))) return -1;
    job.input = job.weights + weights + biases, job.output = job.input + input;
    if (!job.bias) fill_run(job.bias = job.weights + weights, filters, (Floats){0});
    for (int64_t image = 0; image < images; image += plan->images) {
        plan->images = min64(plan->image_block, images - image);
        Winograd w = lay_out_winograd(&job);
        w.packing = packs_late ? &packing : NULL;
        if (turn(pool, plan->images, channels, inputs, given->input + image * inputs * channels, job.input) ||
            run_winograd(pool, w, job.output + output) ||
            turn(pool, plan->images, outputs, filters, job.output, given->output + image * outputs * filters))
            return -1;
    }
    return 0;
}

#endif
