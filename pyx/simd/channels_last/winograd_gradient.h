/* Adds a convolution's weight gradient to job->weights, by Winograd's algorithm transposed: the
   input and the output's gradient both go to the points, where their products are summed over
   tiles. Where gradient_guard.h objects, a block of images takes the same loops with one point.

   Layout: images are planar, and are turned a block at a time. In a task's scratch the sums are
   [point][panel][slice][channel][PANEL], and the gradients [point][panel][tile][PANEL].
   Loops: tasks over fixed parts of the tiles, blocks of panels and blocks of depth_block channels;
   then row_block tiles at a time; then points; then panels. */
#ifndef PYCAFFE_LITE_WINOGRAD_GRADIENT_H
#define PYCAFFE_LITE_WINOGRAD_GRADIENT_H

#include "../transpose.h"
#include "gradient_guard.h"

typedef struct {
    WindowJob job;
    float *partials; /* the sums of every part but the first */
    int64_t weight_floats;
    Factors factors;
    int64_t rows;                       /* of one panel's sums, in whole register tiles */
    int64_t sums_pitch, gradient_pitch; /* between points */
} WinogradGradient;

/* Lanes past the last filter become zeros. */
INLINE void spread_tiles(const Tiling *tiling, Share share, float *to, int64_t point_pitch,
                         const int points, const int size, const int is_square) {
    const WindowPlan *plan = &tiling->job->plan;
    const int64_t pitch = plan->output_pitch;
    const int lines = is_square ? size : 1;
    const int point_lines = is_square ? points : 1;
    const int64_t end = min64(share.last_panel * PANEL, plan->filters);
    Place tile = place_of(share.row, tiling->grid);
    for (int64_t row = 0; row < share.rows; row++) {
        const Patch patch = output_patch(tiling, &tile, (int64_t[3]){0});
        const float *corner =
            tiling->job->output + patch.corner * pitch + share.group * plan->filters;
        for (int64_t filter = share.panel * PANEL; filter < end; filter += LANES) {
            Floats half[MOST_POINTS][MOST_POINTS], line[MOST_POINTS], result[MOST_POINTS];
            UNROLLED_FOR (int y = 0; y < lines; y++) {
                UNROLLED_FOR (int x = 0; x < size; x++) {
                    line[x] = (Floats){0};
                    if (y >= patch.down.end || x >= patch.across.end) continue;
                    const float *from =
                        corner + (y * patch.down_step + x * patch.across_step) * pitch;
                    line[x] = first_lanes(load(from + filter), end - filter);
                }
                spread_to_points(line, half[y], points, size);
            }
            float *point = to + ((filter / PANEL - share.panel) * plan->row_block + row) * PANEL +
                           filter % PANEL;
            UNROLLED_FOR (int x = 0; x < points; x++) {
                UNROLLED_FOR (int y = 0; y < lines; y++) result[y] = line[y] = half[y][x];
                if (is_square) spread_to_points(line, result, points, size);
                UNROLLED_FOR (int y = 0; y < point_lines; y++) {
                    store(point, result[y]);
                    point += point_pitch;
                    OPAQUE(point);
                }
            }
        }
        step_place(&tile, tiling->grid);
    }
}

static void transform_gradient(const Tiling *tiling, Share share, float *to, int64_t point_pitch) {
    if (tiling->job->plan.kind == KIND_DIRECT)
        spread_tiles(tiling, share, to, point_pitch, 1, 1, 0);
    else
        WITH_TILE_SHAPE(tiling, spread_tiles, tiling, share, to, point_pitch)
}

/* sums[depth, columns] (+)= a[tiles, depth].T @ b[tiles, columns], in whole register tiles. */
typedef struct {
    const float *a, *b;
    float *sums;
    int64_t a_pitch, depth, tiles, columns;
    int resumes;
} OuterProducts;

INLINE void add_outer_tiles(const OuterProducts *outer, const int vectors) {
    const int rows = TILE_ROWS;
    for (int64_t row = 0; row < outer->depth; row += TILE_ROWS) {
        float *sums = outer->sums + row * PANEL;
        const float *values = outer->a + row;
        const float *b = outer->b;
        Totals totals;
        FOR_EACH_TOTAL (r, v) totals[r][v] = (Floats){0};
        FOR_EACH_TOTAL (r, v)
            if (v * VECTOR_BYTES % CACHE_LINE == 0)
                __builtin_prefetch(sums + r * PANEL + v * LANES, 1);
        _Pragma("GCC unroll 2") for (int64_t tile = 0; tile < outer->tiles; tile++) {
            const float *a[TILE_ROWS];
            UNROLLED_FOR (int r = 0; r < rows; r++) a[r] = values + r;
            add_products(totals, a, 0, b, rows, vectors);
            values += outer->a_pitch;
            b += PANEL;
        }
        if (outer->resumes) {
            FOR_EACH_TOTAL (r, v) totals[r][v] += load(sums + r * PANEL + v * LANES);
        }
        FOR_EACH_TOTAL (r, v) store(sums + r * PANEL + v * LANES, totals[r][v]);
    }
}

NOINLINE void add_outer_products(const OuterProducts *outer) {
    switch (ceil_div(outer->columns, LANES)) {
        case 1: add_outer_tiles(outer, 1); break;
#if TILE_VECTORS > 2
        case 2: add_outer_tiles(outer, 2); break;
        case 3: add_outer_tiles(outer, 3); break;
#endif
        default: add_outer_tiles(outer, TILE_VECTORS);
    }
}

/* The transpose of packing, for one vector of one slice. `listed` says where in `taps` each goes.
 */
INLINE void gather_taps(const WinogradGradient *gradient, const float *sums, const int32_t *listed,
                        float *taps, const int points, const int side, const int is_square) {
    const Factors *factors = &gradient->factors;
    Floats half[MOST_SLICE_TAPS][MOST_POINTS];
    for (int x = 0; x < points; x++) {
        if (!is_square) {
            half[0][x] = load(sums + x * gradient->sums_pitch);
            continue;
        }
        Floats totals[MOST_SLICE_TAPS] = {0};
        for (int y = 0; y < points; y++) {
            const Floats sum = load(sums + (x * points + y) * gradient->sums_pitch);
            UNROLLED_FOR (int i = 0; i < side; i++) totals[i] += factors->at[y][i] * sum;
        }
        UNROLLED_FOR (int i = 0; i < side; i++) half[i][x] = totals[i];
    }
    for (int i = 0; i < (is_square ? side : 1); i++)
        UNROLLED_FOR (int j = 0; j < side; j++) {
            const int32_t tap = listed[i * side + j];
            Floats total = {0};
            for (int x = 0; x < points; x++) total += factors->at[x][j] * half[i][x];
            if (tap != NO_TAP) store(taps + tap * PANEL, total);
        }
}

INLINE void gather_panel(const WinogradGradient *gradient, const Tiling *tiling, const float *sums,
                         int64_t columns, const int32_t *listed, float *taps, const int points,
                         const int size, const int is_square) {
    const WindowPlan *plan = &tiling->job->plan;
    for (int64_t slice = 0; slice < volume(plan->slices); slice++)
        for (int64_t c = 0; c < plan->channels; c++)
            for (int64_t v = 0; v < columns; v += LANES) {
                const float *from = sums + (slice * plan->channels + c) * PANEL + v;
                float *to = taps + c * volume(plan->kernel) * PANEL + v;
                gather_taps(gradient, from, listed + slice * slice_area(plan), to, points,
                            points - size + 1, is_square);
            }
}

/* Adds one panel's sums, for the tiling's channels, to the weights of its filters. */
static void add_taps(const WinogradGradient *gradient, const Tiling *tiling, const float *sums,
                     int64_t columns, float *weights, float *scratch) {
    const WindowPlan *plan = &gradient->job.plan;
    const int64_t run = tiling->job->plan.channels * volume(plan->kernel);
    int32_t *listed = (int32_t *)scratch;
    float *taps = scratch + listed_floats(plan);
    float *turned = taps + run * PANEL;
    list_stored_taps(plan, (int64_t[3]){0}, listed);
    if (plan->kind == KIND_DIRECT)
        gather_panel(gradient, tiling, sums, columns, listed, taps, 1, 1, 0);
    else
        WITH_TILE_SHAPE(tiling, gather_panel, gradient, tiling, sums, columns, listed, taps)
    transpose_block(taps, PANEL, run, columns, turned, run, 0);
    for (int64_t filter = 0; filter < columns; filter++) {
        float *to = weights + filter * plan->channels * volume(plan->kernel);
        for (int64_t i = 0; i < run; i += LANES)
            store_lanes(to + i, load(to + i) + load(turned + filter * run + i), run - i);
    }
}

static void winograd_gradient_task(const void *untyped, int64_t task, void *scratch) {
    const WinogradGradient *gradient = untyped;
    const WindowPlan *plan = &gradient->job.plan;
    const int64_t points = volume(plan->points);
    const int64_t channel =
        take_digit(&task, ceil_div(plan->channels, plan->depth_block)) * plan->depth_block;
    Share share = locate_share(plan, 1, take_digit(&task, count_shares(plan, 1)));
    const int64_t part = task;

    WindowJob narrowed = gradient->job;
    narrowed.input += share.group * plan->channels + channel;
    narrowed.plan.channels = min64(plan->depth_block, plan->channels - channel);
    const Tiling tiling = lay_out_tiles(&narrowed, plan->row_block);
    const int64_t start = tiling.tiles * part / plan->parts;
    const int64_t stop = tiling.tiles * (part + 1) / plan->parts;
    if (start == stop) return;
    float *sums = scratch;
    float *gradients = sums + points * gradient->sums_pitch;
    float *zeros = gradients + points * gradient->gradient_pitch;
    float *input = zeros + padded_pitch(plan->depth_block);

    OuterProducts outer = {.a_pitch = tiling.tile_pitch, .depth = tiling.depth};
    for (share.row = start; share.row < stop; share.row += share.rows) {
        outer.tiles = share.rows = min64(plan->row_block, stop - share.row);
        outer.resumes = share.row > start;
        transform_input(&tiling, (Share){.row = share.row, .rows = share.rows}, input, zeros, NULL);
        transform_gradient(&tiling, share, gradients, gradient->gradient_pitch);
        for (int64_t point = 0; point < points; point++)
            for (int64_t p = 0; p < share.last_panel - share.panel; p++) {
                outer.a = input + point * tiling.point_pitch;
                outer.b =
                    gradients + point * gradient->gradient_pitch + p * plan->row_block * PANEL;
                outer.sums = sums + point * gradient->sums_pitch + p * gradient->rows * PANEL;
                outer.columns = min64(PANEL, plan->filters - (share.panel + p) * PANEL);
                add_outer_products(&outer);
            }
    }
    float *weights =
        part ? gradient->partials + (part - 1) * gradient->weight_floats : gradient->job.weights;
    for (int64_t p = share.panel; p < share.last_panel; p++) {
        const PanelPlace panel = locate_panel(plan, share.group, p);
        float *to = weights + (panel.channel * plan->channels + channel) * volume(plan->kernel);
        add_taps(gradient, &tiling, sums + (p - share.panel) * gradient->rows * PANEL,
                 panel.columns, to, gradients);
    }
}

/* The sums, and then either the transformed tiles or what add_taps needs. */
INLINE int64_t gradient_scratch(const WinogradGradient *gradient) {
    const WindowPlan *plan = &gradient->job.plan;
    const int64_t points = volume(plan->points);
    const int64_t input_pitch = padded_pitch(plan->row_block * padded_pitch(gradient->rows));
    const int64_t tiles =
        points * (gradient->gradient_pitch + input_pitch) + padded_pitch(plan->depth_block);
    const int64_t taps = listed_floats(plan) + 2 * plan->depth_block * volume(plan->kernel) * PANEL;
    return points * gradient->sums_pitch + max64(tiles, taps);
}

static WinogradGradient lay_out_gradient(const WindowJob *job, WindowPlan plan) {
    WinogradGradient gradient = {.job = *job, .factors = factors_of(&plan)};
    gradient.job.plan = plan;
    gradient.weight_floats = plan.output_pitch * plan.channels * volume(plan.kernel);
    gradient.rows = round_up(volume(plan.slices) * plan.depth_block, TILE_ROWS);
    gradient.sums_pitch = padded_pitch(plan.panel_block * gradient.rows * PANEL);
    gradient.gradient_pitch = padded_pitch(plan.panel_block * plan.row_block * PANEL);
    return gradient;
}

static int winograd_gradient(const Pool *pool, const WindowJob *given) {
    WindowJob job = *given;
    WindowPlan *plan = &job.plan;
    const int64_t images = plan->images;
    const int64_t inputs = volume(plan->input);
    const int64_t outputs = volume(plan->output);
    const int64_t channels = plan->input_pitch;
    const int64_t filters = plan->output_pitch;
    const int64_t weight_floats = filters * plan->channels * volume(plan->kernel);

    const int64_t input_floats = padded_pitch(plan->image_block * inputs * channels);
    const int64_t output_floats = padded_pitch(plan->image_block * outputs * filters);
    const int64_t partial_floats = (plan->parts - 1) * weight_floats;
    const int64_t peak_floats = plan->image_block * plan->groups * (inputs + outputs);
    const int64_t floats = input_floats + output_floats + partial_floats + peak_floats;
    job.input = pool->workspace(floats * sizeof(float));
    if (!job.input) return -1;
    job.output = job.input + input_floats;
    float *partials = job.output + output_floats;
    memset(partials, 0, partial_floats * sizeof(float));

    const int64_t tasks =
        plan->parts * count_shares(plan, 1) * ceil_div(plan->channels, plan->depth_block);
    for (int64_t image = 0; image < images; image += plan->images) {
        plan->images = min64(plan->image_block, images - image);
        const int64_t maps = plan->images * plan->groups;
        float *input = given->input + image * inputs * channels;
        float *output = given->output + image * outputs * filters;
        const Peaks x = {input, partials + partial_floats, maps, plan->channels, inputs};
        const Peaks dy = {output, x.peaks + maps * inputs, maps, plan->filters, outputs};
        if (turn(pool, plan->images, channels, inputs, input, job.input)) return -1;
        if (pool->run(peaks_task, &x, count_peak_tasks(&x), 0)) return -1;
        if (turn(pool, plan->images, filters, outputs, output, job.output)) return -1;
        if (pool->run(peaks_task, &dy, count_peak_tasks(&dy), 0)) return -1;
        int is_safe = 1;
        for (int64_t group = 0; group < plan->groups; group++)
            is_safe &= suits_winograd(plan, group, x.peaks, dy.peaks);
        WinogradGradient gradient = lay_out_gradient(&job, is_safe ? *plan : plain_plan(plan));
        gradient.partials = partials;
        const size_t bytes = gradient_scratch(&gradient) * sizeof(float);
        if (pool->run(winograd_gradient_task, &gradient, tasks, bytes)) return -1;
    }
    add_parts(given->weights, partials, plan->parts - 1, weight_floats);
    return 0;
}

#endif
