/* Pooling, and depthwise convolution of any geometry, over channels-last images.

   Layout: depthwise weights are [tap][channel].
   Loops: runs of windows that are clipped alike; windows; vectors of channels; then the taps that
   lie in the image. */
#ifndef PYCAFFE_LITE_NEIGHBOURS_H
#define PYCAFFE_LITE_NEIGHBOURS_H

#include <float.h>

#include "places.h"

enum { WINDOW_VECTORS = 4 };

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
INLINE void fold_window(const Window *window, const Finish *finish, int64_t c, int64_t lanes,
                        const int kind, const int vectors, const int width) {
    Floats totals[WINDOW_VECTORS];
    UNROLLED_FOR (int v = 0; v < vectors; v++)
        totals[v] =
            kind == KIND_WEIGHTED ? load(finish->bias + c + v * LANES) : splat(window->start);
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
            totals[v] = finished(finish, totals[v], window->pixel, c + v * LANES);
        if (kind == KIND_AVERAGE) totals[v] *= window->share;
        store_lanes(window->output + c + v * LANES, totals[v], vectors > 1 ? LANES : lanes);
    }
}

/* Channels `first` to `last`, of `count` windows along a line. */
INLINE void fold_run(const WindowJob *job, Window window, int64_t count, int64_t first,
                     int64_t last, const int kind, const int width) {
    const Finish finish = kind == KIND_WEIGHTED ? finish_from(job, 0) : (Finish){0};
    const int64_t step = job->plan.stride[2] * job->plan.input_pitch;
    const int64_t pitch = job->plan.output_pitch;
    for (int64_t i = 0; i < count; i++) {
        int64_t c = first;
        for (; c + WINDOW_VECTORS * LANES <= last; c += WINDOW_VECTORS * LANES)
            fold_window(&window, &finish, c, LANES, kind, WINDOW_VECTORS, width);
        for (; c + 2 * LANES <= last; c += 2 * LANES)
            fold_window(&window, &finish, c, LANES, kind, 2, width);
        for (; c < last; c += LANES) fold_window(&window, &finish, c, last - c, kind, 1, width);
        window.pixels += step;
        window.output += pitch;
        window.pixel++;
    }
}

INLINE Window clip_window(const WindowJob *job, const Place *place, const int kind) {
    const WindowPlan *plan = &job->plan;
    Window window;
    int64_t first[3];
    int64_t pixel_pitch = plan->input_pitch;
    int64_t weight_pitch = plan->channels;
    int64_t first_weight = 0;
    int64_t padded_taps = 1;
    UNROLLED_FOR (int axis = 2; axis >= 0; axis--) {
        const int64_t start = place->at[axis] * plan->stride[axis] - plan->pad[axis];
        const Span span =
            clip_span(start, plan->dilation[axis], plan->kernel[axis], plan->input[axis]);
        first[axis] = span.first;
        first_weight += span.lead * weight_pitch;
        padded_taps *= min64(plan->kernel[axis], plan->input[axis] + plan->pad[axis] - start);
        window.count[axis] = max64(span.end - span.lead, 0);
        window.pixel_step[axis] = pixel_pitch * plan->dilation[axis];
        window.weight_step[axis] = weight_pitch;
        pixel_pitch *= plan->input[axis];
        weight_pitch *= plan->kernel[axis];
    }
    const int is_empty = !volume(window.count); /* Caffe pools such a window to 0 */
    window.pixels = job->input + pixel_at(place->image, first, plan->input) * plan->input_pitch;
    window.weights = kind == KIND_WEIGHTED ? job->weights + first_weight : NULL;
    window.start = kind == KIND_MAXIMUM && !is_empty ? -FLT_MAX : 0;
    window.share = kind == KIND_AVERAGE && !is_empty ? 1.0f / padded_taps : 0;
    return window;
}

INLINE void fold_windows_as(const WindowJob *job, int64_t pixel, int64_t end, int64_t first,
                            int64_t last, const int kind) {
    const WindowPlan *plan = &job->plan;
    const int64_t last_left = plan->input[2] - (plan->kernel[2] - 1) * plan->dilation[2] - 1;
    const int64_t inner_end =
        min64((last_left + plan->pad[2]) / plan->stride[2] + 1, plan->grid[2]);
    Place place = place_of(pixel, plan->grid);
    while (pixel < end) {
        Window window = clip_window(job, &place, kind);
        const int is_whole = window.count[2] == plan->kernel[2];
        const int64_t count = is_whole ? min64(end - pixel, inner_end - place.at[2]) : 1;
        window.pixel = pixel;
        window.output = job->output + pixel * plan->output_pitch;
        switch (window.count[0] == 1 ? window.count[2] : 0) {
            case 2: fold_run(job, window, count, first, last, kind, 2); break;
            case 3: fold_run(job, window, count, first, last, kind, 3); break;
            default: fold_run(job, window, count, first, last, kind, 0);
        }
        pixel += count;
        place.at[2] += count - 1;
        step_place(&place, plan->grid);
    }
}

/* Windows `pixel` to `end`, and channels `first` to `last`. */
static void fold_windows(const WindowJob *job, int64_t pixel, int64_t end, int64_t first,
                         int64_t last) {
    switch (job->plan.kind) {
        case KIND_MAXIMUM: fold_windows_as(job, pixel, end, first, last, KIND_MAXIMUM); break;
        case KIND_AVERAGE: fold_windows_as(job, pixel, end, first, last, KIND_AVERAGE); break;
        default: fold_windows_as(job, pixel, end, first, last, KIND_WEIGHTED);
    }
}

#endif
