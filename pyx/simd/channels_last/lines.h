/* Direct convolution of dense channels-last images without gathering, which would take most of the
   time where the channels are few. The windows along a line are rows that overlap, and each kernel
   line is one run of their depth.

   Layout: the weights are as in direct.h. Scratch has the input lines under a piece of one output
   line, with their padding.
   Loops: pieces of output lines; then panels. */
#ifndef PYCAFFE_LITE_LINES_H
#define PYCAFFE_LITE_LINES_H

#include "places.h"

INLINE int64_t pixels_under(const WindowPlan *plan, int64_t windows) {
    return (windows - 1) * plan->stride[2] + plan->kernel[2];
}

INLINE int64_t staged_line_pitch(const WindowPlan *plan) {
    return padded_pitch(pixels_under(plan, plan->row_block) * plan->channels);
}

static void stage_lines(const WindowJob *job, const Place *place, int64_t windows, float *to) {
    const WindowPlan *plan = &job->plan;
    const int64_t channels = plan->channels;
    const int64_t left = place->at[2] * plan->stride[2] - plan->pad[2];
    const Span floats = clip_span(left * channels, 1, pixels_under(plan, windows) * channels,
                                  plan->input[2] * channels);
    for (int64_t dz = 0; dz < plan->kernel[0]; dz++)
        for (int64_t dy = 0; dy < plan->kernel[1]; dy++) {
            const int64_t z =
                place->at[0] * plan->stride[0] - plan->pad[0] + dz * plan->dilation[0];
            const int64_t y =
                place->at[1] * plan->stride[1] - plan->pad[1] + dy * plan->dilation[1];
            if (is_within(z, plan->input[0]) && is_within(y, plan->input[1])) {
                const int64_t first = pixel_at(place->image, (int64_t[]){z, y, 0}, plan->input);
                stage_row(to, job->input + first * channels, floats, 1, (Floats){0});
            } else {
                fill_run(to, floats.length, (Floats){0});
            }
            to += staged_line_pitch(plan);
        }
}

static void convolve_along_lines(const WindowJob *job, Share share, float *scratch) {
    const WindowPlan *plan = &job->plan;
    const int64_t depth = volume(plan->kernel) * plan->channels;
    const int64_t end = share.row + share.rows;
    Panel panel = {
        .a = scratch,
        .a_pitch = plan->stride[2] * plan->channels,
        .depth = plan->kernel[2] * plan->channels,
        .further_runs = plan->kernel[0] * plan->kernel[1] - 1,
        .run_pitch = staged_line_pitch(plan),
        .c_pitch = plan->output_pitch,
        .prefetches = 1,
    };
    Place place = place_of(share.row, plan->grid);
    for (panel.first_pixel = share.row; panel.first_pixel < end; panel.first_pixel += panel.rows) {
        panel.rows = min64(end - panel.first_pixel, plan->grid[2] - place.at[2]);
        stage_lines(job, &place, panel.rows, scratch);
        for (int64_t p = share.panel; p < share.last_panel; p++) {
            const PanelPlace located = locate_panel(plan, 0, p);
            const Finish finish = finish_from(job, located.channel);
            panel.b = panel.next_b = job->weights + located.columns_before * depth;
            panel.c = job->output + panel.first_pixel * plan->output_pitch + located.channel;
            panel.columns = located.columns;
            panel.finish = &finish;
            multiply_panel(&panel);
        }
        place.at[2] += panel.rows - 1;
        step_place(&place, plan->grid);
    }
}

INLINE int64_t lines_scratch(const WindowPlan *plan) {
    return plan->kernel[0] * plan->kernel[1] * staged_line_pitch(plan);
}

#endif
