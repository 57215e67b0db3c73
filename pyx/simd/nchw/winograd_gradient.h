/* Adds a convolution's weight gradient to job->weights, by Winograd's algorithm transposed: the
   input and the output's gradient both go to the points, where their products are summed over
   tiles. Where gradient_guard.h objects, a block of images takes the same loops with one point.

   Layout: images are NCHW, and are reordered a block at a time. In a task's scratch the sums are
   [point][panel][slice][channel][PANEL], and the gradients [point][panel][tile][PANEL].
   Loops: tasks over fixed parts of the tiles, blocks of panels and blocks of depth_block channels;
   then row_block tiles at a time; then points; then panels. */
#ifndef PYCAFFE_LITE_NCHW_WINOGRAD_GRADIENT_H
#define PYCAFFE_LITE_NCHW_WINOGRAD_GRADIENT_H

#include "../../runtime/partials.h"
#include "gradient_guard.h"

/* Of a task. */
enum { GRADIENT_ROWS = 96, GRADIENT_FILTERS = 64, GRADIENT_TILES = 32 };

typedef struct {
    WindowJob job;
    float *partials; /* the sums of every part but the first */
    int64_t weight_floats;
    Factors factors;
    int64_t rows;                         /* of one panel's sums, in whole register tiles */
    int64_t sums_stride, gradient_stride; /* between points */
} WinogradGradient;

/* Lanes past the last filter become zeros. */
INLINE void spread_tiles(const Tiling *tiling, Share share, float *to, int64_t point_stride,
                         const int points, const int size, const int is_square) {
    const WindowPlan *plan = &tiling->job->plan;
    const int64_t pixel_stride = plan->output_stride;
    const int lines = is_square ? size : 1;
    const int point_lines = is_square ? points : 1;
    const int64_t end = min64(share.last_panel * PANEL, plan->filters);
    Place tile = place_of(share.row, tiling->grid);
    for (int64_t row = 0; row < share.rows; row++) {
        const Patch patch = output_patch(tiling, &tile, (int64_t[3]){0});
        const float *corner =
            tiling->job->output + patch.corner * pixel_stride + share.group * plan->filters;
        for (int64_t filter = share.panel * PANEL; filter < end; filter += LANES) {
            Floats half[MAX_POINTS][MAX_POINTS], line[MAX_POINTS], result[MAX_POINTS];
            UNROLLED_FOR (int y = 0; y < lines; y++) {
                UNROLLED_FOR (int x = 0; x < size; x++) {
                    line[x] = (Floats){0};
                    if (y >= patch.down.end || x >= patch.across.end) continue;
                    const float *from =
                        corner + (y * patch.down_step + x * patch.across_step) * pixel_stride;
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
                    point += point_stride;
                    OPAQUE(point);
                }
            }
        }
        step_place(&tile, tiling->grid);
    }
}

static void transform_gradient(const Tiling *tiling, Share share, float *to, int64_t point_stride) {
    if (tiling->job->plan.kind == KIND_DIRECT)
        spread_tiles(tiling, share, to, point_stride, 1, 1, 0);
    else
        WITH_TILE_SHAPE(tiling, spread_tiles, tiling, share, to, point_stride)
}

/* sums[depth, columns] (+)= a[tiles, depth].T @ b[tiles, columns], in whole register tiles. */
typedef struct {
    const float *a, *b;
    float *sums;
    int64_t a_stride, depth, tiles, columns;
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
#if IS_NEON /* the rows are the lanes of one vector */
            const Floats held = load(values);
            Floats gradients[TILE_VECTORS];
            UNROLLED_FOR (int v = 0; v < vectors; v++) gradients[v] = load(b + v * LANES);
            FOR_EACH_TOTAL (r, v) totals[r][v] = with_lane(totals[r][v], gradients[v], held, r);
#else
            const float *a[TILE_ROWS];
            UNROLLED_FOR (int r = 0; r < rows; r++) a[r] = values + r;
            add_products(totals, a, 0, b, rows, vectors);
#endif
            values += outer->a_stride;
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
    Floats half[MAX_SLICE_TAPS][MAX_POINTS];
    for (int x = 0; x < points; x++) {
        if (!is_square) {
            half[0][x] = load(sums + x * gradient->sums_stride);
            continue;
        }
        Floats totals[MAX_SLICE_TAPS] = {0};
        for (int y = 0; y < points; y++) {
            const Floats sum = load(sums + (x * points + y) * gradient->sums_stride);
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
    float *transposed = taps + run * PANEL;
    list_stored_taps(plan, (int64_t[3]){0}, listed);
    if (plan->kind == KIND_DIRECT)
        gather_panel(gradient, tiling, sums, columns, listed, taps, 1, 1, 0);
    else
        WITH_TILE_SHAPE(tiling, gather_panel, gradient, tiling, sums, columns, listed, taps)
    transpose_block(taps, PANEL, run, columns, transposed, run, 0);
    for (int64_t filter = 0; filter < columns; filter++) {
        float *to = weights + filter * plan->channels * volume(plan->kernel);
        for (int64_t i = 0; i < run; i += LANES)
            store_lanes(to + i, load(to + i) + load(transposed + filter * run + i), run - i);
    }
}

/* One block of images, to be done in the way that the guard will choose. */
typedef struct {
    WinogradGradient winograd, plain;
    const float *input_peaks, *gradient_peaks;
    int *is_plain;
} GuardedGradient;

static void guard_task(const void *untyped, int64_t task, void *scratch) {
    const GuardedGradient *guarded = untyped;
    const WindowPlan *plan = &guarded->winograd.job.plan;
    for (int64_t group = 0; group < plan->groups; group++)
        if (!suits_winograd(plan, group, guarded->input_peaks, guarded->gradient_peaks))
            *guarded->is_plain = 1;
}

static void winograd_gradient_task(const void *untyped, int64_t task, void *scratch) {
    const GuardedGradient *guarded = untyped;
    const WinogradGradient *gradient = *guarded->is_plain ? &guarded->plain : &guarded->winograd;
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
    float *gradients = sums + points * gradient->sums_stride;
    float *zeros = gradients + points * gradient->gradient_stride;
    float *input = zeros + padded_stride(plan->depth_block);

    OuterProducts outer = {.a_stride = tiling.tile_stride, .depth = tiling.depth};
    for (share.row = start; share.row < stop; share.row += share.rows) {
        outer.tiles = share.rows = min64(plan->row_block, stop - share.row);
        outer.resumes = share.row > start;
        transform_input(&tiling, (Share){.row = share.row, .rows = share.rows}, input, zeros, NULL);
        transform_gradient(&tiling, share, gradients, gradient->gradient_stride);
        for (int64_t point = 0; point < points; point++)
            for (int64_t p = 0; p < share.last_panel - share.panel; p++) {
                outer.a = input + point * tiling.point_stride;
                outer.b =
                    gradients + point * gradient->gradient_stride + p * plan->row_block * PANEL;
                outer.sums = sums + point * gradient->sums_stride + p * gradient->rows * PANEL;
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
    const int64_t input_stride = padded_stride(plan->row_block * padded_stride(gradient->rows));
    const int64_t tiles =
        points * (gradient->gradient_stride + input_stride) + padded_stride(plan->depth_block);
    const int64_t taps = listed_floats(plan) + 2 * plan->depth_block * volume(plan->kernel) * PANEL;
    return points * gradient->sums_stride + max64(tiles, taps);
}

static WinogradGradient lay_out_gradient(const WindowJob *job, WindowPlan plan, float *partials) {
    WinogradGradient gradient = {.job = *job, .partials = partials, .factors = factors_of(&plan)};
    gradient.job.plan = plan;
    gradient.weight_floats = plan.output_stride * plan.channels * volume(plan.kernel);
    gradient.rows = round_up(volume(plan.slices) * plan.depth_block, TILE_ROWS);
    gradient.sums_stride = padded_stride(plan.panel_block * gradient.rows * PANEL);
    gradient.gradient_stride = padded_stride(plan.panel_block * plan.row_block * PANEL);
    return gradient;
}

static void nchw_winograd_gradient(const void *untyped, void *const *operands, JobList *list) {
    const WindowJob given = window_job(untyped, operands);
    WindowJob job = given;
    WindowPlan *plan = &job.plan;
    const int64_t inputs = volume(plan->input);
    const int64_t outputs = volume(plan->output);
    const int64_t channels = plan->input_stride;
    const int64_t filters = plan->output_stride;
    const int64_t weights = filters * plan->channels * volume(plan->kernel);
    const int64_t tasks =
        plan->parts * count_shares(plan, 1) * ceil_div(plan->channels, plan->depth_block);
    const size_t block_bytes = plan->image_block * sizeof(float);
    job.input = reserve(list, block_bytes * inputs * channels);
    job.output = reserve(list, block_bytes * outputs * filters);
    float *input_peaks = reserve(list, block_bytes * plan->groups * inputs);
    float *gradient_peaks = reserve(list, block_bytes * plan->groups * outputs);
    const Partials partials =
        reserve_partials(list, job.weights, plan->parts, weights, sizeof(float));
    clear_partials(list, partials);
    for (int64_t image = 0; image < given.plan.images; image += plan->images) {
        plan->images = min64(plan->image_block, given.plan.images - image);
        const int64_t maps = plan->images * plan->groups;
        float *input = given.input + image * inputs * channels;
        float *output = given.output + image * outputs * filters;
        const Peaks x = {input, input_peaks, maps, plan->channels, inputs};
        const Peaks dy = {output, gradient_peaks, maps, plan->filters, outputs};
        const GuardedGradient guarded = {
            .winograd = lay_out_gradient(&job, *plan, partials.arrays),
            .plain = lay_out_gradient(&job, plain_plan(plan), partials.arrays),
            .input_peaks = input_peaks,
            .gradient_peaks = gradient_peaks,
            .is_plain = keep_zeros(list, sizeof(int)),
        };
        const int64_t floats =
            max64(gradient_scratch(&guarded.winograd), gradient_scratch(&guarded.plain));
        transpose_dense(list, plan->images, channels, inputs, input, job.input);
        ADD_JOB(list, peaks_task, x, count_peak_tasks(&x), 0);
        transpose_dense(list, plan->images, filters, outputs, output, job.output);
        ADD_JOB(list, peaks_task, dy, count_peak_tasks(&dy), 0);
        ADD_JOB(list, guard_task, guarded, 1, 0);
        ADD_JOB(list, winograd_gradient_task, guarded, tasks, floats * sizeof(float));
    }
    add_partials(list, partials);
}

static int64_t greatest_common_divisor(int64_t a, int64_t b) {
    return b ? greatest_common_divisor(b, a % b) : a;
}

static void block_gradient(WindowPlan *plan, const Hardware *hardware) {
    const int64_t threads = hardware->threads;
    const int64_t tiles = count_panel_rows(plan);
    const int64_t panels = count_panels(plan);
    plan->depth_block = even_block(plan->channels, GRADIENT_ROWS / volume(plan->slices), LANES);
    plan->panel_block = even_block(panels, GRADIENT_FILTERS / PANEL, 1);
    const int64_t tasks = plan->groups * ceil_div(plan->channels, plan->depth_block) *
                          ceil_div(panels, plan->panel_block);
    const int64_t parts =
        tasks >= TASKS_PER_THREAD * threads ? 1 : threads / greatest_common_divisor(tasks, threads);
    plan->parts = min64(parts, ceil_div(tiles, GRADIENT_TILES));
    plan->row_block = even_block(ceil_div(tiles, plan->parts), GRADIENT_TILES, 1);
}

static Work gradient_work(const WindowPlan *plan, const Hardware *hardware) {
    const double points = (double)plan->groups * count_panel_rows(plan) * volume(plan->points);
    const int64_t slices = volume(plan->slices);
    const int64_t channel_blocks = ceil_div(plan->channels, plan->depth_block);
    const int64_t filter_blocks = ceil_div(plan->filters, plan->panel_block * PANEL);
    const int64_t rows = channel_blocks * round_up(slices * plan->depth_block, TILE_ROWS);
    const int64_t columns = ceil_div(plan->filters, LANES);
    const int64_t inputs = filter_blocks * slices * ceil_div(plan->channels, LANES);
    const int64_t passes = plan->parts * ceil_div(plan->images, plan->image_block);
    return (Work){.products = points * rows * fmax(columns, MIN_BUSY_VECTORS),
                  .vectors = points * (inputs + channel_blocks * columns),
                  .scalars = points * channel_blocks * filter_blocks * (slices + 1),
                  .weights = (double)float32_weights(plan) * passes,
                  .streamed = beyond_l2(pixel_floats(plan), hardware),
                  .calls = 1};
}

#endif
