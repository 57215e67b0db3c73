/* Softmax across the channels of channels-last images.

   Layout: a block of pixels is turned to [channel][pixel] in scratch, so that the lanes are full
   however few the channels are.
   Loops: vectors of pixels; then three passes over the channels. */
#ifndef PYCAFFE_LITE_SOFTMAX_H
#define PYCAFFE_LITE_SOFTMAX_H

#include "../transpose.h"
#include "../vector_math.h"

static void softmax_pixels(const WindowJob *job, int64_t first, int64_t count, float *turned) {
    const WindowPlan *plan = &job->plan;
    const int64_t channels = plan->channels;
    const int64_t pitch = padded_pitch(plan->row_block);
    const float *input = job->input + first * plan->input_pitch;
    transpose_block(input, plan->input_pitch, count, channels, turned, pitch, 0);
    for (int64_t pixel = 0; pixel < count; pixel += LANES) {
        float *values = turned + pixel;
        Floats peak = splat(-INFINITY);
        Floats total = {0};
        for (int64_t c = 0; c < channels; c++) peak = at_least(peak, load(values + c * pitch));
        for (int64_t c = 0; c < channels; c++) {
            const Floats power =
                exp_float(first_lanes(load(values + c * pitch) - peak, count - pixel));
            store(values + c * pitch, power);
            total += power;
        }
        for (int64_t c = 0; c < channels; c++)
            store(values + c * pitch, load(values + c * pitch) / total);
    }
    float *output = job->output + first * plan->output_pitch;
    transpose_block(turned, pitch, channels, count, output, plan->output_pitch, 0);
}

INLINE int64_t softmax_scratch(const WindowPlan *plan) {
    return plan->channels * padded_pitch(plan->row_block);
}

#endif
