/* Winograd's algorithms: the tiles that each takes, its work, and its tasks. */
#ifndef PYCAFFE_LITE_NHWC_WINOGRAD_PLAN_H
#define PYCAFFE_LITE_NHWC_WINOGRAD_PLAN_H

#include "winograd.h"

enum {
    USUAL_TILES = 24, /* that a task transforms before it multiplies them */
    /* Each block of tiles reads all the weights, so the further off those are, the longer. */
    TILES_IN_L2 = 12,
    TILES_IN_L3 = 24,
    TILES_IN_MEMORY = 48,
    TILES_PER_PANEL = 66,
    /* A thread with fewer tiles, each times a panel, would mostly wait for its weights. */
    MIN_RESIDENT_TILES = 8,
    MIN_DISTANT_TILES = 32,
    MIN_SPLITTING_THREADS = 3,
    NEAR_IMAGES = 2,  /* times L2's size, up to which prefetching them gains nothing */
    OUTPUT_TILES = 4, /* in a task that only transforms sums */
};

/* For one channel and one filter. */
INLINE int64_t count_products(const WindowPlan *plan) {
    return count_panel_rows(plan) * volume(plan->points) * volume(plan->slices);
}

/* The taps that lie a stride apart; or 0, if there is nothing to gain along this axis. */
INLINE int64_t transformable_taps(const WindowPlan *plan, int axis) {
    if (plan->kernel[axis] <= plan->stride[axis] || plan->grid[axis] == 1) return 0;
    return ceil_div(plan->kernel[axis], plan->stride[axis]);
}

static void set_tiles(WindowPlan *plan, int first_axis, int last_axis, int64_t points,
                      int64_t taps) {
    plan->slice_taps = taps;
    for (int axis = first_axis; axis <= last_axis; axis++) {
        const int64_t stride = plan->stride[axis];
        const int64_t run = taps * stride;
        plan->points[axis] = points;
        plan->slices[axis] =
            plan->kernel[axis] / run * stride + min64(plan->kernel[axis] % run, stride);
    }
}

/* Takes the slices with the fewest products, if those are fewer than a direct convolution's. */
static int adopt_tiles(WindowPlan *plan, int first_axis, int last_axis, int64_t points) {
    const int64_t longest =
        max64(transformable_taps(plan, first_axis), transformable_taps(plan, last_axis));
    int64_t fewest = count_products(plan);
    int64_t best = 0;
    for (int64_t taps = longest <= 3 ? longest : 2; taps <= min64(longest, points - 1); taps++) {
        set_tiles(plan, first_axis, last_axis, points, taps);
        if (count_products(plan) >= fewest) continue;
        fewest = count_products(plan);
        best = taps;
    }
    if (!best) return 0;
    set_tiles(plan, first_axis, last_axis, points, best);
    plan->kind = KIND_WINOGRAD;
    return row_depth(plan) <= plan->micro_kernel->max_depth;
}

static int adopt_squares(WindowPlan *plan, int64_t points) {
    return transformable_taps(plan, 1) && transformable_taps(plan, 2) &&
           adopt_tiles(plan, 1, 2, points);
}

static int adopt_winograd4(WindowPlan *plan, const Hardware *hardware) {
    return adopt_squares(plan, 4);
}

static int adopt_winograd6(WindowPlan *plan, const Hardware *hardware) {
    return adopt_squares(plan, 6);
}

/* Along the longer side. Where the sides are equal, a square does better. */
static int adopt_winograd_line(WindowPlan *plan, const Hardware *hardware) {
    const int64_t height = transformable_taps(plan, 1);
    const int64_t width = transformable_taps(plan, 2);
    const int axis = height > width ? 1 : 2;
    return height != width && adopt_tiles(plan, axis, axis, MAX_POINTS);
}

static Work winograd_work(const WindowPlan *plan, const Hardware *hardware) {
    const int64_t tiles = plan->groups * count_panel_rows(plan);
    const double points = (double)tiles * volume(plan->points);
    const double inputs = points * volume(plan->slices) * ceil_div(plan->channels, LANES);
    const double block = min64(tiles, USUAL_TILES) * volume(plan->points) * row_depth(plan);
    Work work = panel_work(plan, hardware);
    work.vectors += inputs;
    work.scalars = points * (volume(plan->slices) + count_panels(plan));
    work.transposed = inputs * LANES * beyond_l2(block, hardware) / block;
    return work;
}

static void block_winograd(WindowPlan *plan, const Hardware *hardware) {
    const int64_t threads = hardware->threads;
    const int64_t tiles = count_panel_rows(plan);
    const int64_t panels = count_panels(plan);
    const int64_t weights = cached_weights(plan);
    const int are_resident = weights <= RESIDENT_WEIGHTS * hardware->l2;
    const int64_t distant = weights <= hardware->l3 / 8 ? TILES_IN_L3 : TILES_IN_MEMORY;
    const int64_t per_tile = volume(plan->points) * (row_depth(plan) + panel_width(plan->filters));
    const int64_t fitting = (int64_t)(ROWS_SHARE * hardware->l2) / per_tile;
    const int64_t most =
        max64(min64(fitting, TILES_IN_MEMORY), are_resident ? TILES_IN_L2 : distant);
    plan->shares_transform =
        tiles * plan->groups < 2 * threads * most && panels > 1 && !are_resident;
    const int64_t enough = are_resident ? MIN_RESIDENT_TILES : MIN_DISTANT_TILES;
    plan->splits_points =
        threads >= MIN_SPLITTING_THREADS && tiles * plan->groups * panels < enough * threads;
    if (plan->splits_points) {
        plan->shares_transform = 1;
        plan->row_block = min64(tiles, OUTPUT_TILES);
        plan->panel_block = 1;
    } else if (plan->shares_transform) {
        plan->row_block = balanced_rows(plan, tiles, TILES_PER_PANEL, 1);
        plan->panel_block = 1;
        shorten_row_blocks(plan, tiles, plan->groups * panels, threads);
    } else {
        const int64_t share = min64(most, ceil_div(tiles, threads));
        plan->row_block = balanced_rows(plan, tiles, share, threads);
        plan->panel_block = panels;
    }
    plan->prefetches = !plan->shares_transform && pixel_floats(plan) > NEAR_IMAGES * hardware->l2;
}

#define WINOGRAD_ALGORITHM(which)                                                                  \
    static const Algorithm which##_algorithm = {.name = #which,                                    \
                                                .adopt = adopt_##which,                            \
                                                .work = winograd_work,                             \
                                                .packed_floats = packed_panel_floats,              \
                                                .pack = pack_panels}

WINOGRAD_ALGORITHM(winograd4);
WINOGRAD_ALGORITHM(winograd6);
WINOGRAD_ALGORITHM(winograd_line);

#endif
