/* Winograd convolution of NHWC images: one matrix product at each point.

   Layout: see tiles.h for the input, and packing.h for the weights. The sums of one panel are
   [point][tile][width].
   Loops: tasks over groups, blocks of panels and blocks of tiles; then panels; then points. A task
   transforms its own tiles, unless all tasks share one transform, made in a pass before. With too
   few tiles for the threads, the points are tasks too, and a third pass transforms their sums. */
#ifndef PYCAFFE_LITE_NHWC_WINOGRAD_H
#define PYCAFFE_LITE_NHWC_WINOGRAD_H

#include "guard.h"
#include "overlap.h"

typedef struct {
    Tiling tiling;
    const Packing *packing; /* if not NULL, a task packs each panel just before it uses it */
    int64_t sums_stride;
    float *shared;      /* the transformed input of all groups and then their verdicts, or NULL */
    float *shared_sums; /* of every group's panels, if the points are split */
    /* Of the transformed input as it is multiplied. If they are converted, the tiling's own are
       those of the few tiles that wait to be converted. */
    int64_t tile_stride, point_stride, waiting_tiles;
} Winograd;

enum { MAX_WAITING_FLOATS = 6000 };

static Winograd lay_out_winograd(const WindowJob *job) {
    const WindowPlan *plan = &job->plan;
    Winograd w = {
        .tiling = lay_out_tiles(job, plan->shares_transform ? 0 : plan->row_block),
    };
    const int64_t summed = plan->splits_points ? w.tiling.tiles : plan->row_block;
    w.sums_stride = padded_stride(summed * panel_width(plan->filters));
    w.tile_stride = w.tiling.tile_stride;
    w.point_stride = w.tiling.point_stride;
    w.waiting_tiles = plan->row_block;
    if (!converts(plan)) return w;
    const int64_t held = plan->shares_transform ? w.tiling.tiles : plan->row_block;
    w.tile_stride = padded_stride(floats_of(plan, w.tiling.depth));
    w.point_stride = padded_stride(held * w.tile_stride);
    w.waiting_tiles = ceil_div(MAX_WAITING_FLOATS, volume(plan->points) * w.tiling.depth);
    w.tiling = lay_out_tiles(job, w.waiting_tiles);
    return w;
}

/* The transformed input of one group, or of one task. */
INLINE int64_t provided_floats(const Winograd *w) {
    const WindowPlan *plan = &w->tiling.job->plan;
    const int64_t spare = converts(plan) ? plan->micro_kernel->tile_rows * w->tile_stride : 0;
    return volume(plan->points) * w->point_stride + spare;
}

/* A pixel of zeros, the tiles' squares, and the waiting tiles. */
INLINE int64_t providing_scratch(const Winograd *w) {
    const WindowPlan *plan = &w->tiling.job->plan;
    const int64_t waiting = converts(plan) ? transformed_floats(&w->tiling) : 0;
    return padded_stride(plan->channels) + padded_stride(w->waiting_tiles * LANES) + waiting;
}

INLINE int64_t verdict_floats(int64_t tiles) {
    return padded_stride(tiles * sizeof(Verdict) / sizeof(float));
}

INLINE Verdict *shared_verdicts(const Winograd *w, Share share) {
    Verdict *all = (Verdict *)(w->shared + w->tiling.job->plan.groups * provided_floats(w));
    return all + share.group * w->tiling.tiles + share.row;
}

static void provide_tiles(const Winograd *w, Share share, float *to, Verdict *verdicts,
                          float *scratch) {
    const Tiling *tiling = &w->tiling;
    const WindowPlan *plan = &tiling->job->plan;
    float *squares = scratch + padded_stride(plan->channels);
    float *waiting = squares + padded_stride(w->waiting_tiles * LANES);
    for (const int64_t end = share.row + share.rows; share.row < end; share.row += share.rows) {
        share.rows = min64(w->waiting_tiles, end - share.row);
        transform_input(tiling, share, converts(plan) ? waiting : to, scratch, squares);
        judge_tiles(tiling, share, squares, verdicts);
        for (int64_t tile = 0; converts(plan) && tile < share.rows; tile++)
            plan->micro_kernel->load(waiting + tile * tiling->tile_stride, tiling->point_stride,
                                     volume(plan->points), tiling->depth,
                                     to + tile * w->tile_stride, w->point_stride);
        to += share.rows * w->tile_stride;
        verdicts += share.rows;
    }
}

INLINE void write_tiles(const Winograd *w, Share share, const PanelPlace *panel, const float *sums,
                        const int points, const int size, const int is_square) {
    const WindowJob *job = w->tiling.job;
    const Epilogue epilogue = epilogue_at(job, panel->channel);
    const int64_t pixel_stride = job->plan.output_stride;
    const int64_t sums_stride = w->sums_stride;
    const int64_t columns = panel->columns;
    const int point_lines = is_square ? points : 1;
    float *output = job->output + panel->channel;
    Place tile = place_of(share.row, w->tiling.grid);
    for (int64_t row = 0; row < share.rows; row++) {
        const Patch patch = output_patch(&w->tiling, &tile, panel->phase);
        const int is_plain = is_whole(&patch) && !epilogue.residual;
        for (int64_t c = 0; c < columns; c += LANES) {
            Floats half[MAX_POINTS][MAX_POINTS], line[MAX_POINTS], result[MAX_POINTS];
            const float *point = sums + row * panel->width + c;
            const Floats bias = load(epilogue.bias + c);
            UNROLLED_FOR (int x = 0; x < points; x++) {
                UNROLLED_FOR (int y = 0; y < point_lines; y++) {
                    line[y] = load(point);
                    point += sums_stride;
                    OPAQUE(point);
                }
                half[x][0] = line[0];
                if (is_square) from_points(line, half[x], points, size);
            }
            for (int64_t y = patch.down.lead; y < patch.down.end; y++) {
                UNROLLED_FOR (int x = 0; x < points; x++) line[x] = half[x][is_square ? y : 0];
                from_points(line, result, points, size);
                const int64_t first = patch.corner + y * patch.down_step;
                if (is_plain && columns - c >= LANES) {
                    float *out = output + first * pixel_stride + c;
                    UNROLLED_FOR (int x = 0; x < size; x++) result[x] += bias;
                    if (epilogue.slopes)
                        UNROLLED_FOR (int x = 0; x < size; x++)
                            result[x] = leaky(result[x], load(epilogue.slopes + c));
                    UNROLLED_FOR (int x = 0; x < size; x++)
                        store(out + x * patch.across_step * pixel_stride,
                              clamped(&epilogue, result[x]));
                    continue;
                }
                UNROLLED_FOR (int x = 0; x < size; x++) {
                    if (!holds(patch.across, x)) continue;
                    const int64_t pixel = first + x * patch.across_step;
                    store_lanes(output + pixel * pixel_stride + c,
                                apply_epilogue(&epilogue, result[x] + bias, pixel, c), columns - c);
                }
            }
        }
        step_place(&tile, w->tiling.grid);
    }
}

static void transform_output(const Winograd *w, Share share, const PanelPlace *panel,
                             const float *sums) {
    WITH_TILE_SHAPE(&w->tiling, write_tiles, w, share, panel, sums);
}

/* The product of `depth` values of each tile with this point's part of `weights`. */
INLINE void multiply_point(const Winograd *w, Panel panel, int64_t point, const float *weights,
                           int64_t weights_stride) {
    panel.a += point * w->point_stride;
    panel.b = weights + point * weights_stride;
    panel.next_b = panel.b + weights_stride;
    panel.c += point * w->sums_stride;
    w->tiling.job->plan.micro_kernel->multiply(&panel);
}

/* Into L2, without the first `skipped` lines and columns. */
INLINE void prefetch_patch(const float *image, int64_t pixel_stride, int64_t channels, Patch patch,
                           int64_t skipped) {
    const int64_t first_y = max64(patch.down.lead, patch.down.length > 1 ? skipped : 0);
    for (int64_t y = first_y; y < patch.down.end; y++)
        for (int64_t x = max64(patch.across.lead, skipped); x < patch.across.end; x++) {
            const int64_t pixel = patch.corner + y * patch.down_step + x * patch.across_step;
            for (int64_t c = 0; c < channels; c += CACHE_LINE / sizeof(float))
                __builtin_prefetch(image + pixel * pixel_stride + c, 0, 2);
        }
}

/* The transforms would wait for memory, which is idle during the products. So between the points,
   this fetches the panel's output, and with the last panel what is new in the next share's input.
 */
static void multiply_points(const Winograd *w, Share share, const PanelPlace *place, Panel panel) {
    const Tiling *tiling = &w->tiling;
    const WindowJob *job = tiling->job;
    const WindowPlan *plan = &job->plan;
    const float *weights = job->weights + place->columns_before * filter_floats(plan);
    const int64_t weights_stride = floats_of(plan, tiling->depth) * place->width;
    const int64_t points = volume(plan->points);
    const int64_t fetched_tiles = plan->prefetches ? share.rows : 0;
    const int fetches_input = share.panel + 1 == share.last_panel;
    const Place last_slice = {.at = {plan->slices[0] - 1}};
    Place tile = place_of(share.row, tiling->grid);
    Place next = place_of(share.row + share.rows, tiling->grid);
    for (int64_t point = 0, row = 0; point < points; point++) {
        for (; row * points < (point + 1) * fetched_tiles; row++) {
            prefetch_patch(job->output + place->channel, plan->output_stride, place->columns,
                           output_patch(tiling, &tile, place->phase), 0);
            if (fetches_input)
                prefetch_patch(job->input + share.group * plan->channels, plan->input_stride,
                               plan->channels, input_patch(tiling, &next, &last_slice),
                               plan->slice_taps - 1);
            step_place(&tile, tiling->grid);
            step_place(&next, tiling->grid);
        }
        multiply_point(w, panel, point, weights, weights_stride);
    }
}

INLINE int64_t late_floats(const WindowPlan *plan) {
    return volume(plan->points) * volume(plan->slices) * plan->depth_block * PANEL;
}

/* Weights that only this task reads are packed depth_block channels at a time, in its cache. */
static void pack_and_multiply(const Winograd *w, const PanelPlace *place, Panel panel,
                              float *packed) {
    const WindowPlan *plan = &w->tiling.job->plan;
    const int64_t slices = volume(plan->slices);
    const float *input = panel.a;
    for (int64_t c = 0; c < plan->channels; c += plan->depth_block) {
        panel.depth = min64(plan->depth_block, plan->channels - c);
        pack_panel(w->packing, place, c, c + panel.depth, packed, panel.depth,
                   packed + late_floats(plan));
        const int64_t slice_floats = panel.depth * place->width;
        for (int64_t slice = 0; slice < slices; slice++) {
            panel.a = input + slice * plan->channels + c;
            panel.resumes = c || slice;
            for (int64_t point = 0; point < volume(plan->points); point++)
                multiply_point(w, panel, point, packed + slice * slice_floats,
                               slices * slice_floats);
        }
    }
}

INLINE int64_t panel_sums(const Winograd *w) {
    return volume(w->tiling.job->plan.points) * w->sums_stride;
}

INLINE int needs_repairs(const Verdict *verdicts, int64_t tiles) {
    uint32_t repairs = 0;
    for (int64_t tile = 0; tile < tiles; tile++)
        repairs |= verdicts[tile].zero | verdicts[tile].inexact;
    return repairs != 0;
}

/* The sums; what provide_tiles needs; the verdicts; the task's own transformed input; and its own
   packed weights, or what a repair needs. */
INLINE int64_t winograd_scratch(const Winograd *w) {
    const WindowPlan *plan = &w->tiling.job->plan;
    int64_t floats = providing_scratch(w) + (plan->splits_points ? 0 : panel_sums(w));
    if (!plan->shares_transform) floats += verdict_floats(plan->row_block) + provided_floats(w);
    const int64_t packing = w->packing ? late_floats(plan) + packing_scratch(plan) : 0;
    return floats + max64(packing, repair_scratch(plan));
}

static void convolve_tiles(const Winograd *w, Share share, float *sums) {
    const Tiling *tiling = &w->tiling;
    const WindowPlan *plan = &tiling->job->plan;
    float *passing = sums + panel_sums(w);
    float *spare = passing + providing_scratch(w);
    Verdict *verdicts;
    Panel panel = {
        .a_stride = w->tile_stride, .c = sums, .rows = share.rows, .depth = tiling->depth};
    if (w->shared) {
        panel.a = w->shared + share.group * provided_floats(w) + share.row * w->tile_stride;
        verdicts = shared_verdicts(w, share);
    } else {
        verdicts = (Verdict *)spare;
        spare += verdict_floats(plan->row_block);
        panel.a = spare;
        provide_tiles(w, share, spare, verdicts, passing);
        spare += provided_floats(w);
    }
    const int repairs = needs_repairs(verdicts, share.rows);
    begin_products(plan);
    for (; share.panel < share.last_panel; share.panel++) {
        const PanelPlace place = locate_panel(plan, share.group, share.panel);
        panel.columns = panel.c_stride = place.width;
        if (w->packing)
            pack_and_multiply(w, &place, panel, spare);
        else
            multiply_points(w, share, &place, panel);
        transform_output(w, share, &place, sums);
        if (repairs) repair_tiles(tiling, share, &place, verdicts, spare);
    }
    end_products(plan);
}

static void shared_transform_task(const void *untyped, int64_t task, void *scratch) {
    const Winograd *w = untyped;
    const Tiling *tiling = &w->tiling;
    const Share share = {.group = task / tiling->tiles, .row = task % tiling->tiles, .rows = 1};
    float *to = w->shared + share.group * provided_floats(w) + share.row * w->tile_stride;
    provide_tiles(w, share, to, shared_verdicts(w, share), scratch);
}

static void winograd_task(const void *untyped, int64_t task, void *scratch) {
    const Winograd *w = untyped;
    convolve_tiles(w, locate_share(&w->tiling.job->plan, w->tiling.tiles, task), scratch);
}

static void point_task(const void *untyped, int64_t task, void *scratch) {
    const Winograd *w = untyped;
    const WindowJob *job = w->tiling.job;
    const WindowPlan *plan = &job->plan;
    const int64_t point = take_digit(&task, volume(plan->points));
    float *sums = w->shared_sums + task * panel_sums(w);
    const int64_t number = take_digit(&task, count_panels(plan));
    const PanelPlace place = locate_panel(plan, task, number);
    const int64_t point_floats = floats_of(plan, w->tiling.depth) * place.width;
    Panel panel = {.a = w->shared + task * provided_floats(w) + point * w->point_stride,
                   .a_stride = w->tile_stride,
                   .b = job->weights + place.columns_before * filter_floats(plan) +
                        point * point_floats,
                   .c = sums + point * w->sums_stride,
                   .c_stride = place.width,
                   .columns = place.width,
                   .rows = w->tiling.tiles,
                   .depth = w->tiling.depth};
    panel.next_b = panel.b + point_floats;
    begin_products(plan);
    plan->micro_kernel->multiply(&panel);
    end_products(plan);
}

static void shared_output_task(const void *untyped, int64_t task, void *scratch) {
    const Winograd *w = untyped;
    const WindowPlan *plan = &w->tiling.job->plan;
    const Share share = locate_share(plan, w->tiling.tiles, task);
    const PanelPlace place = locate_panel(plan, share.group, share.panel);
    const float *sums =
        w->shared_sums + (share.group * count_panels(plan) + share.panel) * panel_sums(w);
    Verdict *verdicts = shared_verdicts(w, share);
    transform_output(w, share, &place, sums + share.row * place.width);
    if (needs_repairs(verdicts, share.rows))
        repair_tiles(&w->tiling, share, &place, verdicts, scratch);
}

static Lines winograd_lines(const void *untyped, int64_t task) {
    const Tiling *tiling = &((const Winograd *)untyped)->tiling;
    return lines_under(&tiling->job->plan, locate_share(&tiling->job->plan, tiling->tiles, task));
}

static TaskSet winograd_writers(const void *untyped, Lines lines) {
    const Tiling *tiling = &((const Winograd *)untyped)->tiling;
    return shares_writing(&tiling->job->plan, tiling->tiles, lines);
}

INLINE int64_t shared_inputs(const Winograd *w) {
    const int64_t groups = w->tiling.job->plan.groups;
    return groups * provided_floats(w) + verdict_floats(groups * w->tiling.tiles);
}

static int64_t shared_floats(const WindowJob *job) {
    const WindowPlan *plan = &job->plan;
    if (!plan->shares_transform) return 0;
    const Winograd w = lay_out_winograd(job);
    const int64_t panels = plan->splits_points ? plan->groups * count_panels(plan) : 0;
    return shared_inputs(&w) + panels * panel_sums(&w);
}

/* `shared` has room for shared_floats. */
static void add_winograd(JobList *list, const WindowJob *given, float *shared) {
    const WindowJob *job = keep(list, given, sizeof *given);
    const WindowPlan *plan = &job->plan;
    Winograd w = lay_out_winograd(job);
    Packing packing;
    if (plan->packs_late) {
        packing = packing_of(job);
        w.packing = keep(list, &packing, sizeof packing);
    }
    const size_t bytes = winograd_scratch(&w) * sizeof(float);
    if (plan->shares_transform) {
        w.shared = shared;
        ADD_JOB(list, shared_transform_task, w, plan->groups * w.tiling.tiles, bytes);
    }
    if (plan->splits_points) {
        w.shared_sums = shared + shared_inputs(&w);
        ADD_JOB(list, point_task, w, plan->groups * count_panels(plan) * volume(plan->points), 0);
    }
    const Task last = plan->splits_points ? shared_output_task : winograd_task;
    ADD_JOB(list, last, w, count_shares(plan, w.tiling.tiles), bytes);
    if (works_by_lines(plan)) describe_lines(list, winograd_lines, winograd_writers);
}

#endif
