/* Max and average pooling of NCHW images, a vector of windows at a time.

   The usual narrow windows are read where they lie, under a mask. For any other, a band of input
   rows is staged once for each column phase of the stride, after which every tap is one load.
   Loops: tasks over blocks of planes and bands of rows; rows; vectors; then the window's taps. */
#ifndef PYCAFFE_LITE_NCHW_POOLING_H
#define PYCAFFE_LITE_NCHW_POOLING_H

#include <float.h>

#include "../stage.h"

typedef struct {
    PoolingPlan plan;
    float *input, *output;
    int32_t *winners;
    const float *row_sizes, *column_sizes; /* factors of a window's divisor; 0 if it is empty */
} Pooling;

enum { AVERAGE, MAXIMUM, MAXIMUM_AND_WINNER };
enum { STAGED = 0, WIDEST_UNSTAGED = 3 };

/* Output rows `first` to `last` of one plane. */
typedef struct {
    int64_t plane, first, last;
    float *staged;
    const int64_t *taps; /* each kernel column's offset in it */
} PoolingBand;

/* What the taps so far have given. */
typedef struct {
    Floats value;
    Ints winner; /* counted from the first column of the window, in row 0; -1 for none */
} Pooled;

INLINE int64_t band_stride(const PoolingPlan *plan) {
    return plan->output[1] + (plan->kernel[1] - 1) / plan->stride[1];
}

INLINE int64_t column_phases(const PoolingPlan *plan) {
    return min64(plan->kernel[1], plan->stride[1]);
}

INLINE int64_t phase_floats(const PoolingPlan *plan) {
    const int64_t rows = (plan->band_rows - 1) * plan->stride[0] + plan->kernel[0];
    return min64(rows, plan->input[0]) * band_stride(plan) + LANES;
}

INLINE Floats blank_for(const int kind) { return splat(kind == AVERAGE ? 0 : -FLT_MAX); }

static void stage_band(const Pooling *job, const PoolingBand *band, int64_t top, Floats blank) {
    const PoolingPlan *plan = &job->plan;
    const int64_t row_stride = band_stride(plan);
    const int64_t reach = (band->last - 1) * plan->stride[0] - plan->pad[0] + plan->kernel[0];
    const float *image = job->input + band->plane * plan->input[0] * plan->input[1];
    for (int64_t phase = 0; phase < column_phases(plan); phase++) {
        const Span span =
            clip_span(phase - plan->pad[1], plan->stride[1], row_stride, plan->input[1]);
        float *to = band->staged + band->taps[phase];
        for (int64_t y = top; y < min64(reach, plan->input[0]); y++, to += row_stride)
            stage_row(to, image + y * plan->input[1], span, plan->stride[1], blank);
    }
}

/* A NaN is passed over, as in Caffe. */
INLINE void take_tap(Pooled *pooled, Floats values, int32_t place, const int kind) {
    if (kind == MAXIMUM_AND_WINNER) {
        const Ints is_better = values > pooled->value;
        pooled->winner = (is_better & place) | (~is_better & pooled->winner);
    }
    pooled->value = kind == AVERAGE ? pooled->value + values : at_least(pooled->value, values);
}

/* `side` and `stride` are the window's along the width, or both STAGED. */
INLINE void pool_band(const Pooling *job, const PoolingBand *band, const int kind, const int side,
                      const int stride) {
    const PoolingPlan plan = job->plan;
    const int64_t width = plan.output[1];
    const int64_t base = band->plane * plan.output[0] * width;
    const int64_t limit = base + band->last * width;
    const int64_t top = max64(band->first * plan.stride[0] - plan.pad[0], 0);
    const int64_t row_stride = side == STAGED ? band_stride(&plan) : plan.input[1];
    const float *source = band->staged;
    if (side == STAGED)
        stage_band(job, band, top, blank_for(kind));
    else
        source = job->input + (band->plane * plan.input[0] + top) * row_stride - plan.pad[1];

    for (int64_t row = band->first; row < band->last; row++) {
        const int64_t start = row * plan.stride[0] - plan.pad[0];
        const int64_t stop = min64(start + plan.kernel[0], plan.input[0]);
        for (int64_t x = 0; x < width; x += LANES) {
            const Ints windows = lane_numbers() + (int32_t)x;
            const Ints left = windows * (int32_t)(stride ?: plan.stride[1]) - (int32_t)plan.pad[1];
            Ints is_inside[WIDEST_UNSTAGED];
            UNROLLED_FOR (int k = 0; k < side; k++)
                is_inside[k] = (left + k >= 0) & (left + k < (int32_t)plan.input[1]);
            Pooled pooled = {blank_for(kind), (Ints){0} - 1};
            for (int64_t y = max64(start, 0); y < stop; y++) {
                const float *line = source + (y - top) * row_stride + x * (stride ?: 1);
                const int32_t place = y * plan.input[1];
                const Floats earlier = pooled.value;
                if (kind == AVERAGE) pooled.value = (Floats){0}; /* line by line loses less */
                for (int64_t k = 0; side == STAGED && k < plan.kernel[1]; k++)
                    take_tap(&pooled, load(line + band->taps[k]), place + k, kind);
                UNROLLED_FOR (int k = 0; k < side; k++) {
                    const Ints bits = (Ints)load_strided(line + k, stride);
                    /* All ones are a NaN. */
                    const Ints kept = kind == AVERAGE ? bits & is_inside[k] : bits | ~is_inside[k];
                    take_tap(&pooled, (Floats)kept, place + k, kind);
                }
                if (kind == AVERAGE) pooled.value += earlier;
            }
            const Floats size = job->row_sizes[row] * load(job->column_sizes + x);
            const Floats result = kind == AVERAGE ? pooled.value / size : pooled.value;
            const int64_t at = base + row * width + x;
            store_lanes(job->output + at, choose(size > 0.0f, result, (Floats){0}), limit - at);
            if (kind != MAXIMUM_AND_WINNER) continue;
            const Ints winners = (pooled.winner + left) | (pooled.winner < 0);
            store_lanes((float *)job->winners + at, (Floats)winners, limit - at);
        }
    }
}

INLINE void pool_band_of_kind(const Pooling *job, const PoolingBand *band, const int kind) {
    const PoolingPlan *plan = &job->plan;
    const int64_t side = plan->kernel[1];
    const int64_t stride = plan->stride[1];
    /* Nothing before the input may be read. */
    const int may_lie = band->plane * plan->input[0] * plan->input[1] >= plan->pad[1];
    if (may_lie && side == 1 && stride == 1) /* as in an LRN */
        pool_band(job, band, kind, 1, 1);
    else if (may_lie && side == 2 && stride == 2)
        pool_band(job, band, kind, 2, 2);
    else if (may_lie && side == 3 && stride == 2)
        pool_band(job, band, kind, 3, 2);
    else if (may_lie && side == 3 && stride == 1)
        pool_band(job, band, kind, 3, 1);
    else
        pool_band(job, band, kind, STAGED, STAGED);
}

static void pooling_task(const void *untyped, int64_t task, void *scratch) {
    const Pooling *job = untyped;
    const PoolingPlan *plan = &job->plan;
    int64_t *taps = scratch;
    for (int64_t k = 0; k < plan->kernel[1]; k++)
        taps[k] = k % plan->stride[1] * phase_floats(plan) + k / plan->stride[1];
    PoolingBand band = {.staged = (float *)(taps + plan->kernel[1]), .taps = taps};
    band.first = take_digit(&task, ceil_div(plan->output[0], plan->band_rows)) * plan->band_rows;
    band.last = min64(band.first + plan->band_rows, plan->output[0]);
    const int64_t end = min64((task + 1) * plan->plane_block, plan->planes);
    for (band.plane = task * plan->plane_block; band.plane < end; band.plane++) {
        if (!plan->is_max)
            pool_band_of_kind(job, &band, AVERAGE);
        else if (!job->winners)
            pool_band_of_kind(job, &band, MAXIMUM);
        else
            pool_band_of_kind(job, &band, MAXIMUM_AND_WINNER);
    }
}

static void nchw_pool(const void *untyped, void *const *at, JobList *list) {
    const PoolingPlan *plan = untyped;
    const Pooling job = {*plan, at[0], at[1], at[2], at[3], at[4]};
    const int64_t bands = ceil_div(plan->output[0], plan->band_rows);
    const size_t staged_bytes = column_phases(plan) * phase_floats(plan) * sizeof(float);
    ADD_JOB(list, pooling_task, job, ceil_div(plan->planes, plan->plane_block) * bands,
            plan->kernel[1] * sizeof(int64_t) + staged_bytes);
}

#endif
