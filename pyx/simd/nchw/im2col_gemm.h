/* An NCHW convolution as a product with the matrix of its windows, in any of the three directions.
   It does no work but the real one however small the grid is, and its lanes run along the taps and
   channels together, so it suits large kernels, small images and few filters.

   Layout: a slab is some images, or a band of one along its first axis. Its pixels are staged,
   with their padding, as [channel][image][depth][height][width]. A row of the matrix is one
   window's [channel][tap], as a row of the stored weights is.
   Loops: tasks over groups, slabs and blocks of channels or filters; then row_block windows. */
#ifndef PYCAFFE_LITE_NCHW_IM2COL_GEMM_H
#define PYCAFFE_LITE_NCHW_IM2COL_GEMM_H

#include "../../runtime/partials.h"
#include "../nhwc/places.h"
#include "../dots.h"
#include "../transpose.h"

typedef struct {
    Im2colPlan plan;
    float *image, *output, *weights, *bias;
} Im2col;

typedef struct {
    int64_t image, images, group, channel, channels;
    int64_t first, grid[3]; /* the first window along the first axis, and the windows */
    int64_t top, bottom;    /* the pixels along the first axis that it reads, or owns */
    int64_t size[3];        /* staged */
    int64_t plane;          /* the floats of one staged channel */
} Slab;

typedef struct {
    Im2col job;
    int64_t staged_size[3], plane, row_stride;
    float *partials; /* the weights' sums of every part but the first */
} Im2colLayout;

/* The parts of a task's scratch. */
typedef struct {
    int32_t *lines; /* from a window's corner to each of its kernel lines */
    float *staged, *rows, *spare;
} Im2colScratch;

INLINE int64_t reach_of(const Im2colPlan *plan, int axis) {
    return (plan->kernel[axis] - 1) * plan->dilation[axis] + 1;
}

INLINE int64_t kernel_lines(const Im2colPlan *plan) { return plan->kernel[0] * plan->kernel[1]; }

INLINE int64_t count_bands(const Im2colPlan *plan) { return ceil_div(plan->grid[0], plan->band); }

INLINE int64_t count_slabs(const Im2colPlan *plan) {
    return ceil_div(plan->images, plan->image_block) * count_bands(plan);
}

/* The windows before a band that reach into its pixels. */
INLINE int64_t halo_windows(const Im2colPlan *plan) {
    return plan->direction == BACKWARD_DATA && count_bands(plan) > 1
               ? (reach_of(plan, 0) - 1) / plan->stride[0]
               : 0;
}

static Slab locate_slab(const Im2colLayout *layout, int64_t number, int64_t group,
                        int64_t channel) {
    const Im2colPlan *plan = &layout->job.plan;
    const int64_t start = take_digit(&number, count_bands(plan)) * plan->band;
    const int64_t stop = min64(start + plan->band, plan->grid[0]);
    Slab slab = {.image = number * plan->image_block,
                 .group = group,
                 .channel = channel,
                 .plane = layout->plane};
    slab.images = min64(plan->image_block, plan->images - slab.image);
    slab.channels = min64(plan->channel_block, plan->channels - channel);
    slab.first = max64(start - halo_windows(plan), 0);
    memcpy(slab.grid, plan->grid, sizeof slab.grid);
    memcpy(slab.size, layout->staged_size, sizeof slab.size);
    slab.grid[0] = stop - slab.first;
    slab.top = max64(start * plan->stride[0] - plan->pad[0], 0);
    slab.bottom = (stop - 1) * plan->stride[0] - plan->pad[0] + reach_of(plan, 0);
    if (plan->direction == BACKWARD_DATA)
        slab.bottom = stop < plan->grid[0] ? stop * plan->stride[0] - plan->pad[0] : plan->image[0];
    slab.bottom = min64(slab.bottom, plan->image[0]);
    return slab;
}

INLINE int64_t slab_windows(const Slab *slab) { return slab->images * volume(slab->grid); }

/* Copies the slab's pixels from the image, or to it with the bias. */
INLINE void exchange_pixels(const Im2col *job, const Slab *slab, float *staged,
                            const int to_image) {
    const Im2colPlan *plan = &job->plan;
    const int64_t width = plan->image[2];
    const int64_t origin = slab->first * plan->stride[0] - plan->pad[0];
    for (int64_t c = 0; c < slab->channels; c++) {
        const int64_t channel = slab->group * plan->channels + slab->channel + c;
        const Floats bias = splat(to_image && job->bias ? job->bias[channel] : 0);
        for (int64_t image = 0; image < slab->images; image++) {
            const int64_t map = (slab->image + image) * plan->groups * plan->channels + channel;
            for (int64_t z = slab->top; z < slab->bottom; z++)
                for (int64_t y = 0; y < plan->image[1]; y++) {
                    const int64_t padded[3] = {z - origin, y + plan->pad[1], plan->pad[2]};
                    float *own = staged + c * slab->plane + pixel_at(image, padded, slab->size);
                    float *line = job->image + pixel_at(map, (int64_t[]){z, y, 0}, plan->image);
                    for (int64_t x = 0; x < width; x += LANES) {
                        if (to_image)
                            store_lanes(line + x, load(own + x) + bias, width - x);
                        else
                            store_lanes(own + x, load(line + x), width - x);
                    }
                }
        }
    }
}

static void stage_slab(const Im2col *job, const Slab *slab, float *staged) {
    const int64_t *pad = job->plan.pad;
    if (pad[0] || pad[1] || pad[2]) fill_run(staged, slab->channels * slab->plane, (Floats){0});
    exchange_pixels(job, slab, staged, 0);
}

INLINE int64_t window_corner(const Im2colPlan *plan, const Slab *slab, const Place *window) {
    int64_t at[3];
    UNROLLED_FOR (int axis = 0; axis < 3; axis++) at[axis] = window->at[axis] * plan->stride[axis];
    return pixel_at(window->image, at, slab->size);
}

/* How the taps of a kernel line are moved. */
enum { BY_FLOAT, BY_QUAD, BY_VECTORS };

INLINE int mover_of(const Im2colPlan *plan) {
    if (plan->kernel[2] == 1 || plan->dilation[2] > 1) return BY_FLOAT;
    return plan->kernel[2] <= 4 ? BY_QUAD : BY_VECTORS;
}

/* Copies spill into the next line of the row. */
INLINE void gather_window(const Im2colPlan *plan, const Slab *slab, const int32_t *lines,
                          const float *corner, float *row, const int mover) {
    const int64_t width = plan->kernel[2];
    const int64_t step = plan->dilation[2];
    const int64_t count = kernel_lines(plan);
    for (int64_t c = 0; c < slab->channels; c++) {
        for (int64_t line = 0; line < count; line++) {
            const float *from = corner + lines[line];
            if (mover == BY_QUAD) *(LooseQuad *)row = *(const LooseQuad *)from;
            if (mover == BY_VECTORS) copy_run(row, from, width);
            if (mover == BY_FLOAT) {
                int64_t x = 0;
                do row[x] = from[x * step];
                while (++x < width);
            }
            row += width;
        }
        corner += slab->plane;
    }
}

/* The channels are the inner loop, so that a load seldom straddles a store just made. */
INLINE void scatter_window(const Im2colPlan *plan, const Slab *slab, const int32_t *lines,
                           float *corner, const float *row, const int mover) {
    const int64_t width = plan->kernel[2];
    const int64_t taps = volume(plan->kernel);
    const int64_t plane = slab->plane;
    const int64_t channels = slab->channels;
    const int64_t unit = mover == BY_FLOAT ? 1 : LANES;
    const QuadInts quad_lanes = (QuadInts){0, 1, 2, 3} < (int32_t)width;
    for (int64_t x = 0; x < width; x += unit) {
        const Ints lanes = lane_numbers() < (int32_t)(width - x);
        for (int64_t line = 0; line < kernel_lines(plan); line++) {
            float *to = corner + lines[line] + x * plan->dilation[2];
            const float *from = row + line * width + x;
            for (int64_t c = 0; c < channels; c++) {
                if (mover == BY_FLOAT) *to += *from;
                if (mover == BY_QUAD)
                    *(LooseQuad *)to += (Quad)((QuadInts) * (const LooseQuad *)from & quad_lanes);
                if (mover == BY_VECTORS) store(to, load(to) + (Floats)((Ints)load(from) & lanes));
                to += plane;
                from += taps;
            }
        }
    }
}

INLINE void move_windows_by(const Im2colLayout *layout, const Slab *slab,
                            const Im2colScratch *scratch, int64_t first, int64_t count,
                            const int mover) {
    const Im2colPlan plan = layout->job.plan;
    Place window = place_of(first, slab->grid);
    for (int64_t i = 0; i < count; i++) {
        float *corner = scratch->staged + window_corner(&plan, slab, &window);
        float *row = scratch->rows + i * layout->row_stride;
        if (plan.direction == BACKWARD_DATA)
            scatter_window(&plan, slab, scratch->lines, corner, row, mover);
        else
            gather_window(&plan, slab, scratch->lines, corner, row, mover);
        step_place(&window, slab->grid);
    }
}

/* Between the staged pixels and the rows, in the direction that the plan has. */
static void move_windows(const Im2colLayout *layout, const Slab *slab, const Im2colScratch *scratch,
                         int64_t first, int64_t count) {
    switch (mover_of(&layout->job.plan)) {
        case BY_FLOAT: move_windows_by(layout, slab, scratch, first, count, BY_FLOAT); break;
        case BY_QUAD: move_windows_by(layout, slab, scratch, first, count, BY_QUAD); break;
        default: move_windows_by(layout, slab, scratch, first, count, BY_VECTORS);
    }
}

/* Of everything but `spare`. */
INLINE int64_t layout_floats(const Im2colLayout *layout) {
    const Im2colPlan *plan = &layout->job.plan;
    return padded_stride(kernel_lines(plan)) + plan->channel_block * layout->plane +
           plan->row_block * layout->row_stride;
}

static Im2colScratch divide_scratch(const Im2colLayout *layout, float *floats) {
    const Im2colPlan *plan = &layout->job.plan;
    Im2colScratch scratch = {.lines = (int32_t *)floats,
                             .staged = floats + padded_stride(kernel_lines(plan))};
    scratch.rows = scratch.staged + plan->channel_block * layout->plane;
    scratch.spare = floats + layout_floats(layout);
    for (int64_t z = 0; z < plan->kernel[0]; z++)
        for (int64_t y = 0; y < plan->kernel[1]; y++) {
            const int64_t at[3] = {z * plan->dilation[0], y * plan->dilation[1], 0};
            scratch.lines[z * plan->kernel[1] + y] = pixel_at(0, at, layout->staged_size);
        }
    return scratch;
}

/* One filter's NCHW output at a window of the slab. Its image's further windows follow it. */
INLINE float *nchw_output(const Im2col *job, const Slab *slab, int64_t filter, int64_t window) {
    const Im2colPlan *plan = &job->plan;
    const int64_t image = slab->image + window / volume(slab->grid);
    const int64_t map = (image * plan->groups + slab->group) * plan->filters + filter;
    return job->output + pixel_at(map, (int64_t[]){slab->first, 0, 0}, plan->grid) +
           window % volume(slab->grid);
}

/* From [depth][columns] at any stride. */
static void pack_columns(const float *from, int64_t row_stride, int64_t depth, int64_t columns,
                         float *to) {
    for (int64_t k = 0; k < depth; k++)
        for (int64_t column = 0; column < columns; column += PANEL) {
            const int64_t width = panel_width(columns - column);
            __builtin_prefetch(from + (k + 2) * row_stride + column);
            copy_run(to + column * depth + k * width, from + k * row_stride + column, width);
        }
}

/* The panel's product, for all the columns that pack_columns has packed. */
static void multiply_columns(Panel panel, const float *packed, int64_t columns) {
    float *c = panel.c;
    for (int64_t column = 0; column < columns; column += PANEL) {
        panel.b = packed + column * panel.depth;
        panel.next_b = panel.b + PANEL * panel.depth;
        panel.c = c + column;
        panel.columns = min64(PANEL, columns - column);
        multiply_panel(&panel);
    }
}

/* output = windows . weights, as dot products. `spare` has the sums, as [filter][window]. */
static void forward_task(const void *untyped, int64_t task, void *floats) {
    const Im2colLayout *layout = untyped;
    const Im2col *job = &layout->job;
    const Im2colPlan *plan = &job->plan;
    const Im2colScratch scratch = divide_scratch(layout, floats);
    const int64_t taps = volume(plan->kernel);
    const int64_t first =
        take_digit(&task, ceil_div(plan->filters, plan->filter_block)) * plan->filter_block;
    const int64_t filters = min64(plan->filter_block, plan->filters - first);
    const int64_t number = take_digit(&task, count_slabs(plan));
    const int64_t group = task;
    const int64_t filter = group * plan->filters + first;
    Slab slab = locate_slab(layout, number, group, 0);
    const int64_t windows = slab_windows(&slab);
    const int64_t row_stride = padded_stride(windows);
    float *sums = scratch.spare;
    for (int64_t f = 0; f < filters; f++)
        fill_run(sums + f * row_stride, row_stride, splat(job->bias ? job->bias[filter + f] : 0));

    for (int64_t channel = 0; channel < plan->channels; channel += plan->channel_block) {
        slab = locate_slab(layout, number, group, channel);
        stage_slab(job, &slab, scratch.staged);
        for (int64_t row = 0; row < windows; row += plan->row_block) {
            const int64_t rows = min64(plan->row_block, windows - row);
            move_windows(layout, &slab, &scratch, row, rows);
            const DotBlock block = {
                .a = job->weights + (filter * plan->channels + channel) * taps,
                .a_stride = plan->channels * taps,
                .rows = filters,
                .b = scratch.rows,
                .b_stride = layout->row_stride,
                .columns = rows,
                .length = slab.channels * taps,
                .c = sums + row,
                .c_stride = row_stride,
            };
            add_dots_streaming_a(&block);
        }
    }
    const int64_t run = volume(slab.grid);
    for (int64_t window = 0; window < windows; window += run) {
        float *to = nchw_output(job, &slab, first, window);
        for (int64_t f = 0; f < filters; f++)
            for (int64_t i = 0; i < run; i += LANES)
                store_lanes(to + f * volume(plan->grid) + i,
                            load(sums + f * row_stride + window + i), run - i);
    }
}

/* windows = output @ weights, added to the image. The output is NHWC. `spare` has the
   packed weights, which serve one of the fixed parts of the slabs. */
static void backward_data_task(const void *untyped, int64_t task, void *floats) {
    const Im2colLayout *layout = untyped;
    const Im2col *job = &layout->job;
    const Im2colPlan *plan = &job->plan;
    const Im2colScratch scratch = divide_scratch(layout, floats);
    const int64_t taps = volume(plan->kernel);
    const int64_t part = take_digit(&task, plan->parts);
    const int64_t channel =
        take_digit(&task, ceil_div(plan->channels, plan->channel_block)) * plan->channel_block;
    const int64_t group = task;
    const int64_t columns = min64(plan->channel_block, plan->channels - channel) * taps;
    const int64_t row_stride = plan->channels * taps;
    pack_columns(job->weights + group * plan->filters * row_stride + channel * taps, row_stride,
                 plan->filters, columns, scratch.spare);

    Panel panel = {.a_stride = plan->output_stride,
                   .depth = plan->filters,
                   .c = scratch.rows,
                   .c_stride = layout->row_stride};
    const int64_t slabs = count_slabs(plan);
    for (int64_t number = slabs * part / plan->parts; number < slabs * (part + 1) / plan->parts;
         number++) {
        const Slab slab = locate_slab(layout, number, group, channel);
        const int64_t first = pixel_at(slab.image, (int64_t[]){slab.first, 0, 0}, plan->grid);
        fill_run(scratch.staged, slab.channels * slab.plane, (Floats){0});
        for (int64_t row = 0; row < slab_windows(&slab); row += panel.rows) {
            panel.rows = min64(plan->row_block, slab_windows(&slab) - row);
            panel.a = job->output + (first + row) * plan->output_stride + group * plan->filters;
            multiply_columns(panel, scratch.spare, round_up(columns, LANES));
            move_windows(layout, &slab, &scratch, row, panel.rows);
        }
        exchange_pixels(job, &slab, scratch.staged, 1);
    }
}

/* weights += output.T @ windows. `spare` has the output as [filter][window], then the packed rows.
 */
static void backward_weights_task(const void *untyped, int64_t task, void *floats) {
    const Im2colLayout *layout = untyped;
    const Im2col *job = &layout->job;
    const Im2colPlan *plan = &job->plan;
    const Im2colScratch scratch = divide_scratch(layout, floats);
    const int64_t taps = volume(plan->kernel);
    const int64_t row_stride = plan->channels * taps;
    const int64_t channel =
        take_digit(&task, ceil_div(plan->channels, plan->channel_block)) * plan->channel_block;
    const int64_t group = take_digit(&task, plan->groups);
    const int64_t part = task;
    const int64_t gathered_stride = padded_stride(plan->row_block);
    float *gathered = scratch.spare;
    float *packed = gathered + plan->filters * gathered_stride;
    float *weights = part
                         ? layout->partials + (part - 1) * plan->groups * plan->filters * row_stride
                         : job->weights;

    Panel panel = {.rows = plan->filters,
                   .c = weights + group * plan->filters * row_stride + channel * taps,
                   .c_stride = row_stride,
                   .resumes = 1,
                   .prefetches = 1};
    const int64_t slabs = count_slabs(plan);
    for (int64_t number = slabs * part / plan->parts; number < slabs * (part + 1) / plan->parts;
         number++) {
        const Slab slab = locate_slab(layout, number, group, channel);
        const int64_t per_image = volume(slab.grid);
        stage_slab(job, &slab, scratch.staged);
        for (int64_t row = 0; row < slab_windows(&slab); row += panel.depth) {
            panel.depth = min64(plan->row_block, slab_windows(&slab) - row);
            move_windows(layout, &slab, &scratch, row, panel.depth);
            pack_columns(scratch.rows, layout->row_stride, panel.depth, slab.channels * taps,
                         packed);
            panel.a = nchw_output(job, &slab, 0, row);
            panel.a_stride = volume(plan->grid);
            if (row % per_image + panel.depth > per_image) {
                panel.a = gathered;
                panel.a_stride = gathered_stride;
                for (int64_t done = 0; done < panel.depth;) {
                    const int64_t run =
                        min64(panel.depth - done, per_image - (row + done) % per_image);
                    const float *from = nchw_output(job, &slab, 0, row + done);
                    for (int64_t f = 0; f < plan->filters; f++)
                        copy_run(gathered + f * gathered_stride + done,
                                 from + f * volume(plan->grid), run);
                    done += run;
                }
            }
            multiply_columns(panel, packed, slab.channels * taps);
        }
    }
}

static Im2colLayout lay_out_im2col(const Im2col *job) {
    const Im2colPlan *plan = &job->plan;
    Im2colLayout layout = {.job = *job,
                           .row_stride = padded_stride(plan->channel_block * volume(plan->kernel))};
    for (int axis = 0; axis < 3; axis++)
        layout.staged_size[axis] = plan->image[axis] + 2 * plan->pad[axis];
    /* Pixels that no window reaches belong to the last band: fewer than one stride of them. */
    const int64_t band_size =
        (plan->band + halo_windows(plan)) * plan->stride[0] + reach_of(plan, 0);
    layout.staged_size[0] = min64(layout.staged_size[0], band_size);
    layout.plane = padded_stride(plan->image_block * volume(layout.staged_size));
    return layout;
}

static void nchw_im2col_gemm(const void *untyped, void *const *at, JobList *list) {
    const Im2col given = {*(const Im2colPlan *)untyped, at[0], at[1], at[2], at[3]};
    Im2colLayout layout = lay_out_im2col(&given);
    Im2col *job = &layout.job;
    Im2colPlan *plan = &job->plan;
    const int64_t filters = plan->groups * plan->filters;
    const int64_t windows = volume(plan->grid);
    const int64_t blocks =
        plan->parts * plan->groups * ceil_div(plan->channels, plan->channel_block);
    int64_t floats = layout_floats(&layout);

    if (plan->direction == FORWARD) {
        floats += plan->filter_block *
                  padded_stride(plan->image_block * plan->band * plan->grid[1] * plan->grid[2]);
        const int64_t tasks =
            plan->groups * count_slabs(plan) * ceil_div(plan->filters, plan->filter_block);
        ADD_JOB(list, forward_task, layout, tasks, floats * sizeof(float));
    } else if (plan->direction == BACKWARD_DATA) {
        if (!plan->output_stride) {
            plan->output_stride = filters;
            job->output = reserve(list, plan->images * filters * windows * sizeof(float));
            transpose_dense(list, plan->images, filters, windows, given.output, job->output);
        }
        floats += plan->filters * layout.row_stride;
        ADD_JOB(list, backward_data_task, layout, blocks, floats * sizeof(float));
    } else {
        const int64_t weights = filters * plan->channels * volume(plan->kernel);
        const Partials partials =
            reserve_partials(list, job->weights, plan->parts, weights, sizeof(float));
        layout.partials = partials.arrays;
        floats +=
            plan->filters * padded_stride(plan->row_block) + plan->row_block * layout.row_stride;
        clear_partials(list, partials);
        ADD_JOB(list, backward_weights_task, layout, blocks, floats * sizeof(float));
        add_partials(list, partials);
    }
}

#endif
