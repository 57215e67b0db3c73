/* A planar convolution as a product with the matrix of its windows, in any of the three directions.
   It does no work but the real one however small the grid is, and its lanes run along the taps and
   channels together, so it suits large kernels, small images and few filters.

   Layout: a slab is some images, or a band of one along its first axis. Its pixels are staged,
   with their padding, as [channel][image][depth][height][width]. A row of the matrix is one
   window's [channel][tap], as a row of the stored weights is.
   Loops: tasks over groups, slabs and blocks of channels or filters; then row_block windows. */
#ifndef PYCAFFE_LITE_UNFOLDED_H
#define PYCAFFE_LITE_UNFOLDED_H

#include "channels_last/places.h"
#include "dots.h"
#include "transpose.h"

/* As Direction in ir/ops.py. */
enum { TO_OUTPUT, TO_IMAGE, TO_WEIGHTS };

typedef struct {
    int64_t image, images, group, channel, channels;
    int64_t first, grid[3]; /* the first window along the first axis, and the windows */
    int64_t top, bottom;    /* the pixels along the first axis that it reads, or owns */
    int64_t size[3];        /* staged */
    int64_t plane;          /* the floats of one staged channel */
} Slab;

typedef struct {
    Unfolded job;
    int64_t staged_size[3], plane, row_pitch;
    float *partials; /* the weights' sums of every part but the first */
} Unfolding;

/* The parts of a task's scratch. */
typedef struct {
    int32_t *lines; /* from a window's corner to each of its kernel lines */
    float *staged, *rows, *spare;
} UnfoldingScratch;

INLINE int64_t reach_of(const UnfoldedPlan *plan, int axis) {
    return (plan->kernel[axis] - 1) * plan->dilation[axis] + 1;
}

INLINE int64_t kernel_lines(const UnfoldedPlan *plan) { return plan->kernel[0] * plan->kernel[1]; }

INLINE int64_t count_bands(const UnfoldedPlan *plan) { return ceil_div(plan->grid[0], plan->band); }

INLINE int64_t count_slabs(const UnfoldedPlan *plan) {
    return ceil_div(plan->images, plan->image_block) * count_bands(plan);
}

/* The windows before a band that reach into its pixels. */
INLINE int64_t halo_windows(const UnfoldedPlan *plan) {
    return plan->direction == TO_IMAGE && count_bands(plan) > 1
               ? (reach_of(plan, 0) - 1) / plan->stride[0]
               : 0;
}

static Slab locate_slab(const Unfolding *unfolding, int64_t number, int64_t group,
                        int64_t channel) {
    const UnfoldedPlan *plan = &unfolding->job.plan;
    const int64_t start = take_digit(&number, count_bands(plan)) * plan->band;
    const int64_t stop = min64(start + plan->band, plan->grid[0]);
    Slab slab = {.image = number * plan->image_block,
                 .group = group,
                 .channel = channel,
                 .plane = unfolding->plane};
    slab.images = min64(plan->image_block, plan->images - slab.image);
    slab.channels = min64(plan->channel_block, plan->channels - channel);
    slab.first = max64(start - halo_windows(plan), 0);
    memcpy(slab.grid, plan->grid, sizeof slab.grid);
    memcpy(slab.size, unfolding->staged_size, sizeof slab.size);
    slab.grid[0] = stop - slab.first;
    slab.top = max64(start * plan->stride[0] - plan->pad[0], 0);
    slab.bottom = (stop - 1) * plan->stride[0] - plan->pad[0] + reach_of(plan, 0);
    if (plan->direction == TO_IMAGE)
        slab.bottom = stop < plan->grid[0] ? stop * plan->stride[0] - plan->pad[0] : plan->image[0];
    slab.bottom = min64(slab.bottom, plan->image[0]);
    return slab;
}

INLINE int64_t slab_windows(const Slab *slab) { return slab->images * volume(slab->grid); }

/* Copies the slab's pixels from the image, or to it with the bias. */
INLINE void exchange_pixels(const Unfolded *job, const Slab *slab, float *staged,
                            const int to_image) {
    const UnfoldedPlan *plan = &job->plan;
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

static void stage_slab(const Unfolded *job, const Slab *slab, float *staged) {
    const int64_t *pad = job->plan.pad;
    if (pad[0] || pad[1] || pad[2]) fill_run(staged, slab->channels * slab->plane, (Floats){0});
    exchange_pixels(job, slab, staged, 0);
}

INLINE int64_t window_corner(const UnfoldedPlan *plan, const Slab *slab, const Place *window) {
    int64_t at[3];
    UNROLLED_FOR (int axis = 0; axis < 3; axis++) at[axis] = window->at[axis] * plan->stride[axis];
    return pixel_at(window->image, at, slab->size);
}

/* How the taps of a kernel line are moved. */
enum { BY_FLOAT, BY_QUAD, BY_VECTORS };

INLINE int mover_of(const UnfoldedPlan *plan) {
    if (plan->kernel[2] == 1 || plan->dilation[2] > 1) return BY_FLOAT;
    return plan->kernel[2] <= 4 ? BY_QUAD : BY_VECTORS;
}

/* Copies spill into the next line of the row. */
INLINE void gather_window(const UnfoldedPlan *plan, const Slab *slab, const int32_t *lines,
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
INLINE void scatter_window(const UnfoldedPlan *plan, const Slab *slab, const int32_t *lines,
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

INLINE void move_windows_by(const Unfolding *unfolding, const Slab *slab,
                            const UnfoldingScratch *scratch, int64_t first, int64_t count,
                            const int mover) {
    const UnfoldedPlan plan = unfolding->job.plan;
    Place window = place_of(first, slab->grid);
    for (int64_t i = 0; i < count; i++) {
        float *corner = scratch->staged + window_corner(&plan, slab, &window);
        float *row = scratch->rows + i * unfolding->row_pitch;
        if (plan.direction == TO_IMAGE)
            scatter_window(&plan, slab, scratch->lines, corner, row, mover);
        else
            gather_window(&plan, slab, scratch->lines, corner, row, mover);
        step_place(&window, slab->grid);
    }
}

/* Between the staged pixels and the rows, in the direction that the plan has. */
static void move_windows(const Unfolding *unfolding, const Slab *slab,
                         const UnfoldingScratch *scratch, int64_t first, int64_t count) {
    switch (mover_of(&unfolding->job.plan)) {
        case BY_FLOAT: move_windows_by(unfolding, slab, scratch, first, count, BY_FLOAT); break;
        case BY_QUAD: move_windows_by(unfolding, slab, scratch, first, count, BY_QUAD); break;
        default: move_windows_by(unfolding, slab, scratch, first, count, BY_VECTORS);
    }
}

/* Of everything but `spare`. */
INLINE int64_t unfolding_floats(const Unfolding *unfolding) {
    const UnfoldedPlan *plan = &unfolding->job.plan;
    return padded_pitch(kernel_lines(plan)) + plan->channel_block * unfolding->plane +
           plan->row_block * unfolding->row_pitch;
}

static UnfoldingScratch divide_scratch(const Unfolding *unfolding, float *floats) {
    const UnfoldedPlan *plan = &unfolding->job.plan;
    UnfoldingScratch scratch = {.lines = (int32_t *)floats,
                                .staged = floats + padded_pitch(kernel_lines(plan))};
    scratch.rows = scratch.staged + plan->channel_block * unfolding->plane;
    scratch.spare = floats + unfolding_floats(unfolding);
    for (int64_t z = 0; z < plan->kernel[0]; z++)
        for (int64_t y = 0; y < plan->kernel[1]; y++) {
            const int64_t at[3] = {z * plan->dilation[0], y * plan->dilation[1], 0};
            scratch.lines[z * plan->kernel[1] + y] = pixel_at(0, at, unfolding->staged_size);
        }
    return scratch;
}

/* One filter's planar output at a window of the slab. Its image's further windows follow it. */
INLINE float *planar_output(const Unfolded *job, const Slab *slab, int64_t filter, int64_t window) {
    const UnfoldedPlan *plan = &job->plan;
    const int64_t image = slab->image + window / volume(slab->grid);
    const int64_t map = (image * plan->groups + slab->group) * plan->filters + filter;
    return job->output + pixel_at(map, (int64_t[]){slab->first, 0, 0}, plan->grid) +
           window % volume(slab->grid);
}

/* From [depth][columns] at any pitch. */
static void pack_columns(const float *from, int64_t pitch, int64_t depth, int64_t columns,
                         float *to) {
    for (int64_t k = 0; k < depth; k++)
        for (int64_t column = 0; column < columns; column += PANEL) {
            const int64_t width = panel_width(columns - column);
            __builtin_prefetch(from + (k + 2) * pitch + column);
            copy_run(to + column * depth + k * width, from + k * pitch + column, width);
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
static void unfold_to_output(const void *untyped, int64_t task, void *floats) {
    const Unfolding *unfolding = untyped;
    const Unfolded *job = &unfolding->job;
    const UnfoldedPlan *plan = &job->plan;
    const UnfoldingScratch scratch = divide_scratch(unfolding, floats);
    const int64_t taps = volume(plan->kernel);
    const int64_t first =
        take_digit(&task, ceil_div(plan->filters, plan->filter_block)) * plan->filter_block;
    const int64_t filters = min64(plan->filter_block, plan->filters - first);
    const int64_t number = take_digit(&task, count_slabs(plan));
    const int64_t group = task;
    const int64_t filter = group * plan->filters + first;
    Slab slab = locate_slab(unfolding, number, group, 0);
    const int64_t windows = slab_windows(&slab);
    const int64_t pitch = padded_pitch(windows);
    float *sums = scratch.spare;
    for (int64_t f = 0; f < filters; f++)
        fill_run(sums + f * pitch, pitch, splat(job->bias ? job->bias[filter + f] : 0));

    for (int64_t channel = 0; channel < plan->channels; channel += plan->channel_block) {
        slab = locate_slab(unfolding, number, group, channel);
        stage_slab(job, &slab, scratch.staged);
        for (int64_t row = 0; row < windows; row += plan->row_block) {
            const int64_t rows = min64(plan->row_block, windows - row);
            move_windows(unfolding, &slab, &scratch, row, rows);
            const DotBlock block = {
                .a = job->weights + (filter * plan->channels + channel) * taps,
                .a_pitch = plan->channels * taps,
                .rows = filters,
                .b = scratch.rows,
                .b_pitch = unfolding->row_pitch,
                .columns = rows,
                .length = slab.channels * taps,
                .c = sums + row,
                .c_pitch = pitch,
            };
            add_dots_streaming_a(&block);
        }
    }
    const int64_t run = volume(slab.grid);
    for (int64_t window = 0; window < windows; window += run) {
        float *to = planar_output(job, &slab, first, window);
        for (int64_t f = 0; f < filters; f++)
            for (int64_t i = 0; i < run; i += LANES)
                store_lanes(to + f * volume(plan->grid) + i, load(sums + f * pitch + window + i),
                            run - i);
    }
}

/* windows = output @ weights, added to the image. The output is channels-last. `spare` has the
   packed weights, which serve one of the fixed parts of the slabs. */
static void fold_to_image(const void *untyped, int64_t task, void *floats) {
    const Unfolding *unfolding = untyped;
    const Unfolded *job = &unfolding->job;
    const UnfoldedPlan *plan = &job->plan;
    const UnfoldingScratch scratch = divide_scratch(unfolding, floats);
    const int64_t taps = volume(plan->kernel);
    const int64_t part = take_digit(&task, plan->parts);
    const int64_t channel =
        take_digit(&task, ceil_div(plan->channels, plan->channel_block)) * plan->channel_block;
    const int64_t group = task;
    const int64_t columns = min64(plan->channel_block, plan->channels - channel) * taps;
    const int64_t pitch = plan->channels * taps;
    pack_columns(job->weights + group * plan->filters * pitch + channel * taps, pitch,
                 plan->filters, columns, scratch.spare);

    Panel panel = {.a_pitch = plan->output_pitch,
                   .depth = plan->filters,
                   .c = scratch.rows,
                   .c_pitch = unfolding->row_pitch};
    const int64_t slabs = count_slabs(plan);
    for (int64_t number = slabs * part / plan->parts; number < slabs * (part + 1) / plan->parts;
         number++) {
        const Slab slab = locate_slab(unfolding, number, group, channel);
        const int64_t first = pixel_at(slab.image, (int64_t[]){slab.first, 0, 0}, plan->grid);
        fill_run(scratch.staged, slab.channels * slab.plane, (Floats){0});
        for (int64_t row = 0; row < slab_windows(&slab); row += panel.rows) {
            panel.rows = min64(plan->row_block, slab_windows(&slab) - row);
            panel.a = job->output + (first + row) * plan->output_pitch + group * plan->filters;
            multiply_columns(panel, scratch.spare, round_up(columns, LANES));
            move_windows(unfolding, &slab, &scratch, row, panel.rows);
        }
        exchange_pixels(job, &slab, scratch.staged, 1);
    }
}

/* weights += output.T @ windows. `spare` has the output as [filter][window], then the packed rows.
 */
static void unfold_to_weights(const void *untyped, int64_t task, void *floats) {
    const Unfolding *unfolding = untyped;
    const Unfolded *job = &unfolding->job;
    const UnfoldedPlan *plan = &job->plan;
    const UnfoldingScratch scratch = divide_scratch(unfolding, floats);
    const int64_t taps = volume(plan->kernel);
    const int64_t pitch = plan->channels * taps;
    const int64_t channel =
        take_digit(&task, ceil_div(plan->channels, plan->channel_block)) * plan->channel_block;
    const int64_t group = take_digit(&task, plan->groups);
    const int64_t part = task;
    const int64_t gathered_pitch = padded_pitch(plan->row_block);
    float *gathered = scratch.spare;
    float *packed = gathered + plan->filters * gathered_pitch;
    float *weights = part ? unfolding->partials + (part - 1) * plan->groups * plan->filters * pitch
                          : job->weights;

    Panel panel = {.rows = plan->filters,
                   .c = weights + group * plan->filters * pitch + channel * taps,
                   .c_pitch = pitch,
                   .resumes = 1,
                   .prefetches = 1};
    const int64_t slabs = count_slabs(plan);
    for (int64_t number = slabs * part / plan->parts; number < slabs * (part + 1) / plan->parts;
         number++) {
        const Slab slab = locate_slab(unfolding, number, group, channel);
        const int64_t per_image = volume(slab.grid);
        stage_slab(job, &slab, scratch.staged);
        for (int64_t row = 0; row < slab_windows(&slab); row += panel.depth) {
            panel.depth = min64(plan->row_block, slab_windows(&slab) - row);
            move_windows(unfolding, &slab, &scratch, row, panel.depth);
            pack_columns(scratch.rows, unfolding->row_pitch, panel.depth, slab.channels * taps,
                         packed);
            panel.a = planar_output(job, &slab, 0, row);
            panel.a_pitch = volume(plan->grid);
            if (row % per_image + panel.depth > per_image) {
                panel.a = gathered;
                panel.a_pitch = gathered_pitch;
                for (int64_t done = 0; done < panel.depth;) {
                    const int64_t run =
                        min64(panel.depth - done, per_image - (row + done) % per_image);
                    const float *from = planar_output(job, &slab, 0, row + done);
                    for (int64_t f = 0; f < plan->filters; f++)
                        copy_run(gathered + f * gathered_pitch + done,
                                 from + f * volume(plan->grid), run);
                    done += run;
                }
            }
            multiply_columns(panel, packed, slab.channels * taps);
        }
    }
}

static Unfolding lay_out_unfolding(const Unfolded *job) {
    const UnfoldedPlan *plan = &job->plan;
    Unfolding unfolding = {.job = *job,
                           .row_pitch = padded_pitch(plan->channel_block * volume(plan->kernel))};
    for (int axis = 0; axis < 3; axis++)
        unfolding.staged_size[axis] = plan->image[axis] + 2 * plan->pad[axis];
    /* Pixels that no window reaches belong to the last band: fewer than one stride of them. */
    const int64_t band_size =
        (plan->band + halo_windows(plan)) * plan->stride[0] + reach_of(plan, 0);
    unfolding.staged_size[0] = min64(unfolding.staged_size[0], band_size);
    unfolding.plane = padded_pitch(plan->image_block * volume(unfolding.staged_size));
    return unfolding;
}

static int convolve_unfolded(const Pool *pool, const Unfolded *given) {
    Unfolding unfolding = lay_out_unfolding(given);
    Unfolded *job = &unfolding.job;
    UnfoldedPlan *plan = &job->plan;
    const int64_t filters = plan->groups * plan->filters;
    const int64_t blocks =
        plan->parts * plan->groups * ceil_div(plan->channels, plan->channel_block);
    int64_t floats = unfolding_floats(&unfolding);

    if (plan->direction == TO_OUTPUT) {
        floats += plan->filter_block *
                  padded_pitch(plan->image_block * plan->band * plan->grid[1] * plan->grid[2]);
        const int64_t tasks =
            plan->groups * count_slabs(plan) * ceil_div(plan->filters, plan->filter_block);
        return pool->run(unfold_to_output, &unfolding, tasks, floats * sizeof(float));
    }
    if (plan->direction == TO_IMAGE) {
        if (!plan->output_pitch) {
            plan->output_pitch = filters;
            job->output =
                pool->workspace(plan->images * filters * volume(plan->grid) * sizeof(float));
            if (!job->output ||
                turn(pool, plan->images, filters, volume(plan->grid), given->output, job->output))
                return -1;
        }
        floats += plan->filters * unfolding.row_pitch;
        return pool->run(fold_to_image, &unfolding, blocks, floats * sizeof(float));
    }
    const int64_t weights = filters * plan->channels * volume(plan->kernel);
    const size_t partial_bytes = (plan->parts - 1) * weights * sizeof(float);
    unfolding.partials = pool->workspace(partial_bytes);
    if (!unfolding.partials) return -1;
    memset(unfolding.partials, 0, partial_bytes);
    floats += plan->filters * padded_pitch(plan->row_block) + plan->row_block * unfolding.row_pitch;
    if (pool->run(unfold_to_weights, &unfolding, blocks, floats * sizeof(float))) return -1;
    add_parts(job->weights, unfolding.partials, plan->parts - 1, weights);
    return 0;
}

#endif
