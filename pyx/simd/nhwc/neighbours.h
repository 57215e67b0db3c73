/* Pooling, and depthwise convolution of any geometry, over NHWC images.

   Layout: depthwise weights are [phase][tap][channel].
   Loops: the phases of a transposed convolution; runs of windows that are clipped alike; windows;
   vectors of channels; then the taps that lie in the image. */
#ifndef PYCAFFE_LITE_NHWC_NEIGHBOURS_H
#define PYCAFFE_LITE_NHWC_NEIGHBOURS_H

#include <float.h>

#include "work.h"

enum {
    WINDOW_VECTORS = 4,
    STORE_VALUES = 4, /* a window's store takes about as long as reading this many values */
};

/* The taps of a window that lie in the image. The pointers are at the first of those. */
typedef struct {
    const float *pixels, *weights;
    int64_t count[3], pixel_step[3], weight_step[3];
    float start; /* of a maximum */
    float share; /* of each tap in an average */
    float *output;
    int64_t pixel;
} Window;

/* `width` is the window's if that is a constant, and otherwise 0. */
INLINE void fold_window(const Window *window, const Epilogue *epilogue, int64_t c, int64_t lanes,
                        const int kind, const int vectors, const int width) {
    Floats totals[WINDOW_VECTORS];
    UNROLLED_FOR (int v = 0; v < vectors; v++)
        totals[v] =
            kind == KIND_WEIGHTED ? load(epilogue->bias + c + v * LANES) : splat(window->start);
    const int64_t planes = width ? 1 : window->count[0];
    const int64_t columns = width ? width : window->count[2];
    for (int64_t z = 0; z < planes; z++)
        for (int64_t y = 0; y < window->count[1]; y++) {
            const float *pixels =
                window->pixels + z * window->pixel_step[0] + y * window->pixel_step[1] + c;
            const int64_t tap = z * window->weight_step[0] + y * window->weight_step[1] + c;
            for (int64_t x = 0; x < columns; x++)
                UNROLLED_FOR (int v = 0; v < vectors; v++) {
                    const Floats value = load(pixels + x * window->pixel_step[2] + v * LANES);
                    if (kind == KIND_WEIGHTED)
                        totals[v] += value * load(window->weights + tap +
                                                  x * window->weight_step[2] + v * LANES);
                    if (kind == KIND_MAXIMUM) totals[v] = at_least(totals[v], value);
                    if (kind == KIND_AVERAGE) totals[v] += value;
                }
        }
    UNROLLED_FOR (int v = 0; v < vectors; v++) {
        if (kind == KIND_WEIGHTED)
            totals[v] = apply_epilogue(epilogue, totals[v], window->pixel, c + v * LANES);
        if (kind == KIND_AVERAGE) totals[v] *= window->share;
        store_lanes(window->output + c + v * LANES, totals[v], vectors > 1 ? LANES : lanes);
    }
}

/* Channels `first` to `last`, of `count` windows along a line. */
INLINE void fold_run(const WindowJob *job, Window window, int64_t count, int64_t first,
                     int64_t last, const int kind, const int width) {
    const Epilogue epilogue = kind == KIND_WEIGHTED ? epilogue_at(job, 0) : (Epilogue){0};
    const int64_t step = job->plan.stride[2] * job->plan.input_stride;
    const int64_t phases = job->plan.phases[2];
    const int64_t pixel_stride = phases * job->plan.output_stride;
    for (int64_t i = 0; i < count; i++) {
        int64_t c = first;
        for (; c + WINDOW_VECTORS * LANES <= last; c += WINDOW_VECTORS * LANES)
            fold_window(&window, &epilogue, c, LANES, kind, WINDOW_VECTORS, width);
        for (; c + 2 * LANES <= last; c += 2 * LANES)
            fold_window(&window, &epilogue, c, LANES, kind, 2, width);
        for (; c < last; c += LANES) fold_window(&window, &epilogue, c, last - c, kind, 1, width);
        window.pixels += step;
        window.output += pixel_stride;
        window.pixel += phases;
    }
}

INLINE Window clip_window(const WindowJob *job, const Place *place, const Place *phase,
                          const int kind) {
    const WindowPlan *plan = &job->plan;
    Window window = {0};
    int64_t first[3];
    int64_t pixel_stride = plan->input_stride;
    int64_t weight_stride = plan->channels;
    int64_t first_weight =
        pixel_at(0, phase->at, plan->phases) * volume(plan->kernel) * plan->channels;
    int64_t padded_taps = 1;
    UNROLLED_FOR (int axis = 2; axis >= 0; axis--) {
        const int64_t start = place->at[axis] * plan->stride[axis] - plan->pad[axis];
        const int64_t missing =
            kind == KIND_WEIGHTED && has_missing_tap(plan, axis, phase->at[axis]);
        const Span span = clip_span(start + missing, plan->dilation[axis],
                                    plan->kernel[axis] - missing, plan->input[axis]);
        first[axis] = span.first;
        first_weight += (missing + span.lead) * weight_stride;
        padded_taps *= min64(plan->kernel[axis], plan->input[axis] + plan->pad[axis] - start);
        window.count[axis] = max64(span.end - span.lead, 0);
        window.pixel_step[axis] = pixel_stride * plan->dilation[axis];
        window.weight_step[axis] = weight_stride;
        pixel_stride *= plan->input[axis];
        weight_stride *= plan->kernel[axis];
    }
    const int is_empty = !volume(window.count); /* Caffe pools such a window to 0 */
    window.pixels = job->input + pixel_at(place->image, first, plan->input) * plan->input_stride;
    window.weights = kind == KIND_WEIGHTED ? job->weights + first_weight : NULL;
    window.start = kind == KIND_MAXIMUM && !is_empty ? -FLT_MAX : 0;
    window.share = kind == KIND_AVERAGE && !is_empty ? 1.0f / padded_taps : 0;
    return window;
}

/* Points the window at its phase's result. Returns how many of a run of `count` can go with it:
   none if it is cropped itself. */
INLINE int64_t aim_window(const WindowJob *job, const Place *place, const Place *phase,
                          int64_t count, Window *window) {
    const WindowPlan *plan = &job->plan;
    int64_t at[3];
    UNROLLED_FOR (int axis = 0; axis < 3; axis++) {
        at[axis] = place->at[axis] * plan->phases[axis] + phase->at[axis] - plan->crop[axis];
        if (!is_within(at[axis], plan->output[axis])) return 0;
    }
    window->pixel = pixel_at(place->image, at, plan->output);
    window->output = job->output + window->pixel * plan->output_stride;
    const int is_last_cropped = at[2] + (count - 1) * plan->phases[2] >= plan->output[2];
    return is_last_cropped ? count - 1 : count;
}

INLINE void fold_windows_as(const WindowJob *job, const Place *phase, int64_t pixel, int64_t end,
                            int64_t first, int64_t last, const int kind) {
    const WindowPlan *plan = &job->plan;
    const int64_t last_left = plan->input[2] - (plan->kernel[2] - 1) * plan->dilation[2] - 1;
    const int64_t inner_end =
        min64((last_left + plan->pad[2]) / plan->stride[2] + 1, plan->grid[2]);
    Place place = place_of(pixel, plan->grid);
    while (pixel < end) {
        Window window = clip_window(job, &place, phase, kind);
        const int is_whole =
            is_within(place.at[2] * plan->stride[2] - plan->pad[2], max64(last_left + 1, 0));
        const int64_t run = is_whole ? min64(end - pixel, inner_end - place.at[2]) : 1;
        const int64_t count = aim_window(job, &place, phase, run, &window);
        switch (window.count[0] == 1 ? window.count[2] : 0) {
            case 2: fold_run(job, window, count, first, last, kind, 2); break;
            case 3: fold_run(job, window, count, first, last, kind, 3); break;
            default: fold_run(job, window, count, first, last, kind, 0);
        }
        pixel += max64(count, 1);
        place.at[2] += max64(count, 1) - 1;
        step_place(&place, plan->grid);
    }
}

/* Windows `pixel` to `end`, and channels `first` to `last`. */
static void fold_windows(const WindowJob *job, int64_t pixel, int64_t end, int64_t first,
                         int64_t last) {
    for (Place phase = {0}; !phase.image; step_place(&phase, job->plan.phases)) {
        if (job->plan.kind == KIND_MAXIMUM)
            fold_windows_as(job, &phase, pixel, end, first, last, KIND_MAXIMUM);
        else if (job->plan.kind == KIND_AVERAGE)
            fold_windows_as(job, &phase, pixel, end, first, last, KIND_AVERAGE);
        else
            fold_windows_as(job, &phase, pixel, end, first, last, KIND_WEIGHTED);
    }
}

static void block_neighbours(WindowPlan *plan, const Hardware *hardware) {
    const int64_t taps = min64(volume(plan->kernel), volume(plan->input));
    const int64_t per_channel = (taps + STORE_VALUES) * volume(plan->phases);
    plan->depth_block = plan->channels;
    if (count_windows(plan) < TASKS_PER_THREAD * hardware->threads)
        plan->depth_block = even_block(plan->channels, VALUES_PER_TASK / per_channel, 64);
    plan->row_block = ceil_div(VALUES_PER_TASK, per_channel * plan->depth_block);
}

#endif
