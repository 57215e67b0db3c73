/* Adds a convolution's weight gradient to job->weights; job->output holds the output's gradient.
   The tiles are divided into fixed parts, whose sums are added in order. Needs halo_columns == 0.
 */
#ifndef PYCAFFE_LITE_NCHW_WEIGHT_GRADIENT_H
#define PYCAFFE_LITE_NCHW_WEIGHT_GRADIENT_H

#include "../../runtime/partials.h"
#include "../dots.h"
#include "stage.h"

typedef struct {
    Direct job;
    float *partials; /* the sums of every part but the first */
    int64_t weights;
} GradientJob;

/* Points the strip at the tile's gradients, copied into staged order unless they lie that way. */
static void stage_gradients(const Direct *job, const Tile *tile, int64_t filter, int64_t filters,
                            float *staged, DotStrip *strip) {
    const DirectPlan *plan = &job->plan;
    const int64_t map = volume(plan->output), width = plan->output[2];
    const int64_t image_stride = plan->groups * plan->filters * map;
    const float *first = job->output + tile->image * image_stride + filter * map +
                         (tile->slice * plan->output[1] + tile->row) * width + tile->column;
    int in_order = plan->tile_images == 1 && (tile->rows == 1 || tile->line_stride == width);
    strip->streamed = in_order ? first : staged;
    strip->streamed_stride = in_order ? map : plan->sums_stride;
    for (int64_t m = 0; m < filters && !in_order; m++) {
        float *to = staged + m * plan->sums_stride;
        for (int64_t y = 0; y < tile->rows; y++)
            for (int64_t image = 0; image < plan->tile_images; image++, to += tile->line_stride) {
                int present = image < tile->images;
                Span span = {tile->line_stride, 0, present ? tile->columns : 0,
                             present ? image * image_stride : 0};
                stage_row(to, first + m * map + y * width, span, 1, (Floats){0});
            }
    }
}

static void weight_gradient_task(const void *untyped, int64_t task, void *scratch) {
    const GradientJob *gradient = untyped;
    const Direct *job = &gradient->job;
    const DirectPlan *plan = &job->plan;
    const int64_t m =
        take_digit(&task, ceil_div(plan->filters, plan->filter_block)) * plan->filter_block;
    const int64_t channel =
        take_digit(&task, ceil_div(plan->channels, plan->channel_block)) * plan->channel_block;
    const int64_t first_group =
        take_digit(&task, ceil_div(plan->groups, plan->group_block)) * plan->group_block;
    const int64_t part = task, tiles = count_tiles(plan);
    const int64_t filters = min64(plan->filter_block, plan->filters - m);
    const int64_t channels = min64(plan->channel_block, plan->channels - channel),
                  depth = channels * plan->taps;
    float *staged = scratch;
    float *weights = part ? gradient->partials + (part - 1) * gradient->weights : job->weights;
    DotStrip strip = {.out_stride = plan->channels * plan->taps};

    for (int64_t group = first_group; group < min64(first_group + plan->group_block, plan->groups);
         group++) {
        int64_t filter = group * plan->filters + m;
        float *out = weights + filter * strip.out_stride + channel * plan->taps;
        for (int64_t r = 0; r < filters && part; r++)
            memset(out + r * strip.out_stride, 0, depth * sizeof(float));
        for (int64_t index = tiles * part / plan->parts; index < tiles * (part + 1) / plan->parts;
             index++) {
            Tile tile = locate_tile(plan, index);
            stage_tile(job, &tile, group * plan->channels + channel, channels, staged);
            stage_gradients(job, &tile, filter, filters, staged + staged_floats(plan), &strip);
            strip.length = tile.run;
            for (int64_t k = 0; k < depth; k += HELD) {
                strip.columns = min64(HELD, depth - k);
                strip.out = out + k;
                for (int i = 0; i < HELD; i++)
                    strip.held[i] = staged + job->offsets[min64(k + i, depth - 1)];
                dot_strip(&strip, filters);
            }
        }
    }
}

static void nchw_direct_gradient(const void *untyped, void *const *operands, JobList *list) {
    const DirectPlan *plan = untyped;
    const Direct job = direct_job(plan, operands);
    const int64_t weights = plan->groups * plan->filters * plan->channels * plan->taps;
    const Partials partials =
        reserve_partials(list, job.weights, plan->parts, weights, sizeof(float));
    const GradientJob gradient = {job, partials.arrays, weights};
    const int64_t tasks = plan->parts * ceil_div(plan->groups, plan->group_block) *
                          ceil_div(plan->channels, plan->channel_block) *
                          ceil_div(plan->filters, plan->filter_block);
    const int64_t floats = staged_floats(plan) + plan->filter_block * plan->sums_stride;
    ADD_JOB(list, weight_gradient_task, gradient, tasks, floats * sizeof(float));
    add_partials(list, partials);
}

#endif
