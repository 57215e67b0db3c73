/* Convolution and transposed convolution: stage a tile, multiply, write the sums out. */
#ifndef PYCAFFE_LITE_NCHW_DIRECT_H
#define PYCAFFE_LITE_NCHW_DIRECT_H

#include "multiply.h"
#include "stage.h"

/* Writes `count` outputs from `phases` runs of sums, which alternate along the row.
   What lies between the row's end and `limit` is overwritten later, and may be spoiled. */
INLINE void write_row(const DirectPlan *plan, float *to, const float *sums, int64_t count,
                      const float *limit) {
    const int64_t phases = plan->phases[2], line_stride = plan->sums_stride;
    const Floats low = splat(plan->low);
    if (phases == 1) {
        for (int64_t i = 0; i < count; i += LANES)
            store_before(to + i, raised_to(load(sums + i), low), limit);
    } else if (phases == 2) {
        for (int64_t i = 0; i < count; i += 2 * LANES, sums += LANES) {
            Floats even = raised_to(load(sums), low),
                   odd = raised_to(load(sums + line_stride), low);
            store_before(to + i, SHUFFLE(even, odd, EACH_LANE(LANE_ZIP_LOW)), limit);
            store_before(to + i + LANES, SHUFFLE(even, odd, EACH_LANE(LANE_ZIP_HIGH)), limit);
        }
    } else {
        for (int64_t i = 0; i < count; sums++)
            for (int64_t phase = 0; phase < phases && i < count; phase++)
                to[i++] = sums[phase * line_stride] < low[0] ? low[0] : sums[phase * line_stride];
    }
}

/* Writes one filter's sums, laid out as [phase][row][image][column]. */
INLINE void write_tile(const Direct *job, const Tile *tile, int64_t filter, const float *sums) {
    const DirectPlan *plan = &job->plan;
    const int64_t *phases = plan->phases, width = plan->output[2];
    const int64_t top = tile->row * phases[1], left = tile->column * phases[2];
    const int64_t rows = min64(tile->rows * phases[1], plan->output[1] - top);
    const int64_t columns = min64(tile->columns * phases[2], width - left);
    const int64_t line = plan->tile_images * tile->line_stride,
                  row_phase = phases[2] * plan->sums_stride;
    for (int64_t image = 0; image < tile->images; image++) {
        int64_t map = (tile->image + image) * plan->groups * plan->filters + filter;
        for (int64_t z = 0; z < phases[0] && tile->slice * phases[0] + z < plan->output[0]; z++) {
            int64_t slice = map * plan->output[0] + tile->slice * phases[0] + z;
            float *to = job->output + (slice * plan->output[1] + top) * width + left;
            const float *from = sums + z * phases[1] * row_phase + image * tile->line_stride;
            const float *end = to + rows * width;
            if (phases[1] * phases[2] == 1 && line == width && columns == width) {
                write_row(plan, to, from, rows * width, end);
                continue;
            }
            for (int64_t y = 0, phase = 0; y < rows; y++, to += width) {
                write_row(plan, to, from + phase * row_phase, columns,
                          columns == width ? end : to + columns);
                if (++phase == phases[1]) phase = 0, from += line;
            }
        }
    }
}

/* Sums wait in scratch between channel blocks; with one block they leave at once. */
INLINE int64_t kept_filters(const DirectPlan *plan) {
    return plan->channels > plan->channel_block ? plan->filter_block : TILE_ROWS;
}

/* With one tile, each weight is read by one task, which reorders it just before and in its cache.
 */
INLINE int reorders_late(const DirectPlan *plan) {
    return plan->transposed && count_tiles(plan) == 1;
}

INLINE int64_t late_stride(const DirectPlan *plan) {
    return padded_stride(plan->channel_block * plan->taps);
}

/* From [channel][filter][tap] to [filter][phase][channel][tap of the phase], for one register tile.
 */
INLINE void reorder_tile(const Direct *job, const float *restrict from, int64_t channels,
                         float *restrict to, const int64_t rows) {
    const int64_t taps = job->plan.taps, step = job->plan.filters * taps,
                  line_stride = late_stride(&job->plan);
    const int64_t phases = volume(job->plan.phases);
    for (int64_t c = 0; c < channels; c++, from += step) {
        for (int64_t line = 0; line < rows * taps; line += 16)
            __builtin_prefetch(from + 4 * step + line);
        for (int64_t phase = 0; phase < phases; phase++) {
            const int64_t before = job->phase_taps[phase],
                          count = job->phase_taps[phase + 1] - before;
            float *out = to + before * channels + c * count;
            for (int64_t t = 0; t < count; t++) {
                const float *tap = from + job->tap_order[before + t];
                UNROLL for (int64_t r = 0; r < rows; r++) out[r * line_stride + t] = tap[r * taps];
            }
        }
    }
}

static void direct_task(const void *untyped, int64_t task, void *scratch) {
    static const float no_bias[TILE_ROWS];
    const Direct *job = untyped;
    const DirectPlan *plan = &job->plan;
    const int64_t phases = volume(plan->phases), filter_sums = phases * plan->sums_stride;
    const int64_t first =
        take_digit(&task, ceil_div(plan->filters, plan->filter_block)) * plan->filter_block;
    const int64_t last = min64(first + plan->filter_block, plan->filters);
    const int64_t first_group =
        take_digit(&task, ceil_div(plan->groups, plan->group_block)) * plan->group_block;
    const Tile tile = locate_tile(plan, task);
    float *staged = scratch, *all_sums = staged + staged_floats(plan);
    float *late = reorders_late(plan) ? all_sums + kept_filters(plan) * filter_sums : NULL;
    Product product = {.staged = staged, .sums_stride = filter_sums};
    product.weights_stride = late ? late_stride(plan) : plan->channels * plan->taps;

    for (int64_t group = first_group; group < min64(first_group + plan->group_block, plan->groups);
         group++)
        for (int64_t channel = 0; channel < plan->channels; channel += plan->channel_block) {
            int64_t channels = min64(plan->channel_block, plan->channels - channel);
            stage_tile(job, &tile, group * plan->channels + channel, channels, staged);
            for (int64_t m = first; m < last; m += TILE_ROWS) {
                int64_t rows = min64(TILE_ROWS, last - m), filter = group * plan->filters + m;
                float *sums = all_sums + (channels < plan->channels ? m - first : 0) * filter_sums;
                product.start = channel ? NULL : job->bias ? job->bias + filter : no_bias;
                if (late) {
                    const float *from =
                        job->weights +
                        ((group * plan->channels + channel) * plan->filters + m) * plan->taps;
                    if (rows == TILE_ROWS)
                        reorder_tile(job, from, channels, late, TILE_ROWS);
                    else
                        reorder_tile(job, from, channels, late, rows);
                }
                for (int64_t phase = 0; phase < phases; phase++) {
                    int64_t before = job->phase_taps[phase],
                            taps = job->phase_taps[phase + 1] - before;
                    const int64_t place =
                        filter * product.weights_stride + before * plan->channels + channel * taps;
                    product.weights = late ? late + before * channels : job->weights + place;
                    product.offsets = job->offsets + before * plan->channel_block;
                    product.depth = channels * taps;
                    product.sums = sums + phase * plan->sums_stride;
                    multiply(&product, rows, tile.run);
                }
                if (channel + channels == plan->channels)
                    for (int64_t r = 0; r < rows; r++)
                        write_tile(job, &tile, filter + r, sums + r * filter_sums);
            }
        }
}

enum { REORDER_BLOCK = 16 };

typedef struct {
    Direct job;
    float *reordered;
} Reordering;

/* From [group][channel][filter][tap] to [group][filter][phase][channel][tap of the phase]. */
static void reorder_task(const void *untyped, int64_t task, void *scratch) {
    (void)scratch;
    const Reordering *reordering = untyped;
    const Direct *job = &reordering->job;
    const int64_t channels = job->plan.channels, filters = job->plan.filters, taps = job->plan.taps;
    const int64_t first = take_digit(&task, ceil_div(filters, REORDER_BLOCK)) * REORDER_BLOCK;
    const int64_t group_start = task * channels * filters * taps;
    for (int64_t block = 0; block < channels; block += REORDER_BLOCK / 2)
        for (int64_t m = first; m < min64(first + REORDER_BLOCK, filters); m++)
            for (int64_t phase = 0; phase < volume(job->plan.phases); phase++) {
                int64_t before = job->phase_taps[phase],
                        count = job->phase_taps[phase + 1] - before;
                int64_t length = min64(REORDER_BLOCK / 2, channels - block);
                float *to = reordering->reordered + group_start + (m * taps + before) * channels +
                            block * count;
                const float *from = job->weights + group_start + (block * filters + m) * taps;
                for (int64_t t = 0; t < count; t++) {
                    const float *tap = from + job->tap_order[before + t];
                    for (int64_t c = 0; c < length; c++)
                        to[c * count + t] = tap[c * filters * taps];
                }
            }
}

static void nchw_direct(const void *untyped, void *const *operands, JobList *list) {
    const DirectPlan *plan = untyped;
    Direct job = direct_job(plan, operands);
    if (plan->transposed && !reorders_late(plan)) {
        const int64_t weights = plan->groups * plan->filters * plan->channels * plan->taps;
        const Reordering reordering = {job, reserve(list, weights * sizeof(float))};
        const int64_t blocks = plan->groups * ceil_div(plan->filters, REORDER_BLOCK);
        ADD_JOB(list, reorder_task, reordering, blocks, 0);
        job.weights = reordering.reordered;
    }
    const int64_t tasks = count_tiles(plan) * ceil_div(plan->groups, plan->group_block) *
                          ceil_div(plan->filters, plan->filter_block);
    int64_t floats =
        staged_floats(plan) + kept_filters(plan) * volume(plan->phases) * plan->sums_stride;
    if (reorders_late(plan)) floats += TILE_ROWS * late_stride(plan);
    ADD_JOB(list, direct_task, job, tasks, floats * sizeof(float));
}

#endif
