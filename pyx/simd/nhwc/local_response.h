/* LRN across the channels of NHWC images. kernel[2] is the number of channels in a window.

   Layout: the squares of a block of pixels lie in scratch, with zeros between pixels.
   Loops: all squares are written before any is read, since a load that straddles two recent stores
   would stall. Then pixels; vectors of channels; the window. */
#ifndef PYCAFFE_LITE_NHWC_LOCAL_RESPONSE_H
#define PYCAFFE_LITE_NHWC_LOCAL_RESPONSE_H

#include "../vector_math.h"
#include "work.h"

static void normalize_locally(const WindowJob *job, int64_t first, int64_t count, float *squares) {
    const WindowPlan plan = job->plan;
    const int64_t size = plan.kernel[2];
    const int64_t pixel_stride = plan.channels + size / 2;
    const float k = plan.lrn[0];
    const float alpha = plan.lrn[1] / size;
    const float beta = plan.lrn[2];
    fill_run(squares, size / 2, (Floats){0});
    for (int64_t i = 0; i < count; i++) {
        const float *from = job->input + (first + i) * plan.input_stride;
        float *to = squares + i * pixel_stride + size / 2;
        for (int64_t c = 0; c < plan.channels; c += LANES)
            store(to + c, load(from + c) * load(from + c));
        fill_run(to + plan.channels, size / 2, (Floats){0});
    }
    for (int64_t i = 0; i < count; i++)
        for (int64_t c = 0; c < plan.channels; c += LANES) {
            Floats total = {0};
            for (int64_t j = 0; j < size; j++) total += load(squares + i * pixel_stride + c + j);
            const Floats x = load(job->input + (first + i) * plan.input_stride + c);
            const Floats base = k + alpha * total;
            const Floats root = sqrt_float(base);
            const Floats y =
                beta == 0.75f ? x / (root * sqrt_float(root)) : x * pow_float(base, splat(-beta));
            store_lanes(job->output + (first + i) * plan.output_stride + c, y, plan.channels - c);
        }
}

INLINE int64_t local_response_scratch(const WindowPlan *plan) {
    return (plan->row_block + 1) * (plan->channels + plan->kernel[2]);
}

static void block_local_response(WindowPlan *plan) {
    plan->depth_block = plan->channels;
    plan->row_block = ceil_div(VALUES_PER_TASK, (plan->kernel[2] + POWER_VALUES) * plan->channels);
}

#endif
