/* What the algorithms' cost models and blockings share. */
#ifndef PYCAFFE_LITE_NHWC_WORK_H
#define PYCAFFE_LITE_NHWC_WORK_H

#include "places.h"

enum {
    PRODUCTS_PER_TASK = 24000, /* of vectors: a shorter task is not worth handing to a thread */
    VALUES_PER_TASK = 40000,   /* that a task reads, where it has no panels */
    POWER_VALUES = 20,         /* a power and a division take about as long as reading this many */
    TASKS_PER_THREAD = 4,
    /* Register tiles down a block, where the weights stay in L2. */
    RESIDENT_ROW_TILES = TILE_ROWS > 4 ? 4 : 8,
    SPARE_ROWS = 2,    /* a partly empty register tile wastes about this many */
    STARTING_ROWS = 4, /* fetching a task's weights takes about as long as this many */
    MIN_BUSY_ROWS = 3, /* a register tile of fewer waits for its weights */
};

#define MIN_BUSY_VECTORS 1.25 /* and one of a single vector for its pixels */
/* Shares of L2. */
#define RESIDENT_WEIGHTS 0.75
#define ROWS_SHARE 0.45
/* The extra work of converting a row for a micro-kernel, in vectors stored. */
#define CONVERTING_VECTOR 0.5
#define CONVERTING_ROW 2.5

/* Of an array this large, the part that a pass over it does not find in L2. */
INLINE double beyond_l2(double floats, const Hardware *hardware) {
    return fmax(floats - hardware->l2 / 2.0, 0);
}

/* Of the input and the output together. */
INLINE int64_t pixel_floats(const WindowPlan *plan) {
    const int64_t per_image =
        plan->channels * volume(plan->input) + plan->filters * volume(plan->output);
    return plan->images * plan->groups * per_image;
}

INLINE int64_t float32_weights(const WindowPlan *plan) {
    return packed_columns(plan) * packed_depth(plan);
}

static int64_t packed_panel_floats(const WindowPlan *plan) {
    return packed_columns(plan) * filter_floats(plan);
}

/* The room that the weights take in the caches, in floats. */
INLINE int64_t cached_weights(const WindowPlan *plan) {
    return float32_weights(plan) * plan->micro_kernel->input_bits / 32;
}

/* Windows, or Winograd's tiles, along an axis. With a dilation d, d tiles interleave. */
INLINE int64_t rows_along(const WindowPlan *plan, int axis) {
    if (plan->points[axis] == 1) return plan->grid[axis];
    const int64_t size = plan->points[axis] - plan->slice_taps + 1;
    return plan->dilation[axis] * ceil_div(plan->grid[axis], plan->dilation[axis] * size);
}

/* Those that a panel is multiplied by. */
INLINE int64_t count_panel_rows(const WindowPlan *plan) {
    return plan->images * rows_along(plan, 0) * rows_along(plan, 1) * rows_along(plan, 2);
}

/* The products in each sum. */
INLINE int64_t row_depth(const WindowPlan *plan) { return volume(plan->slices) * plan->channels; }

/* The register tiles, and the weights and images that stream through them. */
static Work panel_work(const WindowPlan *plan, const Hardware *hardware) {
    const double repeats = plan->groups * volume(plan->points);
    const int64_t rows = count_panel_rows(plan);
    const int64_t vectors = ceil_div(plan->filters, LANES);
    const int64_t phases = volume(plan->phases);
    const double steps = max64(rows, MIN_BUSY_ROWS) * fmax(vectors, MIN_BUSY_VECTORS) * phases;
    return (Work){.products = repeats * steps * row_depth(plan),
                  .vectors = repeats * rows * vectors * phases,
                  .loops = repeats * ceil_div(rows, TILE_ROWS) * count_panels(plan),
                  .weights = beyond_l2(float32_weights(plan), hardware),
                  .streamed = beyond_l2(pixel_floats(plan), hardware),
                  .calls = 1};
}

/* `weights` counts all of them: faster products no longer hide their fetching. */
static Work converted_work(const WindowPlan *plan, Work work, double product_cost,
                           double result_cost) {
    const MicroKernel *micro_kernel = plan->micro_kernel;
    const int64_t depth = row_depth(plan);
    const int64_t rows = count_panel_rows(plan);
    const int64_t busy_rows = max64(rows, MIN_BUSY_ROWS);
    const double depth_padding = (double)round_up(depth, micro_kernel->tile_depth) / depth;
    const double row_padding = (double)round_up(busy_rows, micro_kernel->tile_rows) / busy_rows;
    double per_row = result_cost * ceil_div(plan->filters, LANES) * volume(plan->phases);
    if (converts(plan)) per_row += CONVERTING_VECTOR * ceil_div(depth, LANES) + CONVERTING_ROW;
    work.products *= product_cost * row_padding * depth_padding;
    work.vectors += per_row * plan->groups * volume(plan->points) * rows;
    work.weights = cached_weights(plan) * depth_padding;
    return work;
}

INLINE int64_t register_rows(const WindowPlan *plan) {
    return max64(TILE_ROWS, plan->micro_kernel->tile_rows);
}

/* A block of about `most` rows, in whole register tiles if that leaves no thread idle. */
static int64_t balanced_rows(const WindowPlan *plan, int64_t rows, int64_t most, int64_t threads) {
    const int64_t tile = register_rows(plan);
    int64_t blocks = ceil_div(rows, max64(most, tile));
    if (blocks > 1) blocks = round_up(blocks, threads);
    const int64_t even = ceil_div(rows, blocks);
    const int64_t whole = min64(rows, round_up(even, tile));
    const int is_scarce = blocks < TASKS_PER_THREAD * threads && even > tile;
    return is_scarce && whole > even + SPARE_ROWS && threads > 1 ? even : whole;
}

INLINE int64_t busiest_thread(int64_t rows, int64_t block, int64_t columns, int64_t threads) {
    return ceil_div(columns * ceil_div(rows, block), threads) * (block + STARTING_ROWS);
}

/* Shortens the blocks of rows, if the busiest thread is then done sooner. */
static void shorten_row_blocks(WindowPlan *plan, int64_t rows, int64_t columns, int64_t threads) {
    const int64_t fewest = ceil_div(rows, plan->row_block);
    if (columns * fewest >= TASKS_PER_THREAD * threads) return;
    for (int64_t count = fewest + 1; count < fewest + threads; count++) {
        const int64_t block = ceil_div(rows, count);
        if (block < register_rows(plan) - 1) break;
        if (busiest_thread(rows, block, columns, threads) <
            busiest_thread(rows, plan->row_block, columns, threads))
            plan->row_block = block;
    }
}

#endif
