/* Depthwise convolution of channels-last images, for kernels 3 or 5 wide at stride 1 or 2.
   Neighbouring outputs share their loads. A task takes row_block whole rows of the output. */
#ifndef PYCAFFE_LITE_DEPTHWISE_H
#define PYCAFFE_LITE_DEPTHWISE_H

#include "direct.h"

enum { STRIP = 4, STRIP_VECTORS = 2 };

INLINE int64_t strip_span(int64_t width, int64_t stride) { return (STRIP - 1) * stride + width; }

/* `pixels` has a span of pointers for each of `lines` kernel rows, whose weights follow each other. */
INLINE void convolve_strip(const WindowJob *job, const Finish *finish, const float *const *pixels, const float *weights,
                           int64_t lines, int64_t first, int64_t count, int64_t c, const int width,
                           const int stride, const int vectors) {
    const int64_t channels = job->plan.channels, pitch = job->plan.output_pitch;
    Floats totals[STRIP][STRIP_VECTORS] = {0}, taps[5][STRIP_VECTORS];
    for (int64_t line = 0; line < lines; line++, pixels += strip_span(width, stride)) {
        UNROLL for (int x = 0; x < width; x++, weights += channels)
            UNROLL for (int v = 0; v < vectors; v++) taps[x][v] = load(weights + c + v * LANES);
        UNROLL for (int i = 0; i < strip_span(width, stride); i++)
            UNROLL for (int v = 0; v < vectors; v++) {
                const Floats value = load(pixels[i] + c + v * LANES);
                UNROLL for (int o = 0; o < STRIP; o++)
                    if (is_within(i - o * stride, width)) MULTIPLY_ADD(totals[o][v], value, taps[i - o * stride][v]);
            }
    }
    float *out = job->output + first * pitch + c;
    UNROLL for (int o = 0; o < STRIP; o++)
        UNROLL for (int v = 0; v < vectors; v++)
            if (o < count)
                store_lanes(out + o * pitch + v * LANES, finished(finish, totals[o][v], first + o, c + v * LANES),
                            vectors > 1 ? LANES : channels - c);
}

INLINE void convolve_rows(const WindowJob *job, int64_t task, float *zeros, const int width, const int stride) {
    const WindowPlan plan = job->plan;
    const Finish finish = finish_from(job, 0);
    const float **pixels = (const float **)(zeros + padded_pitch(plan.channels));
    const int vectors = width == 3 || TILE_VECTORS > 2 ? STRIP_VECTORS : 1;
    const int64_t last = min64((task + 1) * plan.row_block, plan.images * plan.output[1]);
    fill_run(zeros, plan.channels, (Floats){0});
    for (int64_t row = task * plan.row_block; row < last; row++) {
        const int64_t top = row % plan.output[1] * plan.stride[1] - plan.pad[1];
        const Span rows = clip_span(top, plan.dilation[1], plan.kernel[1], plan.input[1]);
        const int64_t lines = rows.end - rows.lead, first_line = row / plan.output[1] * plan.input[1] + rows.first;
        const float *weights = job->weights + rows.lead * width * plan.channels;
        for (int64_t x = 0; x < plan.output[2]; x += STRIP) {
            const int64_t first = row * plan.output[2] + x, count = plan.output[2] - x, left = x * stride - plan.pad[2];
            const float **next = pixels;
            for (int64_t line = 0; line < lines; line++) {
                const float *start = job->input + (first_line + line * plan.dilation[1]) * plan.input[2] * plan.input_pitch;
                UNROLL for (int i = 0; i < strip_span(width, stride); i++)
                    *next++ = is_within(left + i, plan.input[2]) ? start + (left + i) * plan.input_pitch : zeros;
            }
            int64_t c = 0;
            for (; vectors > 1 && c + vectors * LANES <= plan.channels; c += vectors * LANES)
                convolve_strip(job, &finish, pixels, weights, lines, first, count, c, width, stride, vectors);
            for (; c < plan.channels; c += LANES)
                convolve_strip(job, &finish, pixels, weights, lines, first, count, c, width, stride, 1);
        }
    }
}

static void depthwise_task(const void *untyped, int64_t task, void *scratch) {
    const WindowJob *job = untyped;
    switch (job->plan.kernel[2] * 10 + job->plan.stride[2]) {
        case 31: convolve_rows(job, task, scratch, 3, 1); break;
        case 32: convolve_rows(job, task, scratch, 3, 2); break;
        case 51: convolve_rows(job, task, scratch, 5, 1); break;
        default: convolve_rows(job, task, scratch, 5, 2);
    }
}

static int convolve_strips(const Pool *pool, const WindowJob *job) {
    const WindowPlan *plan = &job->plan;
    const int64_t pointers = plan->kernel[1] * strip_span(plan->kernel[2], plan->stride[2]);
    return pool->run(depthwise_task, job, ceil_div(plan->images * plan->output[1], plan->row_block),
                     padded_pitch(plan->channels) * sizeof(float) + pointers * sizeof(float *));
}

#endif
