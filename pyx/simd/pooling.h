/* Max and average pooling. A band of input rows is staged once for each column phase of the
   stride, after which every tap of a vector of windows is one load. */
#ifndef PYCAFFE_LITE_POOLING_H
#define PYCAFFE_LITE_POOLING_H

#include <float.h>

#include "stage.h"

enum { AVERAGE, MAXIMUM, MAXIMUM_AND_WINNER };

INLINE int64_t band_pitch(const PoolingPlan *plan) {
    return plan->output[1] + (plan->kernel[1] - 1) / plan->stride[1];
}

INLINE int64_t column_phases(const PoolingPlan *plan) { return min64(plan->kernel[1], plan->stride[1]); }

INLINE int64_t phase_floats(const PoolingPlan *plan) {
    int64_t rows = min64((plan->band_rows - 1) * plan->stride[0] + plan->kernel[0], plan->input[0]);
    return rows * band_pitch(plan) + LANES;
}

/* Pools output rows `first` to `last` of one plane. `taps` has each kernel column's staged offset. */
INLINE void pool_band(const Pooling *job, int64_t plane, int64_t first, int64_t last, float *staged,
                      const int64_t *taps, int64_t pitch, const int kind) {
    const PoolingPlan plan = job->plan;
    const int64_t width = plan.output[1], base = plane * plan.output[0] * width;
    const int64_t top = max64(first * plan.stride[0] - plan.pad[0], 0);
    const int64_t bottom = min64((last - 1) * plan.stride[0] - plan.pad[0] + plan.kernel[0], plan.input[0]);
    const Floats blank = splat(kind == AVERAGE ? 0 : -FLT_MAX);
    const float *image = job->input + plane * plan.input[0] * plan.input[1];
    for (int64_t phase = 0; phase < column_phases(&plan); phase++) {
        Span span = clip_span(phase - plan.pad[1], plan.stride[1], pitch, plan.input[1]);
        for (int64_t y = top; y < bottom; y++)
            stage_row(staged + taps[phase] + (y - top) * pitch, image + y * plan.input[1], span, plan.stride[1], blank);
    }
    for (int64_t row = first; row < last; row++) {
        int64_t start = row * plan.stride[0] - plan.pad[0], stop = min64(start + plan.kernel[0], bottom);
        for (int64_t x = 0; x < width; x += LANES) {
            Floats result = blank;
            Ints winner = (Ints){0} - 1;
            for (int64_t y = max64(start, 0); y < stop; y++) {
                const float *line = staged + (y - top) * pitch + x;
                Floats partial = load(line);
                Ints column = {0};
                for (int64_t k = 1; k < plan.kernel[1]; k++) {
                    Floats value = load(line + taps[k]);
                    /* The second test passes over a leading NaN, as Caffe does. */
                    Ints better = (value > partial) | (partial != partial);
                    partial = kind == AVERAGE ? partial + value : choose(better, value, partial);
                    column = (better & (int32_t)k) | (~better & column);
                }
                Ints better = partial > result;
                result = kind == AVERAGE ? result + partial : choose(better, partial, result);
                winner = (better & (column + (int32_t)(y * plan.input[1]))) | (~better & winner);
            }
            Floats size = job->row_sizes[row] * load(job->column_sizes + x);
            int64_t at = base + row * width + x, limit = base + last * width;
            result = choose(size > 0.0f, kind == AVERAGE ? result / size : result, (Floats){0});
            store_before(job->output + at, result, job->output + limit);
            if (kind == MAXIMUM_AND_WINNER) {
                Ints left = (lane_numbers() + (int32_t)x) * (int32_t)plan.stride[1] - (int32_t)plan.pad[1];
                float *winners = (float *)job->winners;
                store_before(winners + at, (Floats)((winner + left) | (winner < 0)), winners + limit);
            }
        }
    }
}

static void pooling_task(const void *untyped, int64_t task, void *scratch) {
    const Pooling *job = untyped;
    const PoolingPlan *plan = &job->plan;
    const int64_t first = take_digit(&task, ceil_div(plan->output[0], plan->band_rows)) * plan->band_rows;
    const int64_t last = min64(first + plan->band_rows, plan->output[0]), pitch = band_pitch(plan);
    int64_t *taps = scratch;
    float *staged = (float *)(taps + plan->kernel[1]);
    for (int64_t k = 0; k < plan->kernel[1]; k++)
        taps[k] = k % plan->stride[1] * phase_floats(plan) + k / plan->stride[1];
    for (int64_t plane = task * plan->plane_block; plane < min64((task + 1) * plan->plane_block, plan->planes); plane++) {
        if (!plan->is_max)
            pool_band(job, plane, first, last, staged, taps, pitch, AVERAGE);
        else if (!job->winners)
            pool_band(job, plane, first, last, staged, taps, pitch, MAXIMUM);
        else
            pool_band(job, plane, first, last, staged, taps, pitch, MAXIMUM_AND_WINNER);
    }
}

static int pool_planes(const Pool *pool, const Pooling *job) {
    const PoolingPlan *plan = &job->plan;
    int64_t tasks = ceil_div(plan->planes, plan->plane_block) * ceil_div(plan->output[0], plan->band_rows);
    size_t bytes = plan->kernel[1] * sizeof(int64_t) + column_phases(plan) * phase_floats(plan) * sizeof(float);
    return pool->run(pooling_task, job, tasks, bytes);
}

#endif
