/* Channels-last kernels in which channels do not mix much: depthwise convolution, pooling and LRN.
   Depthwise weights are [tap][channel]. A task takes row_block pixels and depth_block channels. */
#ifndef PYCAFFE_LITE_NEIGHBOURS_H
#define PYCAFFE_LITE_NEIGHBOURS_H

#include <float.h>

#include "../vector_math.h"
#include "depthwise.h"

enum { WINDOW_VECTORS = 4 };

/* The taps of a window that lie in the image, from the one at `first` on. */
typedef struct {
    const float *pixels, *weights;
    int64_t count[3], pixel_step[3], weight_step[3];
    float share;
} Window;

INLINE void fold_window(const Window *window, const Finish *finish, float *out, int64_t pixel, int64_t c,
                        int64_t lanes, const int kind, const int vectors, const int run) {
    const int64_t width = run > 1 ? run : window->count[2]; /* a run over 1 is the whole row */
    Floats totals[WINDOW_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) totals[v] = splat(kind == WINDOW_MAXIMUM && window->share ? -FLT_MAX : 0);
    for (int64_t z = 0; z < window->count[0]; z++) {
        const float *row = window->pixels + z * window->pixel_step[0] + c;
        const float *weights = window->weights + z * window->weight_step[0] + c;
        for (int64_t y = 0; y < window->count[1]; y++, row += window->pixel_step[1], weights += window->weight_step[1])
            for (int64_t x = 0; x < width; x += run)
                UNROLL for (int i = 0; i < run; i++)
                    UNROLL for (int v = 0; v < vectors; v++) {
                        const Floats value = load(row + (x + i) * window->pixel_step[2] + v * LANES);
                        if (kind == WINDOW_WEIGHTED)
                            totals[v] += value * load(weights + (x + i) * window->weight_step[2] + v * LANES);
                        else
                            totals[v] = kind == WINDOW_MAXIMUM ? at_least(totals[v], value) : totals[v] + value;
                    }
    }
    UNROLL for (int v = 0; v < vectors; v++) {
        if (kind == WINDOW_WEIGHTED) totals[v] = finished(finish, totals[v], pixel, c + v * LANES);
        if (kind == WINDOW_AVERAGE) totals[v] *= window->share;
        store_lanes(out + c + v * LANES, totals[v], vectors > 1 ? LANES : lanes);
    }
}

INLINE void fold_windows(const WindowJob *job, int64_t task, const int kind) {
    const WindowPlan plan = job->plan;
    const int64_t pixels = plan.images * volume(plan.output);
    const int64_t first = take_digit(&task, ceil_div(plan.channels, plan.depth_block)) * plan.depth_block;
    const int64_t last = min64(first + plan.depth_block, plan.channels);
    const Finish finish = finish_from(job, 0);
    Window window;
    int64_t pixel_pitch[3], weight_pitch = plan.channels, pitch = plan.input_pitch;
    for (int axis = 2; axis >= 0; weight_pitch *= plan.kernel[axis], pitch *= plan.input[axis], axis--) {
        pixel_pitch[axis] = pitch;
        window.pixel_step[axis] = pitch * plan.dilation[axis], window.weight_step[axis] = weight_pitch;
    }
    Place place = place_of(task * plan.row_block, plan.output);
    for (int64_t pixel = task * plan.row_block; pixel < min64((task + 1) * plan.row_block, pixels); pixel++) {
        int64_t padded = 1, seen = 1;
        window.pixels = job->input + place.image * pitch, window.weights = job->weights;
        UNROLL for (int axis = 0; axis < 3; axis++) {
            const int64_t start = place.at[axis] * plan.stride[axis] - plan.pad[axis];
            const Span span = clip_span(start, plan.dilation[axis], plan.kernel[axis], plan.input[axis]);
            seen *= window.count[axis] = max64(span.end - span.lead, 0);
            window.pixels += span.first * pixel_pitch[axis], window.weights += span.lead * window.weight_step[axis];
            padded *= min64(plan.kernel[axis], plan.input[axis] + plan.pad[axis] - start);
        }
        window.share = !seen ? 0 : kind == WINDOW_AVERAGE ? 1.0f / padded : 1;
        float *out = job->output + pixel * plan.output_pitch;
        int64_t c = first;
        if (window.count[2] == 3)
            for (; c + WINDOW_VECTORS * LANES <= last; c += WINDOW_VECTORS * LANES)
                fold_window(&window, &finish, out, pixel, c, LANES, kind, WINDOW_VECTORS, 3);
        for (; c + WINDOW_VECTORS * LANES <= last; c += WINDOW_VECTORS * LANES)
            fold_window(&window, &finish, out, pixel, c, LANES, kind, WINDOW_VECTORS, 1);
        for (; c + 2 * LANES <= last; c += 2 * LANES) fold_window(&window, &finish, out, pixel, c, LANES, kind, 2, 1);
        for (; c < last; c += LANES) fold_window(&window, &finish, out, pixel, c, last - c, kind, 1, 1);
        step_place(&place, plan.output);
    }
}

/* kernel[2] is the number of channels in a window. All squares are written before any is read, as
   a load that straddles two recent stores would stall. */
static void normalize_locally(const WindowJob *job, int64_t task, float *squares) {
    const WindowPlan plan = job->plan;
    const int64_t first = task * plan.row_block, count = min64(plan.row_block, plan.images * volume(plan.output) - first);
    const int64_t size = plan.kernel[2], pitch = plan.channels + size / 2;
    const float k = plan.lrn[0], alpha = plan.lrn[1] / size, beta = plan.lrn[2];
    fill_run(squares, size / 2, (Floats){0});
    for (int64_t i = 0; i < count; i++) {
        const float *from = job->input + (first + i) * plan.input_pitch;
        float *to = squares + i * pitch + size / 2;
        for (int64_t c = 0; c < plan.channels; c += LANES) store(to + c, load(from + c) * load(from + c));
        fill_run(to + plan.channels, size / 2, (Floats){0});
    }
    for (int64_t i = 0; i < count; i++)
        for (int64_t c = 0; c < plan.channels; c += LANES) {
            Floats total = {0}, x = load(job->input + (first + i) * plan.input_pitch + c);
            for (int64_t j = 0; j < size; j++) total += load(squares + i * pitch + c + j);
            const Floats base = k + alpha * total, root = sqrt_float(base);
            x = beta == 0.75f ? x / (root * sqrt_float(root)) : x * pow_float(base, splat(-beta));
            store_lanes(job->output + (first + i) * plan.output_pitch + c, x, plan.channels - c);
        }
}

static void neighbours_task(const void *untyped, int64_t task, void *scratch) {
    const WindowJob *job = untyped;
    switch (job->plan.kind) {
        case WINDOW_WEIGHTED: fold_windows(job, task, WINDOW_WEIGHTED); break;
        case WINDOW_MAXIMUM: fold_windows(job, task, WINDOW_MAXIMUM); break;
        case WINDOW_AVERAGE: fold_windows(job, task, WINDOW_AVERAGE); break;
        default: normalize_locally(job, task, scratch);
    }
}

static int visit_neighbours(const Pool *pool, const WindowJob *job) {
    const WindowPlan *plan = &job->plan;
    if (plan->kind == WINDOW_STRIPS) return convolve_strips(pool, job);
    const int64_t tasks = ceil_div(plan->images * volume(plan->output), plan->row_block) * ceil_div(plan->channels, plan->depth_block);
    const int64_t floats = plan->kind == WINDOW_LRN ? (plan->row_block + 1) * (plan->channels + plan->kernel[2]) : 0;
    return pool->run(neighbours_task, job, tasks, floats * sizeof(float));
}

#endif
