/* Packs a blob's weights into panels, for direct.h or for winograd.h. */
#ifndef PYCAFFE_LITE_PACKING_H
#define PYCAFFE_LITE_PACKING_H

#include "winograd.h"

enum { CHANNELS_PER_PACKING_TASK = 64, MOST_WINOGRAD_TAPS = 5 };

typedef struct {
    const PackedPlan *plan;
    const float *source;
    float *packed;
    float factors[MOST_POINTS][MOST_WINOGRAD_TAPS];
} Packing;

INLINE int64_t packed_floats(const PackedPlan *plan) {
    const int64_t taps = plan->points ? plan->kernel[0] * plan->points * plan->points : volume(plan->kernel);
    return plan->groups * count_panels(plan) * taps * plan->channels * PANEL;
}

/* `taps` is one 2-D kernel for each filter of a panel. */
INLINE void pack_points(const Packing *packing, const float *taps, float *to, int64_t pitch, const int points, const int side) {
    for (int x = 0; x < points; x++) {
        Floats half[MOST_WINOGRAD_TAPS][TILE_VECTORS] = {0};
        UNROLL for (int i = 0; i < side; i++)
            UNROLL for (int j = 0; j < side; j++)
                UNROLL for (int v = 0; v < TILE_VECTORS; v++)
                    half[i][v] += packing->factors[x][j] * load(taps + (i * side + j) * PANEL + v * LANES);
        for (int y = 0; y < points; y++, to += pitch)
            UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
                Floats total = {0};
                UNROLL for (int i = 0; i < side; i++) total += packing->factors[y][i] * half[i][v];
                store(to + v * LANES, total);
            }
    }
}

/* Weights that are `transposed` lie as [group][channel][filter][tap], with their taps reversed. */
static void packing_task(const void *untyped, int64_t task, void *scratch) {
    const Packing *packing = untyped;
    const PackedPlan *plan = packing->plan;
    const int64_t channels = plan->channels, taps = volume(plan->kernel), side = plan->kernel[2];
    const int64_t first = take_digit(&task, ceil_div(channels, CHANNELS_PER_PACKING_TASK)) * CHANNELS_PER_PACKING_TASK;
    float *to = packing->packed + task * (packed_floats(plan) / plan->groups / count_panels(plan)), *gathered = scratch;
    const int64_t filter = take_digit(&task, count_panels(plan)) * PANEL, width = min64(PANEL, plan->filters - filter);
    const int64_t filter_pitch = plan->transposed ? taps : channels * taps, tap_step = plan->transposed ? -1 : 1;
    const int64_t channel_pitch = plan->transposed ? plan->filters * taps : taps;
    const float *source = packing->source + task * plan->filters * channels * taps + filter * filter_pitch;
    fill_run(gathered, taps * PANEL, (Floats){0});
    for (int64_t c = first; c < min64(first + CHANNELS_PER_PACKING_TASK, channels); c++) {
        const float *from = source + c * channel_pitch + (plan->transposed ? taps - 1 : 0);
        for (int64_t tap = 0; tap < taps; tap++)
            for (int64_t m = 0; m < width; m++) gathered[tap * PANEL + m] = from[m * filter_pitch + tap * tap_step];
        for (int64_t tap = 0; tap < taps && !plan->points; tap++)
            copy_run(to + (tap * channels + c) * PANEL, gathered + tap * PANEL, PANEL);
        for (int64_t dz = 0; dz < plan->kernel[0] && plan->points; dz++) {
            const float *plane = gathered + dz * side * side * PANEL;
            float *out = to + (dz * channels + c) * PANEL;
            const int64_t pitch = plan->kernel[0] * channels * PANEL;
            if (side == 3)
                pack_points(packing, plane, out, pitch, plan->points, 3);
            else
                pack_points(packing, plane, out, pitch, plan->points, side);
        }
    }
}

static int pack_weights(const Pool *pool, const PackedPlan *plan, const float *source, float *packed) {
    Packing packing = {.plan = plan, .source = source, .packed = packed};
    for (int64_t point = 0; point < plan->points; point++)
        for (int64_t tap = 0; tap < plan->kernel[2]; tap++)
            packing.factors[point][tap] = tap_at_point(plan->points, point, tap, plan->kernel[2]);
    const int64_t tasks = plan->groups * count_panels(plan) * ceil_div(plan->channels, CHANNELS_PER_PACKING_TASK);
    return pool->run(packing_task, &packing, tasks, volume(plan->kernel) * PANEL * sizeof(float));
}

#endif
