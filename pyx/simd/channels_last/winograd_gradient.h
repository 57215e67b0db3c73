/* Adds a convolution's weight gradient to job->weights, by Winograd's algorithm transposed: the
   input and the output's gradient both go to the points, where their products are summed over tiles.

   Images are planar, and turned a few at a time. A task has depth_block channels, panel_block
   panels, and one fixed part of the tiles, which it takes row_block at a time. */
#ifndef PYCAFFE_LITE_WINOGRAD_GRADIENT_H
#define PYCAFFE_LITE_WINOGRAD_GRADIENT_H

#include "winograd.h"

typedef struct {
    WindowJob job;
    float *partials; /* the sums of every part but the first */
    int64_t weights;
    Factors factors;
    int64_t rows, sums_pitch, gradient_pitch; /* of a task's scratch; the pitches are between points */
} WinogradGradient;

/* The transpose of from_points. */
INLINE void spread_to_points(const Floats *d, Floats *out, const int points, const int size) {
    Floats near[2] = {d[0], d[1] * (points == 4 ? 1 : NEAR)}, far[2] = {d[0], d[1] * FAR};
    float near_power = points == 4 ? 1 : NEAR * NEAR, far_power = FAR * FAR;
    UNROLL for (int i = 2; i < size; i++, near_power *= points == 4 ? 1 : NEAR, far_power *= FAR)
        near[i % 2] += near_power * d[i], far[i % 2] += far_power * d[i];
    out[0] = d[0], out[1] = near[0] + near[1], out[2] = near[0] - near[1];
    out[3] = far[0] + far[1], out[4] = far[0] - far[1];
    out[points - 1] = d[size - 1];
}

/* Writes [point][panel][tile][PANEL]. Lanes past the last filter are zeros. */
INLINE void spread_tiles(const Winograd *w, Share share, float *to, int64_t point_pitch, const int points, const int size) {
    const WindowPlan *plan = &w->job->plan;
    const int64_t height = plan->output[1], width = plan->output[2], pitch = plan->output_pitch;
    Place place = place_of(share.row, w->grid);
    for (int64_t tile = 0; tile < share.rows; tile++, step_place(&place, w->grid)) {
        const int64_t top = place.at[1] * size, left = place.at[2] * size;
        const int64_t corner = ((place.image * plan->output[0] + place.at[0]) * height + top) * width + left;
        const float *from = w->job->output + corner * pitch + share.group * plan->filters;
        for (int64_t filter = share.panel * PANEL; filter < share.last_panel * PANEL; filter += LANES) {
            const Ints wanted = lane_numbers() < (int32_t)min64(plan->filters - filter, LANES);
            Floats half[MOST_POINTS][MOST_POINTS], line[MOST_POINTS], result[MOST_POINTS];
            for (int y = 0; y < size; y++) {
                UNROLL for (int x = 0; x < size; x++)
                    line[x] = top + y < height && left + x < width
                                  ? (Floats)((Ints)load(from + (y * width + x) * pitch + filter) & wanted) : (Floats){0};
                spread_to_points(line, half[y], points, size);
            }
            float *point = to + ((filter / PANEL - share.panel) * plan->row_block + tile) * PANEL + filter % PANEL;
            for (int x = 0; x < points; x++) {
                UNROLL for (int y = 0; y < size; y++) line[y] = half[y][x];
                spread_to_points(line, result, points, size);
                UNROLL for (int y = 0; y < points; y++, point += point_pitch) store(point, result[y]);
            }
        }
    }
}

static void transform_gradient(const Winograd *w, Share share, float *to, int64_t point_pitch) {
#define SPREAD(points, size) spread_tiles(w, share, to, point_pitch, points, size)
    WITH_TILE_SHAPE(w, SPREAD)
#undef SPREAD
}

/* sums[rows, PANEL] (+)= a[tiles, rows].T @ b[tiles, PANEL], in whole register tiles. */
static __attribute__((noinline)) void add_outer_products(const float *a, int64_t a_pitch, int64_t rows, const float *b,
                                                         int64_t tiles, float *sums, int resumes) {
    for (int64_t row = 0; row < rows; row += TILE_ROWS, sums += TILE_ROWS * PANEL) {
        Floats totals[TILE_ROWS][TILE_VECTORS] = {0};
        const float *values = a + row;
        UNROLL for (int r = 0; r < TILE_ROWS; r++) __builtin_prefetch(sums + (TILE_ROWS + r) * PANEL, 1);
        _Pragma("GCC unroll 2") for (int64_t tile = 0; tile < tiles; tile++, values += a_pitch) {
            Floats filters[TILE_VECTORS];
            UNROLL for (int v = 0; v < TILE_VECTORS; v++) filters[v] = load(b + tile * PANEL + v * LANES);
            UNROLL for (int r = 0; r < TILE_ROWS; r++) {
                const Floats value = splat(values[r]);
                UNROLL for (int v = 0; v < TILE_VECTORS; v++) MULTIPLY_ADD(totals[r][v], value, filters[v]);
            }
        }
        UNROLL for (int r = 0; r < TILE_ROWS; r++)
            UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
                float *sum = sums + r * PANEL + v * LANES;
                store(sum, resumes ? totals[r][v] + load(sum) : totals[r][v]);
            }
    }
}

/* The transpose of pack_points, for one row of a panel's sums. */
INLINE void gather_taps(const WinogradGradient *gradient, const float *sums, float *taps, const int points, const int side) {
    for (int v = 0; v < TILE_VECTORS; v++, sums += LANES, taps += LANES) {
        Floats half[MOST_WINOGRAD_TAPS][MOST_POINTS];
        for (int x = 0; x < points; x++) {
            Floats totals[MOST_WINOGRAD_TAPS] = {0};
            for (int y = 0; y < points; y++)
                UNROLL for (int i = 0; i < side; i++)
                    totals[i] += gradient->factors.at[y][i] * load(sums + (x * points + y) * gradient->sums_pitch);
            UNROLL for (int i = 0; i < side; i++) half[i][x] = totals[i];
        }
        for (int i = 0; i < side; i++)
            UNROLL for (int j = 0; j < side; j++) {
                Floats total = {0};
                for (int x = 0; x < points; x++) total += gradient->factors.at[x][j] * half[i][x];
                store(taps + (i * side + j) * PANEL, total);
            }
    }
}

/* Adds one panel's sums, for `channels` channels, to the weights of its `width` filters. */
static void add_taps(const WinogradGradient *gradient, const float *sums, int64_t channels, int64_t width, float *weights,
                     float *scratch) {
    const WindowPlan *plan = &gradient->job.plan;
    const int64_t side = plan->kernel[2], run = channels * volume(plan->kernel);
    float *taps = scratch, *turned = scratch + run * PANEL;
    for (int64_t c = 0; c < channels; c++)
        for (int64_t dz = 0; dz < plan->kernel[0]; dz++, taps += side * side * PANEL) {
            const float *row = sums + (dz * channels + c) * PANEL;
            if (side == 3 && plan->points == 6)
                gather_taps(gradient, row, taps, 6, 3);
            else if (side == 3)
                gather_taps(gradient, row, taps, 4, 3);
            else
                gather_taps(gradient, row, taps, plan->points, side);
        }
    transpose_block(scratch, PANEL, run, width, turned, run, 0);
    for (int64_t m = 0; m < width; m++, weights += plan->channels * volume(plan->kernel), turned += run)
        for (int64_t i = 0; i < run; i += LANES) store_lanes(weights + i, load(weights + i) + load(turned + i), run - i);
}

static void winograd_gradient_task(const void *untyped, int64_t task, void *scratch) {
    const WinogradGradient *gradient = untyped;
    const WindowPlan *plan = &gradient->job.plan;
    const int64_t points = plan->points * plan->points, taps = volume(plan->kernel);
    const int64_t channel = take_digit(&task, ceil_div(plan->channels, plan->depth_block)) * plan->depth_block;
    Share share = locate_share(plan, 1, take_digit(&task, count_shares(plan, 1)));
    WindowJob narrowed = gradient->job;
    narrowed.input += share.group * plan->channels + channel;
    narrowed.plan.channels = min64(plan->depth_block, plan->channels - channel);
    const Winograd w = lay_out_winograd(&narrowed);
    const int64_t part = task, start = w.tiles * part / plan->parts, stop = w.tiles * (part + 1) / plan->parts;
    float *sums = scratch, *gradients = sums + points * gradient->sums_pitch;
    float *zeros = gradients + points * gradient->gradient_pitch, *input = zeros + padded_pitch(plan->depth_block);
    for (share.row = start; share.row < stop; share.row += share.rows) {
        share.rows = min64(plan->row_block, stop - share.row);
        transform_input(&w, 0, share.row, share.rows, input, zeros);
        transform_gradient(&w, share, gradients, gradient->gradient_pitch);
        for (int64_t point = 0; point < points; point++)
            for (int64_t p = 0; p < share.last_panel - share.panel; p++)
                add_outer_products(input + point * w.point_pitch, w.tile_pitch, w.depth,
                                   gradients + point * gradient->gradient_pitch + p * plan->row_block * PANEL, share.rows,
                                   sums + point * gradient->sums_pitch + p * gradient->rows * PANEL, share.row > start);
    }
    float *weights = part ? gradient->partials + (part - 1) * gradient->weights : gradient->job.weights;
    for (int64_t p = share.panel; p < share.last_panel && start < stop; p++, sums += gradient->rows * PANEL)
        add_taps(gradient, sums, narrowed.plan.channels, min64(PANEL, plan->filters - p * PANEL),
                 weights + ((share.group * plan->filters + p * PANEL) * plan->channels + channel) * taps, gradients);
}

static int winograd_gradient(const Pool *pool, const WindowJob *given) {
    WinogradGradient gradient = {.job = *given, .factors = factors_of(&given->plan)};
    WindowPlan *plan = &gradient.job.plan;
    const int64_t images = plan->images, inputs = volume(plan->input), outputs = volume(plan->output);
    const int64_t channels = plan->input_pitch, filters = plan->output_pitch, points = plan->points * plan->points;
    gradient.weights = filters * plan->channels * volume(plan->kernel);
    gradient.rows = ceil_div(plan->kernel[0] * plan->depth_block, TILE_ROWS) * TILE_ROWS;
    gradient.sums_pitch = padded_pitch(plan->panel_block * gradient.rows * PANEL);
    gradient.gradient_pitch = padded_pitch(plan->panel_block * plan->row_block * PANEL);
    const int64_t transformed = padded_pitch(plan->row_block * (padded_pitch(gradient.rows) + 16));
    const int64_t passing = points * (gradient.gradient_pitch + transformed) + padded_pitch(plan->depth_block);
    const int64_t floats = points * gradient.sums_pitch + max64(passing, 2 * plan->depth_block * volume(plan->kernel) * PANEL);
    const int64_t tasks = plan->parts * count_shares(plan, 1) * ceil_div(plan->channels, plan->depth_block);
    const int64_t input = padded_pitch(plan->image_block * inputs * channels);
    const int64_t output = padded_pitch(plan->image_block * outputs * filters + PANEL), partials = (plan->parts - 1) * gradient.weights;
    if (!(gradient.job.input = pool->workspace((input + output + partials) * sizeof(float)))) return -1;
    gradient.job.output = gradient.job.input + input, gradient.partials = gradient.job.output + output;
    memset(gradient.partials, 0, partials * sizeof(float));
    for (int64_t image = 0; image < images; image += plan->images) {
        plan->images = min64(plan->image_block, images - image);
        if (turn(pool, plan->images, channels, inputs, given->input + image * inputs * channels, gradient.job.input) ||
            turn(pool, plan->images, filters, outputs, given->output + image * outputs * filters, gradient.job.output) ||
            pool->run(winograd_gradient_task, &gradient, tasks, floats * sizeof(float)))
            return -1;
    }
    add_parts(given->weights, gradient.partials, plan->parts - 1, gradient.weights);
    return 0;
}

#endif
