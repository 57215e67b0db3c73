/* Packs a blob's weights into panels, for direct.h or for winograd.h.

   Layout: stored weights are [group][filter][channel][tap], with the filter and the channel
   swapped if they are transposed. The depth of a panel is [point][slice][channel].
   Loops: tasks over panels and blocks of channels; then a few channels, which are first turned to
   [channel][tap][filter] in scratch; then slices. */
#ifndef PYCAFFE_LITE_PACKING_H
#define PYCAFFE_LITE_PACKING_H

#include "../transpose.h"
#include "slices.h"

enum { CHANNELS_PER_PACKING_TASK = 128, TURNED_FLOATS = 4608 };

typedef struct {
    const WindowPlan *plan;
    const float *stored;
    float *packed;
    Factors factors;
} Packing;

/* One slice of some channels, on its way from scratch to a panel. */
typedef struct {
    const float *taps[MOST_SLICE_TAPS * MOST_SLICE_TAPS]; /* of the first channel */
    int64_t channels, channel_step, width;
    float *to;
    int64_t point_pitch;
} SliceCopy;

INLINE int64_t channels_at_once(const WindowPlan *plan) {
    return max64(TURNED_FLOATS / (volume(plan->stored_kernel) * PANEL), 1);
}

INLINE int64_t turned_floats(const WindowPlan *plan) {
    return channels_at_once(plan) * volume(plan->stored_kernel) * PANEL;
}

/* The list of taps, the turned weights, and as many zeros. */
INLINE int64_t packing_scratch(const WindowPlan *plan) {
    return listed_floats(plan) + 2 * turned_floats(plan);
}

/* A column of points at a time: all at once would write to more lines than a cache set holds. */
INLINE void pack_square(const Factors *factors, const SliceCopy *copy, const int points,
                        const int side) {
    for (int x = 0; x < points; x++)
        for (int64_t c = 0; c < copy->channels; c++)
            for (int64_t v = 0; v < copy->width; v += LANES) {
                const int64_t from = c * copy->channel_step + v;
                float *to = copy->to + x * points * copy->point_pitch + c * copy->width + v;
                Floats half[MOST_SLICE_TAPS];
                UNROLLED_FOR (int i = 0; i < side; i++) {
                    half[i] = factors->at[x][0] * load(copy->taps[i * side] + from);
                    UNROLLED_FOR (int j = 1; j < side; j++)
                        half[i] += factors->at[x][j] * load(copy->taps[i * side + j] + from);
                }
                UNROLLED_FOR (int y = 0; y < points; y++) {
                    Floats total = factors->at[y][0] * half[0];
                    UNROLLED_FOR (int i = 1; i < side; i++) total += factors->at[y][i] * half[i];
                    store(to + y * copy->point_pitch, total);
                }
            }
}

static void pack_line(const Factors *factors, const SliceCopy *copy, int64_t side) {
    for (int64_t c = 0; c < copy->channels; c++)
        for (int64_t v = 0; v < copy->width; v += LANES) {
            Floats totals[MOST_POINTS] = {0};
            for (int64_t i = 0; i < side; i++) {
                const Floats tap = load(copy->taps[i] + c * copy->channel_step + v);
                UNROLLED_FOR (int x = 0; x < MOST_POINTS; x++) totals[x] += factors->at[x][i] * tap;
            }
            float *to = copy->to + c * copy->width + v;
            UNROLLED_FOR (int x = 0; x < MOST_POINTS; x++)
                store(to + x * copy->point_pitch, totals[x]);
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

static void turn_channels(const Packing *packing, const PanelPlace *panel, int64_t first,
                          int64_t count, float *to) {
    const WindowPlan *plan = packing->plan;
    const int64_t taps = volume(plan->stored_kernel);
    if (!plan->transposed) {
        const int64_t pitch = plan->channels * taps;
        const float *from = packing->stored + panel->channel * pitch + first * taps;
        transpose_block(from, pitch, panel->columns, count * taps, to, panel->width, 0);
        return;
    }
    const int64_t pitch = plan->filters * taps;
    const float *group = packing->stored + (panel->channel - panel->filter) * plan->channels * taps;
    for (int64_t c = 0; c < count; c++) {
        const float *from = group + (first + c) * pitch + panel->filter * taps;
        for (int64_t i = 0; i < panel->columns * taps; i += 16)
            __builtin_prefetch(from + 2 * pitch + i);
        if (taps == 1)
            copy_run(to + c * panel->width, from, panel->columns);
        else
            transpose_block(from, taps, panel->columns, taps, to + c * taps * panel->width,
                            panel->width, 0);
    }
}

/* Packs channels `first` to `last` from `to` on, into a panel that has room for `room` channels. */
static void pack_panel(const Packing *packing, const PanelPlace *panel, int64_t first, int64_t last,
                       float *to, int64_t room, float *scratch) {
    const WindowPlan *plan = packing->plan;
    const int64_t block = channels_at_once(plan);
    const int64_t area = slice_area(plan);
    int32_t *taps = (int32_t *)scratch;
    float *turned = scratch + listed_floats(plan);
    float *zeros = turned + turned_floats(plan);
    SliceCopy copy = {
        .channel_step = volume(plan->stored_kernel) * panel->width,
        .width = panel->width,
        .point_pitch = volume(plan->slices) * room * panel->width,
    };
    const int64_t used = min64(block, last - first) * copy.channel_step;
    if (list_stored_taps(plan, panel->phase, taps)) fill_run(zeros, used, (Floats){0});
    if (panel->columns < panel->width) fill_run(turned, used, (Floats){0});
    for (int64_t c = first; c < last; c += block) {
        copy.channels = min64(block, last - c);
        turn_channels(packing, panel, c, copy.channels, turned);
        for (int64_t slice = 0; slice < volume(plan->slices); slice++) {
            for (int64_t i = 0; i < area; i++) {
                const int32_t tap = taps[slice * area + i];
                copy.taps[i] = tap == NO_TAP ? zeros : turned + tap * panel->width;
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

/* A whole panel, as floats in scratch, and from there as its scheme has it. */
static void narrow_packing_task(const void *untyped, int64_t task, void *scratch) {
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
        scheme_of(plan)->pack(floats + k * panel.width, min64(block, depth - k), panel.width, to);
}

static int pack_weights(const Pool *pool, const WindowPlan *plan, const float *stored,
                        float *packed) {
    const Packing packing = {plan, stored, packed, factors_of(plan)};
    if (plan->scheme) {
        const int64_t floats = packing_scratch(plan) + packed_depth(plan) * PANEL;
        return pool->run(narrow_packing_task, &packing, plan->groups * count_panels(plan),
                         floats * sizeof(float));
    }
    const int64_t tasks =
        plan->groups * count_panels(plan) * ceil_div(plan->channels, CHANNELS_PER_PACKING_TASK);
    return pool->run(packing_task, &packing, tasks, packing_scratch(plan) * sizeof(float));
}

#endif
