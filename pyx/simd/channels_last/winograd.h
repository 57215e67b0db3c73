/* Winograd convolution of channels-last images: one matrix product at each point.

   Layout: see tiles.h for the input, and packing.h for the weights. The sums of one panel are
   [point][tile][width].
   Loops: tasks over groups, blocks of panels and blocks of tiles; then panels; then points. A task
   transforms its own tiles, unless all tasks share one transform, made in a pass before. */
#ifndef PYCAFFE_LITE_WINOGRAD_H
#define PYCAFFE_LITE_WINOGRAD_H

#include "guard.h"

typedef struct {
    Tiling tiling;
    const Packing *packing; /* if not NULL, a task packs each panel just before it uses it */
    int64_t sums_pitch;
    float *shared; /* the transformed input of all groups and then their verdicts, or NULL */
    /* Of the transformed input as it is multiplied. With a scheme, the tiling's own are those of
       the few tiles that wait to be narrowed. */
    int64_t tile_pitch, point_pitch, waiting_tiles;
} Winograd;

enum { MOST_WAITING_FLOATS = 6000 };

static Winograd lay_out_winograd(const WindowJob *job) {
    const WindowPlan *plan = &job->plan;
    Winograd w = {
        .tiling = lay_out_tiles(job, plan->shares_transform ? 0 : plan->row_block),
        .sums_pitch = padded_pitch(plan->row_block * panel_width(plan->filters)),
    };
    w.tile_pitch = w.tiling.tile_pitch;
    w.point_pitch = w.tiling.point_pitch;
    w.waiting_tiles = plan->row_block;
    if (!plan->scheme) return w;
    const int64_t held = plan->shares_transform ? w.tiling.tiles : plan->row_block;
    w.tile_pitch = padded_pitch(floats_of(plan, w.tiling.depth));
    w.point_pitch = padded_pitch(held * w.tile_pitch);
    w.waiting_tiles = ceil_div(MOST_WAITING_FLOATS, volume(plan->points) * w.tiling.depth);
    w.tiling = lay_out_tiles(job, w.waiting_tiles);
    return w;
}

/* The transformed input of one group, or of one task. */
INLINE int64_t provided_floats(const Winograd *w) {
    const WindowPlan *plan = &w->tiling.job->plan;
    const int64_t spare = plan->scheme ? SPARE_NARROW_ROWS * w->tile_pitch : 0;
    return volume(plan->points) * w->point_pitch + spare;
}

/* A pixel of zeros, the tiles' squares, and the waiting tiles. */
INLINE int64_t providing_scratch(const Winograd *w) {
    const WindowPlan *plan = &w->tiling.job->plan;
    const int64_t waiting = plan->scheme ? transformed_floats(&w->tiling) : 0;
    return padded_pitch(plan->channels) + padded_pitch(w->waiting_tiles * LANES) + waiting;
}

INLINE int64_t verdict_floats(int64_t tiles) {
    return padded_pitch(tiles * sizeof(Verdict) / sizeof(float));
}

INLINE Verdict *shared_verdicts(const Winograd *w, Share share) {
    Verdict *all = (Verdict *)(w->shared + w->tiling.job->plan.groups * provided_floats(w));
    return all + share.group * w->tiling.tiles + share.row;
}

static void provide_tiles(const Winograd *w, Share share, float *to, Verdict *verdicts,
                          float *scratch) {
    const Tiling *tiling = &w->tiling;
    const WindowPlan *plan = &tiling->job->plan;
    float *squares = scratch + padded_pitch(plan->channels);
    float *waiting = squares + padded_pitch(w->waiting_tiles * LANES);
    for (const int64_t end = share.row + share.rows; share.row < end; share.row += share.rows) {
        share.rows = min64(w->waiting_tiles, end - share.row);
        transform_input(tiling, share, plan->scheme ? waiting : to, scratch, squares);
        judge_tiles(tiling, share, squares, verdicts);
        for (int64_t tile = 0; plan->scheme && tile < share.rows; tile++)
            scheme_of(plan)->narrow(waiting + tile * tiling->tile_pitch, tiling->point_pitch,
                                    volume(plan->points), tiling->depth, to + tile * w->tile_pitch,
                                    w->point_pitch);
        to += share.rows * w->tile_pitch;
        verdicts += share.rows;
    }
}

INLINE void write_tiles(const Winograd *w, Share share, const PanelPlace *panel, const float *sums,
                        const int points, const int size, const int is_square) {
    const WindowJob *job = w->tiling.job;
    const Finish finish = finish_from(job, panel->channel);
    const int64_t pitch = job->plan.output_pitch;
    const int64_t sums_pitch = w->sums_pitch;
    const int64_t columns = panel->columns;
    const int point_lines = is_square ? points : 1;
    float *output = job->output + panel->channel;
    Place tile = place_of(share.row, w->tiling.grid);
    for (int64_t row = 0; row < share.rows; row++) {
        const Patch patch = output_patch(&w->tiling, &tile, panel->phase);
        const int is_plain = is_whole(&patch) && !finish.residual;
        for (int64_t c = 0; c < columns; c += LANES) {
            Floats half[MOST_POINTS][MOST_POINTS], line[MOST_POINTS], result[MOST_POINTS];
            const float *point = sums + row * panel->width + c;
            const Floats bias = load(finish.bias + c);
            UNROLLED_FOR (int x = 0; x < points; x++) {
                UNROLLED_FOR (int y = 0; y < point_lines; y++) {
                    line[y] = load(point);
                    point += sums_pitch;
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
                    float *out = output + first * pitch + c;
                    UNROLLED_FOR (int x = 0; x < size; x++) result[x] += bias;
                    if (finish.slopes)
                        UNROLLED_FOR (int x = 0; x < size; x++)
                            result[x] = leaky(result[x], load(finish.slopes + c));
                    UNROLLED_FOR (int x = 0; x < size; x++)
                        store(out + x * patch.across_step * pitch, clamped(&finish, result[x]));
                    continue;
                }
                UNROLLED_FOR (int x = 0; x < size; x++) {
                    if (!holds(patch.across, x)) continue;
                    const int64_t pixel = first + x * patch.across_step;
                    store_lanes(output + pixel * pitch + c,
                                finished(&finish, result[x] + bias, pixel, c), columns - c);
                }
            }
        }
        step_place(&tile, w->tiling.grid);
    }
}

static void transform_output(const Winograd *w, Share share, const PanelPlace *panel,
                             const float *sums){
    WITH_TILE_SHAPE(&w -> tiling, write_tiles, w, share, panel, sums)}

/* For each point, the product of `depth` values of each tile with that point's part of `weights`.
 */
INLINE void multiply_points(const Winograd *w, Panel panel, const float *weights,
                            int64_t weights_pitch) {
    for (int64_t point = 0; point < volume(w->tiling.job->plan.points); point++) {
        panel.b = weights + point * weights_pitch;
        panel.next_b = panel.b + weights_pitch;
        multiply_as_planned(&w->tiling.job->plan, &panel);
        panel.a += w->point_pitch;
        panel.c += w->sums_pitch;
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
            multiply_points(w, panel, packed + slice * slice_floats, slices * slice_floats);
        }
    }
}

/* The sums; what provide_tiles needs; the verdicts; the task's own transformed input; and its own
   packed weights, or what a repair needs. */
INLINE int64_t winograd_scratch(const Winograd *w) {
    const WindowPlan *plan = &w->tiling.job->plan;
    int64_t floats = volume(plan->points) * w->sums_pitch + providing_scratch(w);
    if (!plan->shares_transform) floats += verdict_floats(plan->row_block) + provided_floats(w);
    const int64_t packing = w->packing ? late_floats(plan) + packing_scratch(plan) : 0;
    return floats + max64(packing, repair_scratch(plan));
}

static void convolve_tiles(const Winograd *w, Share share, float *sums) {
    const Tiling *tiling = &w->tiling;
    const WindowPlan *plan = &tiling->job->plan;
    float *passing = sums + volume(plan->points) * w->sums_pitch;
    float *spare = passing + providing_scratch(w);
    Verdict *verdicts;
    Panel panel = {.a_pitch = w->tile_pitch, .c = sums, .rows = share.rows, .depth = tiling->depth};
    if (w->shared) {
        panel.a = w->shared + share.group * provided_floats(w) + share.row * w->tile_pitch;
        verdicts = shared_verdicts(w, share);
    } else {
        verdicts = (Verdict *)spare;
        spare += verdict_floats(plan->row_block);
        panel.a = spare;
        provide_tiles(w, share, spare, verdicts, passing);
        spare += provided_floats(w);
    }
    uint32_t repairs = 0;
    for (int64_t row = 0; row < share.rows; row++)
        repairs |= verdicts[row].zero | verdicts[row].inexact;
    if (plan->scheme) scheme_of(plan)->begin();
    for (int64_t p = share.panel; p < share.last_panel; p++) {
        const PanelPlace place = locate_panel(plan, share.group, p);
        panel.columns = panel.c_pitch = place.width;
        if (w->packing) {
            pack_and_multiply(w, &place, panel, spare);
        } else {
            const float *weights =
                tiling->job->weights + place.columns_before * filter_floats(plan);
            multiply_points(w, panel, weights, floats_of(plan, tiling->depth) * place.width);
        }
        transform_output(w, share, &place, sums);
        if (repairs) repair_tiles(tiling, share, &place, verdicts, spare);
    }
    if (plan->scheme) scheme_of(plan)->end();
}

static void shared_transform_task(const void *untyped, int64_t task, void *scratch) {
    const Winograd *w = untyped;
    const Tiling *tiling = &w->tiling;
    const Share share = {.group = task / tiling->tiles, .row = task % tiling->tiles, .rows = 1};
    float *to = w->shared + share.group * provided_floats(w) + share.row * w->tile_pitch;
    provide_tiles(w, share, to, shared_verdicts(w, share), scratch);
}

static void winograd_task(const void *untyped, int64_t task, void *scratch) {
    const Winograd *w = untyped;
    convolve_tiles(w, locate_share(&w->tiling.job->plan, w->tiling.tiles, task), scratch);
}

INLINE int64_t shared_floats(const Winograd *w) {
    const WindowPlan *plan = &w->tiling.job->plan;
    if (!plan->shares_transform) return 0;
    return plan->groups * provided_floats(w) + verdict_floats(plan->groups * w->tiling.tiles);
}

/* `workspace` has room for shared_floats. */
static int run_winograd(const Pool *pool, Winograd w, float *workspace) {
    const WindowPlan *plan = &w.tiling.job->plan;
    const size_t bytes = winograd_scratch(&w) * sizeof(float);
    if (plan->shares_transform) {
        w.shared = workspace;
        const int64_t tasks = plan->groups * w.tiling.tiles;
        if (pool->run(shared_transform_task, &w, tasks, bytes)) return -1;
    }
    return pool->run(winograd_task, &w, count_shares(plan, w.tiling.tiles), bytes);
}

#endif
