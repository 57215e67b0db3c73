/* Decides whether stages are worth running as bands, and how long a step is. */
#ifndef PYCAFFE_LITE_NHWC_BANDS_PLAN_H
#define PYCAFFE_LITE_NHWC_BANDS_PLAN_H

#include "bands.h"

enum {
    MIN_STEP_PIXELS = 24, /* below this, register tiles are left partly empty */
    STEPS_PER_THREAD = 4,
    POOLING_PRODUCTS = 2, /* that reading one value is worth */
};

/* Shares of one core's L2. */
#define BAND_WEIGHTS_SHARE 0.4
#define HELD_SHARE 0.15
#define MAX_HELD_SHARE 0.5 /* at the shortest step */
/* Of the time, on lines that are computed twice and on threads that wait. */
#define MAX_WASTE 0.08

INLINE int64_t output_channels(const WindowPlan *plan) { return plan->groups * plan->filters; }

static int can_be_stage(const WindowPlan *plan) {
    /* Bands flush denormal numbers, and Softmax keeps them. */
    return works_by_lines(plan) && plan->kind != KIND_SOFTMAX;
}

static int64_t stage_weights(const WindowPlan *plan) {
    if (has_panels(plan)) return float32_weights(plan);
    const int is_depthwise = plan->kind == KIND_STRIPS || plan->kind == KIND_WEIGHTED;
    return is_depthwise ? packed_depthwise_floats(plan) : 0;
}

static double stage_products(const WindowPlan *plan) {
    if (has_panels(plan)) return (double)float32_weights(plan) * count_panel_rows(plan);
    const int64_t taps = plan->kind == KIND_LOCAL_RESPONSE ? 1 : volume(plan->kernel);
    return (double)POOLING_PRODUCTS * count_windows(plan) * plan->channels * taps;
}

/* About: in the long run, a stage makes only the lines that the next has not yet seen. */
static int64_t usually_held(const BandsPlan *bands, int64_t step) {
    int64_t floats = 0;
    for (int64_t reader = bands->count - 1; reader > 0; reader--) {
        const WindowPlan *maker = &bands->stages[reader - 1];
        const int64_t stride = bands->stages[reader].stride[1];
        step = round_up(step * stride, line_unit(&bands->stages[reader - 1]));
        const int64_t lines = step + max64(line_reach(&bands->stages[reader]) - stride, 0);
        floats += lines * maker->output[2] * output_channels(maker);
    }
    return floats;
}

/* The share of all the work that one more cut between bands causes to be done twice. */
static double repeated_share(const BandsPlan *bands) {
    int64_t halo = 0;
    double repeated = 0;
    double whole = stage_products(&bands->stages[bands->count - 1]);
    for (int64_t reader = bands->count - 1; reader > 0; reader--) {
        const WindowPlan *maker = &bands->stages[reader - 1];
        halo = max64(
            (halo - 1) * bands->stages[reader].stride[1] + line_reach(&bands->stages[reader]), 0);
        halo += line_unit(&bands->stages[reader - 1]) - 1;
        repeated += stage_products(maker) * halo / maker->output[1];
        whole += stage_products(maker);
    }
    return repeated / whole;
}

static void set_held_lines(BandsPlan *bands) {
    bands->held_lines[bands->count - 1] = bands->step;
    for (int64_t reader = bands->count - 1; reader > 0; reader--) {
        const int64_t made = round_up(bands->held_lines[reader], line_unit(&bands->stages[reader]));
        const int64_t needed =
            (made - 1) * bands->stages[reader].stride[1] + line_reach(&bands->stages[reader]);
        bands->held_lines[reader - 1] = needed + 2 * (line_unit(&bands->stages[reader - 1]) - 1);
    }
}

/* If it `is_forced`, steps are as short as they can be, and nothing is weighed. */
static int plan_bands(BandsPlan *bands, const Hardware *hardware, int is_forced) {
    const WindowPlan *last = &bands->stages[bands->count - 1];
    const int64_t threads = hardware->threads;
    int64_t weights = 0;
    for (int64_t number = 0; number < bands->count; number++) {
        if (!can_be_stage(&bands->stages[number])) return 0;
        weights += stage_weights(&bands->stages[number]);
    }
    const int64_t unit = line_unit(&bands->stages[bands->count - 1]);
    int64_t step = round_up(ceil_div(MIN_STEP_PIXELS, last->output[2]), unit);
    if (!is_forced) {
        if (weights > BAND_WEIGHTS_SHARE * hardware->l2) return 0;
        if (usually_held(bands, step) > MAX_HELD_SHARE * hardware->l2) return 0;
        const int64_t height = last->output[1];
        const int64_t longest = min64(height, last->images * height / (STEPS_PER_THREAD * threads));
        while (step + unit <= longest &&
               usually_held(bands, step + unit) <= HELD_SHARE * hardware->l2)
            step += unit;
        const int64_t tasks = last->images * ceil_div(height, step);
        const double idleness = (double)round_up(tasks, threads) / tasks - 1;
        const double cuts = (double)(threads - 1) / last->images;
        if (cuts * repeated_share(bands) + idleness / 2 > MAX_WASTE) return 0;
    }
    bands->step = step;
    set_held_lines(bands);
    return 1;
}

#endif
