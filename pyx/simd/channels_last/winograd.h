/* Winograd convolution of channels-last images, for square kernels at stride 1.

   A tile of `points` x `points` pixels gives `points - kernel + 1` outputs each way. The points are
   0, 1, -1 and infinity, or 0, +-NEAR, +-FAR and infinity, which round far less than +-1 and +-2.
   A 3-D kernel's depth taps count as further channels.
   The weights are [group][panel][point][depth tap][channel][PANEL]. */
#ifndef PYCAFFE_LITE_WINOGRAD_H
#define PYCAFFE_LITE_WINOGRAD_H

#include "packing.h"

enum { TILES_PER_TRANSFORM_TASK = 2 };

typedef struct {
    const WindowJob *job;
    const Packing *packing;       /* if not NULL, a task packs each panel just before it uses it */
    int64_t size, grid[3], tiles; /* a tile's outputs each way; tiles in an image, and in all */
    int64_t depth, tile_pitch, point_pitch, sums_pitch;
    float *shared; /* the transformed input of all tasks, or NULL if each makes its own */
} Winograd;

INLINE int64_t transformed_floats(const Winograd *w) { return w->job->plan.points * w->job->plan.points * w->point_pitch; }

static Winograd lay_out_winograd(const WindowJob *job) {
    const WindowPlan *plan = &job->plan;
    Winograd w = {.job = job, .size = plan->points - plan->kernel[2] + 1, .depth = plan->kernel[0] * plan->channels};
    w.grid[0] = plan->output[0], w.grid[1] = ceil_div(plan->output[1], w.size), w.grid[2] = ceil_div(plan->output[2], w.size);
    w.tiles = plan->images * volume(w.grid);
    w.tile_pitch = plan->channels % LANES ? padded_pitch(w.depth) : w.depth + 16 * (w.depth % 256 == 0);
    w.point_pitch = padded_pitch((plan->shares_transform ? w.tiles : plan->row_block) * w.tile_pitch);
    w.sums_pitch = padded_pitch(plan->row_block * PANEL);
    return w;
}

INLINE void transform_tiles(const Winograd *w, int64_t group, int64_t first, int64_t count, float *to,
                            const float *zeros, const int points) {
    const WindowPlan plan = w->job->plan;
    const int64_t point_pitch = w->point_pitch;
    Place place = place_of(first, w->grid);
    for (int64_t tile = 0; tile < count; tile++, step_place(&place, w->grid))
        for (int64_t dz = 0; dz < plan.kernel[0]; dz++) {
            const float *pixels[MOST_POINTS][MOST_POINTS];
            const int64_t z = place.at[0] - plan.pad[0] + dz;
            const int64_t top = place.at[1] * w->size - plan.pad[1], left = place.at[2] * w->size - plan.pad[2];
            UNROLL for (int y = 0; y < points; y++) {
                const int64_t width = is_within(z, plan.input[0]) && is_within(top + y, plan.input[1]) ? plan.input[2] : 0;
                const int64_t line = ((place.image * plan.input[0] + z) * plan.input[1] + top + y) * plan.input[2] + left;
                UNROLL for (int x = 0; x < points; x++)
                    pixels[y][x] = is_within(left + x, width)
                                       ? w->job->input + (line + x) * plan.input_pitch + group * plan.channels : zeros;
            }
            float *out = to + tile * w->tile_pitch + dz * plan.channels;
            for (int64_t c = 0; c < plan.channels; c += LANES) {
                Floats half[MOST_POINTS][MOST_POINTS], line[MOST_POINTS], result[MOST_POINTS];
                UNROLL for (int y = 0; y < points; y++) {
                    UNROLL for (int x = 0; x < points; x++) line[x] = load(pixels[y][x] + c);
                    to_points(line, half[y], points);
                }
                float *point = out + c;
                UNROLL for (int x = 0; x < points; x++) {
                    UNROLL for (int y = 0; y < points; y++) line[y] = half[y][x];
                    to_points(line, result, points);
                    UNROLL for (int y = 0; y < points; y++, point += point_pitch) store(point, result[y]);
                }
            }
        }
}

/* `zeros` is scratch for one pixel. Points are numbered by column, then row. */
static void transform_input(const Winograd *w, int64_t group, int64_t first, int64_t count, float *to, float *zeros) {
    fill_run(zeros, w->job->plan.channels, (Floats){0});
    if (w->job->plan.points == 4)
        transform_tiles(w, group, first, count, to, zeros, 4);
    else
        transform_tiles(w, group, first, count, to, zeros, 6);
}

INLINE void write_tiles(const Winograd *w, Share share, int64_t filter, const float *sums, const int points, const int size) {
    const WindowPlan *plan = &w->job->plan;
    const int64_t channel = share.group * plan->filters + filter, columns = min64(PANEL, plan->filters - filter);
    const int64_t height = plan->output[1], width = plan->output[2], pitch = plan->output_pitch, sums_pitch = w->sums_pitch;
    const Finish finish = finish_from(w->job, channel);
    float *output = w->job->output + channel;
    Place place = place_of(share.row, w->grid);
    for (int64_t tile = 0; tile < share.rows; tile++, sums += PANEL, step_place(&place, w->grid)) {
        const int64_t top = place.at[1] * size, left = place.at[2] * size;
        const int64_t corner = ((place.image * plan->output[0] + place.at[0]) * height + top) * width + left;
        for (int64_t c = 0; c < columns; c += LANES) {
            Floats half[MOST_POINTS][MOST_POINTS], line[MOST_POINTS], result[MOST_POINTS];
            const float *point = sums + c;
            UNROLL for (int x = 0; x < points; x++) {
                UNROLL for (int y = 0; y < points; y++, point += sums_pitch) line[y] = load(point);
                from_points(line, half[x], points, size);
            }
            for (int y = 0; y < size && top + y < height; y++) {
                UNROLL for (int x = 0; x < points; x++) line[x] = half[x][y];
                from_points(line, result, points, size);
                UNROLL for (int x = 0; x < size; x++) {
                    const int64_t pixel = corner + y * width + x;
                    if (left + x < width) store_lanes(output + pixel * pitch + c, finished(&finish, result[x], pixel, c), columns - c);
                }
            }
        }
    }
}

/* Runs action(points, size) with both as constants. */
#define WITH_TILE_SHAPE(w, action) \
    switch (w->job->plan.points * 10 + w->size) { \
        case 42: action(4, 2); break; \
        case 43: action(4, 3); break; \
        case 62: action(6, 2); break; \
        case 63: action(6, 3); break; \
        case 64: action(6, 4); break; \
        default: action(6, 5); \
    }

static void transform_output(const Winograd *w, Share share, int64_t filter, const float *sums) {
#define WRITE(points, size) write_tiles(w, share, filter, sums, points, size)
    WITH_TILE_SHAPE(w, WRITE)
#undef WRITE
}

static void shared_transform_task(const void *untyped, int64_t task, void *scratch) {
    const Winograd *w = untyped;
    const int64_t first = take_digit(&task, ceil_div(w->tiles, TILES_PER_TRANSFORM_TASK)) * TILES_PER_TRANSFORM_TASK;
    float *to = w->shared + task * transformed_floats(w) + first * w->tile_pitch;
    transform_input(w, task, first, min64(TILES_PER_TRANSFORM_TASK, w->tiles - first), to, scratch);
}

static void winograd_task(const void *untyped, int64_t task, void *scratch) {
    const Winograd *w = untyped;
    const WindowPlan *plan = &w->job->plan;
    const Share share = locate_share(plan, w->tiles, task);
    const int64_t points = plan->points * plan->points, block = w->depth * PANEL;
    float *sums = scratch, *input = sums + points * w->sums_pitch + padded_pitch(plan->channels);
    float *own_panel = input + (w->shared ? 0 : transformed_floats(w));
    if (w->shared)
        input = w->shared + share.group * transformed_floats(w) + share.row * w->tile_pitch;
    else
        transform_input(w, share.group, share.row, share.rows, input, sums + points * w->sums_pitch);
    Panel panel = {.a_pitch = w->tile_pitch, .c_pitch = PANEL, .rows = share.rows, .depth = w->depth};
    for (int64_t p = share.panel; p < share.last_panel; p++) {
        const int64_t number = share.group * count_panels(plan) + p;
        if (w->packing) pack_panel(w->packing, number, 0, plan->channels, own_panel, own_panel + points * block);
        panel.b = w->packing ? own_panel : w->job->weights + number * points * block;
        panel.columns = min64(PANEL, ceil_div(plan->filters - p * PANEL, LANES) * LANES);
        for (int64_t point = 0; point < points; point++, panel.b += block) {
            panel.a = input + point * w->point_pitch, panel.c = sums + point * w->sums_pitch;
            panel.next_b = panel.b + block;
            multiply_panel(&panel);
        }
        transform_output(w, share, p * PANEL, sums);
    }
}

INLINE int64_t shared_floats(const Winograd *w) { return w->job->plan.shares_transform * w->job->plan.groups * transformed_floats(w); }

/* `workspace` has room for shared_floats. */
static int run_winograd(const Pool *pool, Winograd w, float *workspace) {
    const WindowPlan *plan = &w.job->plan;
    int64_t floats = plan->points * plan->points * w.sums_pitch + padded_pitch(plan->channels);
    if (plan->shares_transform) {
        w.shared = workspace;
        int64_t tasks = plan->groups * ceil_div(w.tiles, TILES_PER_TRANSFORM_TASK);
        if (pool->run(shared_transform_task, &w, tasks, floats * sizeof(float))) return -1;
    } else {
        floats += transformed_floats(&w);
    }
    if (w.packing) floats += plan->points * plan->points * w.depth * PANEL + gathered_floats(plan);
    return pool->run(winograd_task, &w, count_shares(plan, w.tiles), floats * sizeof(float));
}

static int convolve_channels_last(const Pool *pool, const WindowJob *job) {
    if (!job->plan.points) return convolve_directly(pool, job);
    const Winograd w = lay_out_winograd(job);
    float *workspace = pool->workspace(shared_floats(&w) * sizeof(float));
    return workspace ? run_winograd(pool, w, workspace) : -1;
}

#endif
