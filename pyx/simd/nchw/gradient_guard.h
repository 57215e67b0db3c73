/* Tells whether Winograd's algorithm gives each tap's weight gradient accurately.

   Its error follows the input's largest value, times the sum of the output's gradient. So every tap
   must meet, where that gradient lies, pixels that are not far smaller than the largest.

   Layout: images are NCHW. Peaks are each pixel's largest magnitude among a group's channels, as
   [image][group][pixel]. */
#ifndef PYCAFFE_LITE_NCHW_GRADIENT_GUARD_H
#define PYCAFFE_LITE_NCHW_GRADIENT_GUARD_H

#include "../nhwc/guard.h"

enum { PEAK_VECTORS = 8, PEAKS_PER_TASK = 1024 };

/* No pixel counts for more than this share of the largest, so a few large ones do not suffice. */
#define MAX_PIXEL_SHARE (1.0f / 64)
#define MIN_MEAN_SHARE (1.0f / 1024)

typedef struct {
    const float *images;
    float *peaks;
    int64_t maps, channels, pixels; /* a map is one group of one image */
} Peaks;

INLINE int64_t count_peak_tasks(const Peaks *job) {
    return job->maps * ceil_div(job->pixels, PEAKS_PER_TASK);
}

INLINE void find_peaks(const Peaks *job, int64_t map, int64_t pixel, const int vectors) {
    const float *plane = job->images + map * job->channels * job->pixels + pixel;
    Ints peaks[PEAK_VECTORS] = {0};
    for (int64_t c = 0; c < job->channels; c++, plane += job->pixels)
        UNROLLED_FOR (int v = 0; v < vectors; v++)
            peaks[v] = larger_magnitude(peaks[v], load(plane + v * LANES));
    UNROLLED_FOR (int v = 0; v < vectors; v++)
        store_lanes(job->peaks + map * job->pixels + pixel + v * LANES, (Floats)peaks[v],
                    job->pixels - pixel - v * LANES);
}

static void peaks_task(const void *untyped, int64_t task, void *scratch) {
    const Peaks *job = untyped;
    int64_t pixel = take_digit(&task, ceil_div(job->pixels, PEAKS_PER_TASK)) * PEAKS_PER_TASK;
    const int64_t end = min64(pixel + PEAKS_PER_TASK, job->pixels);
    for (; pixel + PEAK_VECTORS * LANES <= end; pixel += PEAK_VECTORS * LANES)
        find_peaks(job, task, pixel, PEAK_VECTORS);
    for (; pixel < end; pixel += LANES) find_peaks(job, task, pixel, 1);
}

/* Over one map's windows: the gradient's peak, times that of the pixel under the tap up to `most`.
 */
static float weigh_tap(const WindowPlan *plan, const Place *tap, const float *inputs,
                       const float *gradients, float most) {
    Span spans[3];
    for (int axis = 0; axis < 3; axis++)
        spans[axis] = clip_span(tap->at[axis] * plan->dilation[axis] - plan->pad[axis],
                                plan->stride[axis], plan->grid[axis], plan->input[axis]);
    const int64_t length = spans[2].end - spans[2].lead;
    const int64_t stride = plan->stride[2];
    Floats totals = {0};
    for (int64_t z = spans[0].lead; z < spans[0].end; z++)
        for (int64_t y = spans[1].lead; y < spans[1].end; y++) {
            const int64_t at[3] = {spans[0].first + (z - spans[0].lead) * plan->stride[0],
                                   spans[1].first + (y - spans[1].lead) * plan->stride[1],
                                   spans[2].first};
            const float *line = inputs + pixel_at(0, at, plan->input);
            const float *weights =
                gradients + pixel_at(0, (int64_t[]){z, y, spans[2].lead}, plan->grid);
            for (int64_t x = 0; x < length; x += LANES) {
                Floats pixels = load_strided(line + x * stride, stride == 1 ? 1 : 2);
                for (int64_t i = 0; stride > 2 && i < min64(LANES, length - x); i++)
                    pixels[i] = line[(x + i) * stride];
                totals += first_lanes(load(weights + x) * at_most(pixels, splat(most)), length - x);
            }
        }
    return sum_of_lanes(totals);
}

static int suits_winograd(const WindowPlan *plan, int64_t group, const float *inputs,
                          const float *gradients) {
    const int64_t pixels = volume(plan->input);
    const int64_t windows = volume(plan->grid);
    const int64_t maps = plan->images * plan->groups;
    Ints peaks = {0};
    Floats sums = {0};
    for (int64_t map = group; map < maps; map += plan->groups) {
        peaks = with_run(peaks, inputs + map * pixels, pixels);
        for (int64_t i = 0; i < windows; i += LANES)
            sums += first_lanes(load(gradients + map * windows + i), windows - i);
    }
    const float peak = magnitude_of(largest_lane(peaks));
    const float total = sum_of_lanes(sums);
    if (!(peak < MAX_TRANSFORMED && total < MAX_TRANSFORMED && peak * total < MAX_TRANSFORMED))
        return 0;
    for (Place tap = {0}; !tap.image; step_place(&tap, plan->kernel)) {
        float lacking = peak * total * MIN_MEAN_SHARE;
        for (int64_t map = group; map < maps && lacking > 0; map += plan->groups)
            lacking -= weigh_tap(plan, &tap, inputs + map * pixels, gradients + map * windows,
                                 peak * MAX_PIXEL_SHARE);
        if (lacking > 0) return 0;
    }
    return 1;
}

#endif
