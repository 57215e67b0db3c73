/* Depthwise convolution of channels-last 2-D images, for the usual widths of kernel and strides.
   The windows of a strip are neighbours in a line, and share their loads.

   Layout: the weights are [tap][channel].
   Loops: lines of the output; strips; vectors of channels; kernel lines; then the strip's pixels,
   which are unrolled. */
#ifndef PYCAFFE_LITE_DEPTHWISE_H
#define PYCAFFE_LITE_DEPTHWISE_H

#include "places.h"

enum { STRIP = TILE_VECTORS > 2 ? 7 : 4, STRIP_VECTORS = 2, WIDEST_STRIP_KERNEL = 7 };

typedef struct {
    /* For each kernel line that lies in the image, the pixels under the strip. Padding is zeros. */
    const float **pixels;
    int64_t shift; /* of all those, in floats */
    const float *weights;
    int64_t lines, channels;
    float *output;
    int64_t output_pitch, first_pixel, windows;
    Finish finish;
} Strip;

INLINE int strip_span(int width, int stride) { return (STRIP - 1) * stride + width; }

INLINE void convolve_strip(const Strip *strip, int64_t c, const int width, const int stride,
                           const int vectors) {
    const int span = strip_span(width, stride);
    const int rows = STRIP;
    const float **pixels = strip->pixels;
    const int64_t offset = strip->shift + c;
    const float *weights = strip->weights + c;
    Floats totals[STRIP][STRIP_VECTORS];
    FOR_EACH_TOTAL (o, v) totals[o][v] = load(strip->finish.bias + c + v * LANES);
    for (int64_t line = 0; line < strip->lines; line++) {
        Floats taps[WIDEST_STRIP_KERNEL][STRIP_VECTORS];
        UNROLLED_FOR (int x = 0; x < width; x++) {
            UNROLLED_FOR (int v = 0; v < vectors; v++) taps[x][v] = load(weights + v * LANES);
            weights += strip->channels;
        }
        UNROLLED_FOR (int i = 0; i < span; i++)
            UNROLLED_FOR (int v = 0; v < vectors; v++) {
                const Floats value = in_last_register(load(pixels[i] + offset + v * LANES));
                UNROLLED_FOR (int o = 0; o < STRIP; o++) {
                    if (is_within(i - o * stride, width))
                        MULTIPLY_ADD(totals[o][v], value, taps[i - o * stride][v]);
                }
            }
        pixels += span;
    }
    const Finish finish = strip->finish;
    const int64_t pitch = strip->output_pitch;
    const int64_t lanes = vectors > 1 ? LANES : strip->channels - c;
    const int is_plain = !finish.residual && !finish.slopes;
    float *out = strip->output + strip->first_pixel * pitch + c;
    if (is_plain && strip->windows >= STRIP && lanes >= LANES) {
        FOR_EACH_TOTAL (o, v) store(out + o * pitch + v * LANES, clamped(&finish, totals[o][v]));
        return;
    }
    FOR_EACH_TOTAL (o, v) {
        if (o >= strip->windows) return;
        const Floats result =
            finished(&finish, totals[o][v], strip->first_pixel + o, c + v * LANES);
        store_lanes(out + o * pitch + v * LANES, result, lanes);
    }
}

INLINE void convolve_lines(const WindowJob *job, int64_t first, int64_t last, float *zeros,
                           const int width, const int stride) {
    const WindowPlan *plan = &job->plan;
    const int span = strip_span(width, stride);
    const int vectors = width == 3 || TILE_VECTORS > 2 ? STRIP_VECTORS : 1;
    const int64_t channels = plan->channels;
    const int64_t pitch = plan->input_pitch;
    const int64_t input_width = plan->input[2];
    Strip strip = {
        .pixels = (const float **)(zeros + padded_pitch(channels)),
        .channels = channels,
        .output = job->output,
        .output_pitch = plan->output_pitch,
        .finish = finish_from(job, 0),
    };
    fill_run(zeros, channels, (Floats){0});
    for (int64_t row = first; row < last; row++) {
        const int64_t top = row % plan->grid[1] * plan->stride[1] - plan->pad[1];
        const Span lines = clip_span(top, plan->dilation[1], plan->kernel[1], plan->input[1]);
        const int64_t first_line = row / plan->grid[1] * plan->input[1] + lines.first;
        strip.lines = lines.end - lines.lead;
        strip.weights = job->weights + lines.lead * width * channels;
        int was_inside = 0;
        for (int64_t x = 0; x < plan->grid[2]; x += STRIP) {
            const int64_t left = x * stride - plan->pad[2];
            const int is_inside = left >= 0 && left + span <= input_width;
            const int slides_on = is_inside && was_inside;
            was_inside = is_inside;
            strip.shift = slides_on ? strip.shift + STRIP * stride * pitch : 0;
            for (int64_t line = 0; line < strip.lines && !slides_on; line++) {
                const float *start =
                    job->input +
                    ((first_line + line * plan->dilation[1]) * input_width + left) * pitch;
                const float **pixels = strip.pixels + line * span;
                UNROLLED_FOR (int i = 0; i < span; i++) pixels[i] = start + i * pitch;
                for (int i = 0; i < span && !is_inside; i++)
                    if (!is_within(left + i, input_width)) pixels[i] = zeros;
            }
            strip.first_pixel = row * plan->grid[2] + x;
            strip.windows = plan->grid[2] - x;
            int64_t c = 0;
            for (; vectors > 1 && c + vectors * LANES <= channels; c += vectors * LANES)
                convolve_strip(&strip, c, width, stride, vectors);
            for (; c < channels; c += LANES) convolve_strip(&strip, c, width, stride, 1);
        }
    }
}

/* Lines are numbered through the batch. */
static void convolve_strips(const WindowJob *job, int64_t first, int64_t last, float *scratch) {
    switch (job->plan.kernel[2] * 10 + job->plan.stride[2]) {
        case 31: convolve_lines(job, first, last, scratch, 3, 1); break;
        case 32: convolve_lines(job, first, last, scratch, 3, 2); break;
        case 51: convolve_lines(job, first, last, scratch, 5, 1); break;
        case 52: convolve_lines(job, first, last, scratch, 5, 2); break;
        default: convolve_lines(job, first, last, scratch, 7, 1);
    }
}

INLINE int64_t strips_scratch(const WindowPlan *plan) {
    const int64_t pointers = plan->kernel[1] * strip_span(plan->kernel[2], plan->stride[2]);
    return padded_pitch(plan->channels) + pointers * sizeof(float *) / sizeof(float);
}

#endif
