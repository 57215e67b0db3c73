/* Packs a blob's weights into panels, for direct.h or for winograd.h. */
#ifndef PYCAFFE_LITE_PACKING_H
#define PYCAFFE_LITE_PACKING_H

#include "../transpose.h"
#include "direct.h"
#include "points.h"

enum { CHANNELS_PER_PACKING_TASK = 128, GATHERED_FLOATS = 4608, MOST_WINOGRAD_TAPS = 5 };

typedef struct {
    float at[MOST_POINTS][MOST_WINOGRAD_TAPS];
} Factors;

static Factors factors_of(const WindowPlan *plan) {
    Factors factors = {0};
    for (int64_t point = 0; point < plan->points; point++)
        for (int64_t tap = 0; tap < plan->kernel[2]; tap++)
            factors.at[point][tap] = tap_at_point(plan->points, point, tap, plan->kernel[2]);
    return factors;
}

typedef struct {
    const WindowPlan *plan;
    const float *source;
    float *packed;
    Factors factors;
} Packing;

INLINE int64_t packed_floats(const WindowPlan *plan) {
    const int64_t taps = plan->points ? plan->kernel[0] * plan->points * plan->points : volume(plan->kernel);
    return plan->groups * count_panels(plan) * taps * plan->channels * PANEL;
}

/* `taps` has a 2-D kernel for each filter of a panel, and then the next channel's `step` further on. */
INLINE void pack_points(const Packing *packing, const float *taps, int64_t step, int64_t tap_step, int64_t count,
                        float *to, int64_t pitch, const int points, const int side) {
    for (int x = 0; x < points; x++, to += points * pitch)
        for (int64_t c = 0; c < count; c++) {
            Floats half[MOST_WINOGRAD_TAPS][TILE_VECTORS] = {0};
            UNROLL for (int i = 0; i < side; i++)
                UNROLL for (int j = 0; j < side; j++)
                    UNROLL for (int v = 0; v < TILE_VECTORS; v++)
                        half[i][v] += packing->factors.at[x][j] * load(taps + c * step + (i * side + j) * tap_step + v * LANES);
            for (int y = 0; y < points; y++)
                UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
                    Floats total = {0};
                    UNROLL for (int i = 0; i < side; i++) total += packing->factors.at[y][i] * half[i][v];
                    store(to + y * pitch + c * PANEL + v * LANES, total);
                }
        }
}

INLINE int64_t channels_at_once(const WindowPlan *plan) { return max64(GATHERED_FLOATS / (volume(plan->kernel) * PANEL), 1); }

static int64_t gathered_floats(const WindowPlan *plan) { return channels_at_once(plan) * volume(plan->kernel) * PANEL; }

/* Packs some channels of a panel, which is numbered across the groups.
   Weights that are `transposed` lie as [group][channel][filter][tap], with their taps reversed. */
static void pack_panel(const Packing *packing, int64_t panel, int64_t first, int64_t last, float *to, float *gathered) {
    const WindowPlan *plan = packing->plan;
    const int64_t channels = plan->channels, taps = volume(plan->kernel), side = plan->kernel[2];
    const int64_t block = channels_at_once(plan), group = panel / count_panels(plan);
    const int64_t filter = panel % count_panels(plan) * PANEL, width = min64(PANEL, plan->filters - filter);
    const int64_t step = taps * PANEL, tap_step = plan->transposed ? -PANEL : PANEL;
    const float *source = packing->source + group * plan->filters * channels * taps;
    const float *first_tap = gathered + (plan->transposed ? step - PANEL : 0);
    if (width < PANEL) fill_run(gathered, block * step, (Floats){0});
    for (int64_t c = first; c < last; c += block) {
        const int64_t count = min64(block, last - c);
        if (!plan->transposed)
            transpose_block(source + (filter * channels + c) * taps, channels * taps, width, count * taps, gathered, PANEL, 0);
        for (int64_t i = 0; i < count && plan->transposed; i++) {
            const float *from = source + ((c + i) * plan->filters + filter) * taps;
            for (int64_t line = 0; line < step; line += 16) __builtin_prefetch(from + 2 * plan->filters * taps + line);
            transpose_block(from, taps, width, taps, gathered + i * step, PANEL, 0);
        }
        for (int64_t tap = 0; tap < taps && !plan->points; tap++)
            for (int64_t i = 0; i < count; i++)
                copy_run(to + (tap * channels + c + i) * PANEL, first_tap + i * step + tap * tap_step, PANEL);
        for (int64_t dz = 0; dz < plan->kernel[0] && plan->points; dz++) {
            const float *plane = first_tap + dz * side * side * tap_step;
            float *out = to + (dz * channels + c) * PANEL;
            const int64_t pitch = plan->kernel[0] * channels * PANEL;
            if (side == 3)
                pack_points(packing, plane, step, tap_step, count, out, pitch, plan->points, 3);
            else
                pack_points(packing, plane, step, tap_step, count, out, pitch, plan->points, side);
        }
    }
}

static void packing_task(const void *untyped, int64_t task, void *scratch) {
    const Packing *packing = untyped;
    const WindowPlan *plan = packing->plan;
    const int64_t first = take_digit(&task, ceil_div(plan->channels, CHANNELS_PER_PACKING_TASK)) * CHANNELS_PER_PACKING_TASK;
    float *to = packing->packed + task * (packed_floats(plan) / plan->groups / count_panels(plan));
    pack_panel(packing, task, first, min64(first + CHANNELS_PER_PACKING_TASK, plan->channels), to, scratch);
}

static int pack_weights(const Pool *pool, const WindowPlan *plan, const float *source, float *packed) {
    const Packing packing = {plan, source, packed, factors_of(plan)};
    const int64_t tasks = plan->groups * count_panels(plan) * ceil_div(plan->channels, CHANNELS_PER_PACKING_TASK);
    return pool->run(packing_task, &packing, tasks, gathered_floats(plan) * sizeof(float));
}

#endif
