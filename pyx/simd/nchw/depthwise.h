/* Depthwise 3 x 3 convolution of NCHW images, which are read where they lie.

   Padding is a line of zeros above and below, and a mask to the left and right. The stride is 1 or
   2, and the same along both axes. A transposed convolution has stride 1, and reversed taps.
   Loops: tasks over blocks of planes; patches of a few lines and one vector's width; then the taps,
   which are unrolled. */
#ifndef PYCAFFE_LITE_NCHW_DEPTHWISE_H
#define PYCAFFE_LITE_NCHW_DEPTHWISE_H

#include "../epilogue.h"
#include "../stage.h"

enum {
    SIDE = 3,
    PLANE_TAPS = SIDE * SIDE,
    PATCH_LINES = 4,
    MAX_LINES_UNDER = 2 * (PATCH_LINES - 1) + SIDE,
};

/* What a task keeps in its scratch. */
typedef struct {
    Ints *masks;    /* [vector of a line][tap]: the lanes that lie in the image */
    float *zeros;   /* a line */
    float *opening; /* the first floats of the input, with room before them */
} Borders;

INLINE int64_t border_floats(const WindowPlan *plan) {
    return padded_stride(plan->input[2] + 2 * SIDE + 2 * LANES);
}

INLINE int64_t borders_bytes(const WindowPlan *plan) {
    const int64_t masks = ceil_div(plan->grid[2], LANES) * SIDE * LANES;
    return (2 * border_floats(plan) + masks) * sizeof(float);
}

static Borders prepare_borders(const WindowJob *job, float *scratch) {
    const WindowPlan *plan = &job->plan;
    const int64_t floats = border_floats(plan);
    const Borders borders = {(Ints *)(scratch + 2 * floats), scratch, scratch + floats + SIDE};
    const int64_t opening = min64(plan->input[2] + SIDE, plan->groups * volume(plan->input));
    fill_run(scratch, 2 * floats, (Floats){0});
    memcpy(borders.opening, job->input, opening * sizeof(float));
    Ints *mask = borders.masks;
    for (int32_t x = 0; x < plan->grid[2]; x += LANES)
        for (int32_t tap = 0; tap < SIDE; tap++) {
            const Ints windows = lane_numbers() + x;
            const Ints columns = windows * (int32_t)plan->stride[2] + tap - (int32_t)plan->pad[2];
            *mask++ = (columns >= 0) & (columns < (int32_t)plan->input[2]) &
                      (windows < (int32_t)plan->grid[2]);
        }
    return borders;
}

/* Where the first window of this line of the input begins, which may be before the line. */
INLINE const float *line_start(const WindowJob *job, const Borders *borders, int64_t plane,
                               int64_t y) {
    const WindowPlan *plan = &job->plan;
    if (!is_within(y, plan->input[1])) return borders->zeros;
    const int64_t start = (plane * plan->input[1] + y) * plan->input[2] - plan->pad[2];
    return (start < 0 ? borders->opening : job->input) + start;
}

/* One tap of a vector of windows. */
INLINE Floats tap_values(const float *first, Ints mask, const int stride) {
    return (Floats)((Ints)load_strided(first, stride) & mask);
}

INLINE void convolve_plane(const WindowJob *job, const Borders *borders, int64_t plane,
                           const int stride) {
    const WindowPlan *plan = &job->plan;
    const int lines_under = stride * (PATCH_LINES - 1) + SIDE;
    const int64_t height = plan->grid[1];
    const int64_t width = plan->grid[2];
    const int64_t group = plane % plan->groups;
    const float bias = job->bias ? job->bias[group] : 0;
    const Floats low = splat(plan->low);
    float weights[PLANE_TAPS];
    UNROLLED_FOR (int tap = 0; tap < PLANE_TAPS; tap++)
        weights[plan->transposed ? PLANE_TAPS - 1 - tap : tap] =
            job->weights[group * PLANE_TAPS + tap];

    for (int64_t top = 0; top < height; top += PATCH_LINES) {
        const float *lines[MAX_LINES_UNDER];
        UNROLLED_FOR (int i = 0; i < lines_under; i++)
            lines[i] = line_start(job, borders, plane, top * stride - plan->pad[1] + i);
        float *out = job->output + (plane * height + top) * width;
        const Ints *masks = borders->masks;
        for (int64_t x = 0; x < width; x += LANES, masks += SIDE) {
            Floats totals[PATCH_LINES];
            UNROLLED_FOR (int r = 0; r < PATCH_LINES; r++) totals[r] = splat(bias);
            UNROLLED_FOR (int dx = 0; dx < SIDE; dx++)
                UNROLLED_FOR (int i = 0; i < lines_under; i++) {
                    const Floats values = tap_values(lines[i] + x * stride + dx, masks[dx], stride);
                    UNROLLED_FOR (int r = 0; r < PATCH_LINES; r++) {
                        const int dy = i - r * stride;
                        if (is_within(dy, SIDE))
                            MULTIPLY_ADD(totals[r], values, splat(weights[dy * SIDE + dx]));
                    }
                }
            UNROLLED_FOR (int r = 0; r < PATCH_LINES; r++)
                if (top + r < height)
                    store_lanes(out + r * width + x, raised_to(totals[r], low), width - x);
        }
    }
}

/* Adds each tap's products to its vector of sums. job->output holds the output's gradient. */
INLINE void sum_plane(const WindowJob *job, const Borders *borders, int64_t plane,
                      Floats sums[PLANE_TAPS], const int stride) {
    const WindowPlan *plan = &job->plan;
    const int64_t height = plan->grid[1];
    const int64_t width = plan->grid[2];
    Floats totals[PLANE_TAPS] = {0};
    for (int64_t y = 0; y < height; y++) {
        const float *lines[SIDE];
        UNROLLED_FOR (int dy = 0; dy < SIDE; dy++)
            lines[dy] = line_start(job, borders, plane, y * stride - plan->pad[1] + dy);
        const float *gradients = job->output + (plane * height + y) * width;
        const Ints *masks = borders->masks;
        for (int64_t x = 0; x < width; x += LANES, masks += SIDE) {
            const Floats gradient = first_lanes(load(gradients + x), width - x);
            UNROLLED_FOR (int dx = 0; dx < SIDE; dx++)
                UNROLLED_FOR (int dy = 0; dy < SIDE; dy++) {
                    const Floats values =
                        tap_values(lines[dy] + x * stride + dx, masks[dx], stride);
                    MULTIPLY_ADD(totals[dy * SIDE + dx], values, gradient);
                }
        }
    }
    UNROLLED_FOR (int tap = 0; tap < PLANE_TAPS; tap++) sums[tap] += totals[tap];
}

static void planes_task(const void *untyped, int64_t task, void *scratch) {
    const WindowJob job = *(const WindowJob *)untyped;
    const Borders borders = prepare_borders(&job, scratch);
    const int64_t first = task * job.plan.row_block;
    const int64_t last = min64(first + job.plan.row_block, job.plan.images * job.plan.groups);
    for (int64_t plane = first; plane < last; plane++) {
        if (job.plan.stride[2] == 1)
            convolve_plane(&job, &borders, plane, 1);
        else
            convolve_plane(&job, &borders, plane, 2);
    }
}

/* A task takes some groups through the whole batch, so no sum is shared. */
static void planes_gradient_task(const void *untyped, int64_t task, void *scratch) {
    const WindowJob job = *(const WindowJob *)untyped;
    const Borders borders = prepare_borders(&job, scratch);
    const int64_t groups = job.plan.groups;
    const int64_t first = task * job.plan.row_block;
    const int64_t last = min64(first + job.plan.row_block, groups);
    for (int64_t group = first; group < last; group++) {
        Floats sums[PLANE_TAPS] = {0};
        for (int64_t plane = group; plane < job.plan.images * groups; plane += groups) {
            if (job.plan.stride[2] == 1)
                sum_plane(&job, &borders, plane, sums, 1);
            else
                sum_plane(&job, &borders, plane, sums, 2);
        }
        for (int tap = 0; tap < PLANE_TAPS; tap++) {
            const Quad parts = fold_to_quad(sums[tap]);
            job.weights[group * PLANE_TAPS + tap] += (parts[0] + parts[1]) + (parts[2] + parts[3]);
        }
    }
}

static void nchw_depthwise(const void *plan, void *const *operands, JobList *list) {
    const WindowJob job = window_job(plan, operands);
    const int64_t tasks = ceil_div(job.plan.images * job.plan.groups, job.plan.row_block);
    ADD_JOB(list, planes_task, job, tasks, borders_bytes(plan));
}

static void nchw_depthwise_gradient(const void *plan, void *const *operands, JobList *list) {
    const WindowJob job = window_job(plan, operands);
    const int64_t tasks = ceil_div(job.plan.groups, job.plan.row_block);
    ADD_JOB(list, planes_gradient_task, job, tasks, borders_bytes(plan));
}

#endif
