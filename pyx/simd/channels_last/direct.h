/* Direct convolution of channels-last images: gather each pixel's window into a row, and multiply.
   The weights are [group][panel][tap][channel][PANEL]. A pointwise kernel needs no gathering. */
#ifndef PYCAFFE_LITE_DIRECT_H
#define PYCAFFE_LITE_DIRECT_H

#include "panel.h"

INLINE void copy_run(float *to, const float *from, int64_t count) {
    int64_t i = 0;
    do store(to + i, load(from + i));
    while ((i += LANES) < count);
}

/* The same kernel row of `count` neighbouring windows, which lie wholly within a dense image. */
INLINE void copy_runs(float *to, int64_t pitch, const float *from, int64_t step, int64_t count, int64_t run) {
    if (run <= 2 * LANES) {
        for (int64_t i = 0; i < count; i++, to += pitch, from += step) {
            store(to, load(from));
            if (run > LANES) store(to + LANES, load(from + LANES));
        }
        return;
    }
    for (int64_t i = 0; i < count; i++, to += pitch, from += step) copy_run(to, from, run);
}

/* Gathers kernel rows `first` to `last` of each window. Copies spill forwards, into what comes next. */
static void gather_windows(const WindowJob *job, Share share, int64_t first, int64_t last, float *to, int64_t pitch) {
    const WindowPlan plan = job->plan;
    const int64_t channels = plan.channels, run = plan.kernel[2] * channels;
    const int is_dense = plan.input_pitch == channels && plan.dilation[2] == 1;
    const int64_t first_z = first / plan.kernel[1], first_y = first % plan.kernel[1];
    const float *input = job->input + share.group * channels;
    Place place = place_of(share.row, plan.output);
    const int64_t inner_end = (plan.input[2] + plan.pad[2] - plan.kernel[2]) / plan.stride[2] + 1;
    for (int64_t row = 0, count; row < share.rows; row += count, to += count * pitch, step_place(&place, plan.output)) {
        const int64_t left = place.at[2] * plan.stride[2] - plan.pad[2];
        const int is_one_run = is_dense && left >= 0 && left + plan.kernel[2] <= plan.input[2];
        count = is_one_run ? min64(share.rows - row, min64(inner_end, plan.output[2]) - place.at[2]) : 1;
        place.at[2] += count - 1;
        float *out = to;
        for (int64_t i = first, dz = first_z, dy = first_y; i < last; i++, out += run) {
            const int64_t z = place.at[0] * plan.stride[0] - plan.pad[0] + dz * plan.dilation[0];
            const int64_t y = place.at[1] * plan.stride[1] - plan.pad[1] + dy * plan.dilation[1];
            if (++dy == plan.kernel[1]) dy = 0, dz++;
            if (!is_within(z, plan.input[0]) || !is_within(y, plan.input[1])) {
                for (int64_t j = 0; j < count; j++) fill_run(out + j * pitch, run, (Floats){0});
                continue;
            }
            const int64_t line = ((place.image * plan.input[0] + z) * plan.input[1] + y) * plan.input[2];
            if (is_one_run) {
                copy_runs(out, pitch, input + (line + left) * channels, plan.stride[2] * channels, count, run);
                continue;
            }
            for (int64_t dx = 0, x = left; dx < plan.kernel[2]; dx++, x += plan.dilation[2]) {
                if (is_within(x, plan.input[2]))
                    copy_run(out + dx * channels, input + (line + x) * plan.input_pitch, channels);
                else
                    fill_run(out + dx * channels, channels, (Floats){0});
            }
        }
    }
}

static void direct_task(const void *untyped, int64_t task, void *scratch) {
    const WindowJob *job = untyped;
    const WindowPlan *plan = &job->plan;
    const Share share = locate_share(plan, plan->images * volume(plan->output), task);
    const int64_t depth = volume(plan->kernel) * plan->channels, run = plan->kernel[2] * plan->channels;
    Panel panel = {.a = scratch, .a_pitch = padded_pitch(plan->depth_block), .c_pitch = plan->output_pitch,
                   .rows = share.rows, .first_pixel = share.row, .prefetches = 1};
    for (int64_t k = 0; k < depth; k += plan->depth_block) {
        panel.depth = min64(plan->depth_block, depth - k), panel.resumes = k > 0;
        if (plan->is_pointwise) {
            panel.a_pitch = plan->input_pitch;
            panel.a = job->input + share.row * panel.a_pitch + share.group * plan->channels + k;
        } else {
            gather_windows(job, share, k / run, (k + panel.depth) / run, scratch, panel.a_pitch);
        }
        const float *weights = job->weights + (share.group * count_panels(plan) * depth + k) * PANEL;
        for (int64_t p = share.panel; p < share.last_panel; p++) {
            const int64_t channel = share.group * plan->filters + p * PANEL;
            const Finish finish = finish_from(job, channel);
            panel.b = weights + p * depth * PANEL;
            panel.next_b = panel.b + depth * PANEL;
            if (p + 1 == share.last_panel)
                panel.next_b = k + panel.depth < depth ? weights + (share.panel * depth + panel.depth) * PANEL
                                                       : panel.next_b - k * PANEL;
            panel.c = job->output + share.row * panel.c_pitch + channel;
            panel.columns = min64(PANEL, plan->filters - p * PANEL);
            panel.finish = k + panel.depth == depth ? &finish : NULL;
            multiply_panel(&panel);
        }
    }
}

static int convolve_directly(const Pool *pool, const WindowJob *job) {
    const WindowPlan *plan = &job->plan;
    const int64_t floats = plan->is_pointwise ? 0 : plan->row_block * padded_pitch(plan->depth_block);
    return pool->run(direct_task, job, count_shares(plan, plan->images * volume(plan->output)), floats * sizeof(float));
}

#endif
