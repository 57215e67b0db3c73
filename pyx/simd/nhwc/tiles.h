/* Winograd's tiles: where their pixels lie, and how the input gets to the points.

   A tile is a square of points, or one line of them, along either the height or the width. With a
   dilation d, a tile takes every d-th pixel, and d tiles interleave.
   Layout: the transformed input is [point][tile][slice][channel]. Points run down, then across.
   Loops: tiles; slices; vectors of channels; then the points, which are unrolled. */
#ifndef PYCAFFE_LITE_NHWC_TILES_H
#define PYCAFFE_LITE_NHWC_TILES_H

#include "slices.h"

typedef struct {
    const WindowJob *job;
    int across, down;   /* a transformed axis, and the other one of the height and the width */
    int64_t size[3];    /* a tile's windows */
    int64_t spacing[3]; /* between those */
    int64_t grid[3], tiles;
    int64_t depth, tile_stride, point_stride;
} Tiling;

/* With room for `held` transformed tiles, or if that is 0, for all. */
static Tiling lay_out_tiles(const WindowJob *job, int64_t held) {
    const WindowPlan *plan = &job->plan;
    Tiling tiling = {.job = job, .across = plan->points[2] > 1 ? 2 : 1};
    tiling.down = 3 - tiling.across;
    for (int axis = 0; axis < 3; axis++) {
        const int64_t spacing = plan->points[axis] > 1 ? plan->dilation[axis] : 1;
        tiling.size[axis] = plan->points[axis] - slice_length(plan, axis) + 1;
        tiling.spacing[axis] = spacing;
        tiling.grid[axis] = rows_along(plan, axis);
    }
    tiling.tiles = plan->images * volume(tiling.grid);
    tiling.depth = volume(plan->slices) * plan->channels;
    tiling.tile_stride = tiling.depth;
    if (plan->channels % LANES || tiling.depth % 256 == 0)
        tiling.tile_stride = padded_stride(tiling.depth);
    tiling.point_stride = padded_stride((held ? held : tiling.tiles) * tiling.tile_stride);
    return tiling;
}

INLINE int64_t transformed_floats(const Tiling *tiling) {
    return volume(tiling->job->plan.points) * tiling->point_stride;
}

INLINE int64_t first_window(const Tiling *tiling, const Place *tile, int axis) {
    const int64_t spacing = tiling->spacing[axis];
    const int64_t at = tile->at[axis];
    if (spacing == 1) return at * tiling->size[axis];
    return at / spacing * spacing * tiling->size[axis] + at % spacing;
}

/* A tile's pixels in an image. Pixel (y, x) is corner + y * down_step + x * across_step. */
typedef struct {
    int64_t corner, down_step, across_step;
    Span down, across; /* which of them lie in the image */
} Patch;

INLINE Patch clip_patch(const Tiling *tiling, int64_t image, const int64_t first[3],
                        const int64_t step[3], const int64_t count[3], const int64_t size[3]) {
    const int down = tiling->down;
    const int across = tiling->across;
    const int64_t steps[3] = {0, step[1] * size[2], step[2]};
    const int64_t height = is_within(first[0], size[0]) ? size[down] : 0;
    return (Patch){
        .corner = pixel_at(image, first, size),
        .down_step = steps[down],
        .across_step = steps[across],
        .down = clip_span(first[down], step[down], count[down], height),
        .across = clip_span(first[across], step[across], count[across], size[across]),
    };
}

INLINE int holds(Span span, int64_t index) { return span.lead <= index && index < span.end; }

INLINE int is_whole(const Patch *patch) {
    return patch->down.end - patch->down.lead == patch->down.length &&
           patch->across.end - patch->across.lead == patch->across.length;
}

INLINE Patch output_patch(const Tiling *tiling, const Place *tile, const int64_t phase[3]) {
    const WindowPlan *plan = &tiling->job->plan;
    int64_t first[3], step[3];
    UNROLLED_FOR (int axis = 0; axis < 3; axis++) {
        first[axis] =
            first_window(tiling, tile, axis) * plan->phases[axis] + phase[axis] - plan->crop[axis];
        step[axis] = tiling->spacing[axis] * plan->phases[axis];
    }
    return clip_patch(tiling, tile->image, first, step, tiling->size, plan->output);
}

INLINE Patch input_patch(const Tiling *tiling, const Place *tile, const Place *slice) {
    const WindowPlan *plan = &tiling->job->plan;
    int64_t first[3], step[3];
    UNROLLED_FOR (int axis = 0; axis < 3; axis++) {
        const int64_t offset =
            first_tap(plan, axis, slice->at[axis]) * plan->dilation[axis] - plan->pad[axis];
        first[axis] = first_window(tiling, tile, axis) * plan->stride[axis] + offset;
        step[axis] = tiling->spacing[axis] * plan->stride[axis];
    }
    return clip_patch(tiling, tile->image, first, step, plan->points, plan->input);
}

/* The pixels lie at base + offsets[y][x], in bytes. Returns the sums of their squares. */
INLINE Floats transform_pixels(uintptr_t base, const uintptr_t *offsets, int64_t channels,
                               float *to, int64_t point_stride, const int points, const int lines) {
    Floats total = {0};
    for (int64_t c = 0; c < channels; c += LANES) {
        Floats half[MAX_POINTS][MAX_POINTS], line[MAX_POINTS], result[MAX_POINTS];
        Floats squares[3] = {0};
        float *point = to + c;
        UNROLLED_FOR (int y = 0; y < lines; y++) {
            UNROLLED_FOR (int x = 0; x < points; x++) {
                line[x] = load((const float *)(base + offsets[y * points + x]));
                squares[x % 3] += line[x] * line[x];
            }
            to_points(line, half[y], points);
        }
        total += first_lanes(squares[0] + squares[1] + squares[2], channels - c);
        UNROLLED_FOR (int x = 0; x < points; x++) {
            UNROLLED_FOR (int y = 0; y < lines; y++) result[y] = line[y] = half[y][x];
            if (lines > 1) to_points(line, result, points);
            UNROLLED_FOR (int y = 0; y < lines; y++) {
                store(point, result[y]);
                point += point_stride;
                OPAQUE(point);
            }
        }
        base += VECTOR_BYTES;
    }
    return total;
}

INLINE void transform_tiles(const Tiling *tiling, Share share, float *to, const float *zeros,
                            float *squares, const int points, const int lines) {
    const WindowPlan *plan = &tiling->job->plan;
    const int64_t pixel_bytes = plan->input_stride * sizeof(float);
    const uintptr_t input = (uintptr_t)(tiling->job->input + share.group * plan->channels);
    uintptr_t regular[MAX_POINTS * MAX_POINTS], clipped[MAX_POINTS * MAX_POINTS];
    Place tile = place_of(share.row, tiling->grid);
    const Patch any = input_patch(tiling, &tile, &(Place){0});
    for (int y = 0; y < lines; y++)
        for (int x = 0; x < points; x++)
            regular[y * points + x] = (y * any.down_step + x * any.across_step) * pixel_bytes;
    for (int64_t row = 0; row < share.rows; row++) {
        float *out = to + row * tiling->tile_stride;
        Floats total = {0};
        for (Place slice = {0}; !slice.image; step_place(&slice, plan->slices)) {
            const Patch patch = input_patch(tiling, &tile, &slice);
            const uintptr_t base = input + patch.corner * pixel_bytes;
            const uintptr_t *offsets = regular;
            if (!is_whole(&patch)) {
                offsets = clipped;
                for (int i = 0; i < lines * points; i++) clipped[i] = (uintptr_t)zeros - base;
                for (int64_t y = patch.down.lead; y < patch.down.end; y++)
                    UNROLLED_FOR (int x = 0; x < points; x++)
                        if (holds(patch.across, x))
                            clipped[y * points + x] = regular[y * points + x];
            }
            total += transform_pixels(base, offsets, plan->channels, out, tiling->point_stride,
                                      points, lines);
            out += plan->channels;
        }
        if (squares) store(squares + row * LANES, total);
        step_place(&tile, tiling->grid);
    }
}

/* `zeros` is scratch for one pixel. `squares`, unless NULL, gets a vector for each tile. */
static void transform_input(const Tiling *tiling, Share share, float *to, float *zeros,
                            float *squares) {
    const WindowPlan *plan = &tiling->job->plan;
    fill_run(zeros, plan->channels, (Floats){0});
    switch (volume(plan->points)) {
        case 1: transform_tiles(tiling, share, to, zeros, NULL, 1, 1); break;
        case 6: transform_tiles(tiling, share, to, zeros, squares, 6, 1); break;
        case 16: transform_tiles(tiling, share, to, zeros, squares, 4, 4); break;
        default: transform_tiles(tiling, share, to, zeros, squares, 6, 6);
    }
}

/* Calls function(..., points, size, is_square), with those three as constants. */
#define WITH_TILE_SHAPE(tiling, function, ...)                                                     \
    switch (volume((tiling)->job->plan.points) * 10 + (tiling)->size[(tiling)->across]) {          \
        case 62: function(__VA_ARGS__, 6, 2, 0); break;                                            \
        case 63: function(__VA_ARGS__, 6, 3, 0); break;                                            \
        case 64: function(__VA_ARGS__, 6, 4, 0); break;                                            \
        case 65: function(__VA_ARGS__, 6, 5, 0); break;                                            \
        case 162: function(__VA_ARGS__, 4, 2, 1); break;                                           \
        case 163: function(__VA_ARGS__, 4, 3, 1); break;                                           \
        case 362: function(__VA_ARGS__, 6, 2, 1); break;                                           \
        case 363: function(__VA_ARGS__, 6, 3, 1); break;                                           \
        case 364: function(__VA_ARGS__, 6, 4, 1); break;                                           \
        default: function(__VA_ARGS__, 6, 5, 1);                                                   \
    }

#endif
