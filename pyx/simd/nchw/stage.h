/* Staging: copying a tile of an image, padded and with its stride taken out, so that what one tap
   sees of the tile is one contiguous run. */
#ifndef PYCAFFE_LITE_NCHW_STAGE_H
#define PYCAFFE_LITE_NCHW_STAGE_H

#include "../stage.h"

typedef struct {
    DirectPlan plan;
    float *input, *output, *weights, *bias;
    const int64_t *origins;    /* input coordinate of grid point 0: depth, row, column lanes */
    const int64_t *phase_taps; /* [phase + 1]: taps before this phase */
    const int64_t *tap_order;  /* [tap]: its place in a filter */
    const int32_t *offsets;    /* [phase][channel of a block][tap]: where its staged run starts */
} Direct;

INLINE Direct direct_job(const DirectPlan *plan, void *const *at) {
    return (Direct){*plan, at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7]};
}

/* Grid points of one depth slice. Staged, they are ordered by row, then image, then column. */
typedef struct {
    int64_t image, images, slice, row, rows, column, columns;
    int64_t line_stride, run;
} Tile;

INLINE int64_t count_tiles(const DirectPlan *plan) {
    return ceil_div(plan->images, plan->tile_images) * plan->grid[0] *
           ceil_div(plan->grid[1], plan->tile_rows) * ceil_div(plan->grid[2], plan->tile_columns);
}

static Tile locate_tile(const DirectPlan *plan, int64_t index) {
    Tile tile;
    tile.column =
        take_digit(&index, ceil_div(plan->grid[2], plan->tile_columns)) * plan->tile_columns;
    tile.row = take_digit(&index, ceil_div(plan->grid[1], plan->tile_rows)) * plan->tile_rows;
    tile.slice = take_digit(&index, plan->grid[0]);
    tile.image = index * plan->tile_images;
    tile.images = min64(plan->tile_images, plan->images - tile.image);
    tile.rows = min64(plan->tile_rows, plan->grid[1] - tile.row);
    tile.columns = min64(plan->tile_columns, plan->grid[2] - tile.column);
    tile.line_stride = plan->tile_columns + plan->halo_columns;
    tile.run =
        ((tile.rows - 1) * plan->tile_images + tile.images - 1) * tile.line_stride + tile.columns;
    return tile;
}

INLINE int64_t staged_floats(const DirectPlan *plan) {
    return plan->channel_block * volume(plan->lanes) * plan->plane + 16 * LANES;
}

INLINE void stage_plane(const DirectPlan *plan, const Tile *tile, float *to, const float *slice,
                        Span rows, Span columns, int64_t step) {
    const Floats zero = {0};
    const int64_t line = plan->tile_images * tile->line_stride, line_stride = tile->line_stride,
                  images = tile->images;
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
                stage_row(to + y * line + image * line_stride, row + image * image_stride, columns,
                          step, zero);
            fill_run(to + y * line + images * line_stride, line - images * line_stride, zero);
        }
    fill_run(to + rows.end * line, (rows.length - rows.end) * line, zero);
}

/* One plane for every channel and lane; `channel` counts through all groups. */
static void stage_tile(const Direct *job, const Tile *tile, int64_t channel, int64_t channels,
                       float *staged) {
    const DirectPlan *plan = &job->plan;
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
                Span columns = clip_span(column_origins[x] + tile->column * step, step,
                                         tile->line_stride, plan->input[2]);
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
