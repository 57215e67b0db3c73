/* Staging: copying a tile of an image, padded and with its stride taken out, so that what one tap
   sees of the tile is one contiguous run. Rows are written in ascending order with whole vectors,
   and each may spill into the next. */
#ifndef PYCAFFE_LITE_STAGE_H
#define PYCAFFE_LITE_STAGE_H

#include "kernels.h"
#include "vector.h"

/* Of `length` samples, those from `lead` to `end` lie in the image, starting at `first`. */
typedef struct {
    int64_t length, lead, end, first;
} Span;

INLINE Span clip_span(int64_t origin, int64_t step, int64_t length, int64_t size) {
    int64_t lead = max64(-origin, 0), end = max64(size - origin, 0);
    if (step == 2)
        lead = (lead + 1) >> 1, end = (end + 1) >> 1;
    else if (step > 2)
        lead = ceil_div(lead, step), end = ceil_div(end, step);
    lead = min64(lead, length), end = min64(end, length);
    return (Span){length, lead, end, lead < end ? origin + lead * step : 0};
}

INLINE void fill_run(float *to, int64_t count, Floats fill) {
    for (int64_t i = 0; i < count; i += LANES) store(to + i, fill);
}

INLINE void stage_row(float *to, const float *row, Span span, int64_t step, Floats fill) {
    const float *from = row + span.first;
    fill_run(to, span.lead, fill);
    if (step == 1)
        for (int64_t i = span.lead; i < span.end; i += LANES, from += LANES) store(to + i, load(from));
    else if (step == 2)
        for (int64_t i = span.lead; i < span.end; i += LANES, from += 2 * LANES)
            store(to + i, load_strided(from, 2));
    else
        for (int64_t i = span.lead; i < span.end; i++, from += step) to[i] = *from;
    fill_run(to + span.end, span.length - span.end, fill);
}

/* Grid points of one depth slice. Staged, they are ordered by row, then image, then column. */
typedef struct {
    int64_t image, images, slice, row, rows, column, columns;
    int64_t pitch, run;
} Tile;

INLINE int64_t volume(const int64_t size[3]) { return size[0] * size[1] * size[2]; }

INLINE int64_t count_tiles(const CorrelationPlan *plan) {
    return ceil_div(plan->images, plan->tile_images) * plan->grid[0] *
           ceil_div(plan->grid[1], plan->tile_rows) * ceil_div(plan->grid[2], plan->tile_columns);
}

/* Takes the next digit, in base `count`, off `index`. */
INLINE int64_t take_digit(int64_t *index, int64_t count) {
    int64_t digit = *index % count;
    *index /= count;
    return digit;
}

static Tile locate_tile(const CorrelationPlan *plan, int64_t index) {
    Tile tile;
    tile.column = take_digit(&index, ceil_div(plan->grid[2], plan->tile_columns)) * plan->tile_columns;
    tile.row = take_digit(&index, ceil_div(plan->grid[1], plan->tile_rows)) * plan->tile_rows;
    tile.slice = take_digit(&index, plan->grid[0]);
    tile.image = index * plan->tile_images;
    tile.images = min64(plan->tile_images, plan->images - tile.image);
    tile.rows = min64(plan->tile_rows, plan->grid[1] - tile.row);
    tile.columns = min64(plan->tile_columns, plan->grid[2] - tile.column);
    tile.pitch = plan->tile_columns + plan->halo_columns;
    tile.run = ((tile.rows - 1) * plan->tile_images + tile.images - 1) * tile.pitch + tile.columns;
    return tile;
}

INLINE int64_t staged_floats(const CorrelationPlan *plan) {
    return plan->channel_block * volume(plan->lanes) * plan->plane + 16 * LANES;
}

INLINE void stage_plane(const CorrelationPlan *plan, const Tile *tile, float *to, const float *slice,
                        Span rows, Span columns, int64_t step) {
    const Floats zero = {0};
    const int64_t line = plan->tile_images * tile->pitch, pitch = tile->pitch, images = tile->images;
    const int64_t image_stride = plan->groups * plan->channels * volume(plan->input);
    const int64_t row_stride = plan->step[1] * plan->input[2];
    const float *row = slice + rows.first * plan->input[2];
    fill_run(to, rows.lead * line, zero);
    if (plan->tile_images == 1)
        for (int64_t y = rows.lead; y < rows.end; y++, row += row_stride)
            stage_row(to + y * line, row, columns, step, zero);
    else
        for (int64_t y = rows.lead; y < rows.end; y++, row += row_stride) {
            for (int64_t image = 0; image < images; image++)
                stage_row(to + y * line + image * pitch, row + image * image_stride, columns, step, zero);
            fill_run(to + y * line + images * pitch, line - images * pitch, zero);
        }
    fill_run(to + rows.end * line, (rows.length - rows.end) * line, zero);
}

/* One plane for every channel and lane; `channel` counts through all groups. */
static void stage_tile(const Correlation *job, const Tile *tile, int64_t channel, int64_t channels,
                       float *staged) {
    const CorrelationPlan *plan = &job->plan;
    const int64_t *row_origins = job->origins + plan->lanes[0];
    const int64_t *column_origins = row_origins + plan->lanes[1];
    const int64_t channel_stride = volume(plan->lanes) * plan->plane, step = plan->step[2];
    const float *first =
        job->input + (tile->image * plan->groups * plan->channels + channel) * volume(plan->input);
    for (int64_t z = 0; z < plan->lanes[0]; z++) {
        int64_t depth = job->origins[z] + tile->slice * plan->step[0];
        int inside = depth >= 0 && depth < plan->input[0];
        for (int64_t y = 0; y < plan->lanes[1]; y++) {
            Span rows = clip_span(row_origins[y] + tile->row * plan->step[1], plan->step[1],
                                  tile->rows + plan->halo_rows, inside ? plan->input[1] : 0);
            for (int64_t x = 0; x < plan->lanes[2]; x++, staged += plan->plane) {
                Span columns =
                    clip_span(column_origins[x] + tile->column * step, step, tile->pitch, plan->input[2]);
                const float *slice = first + (inside ? depth : 0) * plan->input[1] * plan->input[2];
                for (int64_t c = 0; c < channels; c++, slice += volume(plan->input)) {
                    float *to = staged + c * channel_stride;
                    if (step == 1)
                        stage_plane(plan, tile, to, slice, rows, columns, 1);
                    else
                        stage_plane(plan, tile, to, slice, rows, columns, step);
                }
            }
        }
    }
}

#endif
