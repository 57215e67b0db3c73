/* Keeps each result of Winograd's algorithm accurate relative to its own window.

   The transforms mix a tile's pixels, so their error follows the tile's largest value. A window
   that is far smaller, or that shares its tile with a NaN or an infinity, is computed again by
   plain sums, and a window of zeros gets the bias.

   The usual cost is one quick test for each tile: the input transform sums the squares of what it
   loads, and a few pixels, of which every window holds one, must each have a fair part of that. */
#ifndef PYCAFFE_LITE_NHWC_GUARD_H
#define PYCAFFE_LITE_NHWC_GUARD_H

#include "direct.h"
#include "packing.h"
#include "tiles.h"

enum {
    MAX_TILE_WINDOWS = (MAX_POINTS - 1) * (MAX_POINTS - 1),
    PLAIN_ROWS = 96,     /* windows that share one packing of the plain weights */
    PLAIN_WEIGHTS = 8192 /* floats of those that are packed at once */
};

/* Above this the transforms could overflow where a plain sum does not. */
#define MAX_TRANSFORMED 1e30f
/* Under this a tile's squares have begun to underflow. */
#define MIN_SQUARES 1e-25f

/* The windows of a tile, with bit y * size + x for each. */
typedef struct {
    uint32_t zero, inexact;
} Verdict;

/* How many times smaller than its tile a window may be. 16-bit products have less to spare. */
INLINE float allowed_ratio(const WindowPlan *plan) { return converts(plan) ? 8 : 64; }

/* Pixels, counted from the tile's corner. The last is repeated up to a multiple of four. */
typedef struct {
    int64_t count, pixels[MAX_TILE_WINDOWS + 3];
} Samples;

/* Coordinates of which each window of the tile holds one. Returns 0 if one has only padding. */
INLINE int64_t sample_axis(const Tiling *tiling, const Place *tile, int axis, int64_t *chosen) {
    const WindowPlan *plan = &tiling->job->plan;
    const int64_t stride = plan->stride[axis];
    const int64_t kernel = plan->kernel[axis];
    const int64_t first = first_window(tiling, tile, axis);
    const int64_t first_tap = kernel > 1 && has_missing_tap(plan, axis, plan->phases[axis] - 1);
    const int64_t origin = first * stride - plan->pad[axis];
    const int64_t reach = (tiling->size[axis] - 1) * stride + kernel;
    const Span inside = clip_span(origin, plan->dilation[axis], reach, plan->input[axis]);
    int64_t count = 0;
    int64_t sample = -1;
    for (int64_t i = 0; i < tiling->size[axis]; i++) {
        if (first + i * tiling->spacing[axis] >= plan->grid[axis]) break;
        const int64_t start = i * stride + first_tap;
        if (start <= sample) continue;
        sample = min64(i * stride + kernel, inside.end) - 1;
        if (sample < max64(start, inside.lead)) return 0;
        chosen[count++] = sample * plan->dilation[axis];
    }
    return count;
}

static void choose_samples(const Tiling *tiling, const Place *tile, Samples *samples) {
    const int64_t *size = tiling->job->plan.input;
    int64_t chosen[3][MAX_POINTS], counts[3];
    UNROLLED_FOR (int axis = 0; axis < 3; axis++)
        counts[axis] = sample_axis(tiling, tile, axis, chosen[axis]);
    int64_t count = 0;
    for (int64_t y = 0; counts[0] && y < counts[1]; y++)
        for (int64_t x = 0; x < counts[2]; x++)
            samples->pixels[count++] =
                pixel_at(0, (int64_t[]){chosen[0][0], chosen[1][y], chosen[2][x]}, size);
    for (; count % 4; count++) samples->pixels[count] = samples->pixels[count - 1];
    samples->count = count;
}

/* The quick test. `squares` is the sum over the whole tile. */
INLINE int is_evenly_spread(const WindowPlan *plan, const float *corner, const Samples *samples,
                            Floats squares, float least_share) {
    const float total = sum_of_lanes(squares);
    const int64_t channels = plan->channels;
    if (!(total > MIN_SQUARES && total < INFINITY && samples->count)) return 0;
    for (int64_t first = 0; first < samples->count; first += 4) {
        Floats sums[4] = {0};
        for (int64_t c = 0; c < channels; c += LANES)
            UNROLLED_FOR (int i = 0; i < 4; i++) {
                const float *pixel = corner + samples->pixels[first + i] * plan->input_stride;
                const Floats value = first_lanes(load(pixel + c), channels - c);
                sums[i] += value * value;
            }
        const QuadInts is_small =
            sum_each(sums[0], sums[1], sums[2], sums[3]) < total * least_share;
        uint64_t halves[2];
        memcpy(halves, &is_small, sizeof halves);
        if (halves[0] | halves[1]) return 0;
    }
    return 1;
}

INLINE const float *patch_pixel(const WindowPlan *plan, const float *input, const Patch *patch,
                                int64_t y, int64_t x) {
    return input +
           (patch->corner + y * patch->down_step + x * patch->across_step) * plan->input_stride;
}

static int32_t tile_peak(const Tiling *tiling, const Place *tile, const float *input) {
    const WindowPlan *plan = &tiling->job->plan;
    Ints peaks = {0};
    for (Place slice = {0}; !slice.image; step_place(&slice, plan->slices)) {
        const Patch patch = input_patch(tiling, tile, &slice);
        for (int64_t y = patch.down.lead; y < patch.down.end; y++)
            for (int64_t x = patch.across.lead; x < patch.across.end; x++)
                peaks = with_run(peaks, patch_pixel(plan, input, &patch, y, x), plan->channels);
    }
    return largest_lane(peaks);
}

/* Whether every phase has this tap of the slice. */
INLINE int is_in_every_phase(const WindowPlan *plan, int axis, const Place *slice, int64_t i) {
    const int64_t tap = first_tap(plan, axis, slice->at[axis]) + i * plan->stride[axis];
    return tap > 0 || !has_missing_tap(plan, axis, plan->phases[axis] - 1);
}

/* Of the slice's taps along an axis, those that are not zeros which fill it up. */
INLINE int64_t real_taps(const WindowPlan *plan, int axis, const Place *slice) {
    const int64_t left = plan->kernel[axis] - first_tap(plan, axis, slice->at[axis]);
    return min64(slice_length(plan, axis), ceil_div(left, plan->stride[axis]));
}

/* The magnitudes in each window: of the taps that all phases have, and of any. */
typedef struct {
    int32_t common[MAX_TILE_WINDOWS], any[MAX_TILE_WINDOWS];
} WindowPeaks;

static void add_slice_peaks(const Tiling *tiling, const Place *tile, const Place *slice,
                            const float *input, WindowPeaks *peaks) {
    const WindowPlan *plan = &tiling->job->plan;
    const Patch patch = input_patch(tiling, tile, slice);
    const int64_t width = tiling->size[tiling->across];
    int32_t pixels[MAX_POINTS][MAX_POINTS] = {0};
    for (int64_t y = patch.down.lead; y < patch.down.end; y++)
        for (int64_t x = patch.across.lead; x < patch.across.end; x++) {
            const float *pixel = patch_pixel(plan, input, &patch, y, x);
            pixels[y][x] = largest_lane(with_run((Ints){0}, pixel, plan->channels));
        }
    const int64_t lines = real_taps(plan, tiling->down, slice);
    const int64_t taps = real_taps(plan, tiling->across, slice);
    for (int64_t i = 0; i < lines; i++)
        for (int64_t j = 0; j < taps; j++) {
            const int is_common = is_in_every_phase(plan, 0, slice, 0) &&
                                  is_in_every_phase(plan, tiling->down, slice, i) &&
                                  is_in_every_phase(plan, tiling->across, slice, j);
            int32_t *found = is_common ? peaks->common : peaks->any;
            for (int64_t y = 0; y < tiling->size[tiling->down]; y++)
                for (int64_t x = 0; x < width; x++)
                    found[y * width + x] = max64(found[y * width + x], pixels[y + i][x + j]);
        }
}

/* The careful test, window by window. `input` is at the group's first channel. */
NOINLINE Verdict examine_tile(const Tiling *tiling, const Place *tile, const float *input) {
    const WindowPlan *plan = &tiling->job->plan;
    const float peak = magnitude_of(tile_peak(tiling, tile, input));
    Verdict verdict = {0};
    if (peak == 0) return verdict;
    WindowPeaks peaks = {0};
    for (Place slice = {0}; !slice.image; step_place(&slice, plan->slices))
        add_slice_peaks(tiling, tile, &slice, input, &peaks);
    for (int64_t i = 0; i < volume(tiling->size); i++) {
        const float own = magnitude_of(peaks.common[i]);
        const int is_accurate = peak < MAX_TRANSFORMED && own * allowed_ratio(plan) >= peak;
        if (!peaks.common[i] && !peaks.any[i])
            verdict.zero |= 1u << i;
        else if (!is_accurate && !isnan(own)) /* a plain sum would be NaN too */
            verdict.inexact |= 1u << i;
    }
    return verdict;
}

INLINE int64_t tile_corner(const Tiling *tiling, const Place *tile, int *is_inside) {
    const WindowPlan *plan = &tiling->job->plan;
    int64_t at[3];
    *is_inside = 1;
    UNROLLED_FOR (int axis = 0; axis < 3; axis++) {
        const int64_t reach = (tiling->size[axis] - 1) * plan->stride[axis] + plan->kernel[axis];
        const int64_t first = first_window(tiling, tile, axis);
        at[axis] = first * plan->stride[axis] - plan->pad[axis];
        *is_inside &= first + (tiling->size[axis] - 1) * tiling->spacing[axis] < plan->grid[axis];
        *is_inside &= at[axis] >= 0;
        *is_inside &= at[axis] + (reach - 1) * plan->dilation[axis] < plan->input[axis];
    }
    return pixel_at(tile->image, at, plan->input);
}

/* `squares` has a vector for each of the share's tiles, from their transform. */
static void judge_tiles(const Tiling *tiling, Share share, const float *squares,
                        Verdict *verdicts) {
    const WindowPlan *plan = &tiling->job->plan;
    const float *input = tiling->job->input + share.group * plan->channels;
    const float ratio = allowed_ratio(plan);
    const float least_share = 1 / (ratio * ratio * 8 * volume(plan->slices));
    Samples inner, outer;
    inner.count = 0;
    Place tile = place_of(share.row, tiling->grid);
    for (int64_t row = 0; row < share.rows; row++) {
        int is_inside;
        const float *corner = input + tile_corner(tiling, &tile, &is_inside) * plan->input_stride;
        Samples *samples = is_inside ? &inner : &outer;
        if (!is_inside || !inner.count) choose_samples(tiling, &tile, samples);
        if (is_evenly_spread(plan, corner, samples, load(squares + row * LANES), least_share))
            verdicts[row] = (Verdict){0};
        else
            verdicts[row] = examine_tile(tiling, &tile, input);
        step_place(&tile, tiling->grid);
    }
}

/* The same convolution, as a direct one in float32. */
static WindowPlan plain_plan(const WindowPlan *plan) {
    WindowPlan plain = *plan;
    plain.kind = KIND_DIRECT;
    plain.micro_kernel = &JOIN(float32, ISA);
    plain.slice_taps = 1;
    for (int axis = 0; axis < 3; axis++) {
        plain.points[axis] = 1;
        plain.slices[axis] = plan->kernel[axis];
    }
    return plain;
}

INLINE int64_t plain_channels(const WindowPlan *plan) {
    return max64(PLAIN_WEIGHTS / (volume(plan->kernel) * PANEL), LANES);
}

/* The sums, one tap of each window, the packed weights, and what packing needs. */
static int64_t repair_scratch(const WindowPlan *plan) {
    const WindowPlan plain = plain_plan(plan);
    const int64_t channels = plain_channels(plan);
    return PLAIN_ROWS * (PANEL + padded_stride(channels)) +
           volume(plan->kernel) * channels * PANEL + packing_scratch(&plain);
}

static void gather_tap(const WindowPlan *plan, const float *input, const Place *windows,
                       const Place *tap, const Panel *panel, float *to) {
    for (int64_t row = 0; row < panel->rows; row++) {
        int64_t at[3];
        int is_inside = 1;
        UNROLLED_FOR (int axis = 0; axis < 3; axis++) {
            at[axis] = windows[row].at[axis] * plan->stride[axis] - plan->pad[axis] +
                       tap->at[axis] * plan->dilation[axis];
            is_inside &= is_within(at[axis], plan->input[axis]);
        }
        const int64_t pixel = pixel_at(windows[row].image, at, plan->input);
        if (is_inside)
            copy_run(to + row * panel->a_stride, input + pixel * plan->input_stride, panel->depth);
        else
            fill_run(to + row * panel->a_stride, panel->depth, (Floats){0});
    }
}

static void sum_plainly(const WindowJob *job, int64_t group, const PanelPlace *place,
                        const Place *windows, int64_t count, float *sums) {
    const WindowPlan plan = plain_plan(&job->plan);
    const Packing packing = {.plan = &plan, .stored = job->stored_weights, .scale = job->scale};
    const int64_t block = plain_channels(&plan);
    float *gathered = sums + PLAIN_ROWS * PANEL;
    float *packed = gathered + PLAIN_ROWS * padded_stride(block);
    float *packing_scratch = packed + volume(plan.kernel) * block * PANEL;
    Panel panel = {.a = gathered,
                   .a_stride = padded_stride(block),
                   .c = sums,
                   .c_stride = place->width,
                   .rows = count,
                   .columns = place->width,
                   .resumes = 1};
    fill_run(sums, count * place->width, (Floats){0});
    for (int64_t c = 0; c < plan.channels; c += block) {
        panel.depth = min64(block, plan.channels - c);
        pack_panel(&packing, place, c, c + panel.depth, packed, panel.depth, packing_scratch);
        for (Place tap = {0}; !tap.image; step_place(&tap, plan.kernel)) {
            if (stored_tap(&plan, place->phase, &tap, 0, 0) == NO_TAP) continue;
            gather_tap(&plan, job->input + group * plan.channels + c, windows, &tap, &panel,
                       gathered);
            panel.b = packed + pixel_at(0, tap.at, plan.kernel) * panel.depth * place->width;
            panel.next_b = panel.b;
            multiply_panel(&panel);
        }
    }
    for (int64_t row = 0; row < count; row++)
        spread_sums(job, windows[row], 1, place, sums + row * place->width, 0);
}

/* Overwrites the results, for one panel, that the verdicts name. */
NOINLINE void repair_tiles(const Tiling *tiling, Share share, const PanelPlace *place,
                           const Verdict *verdicts, float *scratch) {
    static const float zeros[PANEL];
    const WindowJob *job = tiling->job;
    const int64_t width = tiling->size[tiling->across];
    Place inexact[PLAIN_ROWS];
    int64_t count = 0;
    Place tile = place_of(share.row, tiling->grid);
    for (int64_t row = 0; row < share.rows; row++) {
        for (uint32_t left = verdicts[row].zero | verdicts[row].inexact; left; left &= left - 1) {
            const uint32_t bit = __builtin_ctz(left);
            Place window = {.image = tile.image};
            UNROLLED_FOR (int axis = 0; axis < 3; axis++)
                window.at[axis] = first_window(tiling, &tile, axis);
            window.at[tiling->down] += bit / (uint32_t)width * tiling->spacing[tiling->down];
            window.at[tiling->across] += bit % (uint32_t)width * tiling->spacing[tiling->across];
            if (window.at[1] >= job->plan.grid[1] || window.at[2] >= job->plan.grid[2]) continue;
            if (verdicts[row].zero >> bit & 1)
                spread_sums(job, window, 1, place, zeros, 0);
            else
                inexact[count++] = window;
            if (count == PLAIN_ROWS) {
                sum_plainly(job, share.group, place, inexact, count, scratch);
                count = 0;
            }
        }
        step_place(&tile, tiling->grid);
    }
    if (count) sum_plainly(job, share.group, place, inexact, count, scratch);
}

#endif
