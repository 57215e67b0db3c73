/* Packs a blob's weights into panels, for direct.h or for winograd.h.

   Layout: stored weights are [group][filter][channel][tap], with the filter and the channel
   swapped if they are transposed. The depth of a panel is [point][slice][channel].
   Loops: tasks over panels and blocks of channels; then a few channels, which are first transposed
   to [channel][tap][filter] in scratch; then slices. */
#ifndef PYCAFFE_LITE_NHWC_PACKING_H
#define PYCAFFE_LITE_NHWC_PACKING_H

#include "../transpose.h"
#include "slices.h"

enum { CHANNELS_PER_PACKING_TASK = 128, TRANSPOSED_FLOATS = 4608 };

typedef struct {
    const WindowPlan *plan;
    const float *stored, *scale; /* the scale has a factor for each filter, or is NULL */
    float *packed;
    Factors factors;
} Packing;

/* One slice of some channels, on its way from scratch to a panel. */
typedef struct {
    const float *taps[MAX_SLICE_TAPS * MAX_SLICE_TAPS]; /* of the first channel */
    int64_t channels, channel_step, width;
    float *to;
    int64_t point_stride;
} SliceCopy;

INLINE int64_t channels_at_once(const WindowPlan *plan) {
    return max64(TRANSPOSED_FLOATS / (volume(plan->stored_kernel) * PANEL), 1);
}

INLINE int64_t transposed_floats(const WindowPlan *plan) {
    return channels_at_once(plan) * volume(plan->stored_kernel) * PANEL;
}

/* The list of taps, the transposed weights, and as many zeros. */
INLINE int64_t packing_scratch(const WindowPlan *plan) {
    return listed_floats(plan) + 2 * transposed_floats(plan);
}

/* A column of points at a time: all at once would write to more lines than a cache set holds. */
INLINE void pack_square(const Factors *factors, const SliceCopy *copy, const int points,
                        const int side) {
    for (int x = 0; x < points; x++)
        for (int64_t c = 0; c < copy->channels; c++)
            for (int64_t v = 0; v < copy->width; v += LANES) {
                const int64_t from = c * copy->channel_step + v;
                float *to = copy->to + x * points * copy->point_stride + c * copy->width + v;
                Floats half[MAX_SLICE_TAPS];
                UNROLLED_FOR (int i = 0; i < side; i++) {
                    half[i] = factors->at[x][0] * load(copy->taps[i * side] + from);
                    UNROLLED_FOR (int j = 1; j < side; j++)
                        half[i] += factors->at[x][j] * load(copy->taps[i * side + j] + from);
                }
                UNROLLED_FOR (int y = 0; y < points; y++) {
                    Floats total = factors->at[y][0] * half[0];
                    UNROLLED_FOR (int i = 1; i < side; i++) total += factors->at[y][i] * half[i];
                    store(to + y * copy->point_stride, total);
                }
            }
}

static void pack_line(const Factors *factors, const SliceCopy *copy, int64_t side) {
    for (int64_t c = 0; c < copy->channels; c++)
        for (int64_t v = 0; v < copy->width; v += LANES) {
            Floats totals[MAX_POINTS] = {0};
            for (int64_t i = 0; i < side; i++) {
                const Floats tap = load(copy->taps[i] + c * copy->channel_step + v);
                UNROLLED_FOR (int x = 0; x < MAX_POINTS; x++) totals[x] += factors->at[x][i] * tap;
            }
            float *to = copy->to + c * copy->width + v;
            UNROLLED_FOR (int x = 0; x < MAX_POINTS; x++)
                store(to + x * copy->point_stride, totals[x]);
        }
}

static void pack_slice(const Packing *packing, SliceCopy copy) {
    const WindowPlan *plan = packing->plan;
    const Factors factors = packing->factors;
    if (plan->kind != KIND_WINOGRAD) {
        for (int64_t c = 0; c < copy.channels; c++)
            copy_run(copy.to + c * copy.width, copy.taps[0] + c * copy.channel_step, copy.width);
    } else if (!is_square(plan)) {
        pack_line(&factors, &copy, plan->slice_taps);
    } else {
        switch (plan->points[2] * 10 + plan->slice_taps) {
            case 42: pack_square(&factors, &copy, 4, 2); break;
            case 43: pack_square(&factors, &copy, 4, 3); break;
            case 62: pack_square(&factors, &copy, 6, 2); break;
            case 63: pack_square(&factors, &copy, 6, 3); break;
            case 64: pack_square(&factors, &copy, 6, 4); break;
            default: pack_square(&factors, &copy, 6, 5);
        }
    }
}

static void transpose_channels(const Packing *packing, const PanelPlace *panel, int64_t first,
                               int64_t count, float *to) {
    const WindowPlan *plan = packing->plan;
    const int64_t taps = volume(plan->stored_kernel);
    if (!plan->transposed) {
        const int64_t row_stride = plan->channels * taps;
        const float *from = packing->stored + panel->channel * row_stride + first * taps;
        transpose_block(from, row_stride, panel->columns, count * taps, to, panel->width, 0);
        return;
    }
    const int64_t row_stride = plan->filters * taps;
    const float *group = packing->stored + (panel->channel - panel->filter) * plan->channels * taps;
    for (int64_t c = 0; c < count; c++) {
        const float *from = group + (first + c) * row_stride + panel->filter * taps;
        for (int64_t i = 0; i < panel->columns * taps; i += 16)
            __builtin_prefetch(from + 2 * row_stride + i);
        if (taps == 1)
            copy_run(to + c * panel->width, from, panel->columns);
        else
            transpose_block(from, taps, panel->columns, taps, to + c * taps * panel->width,
                            panel->width, 0);
    }
}

static void scale_filters(const float *scale, const PanelPlace *panel, int64_t floats,
                          float *weights) {
    for (int64_t v = 0; v < panel->width; v += LANES) {
        const Floats factors = first_lanes(load(scale + panel->channel + v), panel->columns - v);
        for (int64_t i = v; i < floats; i += panel->width)
            store(weights + i, load(weights + i) * factors);
    }
}

/* Packs channels `first` to `last` from `to` on, into a panel that has room for `room` channels. */
static void pack_panel(const Packing *packing, const PanelPlace *panel, int64_t first, int64_t last,
                       float *to, int64_t room, float *scratch) {
    const WindowPlan *plan = packing->plan;
    const int64_t block = channels_at_once(plan);
    const int64_t area = slice_area(plan);
    int32_t *taps = (int32_t *)scratch;
    float *transposed = scratch + listed_floats(plan);
    float *zeros = transposed + transposed_floats(plan);
    SliceCopy copy = {
        .channel_step = volume(plan->stored_kernel) * panel->width,
        .width = panel->width,
        .point_stride = volume(plan->slices) * room * panel->width,
    };
    const int64_t used = min64(block, last - first) * copy.channel_step;
    if (list_stored_taps(plan, panel->phase, taps)) fill_run(zeros, used, (Floats){0});
    if (panel->columns < panel->width) fill_run(transposed, used, (Floats){0});
    for (int64_t c = first; c < last; c += block) {
        copy.channels = min64(block, last - c);
        transpose_channels(packing, panel, c, copy.channels, transposed);
        if (packing->scale)
            scale_filters(packing->scale, panel, copy.channels * copy.channel_step, transposed);
        for (int64_t slice = 0; slice < volume(plan->slices); slice++) {
            for (int64_t i = 0; i < area; i++) {
                const int32_t tap = taps[slice * area + i];
                copy.taps[i] = tap == NO_TAP ? zeros : transposed + tap * panel->width;
            }
            copy.to = to + (slice * room + c - first) * panel->width;
            pack_slice(packing, copy);
        }
    }
}

static void packing_task(const void *untyped, int64_t task, void *scratch) {
    const Packing *packing = untyped;
    const WindowPlan *plan = packing->plan;
    const int64_t blocks = ceil_div(plan->channels, CHANNELS_PER_PACKING_TASK);
    const int64_t phases = volume(plan->phases);
    const int64_t phase =
        take_digit(&task, phases); /* first, as all read the same stored weights */
    const int64_t first = take_digit(&task, blocks) * CHANNELS_PER_PACKING_TASK;
    const int64_t last = min64(first + CHANNELS_PER_PACKING_TASK, plan->channels);
    const int64_t number = take_digit(&task, ceil_div(plan->filters, PANEL)) * phases + phase;
    const PanelPlace panel = locate_panel(plan, task, number);
    float *to = packing->packed + panel.columns_before * packed_depth(plan) + first * panel.width;
    pack_panel(packing, &panel, first, last, to, plan->channels, scratch);
}

/* A whole panel, as floats in scratch, and from there as its micro-kernel has it. */
static void converted_packing_task(const void *untyped, int64_t task, void *scratch) {
    const Packing *packing = untyped;
    const WindowPlan *plan = packing->plan;
    const int64_t depth = packed_depth(plan);
    const int64_t block = scaled_depth(plan);
    const int64_t number = take_digit(&task, count_panels(plan));
    const PanelPlace panel = locate_panel(plan, task, number);
    float *floats = (float *)scratch + packing_scratch(plan);
    float *to = packing->packed + panel.columns_before * filter_floats(plan);
    pack_panel(packing, &panel, 0, plan->channels, floats, plan->channels, scratch);
    for (int64_t k = 0; k < depth; k += block, to += floats_of(plan, block) * panel.width)
        plan->micro_kernel->pack(floats + k * panel.width, min64(block, depth - k), panel.width,
                                 to);
}

/* `job` must last as long as the result. */
INLINE Packing packing_of(const WindowJob *job) {
    return (Packing){.plan = &job->plan,
                     .stored = job->stored_weights,
                     .scale = job->scale,
                     .packed = job->weights,
                     .factors = factors_of(&job->plan)};
}

static void add_packing(JobList *list, const WindowJob *job) {
    const WindowPlan *plan = &job->plan;
    const Packing packing = packing_of(keep(list, job, sizeof *job));
    const int64_t panels = plan->groups * count_panels(plan);
    if (converts(plan)) {
        const int64_t floats = packing_scratch(plan) + packed_depth(plan) * PANEL;
        ADD_JOB(list, converted_packing_task, packing, panels, floats * sizeof(float));
    } else {
        const int64_t tasks = panels * ceil_div(plan->channels, CHANNELS_PER_PACKING_TASK);
        ADD_JOB(list, packing_task, packing, tasks, packing_scratch(plan) * sizeof(float));
    }
}

static void pack_panels(const void *plan, void *const *operands, JobList *list) {
    const WindowJob job = window_job(plan, operands);
    add_packing(list, &job);
}

#endif
