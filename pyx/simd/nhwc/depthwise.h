/* Depthwise convolution of NHWC 2-D images, for the usual widths of kernel and strides.
   The windows of a strip are neighbours in a line, and share their loads.

   Layout: the weights are [tap][channel].
   Loops: lines of the output; strips; vectors of channels; kernel lines; then the strip's pixels,
   which are unrolled. */
#ifndef PYCAFFE_LITE_NHWC_DEPTHWISE_H
#define PYCAFFE_LITE_NHWC_DEPTHWISE_H

#include "slices.h"

enum { STRIP = TILE_VECTORS > 2 ? 7 : 4, STRIP_VECTORS = 2, WIDEST_STRIP_KERNEL = 7 };

typedef struct {
    /* For each kernel line that lies in the image, the pixels under the strip. Padding is zeros. */
    const float **pixels;
    int64_t shift; /* of all those, in floats */
    const float *weights;
    int64_t lines, channels;
    float *output;
    int64_t output_stride, first_pixel, windows;
    Epilogue epilogue;
} Strip;

INLINE int strip_span(int width, int stride) { return (STRIP - 1) * stride + width; }

INLINE void load_vectors(Floats *to, const float *pixel, int64_t offset, const int vectors) {
    UNROLLED_FOR (int v = 0; v < vectors; v++) to[v] = load(pixel + offset + v * LANES);
}

INLINE void convolve_strip(const Strip *strip, int64_t c, const int width, const int stride,
                           const int vectors) {
    const int span = strip_span(width, stride);
    const int rows = STRIP;
    const float **pixels = strip->pixels;
    int64_t offset = strip->shift + c;
#if IS_NEON
    OPAQUE(offset);
#endif
    const float *weights = strip->weights + c;
    Floats totals[STRIP][STRIP_VECTORS];
    FOR_EACH_TOTAL (o, v) totals[o][v] = load(strip->epilogue.bias + c + v * LANES);
    for (int64_t line = 0; line < strip->lines; line++) {
        Floats taps[WIDEST_STRIP_KERNEL][STRIP_VECTORS];
        UNROLLED_FOR (int x = 0; x < width; x++) {
            UNROLLED_FOR (int v = 0; v < vectors; v++) taps[x][v] = load(weights + v * LANES);
            weights += strip->channels;
        }
#if IS_NEON /* a pixel is loaded while the one before is used, for the cores that run in order */
        const float *places[2 * STRIP + WIDEST_STRIP_KERNEL];
        Floats loaded[2][STRIP_VECTORS];
        UNROLLED_FOR (int i = 0; i < span; i++) places[i] = pixels[i];
        load_vectors(loaded[0], places[0], offset, vectors);
#endif
        UNROLLED_FOR (int i = 0; i < span; i++)
            UNROLLED_FOR (int v = 0; v < vectors; v++) {
#if IS_NEON
                if (v == 0 && i + 1 < span)
                    load_vectors(loaded[(i + 1) % 2], places[i + 1], offset, vectors);
                const Floats value = loaded[i % 2][v];
#else
                const Floats value = in_last_register(load(pixels[i] + offset + v * LANES));
#endif
                UNROLLED_FOR (int o = 0; o < STRIP; o++) {
                    if (is_within(i - o * stride, width))
                        MULTIPLY_ADD(totals[o][v], value, taps[i - o * stride][v]);
                }
            }
        pixels += span;
    }
    const Epilogue epilogue = strip->epilogue;
    const int64_t pixel_stride = strip->output_stride;
    const int64_t lanes = vectors > 1 ? LANES : strip->channels - c;
    const int is_plain = !epilogue.residual && !epilogue.slopes;
    float *out = strip->output + strip->first_pixel * pixel_stride + c;
#if IS_NEON /* with so few lanes, the epilogue is much of the work */
    if (is_plain && lanes >= LANES) {
        FOR_EACH_TOTAL (o, v) totals[o][v] = raised_to(totals[o][v], splat(epilogue.low));
        if (epilogue.high != INFINITY)
            FOR_EACH_TOTAL (o, v) totals[o][v] = lowered_to(totals[o][v], splat(epilogue.high));
        FOR_EACH_TOTAL (o, v) {
            if (o && o >= strip->windows) return;
            store(out + o * pixel_stride + v * LANES, totals[o][v]);
        }
        return;
    }
#else
    if (is_plain && strip->windows >= STRIP && lanes >= LANES) {
        FOR_EACH_TOTAL (o, v)
            store(out + o * pixel_stride + v * LANES, clamped(&epilogue, totals[o][v]));
        return;
    }
#endif
    FOR_EACH_TOTAL (o, v) {
        if (o >= strip->windows) return;
        const Floats result =
            apply_epilogue(&epilogue, totals[o][v], strip->first_pixel + o, c + v * LANES);
        store_lanes(out + o * pixel_stride + v * LANES, result, lanes);
    }
}

INLINE void convolve_lines(const WindowJob *job, int64_t first, int64_t last, float *zeros,
                           const int width, const int stride) {
    const WindowPlan *plan = &job->plan;
    const int span = strip_span(width, stride);
    const int vectors = width == 3 || TILE_VECTORS > 2 ? STRIP_VECTORS : 1;
    const int64_t channels = plan->channels;
    const int64_t pixel_stride = plan->input_stride;
    const int64_t input_width = plan->input[2];
    Strip strip = {
        .pixels = (const float **)(zeros + padded_stride(channels)),
        .channels = channels,
        .output = job->output,
        .output_stride = plan->output_stride,
        .epilogue = epilogue_at(job, 0),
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
            strip.shift = slides_on ? strip.shift + STRIP * stride * pixel_stride : 0;
            for (int64_t line = 0; line < strip.lines && !slides_on; line++) {
                const float *start =
                    job->input +
                    ((first_line + line * plan->dilation[1]) * input_width + left) * pixel_stride;
                const float **pixels = strip.pixels + line * span;
                UNROLLED_FOR (int i = 0; i < span; i++) pixels[i] = start + i * pixel_stride;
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
    return padded_stride(plan->channels) + pointers * sizeof(float *) / sizeof(float);
}

static int has_strips(const WindowPlan *plan) {
    const int64_t width = plan->kernel[2];
    const int is_usual =
        width == 7 ? plan->stride[2] == 1 : (width == 3 || width == 5) && plan->stride[2] <= 2;
    const int is_flat = plan->input[0] == 1 && plan->grid[0] == 1 && plan->kernel[0] == 1;
    return is_usual && is_flat && !plan->pad[0] && plan->dilation[2] == 1 && !plan->transposed;
}

/* The groups become the channels. What has no strips runs in neighbours.h. */
static int adopt_depthwise(WindowPlan *plan, const Hardware *hardware) {
    if (plan->groups == 1 || plan->channels > 1 || plan->filters > 1 || converts(plan)) return 0;
    plan->channels = plan->filters = plan->groups;
    plan->groups = 1;
    plan->kind = has_strips(plan) ? KIND_STRIPS : KIND_WEIGHTED;
    return 1;
}

static Work depthwise_work(const WindowPlan *plan, const Hardware *hardware) {
    const double results = plan->images * volume(plan->output) * ceil_div(plan->channels, LANES);
    double taps[3];
    for (int axis = 0; axis < 3; axis++)
        taps[axis] = fmin((double)used_taps(plan, axis) / plan->phases[axis], plan->input[axis]);
    Work work = {.products = results * taps[0] * taps[1] * taps[2],
                 .vectors = results,
                 .loops = count_windows(plan),
                 .streamed = beyond_l2(pixel_floats(plan), hardware),
                 .calls = 1};
    if (plan->kind == KIND_STRIPS) return work;
    work.scalars = work.products;
    work.loops = results * taps[0] * taps[1];
    return work;
}

static void block_strips(WindowPlan *plan) {
    const int64_t per_line = plan->grid[2] * volume(plan->kernel) * plan->channels;
    plan->depth_block = plan->channels;
    plan->row_block = ceil_div(VALUES_PER_TASK, per_line);
}

static int64_t packed_depthwise_floats(const WindowPlan *plan) {
    return volume(plan->phases) * volume(plan->kernel) * plan->channels;
}

/* To [phase][tap][channel], a phase for each task. A missing tap is never read. */
static void depthwise_packing_task(const void *untyped, int64_t task, void *scratch) {
    const WindowJob *job = untyped;
    const WindowPlan *plan = &job->plan;
    const int64_t taps = volume(plan->stored_kernel);
    const Place phase = place_of(task, plan->phases);
    float *to = job->weights + task * volume(plan->kernel) * plan->channels;
    for (Place tap = {0}; !tap.image; step_place(&tap, plan->kernel)) {
        const int64_t stored = stored_tap(plan, phase.at, &tap, 0, 0);
        for (int64_t c = 0; c < plan->channels && stored != NO_TAP; c++)
            to[c] = job->stored_weights[c * taps + stored] * (job->scale ? job->scale[c] : 1);
        to += plan->channels;
    }
}

static void pack_depthwise(const void *plan, void *const *operands, JobList *list) {
    const WindowJob job = window_job(plan, operands);
    ADD_JOB(list, depthwise_packing_task, job, volume(job.plan.phases), 0);
}

static const Algorithm depthwise_algorithm = {
    .name = "depthwise",
    .is_exact = 1,
    .adopt = adopt_depthwise,
    .work = depthwise_work,
    .packed_floats = packed_depthwise_floats,
    .pack = pack_depthwise,
};

#endif
