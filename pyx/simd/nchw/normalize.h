/* Batch normalization, a scale and shift, and ReLU, in either direction. A task takes whole
   channels, so that every pass but the first finds its values in the cache. */
#ifndef PYCAFFE_LITE_NCHW_NORMALIZE_H
#define PYCAFFE_LITE_NCHW_NORMALIZE_H

#include <math.h>

#include "../kernels.h"
#include "../vector.h"

/* Arrays that are not wanted are NULL. With dx it runs backwards. */
typedef struct {
    NormalizationPlan plan;
    float *x, *y, *standardized, *mean, *variance, *gain, *scale, *shift;
    float *dx, *dy, *scale_diff, *shift_diff;
} Normalization;

enum { SUMMED_IN_FLOAT = 1024 };

INLINE double sum_lanes(Floats value) {
    const Quad quad = fold_to_quad(value);
    return (double)(quad[0] + quad[1]) + (quad[2] + quad[3]);
}

/* The sum over a channel of x - centre, or of its square. */
INLINE double sum_deviations(const NormalizationPlan *plan, const float *x, float centre,
                             const int squares) {
    double total = 0;
    for (int64_t image = 0; image < plan->images; image++, x += plan->channels * plan->pixels)
        for (int64_t i = 0; i < plan->pixels;) {
            const int64_t end = min64(i + SUMMED_IN_FLOAT, plan->pixels);
            Floats sums[4] = {0};
            for (; i + 4 * LANES <= end; i += 4 * LANES) UNROLL for (int v = 0; v < 4; v++) {
                    const Floats deviation = load(x + i + v * LANES) - centre;
                    sums[v] += squares ? deviation * deviation : deviation;
                }
            for (; i < end; i += LANES) {
                const Floats deviation = first_lanes(load(x + i) - centre, end - i);
                sums[0] += squares ? deviation * deviation : deviation;
            }
            total += sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
        }
    return total;
}

INLINE void normalize_channel(const Normalization *job, int64_t channel, const int keeps) {
    const NormalizationPlan plan = job->plan;
    const int64_t first = channel * plan.pixels, count = plan.images * plan.pixels;
    const float *x = job->x;
    float *y = job->y, *standardized = job->standardized;
    if (plan.uses_batch) {
        job->mean[channel] = sum_deviations(&plan, x + first, 0, 0) / count;
        job->variance[channel] = sum_deviations(&plan, x + first, job->mean[channel], 1) / count;
        job->gain[channel] = 1 / sqrtf(job->variance[channel] + plan.eps);
    }
    const Floats mean = splat(job->mean[channel]), gain = splat(job->gain[channel]),
                 scale = splat(job->scale[channel]);
    const Floats shift = splat(job->shift ? job->shift[channel] : 0),
                 least = splat(plan.rectifies ? 0 : -INFINITY);
    for (int64_t image = 0, start = first; image < plan.images;
         image++, start += plan.channels * plan.pixels)
        for (int64_t at = start, left = plan.pixels; left > 0; at += LANES, left -= LANES) {
            const Floats value = (load(x + at) - mean) * gain;
            if (keeps) store_lanes(standardized + at, value, left);
            store_lanes(y + at, raised_to(value * scale + shift, least), left);
        }
}

INLINE Floats rectified_gradient(const float *dy, const float *y, int64_t at, const int rectifies) {
    return rectifies ? load(dy + at) * (Floats)((load(y + at) > 0.0f) & (Ints)splat(1))
                     : load(dy + at);
}

INLINE void differentiate_channel(const Normalization *job, int64_t channel, const int rectifies) {
    const NormalizationPlan plan = job->plan;
    const int64_t first = channel * plan.pixels, step = plan.channels * plan.pixels;
    const float *y = job->y, *standardized = job->standardized;
    float *dy = job->dy, *dx = job->dx;
    double total = 0, along = 0;
    for (int64_t image = 0, start = first; image < plan.images; image++, start += step)
        for (int64_t at = start; at < start + plan.pixels;) {
            const int64_t end = min64(at + SUMMED_IN_FLOAT, start + plan.pixels);
            Floats sums = {0}, products = {0};
            for (; at < end; at += LANES) {
                Floats gradient = rectified_gradient(dy, y, at, rectifies),
                       value = load(standardized + at);
                if (end - at < LANES)
                    gradient = first_lanes(gradient, end - at),
                    value = first_lanes(value, end - at);
                sums += gradient, products += gradient * value;
            }
            total += sum_lanes(sums), along += sum_lanes(products);
        }
    if (job->scale_diff) job->scale_diff[channel] += along;
    if (job->shift_diff) job->shift_diff[channel] += total;
    const Floats mean = splat(total / (plan.images * plan.pixels)),
                 slope = splat(along / (plan.images * plan.pixels));
    const Floats scale = splat(job->scale[channel]), gain = scale * job->gain[channel];
    for (int64_t image = 0, start = first; image < plan.images; image++, start += step)
        for (int64_t at = start, left = plan.pixels; left > 0; at += LANES, left -= LANES) {
            Floats gradient = rectified_gradient(dy, y, at, rectifies);
            if (dx != dy) store_lanes(dy + at, gradient * scale, left);
            if (plan.uses_batch) gradient = gradient - mean - load(standardized + at) * slope;
            store_lanes(dx + at, gradient * gain, left);
        }
}

static void normalization_task(const void *untyped, int64_t task, void *scratch) {
    (void)scratch;
    const Normalization *job = untyped;
    const int64_t last = min64((task + 1) * job->plan.channel_block, job->plan.channels);
    for (int64_t channel = task * job->plan.channel_block; channel < last; channel++) {
        if (job->dx && job->plan.rectifies)
            differentiate_channel(job, channel, 1);
        else if (job->dx)
            differentiate_channel(job, channel, 0);
        else if (job->standardized)
            normalize_channel(job, channel, 1);
        else
            normalize_channel(job, channel, 0);
    }
}

static void nchw_normalize(const void *untyped, void *const *at, JobList *list) {
    const NormalizationPlan *plan = untyped;
    const Normalization job = {*plan, at[0], at[1], at[2], at[3],  at[4], at[5],
                               at[6], at[7], at[8], at[9], at[10], at[11]};
    ADD_JOB(list, normalization_task, job, ceil_div(plan->channels, plan->channel_block), 0);
}

#endif
