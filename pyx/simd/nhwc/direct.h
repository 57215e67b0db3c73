/* Direct convolution of NHWC images: gather each window into a row, and multiply.

   Layout: a row is [tap][channel], and so is the depth of a panel. A pointwise kernel's rows are
   the pixels themselves. With very few filters, the weights are plain rows too, and are multiplied
   as dot products, which leaves no lane empty.
   Loops: tasks over groups, blocks of panels and blocks of rows; then blocks of the depth; then
   panels. */
#ifndef PYCAFFE_LITE_NHWC_DIRECT_H
#define PYCAFFE_LITE_NHWC_DIRECT_H

#include "../dots.h"
#include "places.h"

/* One kernel line of `count` neighbouring windows. */
INLINE void copy_runs(float *to, int64_t row_stride, const float *from, int64_t step, int64_t count,
                      int64_t run) {
    if (run <= LANES) {
        for (int64_t i = 0; i < count; i++) store(to + i * row_stride, load(from + i * step));
    } else if (run <= 2 * LANES) {
        for (int64_t i = 0; i < count; i++) {
            store(to + i * row_stride, load(from + i * step));
            store(to + i * row_stride + LANES, load(from + i * step + LANES));
        }
    } else {
        for (int64_t i = 0; i < count; i++) copy_run(to + i * row_stride, from + i * step, run);
    }
}

/* One kernel line of one window, tap by tap. */
INLINE void copy_taps(const WindowPlan *plan, float *to, const float *line, int64_t left) {
    for (int64_t tap = 0; tap < plan->kernel[2]; tap++) {
        const int64_t x = left + tap * plan->dilation[2];
        if (is_within(x, plan->input[2]))
            copy_run(to + tap * plan->channels, line + x * plan->input_stride, plan->channels);
        else
            fill_run(to + tap * plan->channels, plan->channels, (Floats){0});
    }
}

/* Gathers kernel lines `first` to `last` of each window. Copies spill into what comes next. */
static void gather_windows(const WindowJob *job, Share share, int64_t first, int64_t last,
                           float *to, int64_t row_stride) {
    const WindowPlan *plan = &job->plan;
    const int64_t channels = plan->channels;
    const int64_t run = plan->kernel[2] * channels;
    const int is_dense = plan->input_stride == channels && plan->dilation[2] == 1;
    const int64_t last_left = plan->input[2] - plan->kernel[2];
    const int64_t inner_end =
        min64((last_left + plan->pad[2]) / plan->stride[2] + 1, plan->grid[2]);
    const int64_t first_z = first / plan->kernel[1];
    const int64_t first_y = first % plan->kernel[1];
    const float *input = job->input + share.group * channels;
    Place place = place_of(share.row, plan->grid);
    for (int64_t row = 0; row < share.rows;) {
        const int64_t left = place.at[2] * plan->stride[2] - plan->pad[2];
        const int is_one_run = is_dense && left >= 0 && left <= last_left;
        const int64_t count = is_one_run ? min64(share.rows - row, inner_end - place.at[2]) : 1;
        int64_t dz = first_z;
        int64_t dy = first_y;
        for (int64_t i = 0; i < last - first; i++) {
            float *out = to + row * row_stride + i * run;
            const int64_t z = place.at[0] * plan->stride[0] - plan->pad[0] + dz * plan->dilation[0];
            const int64_t y = place.at[1] * plan->stride[1] - plan->pad[1] + dy * plan->dilation[1];
            if (++dy == plan->kernel[1]) {
                dy = 0;
                dz++;
            }
            if (!is_within(z, plan->input[0]) || !is_within(y, plan->input[1])) {
                for (int64_t j = 0; j < count; j++)
                    fill_run(out + j * row_stride, run, (Floats){0});
                continue;
            }
            const float *line = input + pixel_at(place.image, (int64_t[]){z, y, 0}, plan->input) *
                                            plan->input_stride;
            if (is_one_run)
                copy_runs(out, row_stride, line + left * channels, plan->stride[2] * channels,
                          count, run);
            else
                copy_taps(plan, out, line, left);
        }
        row += count;
        place.at[2] += count - 1;
        step_place(&place, plan->grid);
    }
}

INLINE int64_t gathered_stride(const WindowPlan *plan) {
    return plan->is_pointwise ? 0 : padded_stride(plan->depth_block);
}

/* Sets the panel's rows: those of the share, from depth `k` on. */
INLINE void provide_rows(const WindowJob *job, Share share, int64_t k, float *scratch,
                         Panel *panel) {
    const WindowPlan *plan = &job->plan;
    const int64_t run = plan->kernel[2] * plan->channels;
    panel->rows = share.rows;
    panel->depth = min64(plan->depth_block, volume(plan->kernel) * plan->channels - k);
    if (plan->is_pointwise) {
        panel->a_stride = plan->input_stride;
        panel->a = job->input + share.row * plan->input_stride + share.group * plan->channels + k;
        return;
    }
    panel->a_stride = gathered_stride(plan);
    panel->a = scratch;
    gather_windows(job, share, k / run, (k + panel->depth) / run, scratch, panel->a_stride);
}

/* Writes each row of sums, through the epilogue, to its phase's pixel, unless that is cropped. */
static void spread_sums(const WindowJob *job, Place place, int64_t rows, const PanelPlace *panel,
                        const float *sums, int64_t row_stride) {
    const WindowPlan *plan = &job->plan;
    const Epilogue epilogue = epilogue_at(job, panel->channel);
    for (int64_t row = 0; row < rows; row++) {
        int64_t at[3];
        int is_kept = 1;
        UNROLLED_FOR (int axis = 0; axis < 3; axis++) {
            at[axis] = place.at[axis] * plan->phases[axis] + panel->phase[axis] - plan->crop[axis];
            is_kept &= is_within(at[axis], plan->output[axis]);
        }
        const int64_t pixel = pixel_at(place.image, at, plan->output);
        step_place(&place, plan->grid);
        if (!is_kept) continue;
        float *out = job->output + pixel * plan->output_stride + panel->channel;
        for (int64_t c = 0; c < panel->columns; c += LANES) {
            const Floats sum = load(sums + row * row_stride + c) + load(epilogue.bias + c);
            store_lanes(out + c, apply_epilogue(&epilogue, sum, pixel, c), panel->columns - c);
        }
    }
}

/* The sums of phases wait in scratch, for one panel at a time if the depth is one block. */
INLINE int64_t waiting_panels(const WindowPlan *plan) {
    if (volume(plan->phases) == 1) return 0;
    return plan->depth_block < volume(plan->kernel) * plan->channels ? plan->panel_block : 1;
}

INLINE int64_t converted_stride(const WindowPlan *plan) {
    return converts(plan) ? padded_stride(floats_of(plan, plan->depth_block)) : 0;
}

INLINE void convert_rows(const WindowPlan *plan, Panel *panel, float *to) {
    const int64_t row_stride = converted_stride(plan);
    plan->micro_kernel->load(panel->a, panel->a_stride, panel->rows, panel->depth, to, row_stride);
    panel->a = to;
    panel->a_stride = row_stride;
}

INLINE int lacks_taps(const WindowPlan *plan, const PanelPlace *place) {
    return has_missing_tap(plan, 0, place->phase[0]) || has_missing_tap(plan, 1, place->phase[1]) ||
           has_missing_tap(plan, 2, place->phase[2]);
}

/* From depth `k` on. The zeros that stand for missing taps are skipped: they would spread a NaN. */
static void multiply_present_taps(const WindowPlan *plan, const PanelPlace *place, int64_t k,
                                  const Panel *whole) {
    const int64_t run = plan->kernel[2] * plan->channels;
    const int64_t skipped = has_missing_tap(plan, 2, place->phase[2]) ? plan->channels : 0;
    Panel panel = *whole;
    panel.depth = run - skipped;
    for (int64_t done = 0; panel.depth && done + run <= whole->depth; done += run) {
        const int64_t line = (k + done) / run;
        if (line < plan->kernel[1] && has_missing_tap(plan, 0, place->phase[0])) continue;
        if (line % plan->kernel[1] == 0 && has_missing_tap(plan, 1, place->phase[1])) continue;
        panel.a = whole->a + done + skipped;
        panel.b = whole->b + (done + skipped) * place->width;
        multiply_panel(&panel);
        panel.resumes = 1;
    }
    if (!panel.resumes) fill_run(panel.c, panel.rows * panel.c_stride, (Floats){0});
}

static void convolve_directly(const WindowJob *job, Share share, float *scratch) {
    const WindowPlan *plan = &job->plan;
    const int64_t depth = volume(plan->kernel) * plan->channels;
    const int64_t waiting = waiting_panels(plan);
    float *sums = scratch + plan->row_block * gathered_stride(plan);
    float *converted = sums + waiting * plan->row_block * PANEL;
    const int64_t whole = filter_floats(plan);
    const int64_t block = floats_of(plan, plan->depth_block);
    Panel panel = {.first_pixel = share.row, .prefetches = !waiting};
    begin_products(plan);
    for (int64_t k = 0, before = 0; k < depth; k += plan->depth_block, before += block) {
        provide_rows(job, share, k, scratch, &panel);
        if (converts(plan)) convert_rows(plan, &panel, converted);
        const int is_last_block = k + panel.depth == depth;
        panel.resumes = k > 0;
        for (int64_t p = share.panel; p < share.last_panel; p++) {
            const PanelPlace place = locate_panel(plan, share.group, p);
            const Epilogue epilogue = epilogue_at(job, place.channel);
            const float *weights = job->weights + place.columns_before * whole;
            panel.b = weights + before * place.width;
            panel.next_b = weights + whole * place.width + before * PANEL;
            if (p + 1 == share.last_panel && !is_last_block) {
                const PanelPlace first = locate_panel(plan, share.group, share.panel);
                panel.next_b =
                    job->weights + first.columns_before * whole + (before + block) * first.width;
            } else if (p + 1 == share.last_panel) {
                panel.next_b = weights + whole * place.width;
            }
            if (waiting) {
                panel.c = sums + (waiting > 1 ? p - share.panel : 0) * plan->row_block * PANEL;
                panel.c_stride = panel.columns = place.width;
            } else {
                panel.c = job->output + share.row * plan->output_stride + place.channel;
                panel.c_stride = plan->output_stride;
                panel.columns = place.columns;
                panel.epilogue = is_last_block ? &epilogue : NULL;
            }
            if (waiting && lacks_taps(plan, &place))
                multiply_present_taps(plan, &place, k, &panel);
            else
                plan->micro_kernel->multiply(&panel);
            if (waiting && is_last_block)
                spread_sums(job, place_of(share.row, plan->grid), share.rows, &place, panel.c,
                            place.width);
        }
    }
    end_products(plan);
}

/* For one panel's filters at most, and one phase. */
static void convolve_by_dots(const WindowJob *job, Share share, float *scratch) {
    const WindowPlan *plan = &job->plan;
    const int64_t depth = volume(plan->kernel) * plan->channels;
    const PanelPlace place = locate_panel(plan, share.group, 0);
    const int64_t row_stride = round_up(plan->filters, HELD);
    float *sums = scratch + plan->row_block * gathered_stride(plan);
    fill_run(sums, share.rows * row_stride + LANES, (Floats){0});
    for (int64_t k = 0; k < depth; k += plan->depth_block) {
        Panel rows;
        provide_rows(job, share, k, scratch, &rows);
        DotStrip strip = {.streamed = rows.a,
                          .streamed_stride = rows.a_stride,
                          .length = rows.depth,
                          .columns = HELD,
                          .out_stride = row_stride};
        for (int64_t first = 0; first < plan->filters; first += HELD) {
            for (int i = 0; i < HELD; i++) {
                const int64_t filter = place.channel + min64(first + i, plan->filters - 1);
                strip.held[i] = job->weights + filter * depth + k;
            }
            strip.out = sums + first;
            dot_strip(&strip, share.rows);
        }
    }
    spread_sums(job, place_of(share.row, plan->grid), share.rows, &place, sums, row_stride);
}

INLINE int64_t direct_scratch(const WindowPlan *plan) {
    const int64_t panels = plan->kind == KIND_DOTS ? 1 : waiting_panels(plan);
    const int64_t converted =
        (plan->row_block + plan->micro_kernel->tile_rows) * converted_stride(plan);
    return plan->row_block * (gathered_stride(plan) + panels * PANEL) + converted + 2 * LANES;
}

#endif
