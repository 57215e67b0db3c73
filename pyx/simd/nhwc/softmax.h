/* Softmax across the channels of NHWC images.

   Layout: a block of pixels is transposed to [channel][pixel] in scratch, so that the lanes are
   full however few the channels are. With few pixels or many channels, vectors run along the
   channels. Loops: vectors of pixels; then three passes over the channels. */
#ifndef PYCAFFE_LITE_NHWC_SOFTMAX_H
#define PYCAFFE_LITE_NHWC_SOFTMAX_H

#include "../transpose.h"
#include "../vector_math.h"
#include "work.h"

enum { MAX_TRANSPOSED_CLASSES = 256, MIN_TRANSPOSED_PIXELS = 16 };

INLINE int runs_along_channels(const WindowPlan *plan) {
    return plan->channels > MAX_TRANSPOSED_CLASSES || count_windows(plan) < MIN_TRANSPOSED_PIXELS;
}

static void softmax_pixel(const float *from, int64_t channels, float *to) {
    const Floats lowest = splat(-INFINITY);
    Floats peaks = lowest;
    Floats totals = {0};
    float peak = -INFINITY;
    for (int64_t c = 0; c < channels; c += LANES) {
        const Ints is_present = lane_numbers() < (int32_t)(channels - c);
        peaks = at_least(peaks, choose(is_present, load(from + c), lowest));
    }
    for (int lane = 0; lane < LANES; lane++) peak = peaks[lane] > peak ? peaks[lane] : peak;
    for (int64_t c = 0; c < channels; c += LANES) {
        const Floats powers = exp_float(first_lanes(load(from + c) - peak, channels - c));
        store_lanes(to + c, powers, channels - c);
        totals += first_lanes(powers, channels - c);
    }
    const float total = sum_of_lanes(totals);
    for (int64_t c = 0; c < channels; c += LANES)
        store_lanes(to + c, first_lanes(load(to + c), channels - c) / total, channels - c);
}

static void softmax_pixels(const WindowJob *job, int64_t first, int64_t count, float *transposed) {
    const WindowPlan *plan = &job->plan;
    const int64_t channels = plan->channels;
    const int64_t row_stride = padded_stride(plan->row_block);
    const float *input = job->input + first * plan->input_stride;
    float *output = job->output + first * plan->output_stride;
    if (runs_along_channels(plan)) {
        for (int64_t i = 0; i < count; i++)
            softmax_pixel(input + i * plan->input_stride, channels,
                          output + i * plan->output_stride);
        return;
    }
    transpose_block(input, plan->input_stride, count, channels, transposed, row_stride, 0);
    for (int64_t pixel = 0; pixel < count; pixel += LANES) {
        float *values = transposed + pixel;
        Floats peak = splat(-INFINITY);
        Floats total = {0};
        for (int64_t c = 0; c < channels; c++) peak = at_least(peak, load(values + c * row_stride));
        for (int64_t c = 0; c < channels; c++) {
            const Floats power =
                exp_float(first_lanes(load(values + c * row_stride) - peak, count - pixel));
            store(values + c * row_stride, power);
            total += power;
        }
        for (int64_t c = 0; c < channels; c++)
            store(values + c * row_stride, load(values + c * row_stride) / total);
    }
    transpose_block(transposed, row_stride, channels, count, output, plan->output_stride, 0);
}

INLINE int64_t softmax_scratch(const WindowPlan *plan) {
    return runs_along_channels(plan) ? 0 : plan->channels * padded_stride(plan->row_block);
}

static void block_softmax(WindowPlan *plan) {
    const int64_t pixels = ceil_div(VALUES_PER_TASK, (1 + POWER_VALUES) * plan->channels);
    plan->depth_block = plan->channels;
    plan->row_block = runs_along_channels(plan) ? pixels : round_up(pixels, MIN_TRANSPOSED_PIXELS);
}

#endif
