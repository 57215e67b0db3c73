/* Direct convolution of dense NHWC images without gathering, which would take most of the
   time where the channels are few. The windows along a line are rows that overlap, and each kernel
   line is one run of their depth.

   Layout: the weights are as in direct.h. Scratch has the input lines under a piece of one output
   line, with their padding.
   Loops: pieces of output lines; then panels. */
#ifndef PYCAFFE_LITE_NHWC_LINES_H
#define PYCAFFE_LITE_NHWC_LINES_H

#include "packing.h"

INLINE int64_t pixels_under(const WindowPlan *plan, int64_t windows) {
    return (windows - 1) * plan->stride[2] + plan->kernel[2];
}

INLINE int64_t staged_line_stride(const WindowPlan *plan) {
    return padded_stride(pixels_under(plan, plan->row_block) * plan->channels);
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
            to += staged_line_stride(plan);
        }
}

static void convolve_along_lines(const WindowJob *job, Share share, float *scratch) {
    const WindowPlan *plan = &job->plan;
    const int64_t depth = volume(plan->kernel) * plan->channels;
    const int64_t end = share.row + share.rows;
    Panel panel = {
        .a = scratch,
        .a_stride = plan->stride[2] * plan->channels,
        .depth = plan->kernel[2] * plan->channels,
        .further_runs = plan->kernel[0] * plan->kernel[1] - 1,
        .run_stride = staged_line_stride(plan),
        .c_stride = plan->output_stride,
        .prefetches = 1,
    };
    Place place = place_of(share.row, plan->grid);
    for (panel.first_pixel = share.row; panel.first_pixel < end; panel.first_pixel += panel.rows) {
        panel.rows = min64(end - panel.first_pixel, plan->grid[2] - place.at[2]);
        stage_lines(job, &place, panel.rows, scratch);
        for (int64_t p = share.panel; p < share.last_panel; p++) {
            const PanelPlace located = locate_panel(plan, 0, p);
            const Epilogue epilogue = epilogue_at(job, located.channel);
            panel.b = panel.next_b = job->weights + located.columns_before * depth;
            panel.c = job->output + panel.first_pixel * plan->output_stride + located.channel;
            panel.columns = located.columns;
            panel.epilogue = &epilogue;
            multiply_panel(&panel);
        }
        place.at[2] += panel.rows - 1;
        step_place(&place, plan->grid);
    }
}

INLINE int64_t lines_scratch(const WindowPlan *plan) {
    return plan->kernel[0] * plan->kernel[1] * staged_line_stride(plan);
}

/* Every line reads all the weights, so they must be near. */
static int adopt_lines(WindowPlan *plan, const Hardware *hardware) {
    const int is_dense = plan->groups == 1 && plan->dilation[2] == 1 && !plan->transposed;
    const int are_near = !beyond_l2(row_depth(plan) * plan->filters, hardware);
    plan->kind = KIND_LINES;
    return is_dense && plan->kernel[2] > 1 && are_near && !converts(plan);
}

static Work lines_work(const WindowPlan *plan, const Hardware *hardware) {
    const int64_t width = plan->grid[2];
    const double runs = count_windows(plan) / width * plan->kernel[0] * plan->kernel[1];
    const int64_t floats = (width * plan->stride[2] + plan->kernel[2]) * plan->channels;
    Work work = panel_work(plan, hardware);
    work.products *= fmax((double)MIN_BUSY_ROWS / width, 1);
    work.vectors += runs * ceil_div(floats, LANES);
    work.scalars = runs * ceil_div(width, TILE_ROWS) * count_panels(plan);
    work.loops = runs;
    return work;
}

/* Whole lines, unless they are longer than L1 has room for. */
static void block_lines(WindowPlan *plan, const Hardware *hardware) {
    const int64_t width = plan->grid[2];
    const int64_t per_window = plan->kernel[0] * plan->kernel[1] * plan->stride[2] * plan->channels;
    const int64_t fitting = max64(hardware->l1 / 2 / per_window, RESIDENT_ROW_TILES * TILE_ROWS);
    const int64_t products = width * row_depth(plan) * ceil_div(plan->filters, LANES);
    const int64_t lines = min64(ceil_div(PRODUCTS_PER_TASK, products),
                                ceil_div(count_windows(plan) / width, hardware->threads));
    plan->panel_block = count_panels(plan);
    plan->row_block = fitting < width ? even_block(width, fitting, 1) : lines * width;
}

static const Algorithm lines_algorithm = {
    .name = "lines",
    .is_exact = 1,
    .adopt = adopt_lines,
    .work = lines_work,
    .packed_floats = packed_panel_floats,
    .pack = pack_panels,
};

#endif
