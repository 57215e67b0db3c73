/* The micro-kernel for channels-last images: rows of pixels times one packed panel of filters. */
#ifndef PYCAFFE_LITE_PANEL_H
#define PYCAFFE_LITE_PANEL_H

#include "../stage.h"

enum { PANEL = TILE_VECTORS * LANES };

/* What happens to a sum on its way out. The pointers are at the first channel, or NULL. */
typedef struct {
    const float *bias, *slopes, *residual;
    int64_t residual_pitch;
    Floats low, high;
} Finish;

INLINE Finish finish_from(const WindowJob *job, int64_t channel) {
    return (Finish){job->bias + channel,
                    job->slopes ? job->slopes + channel : NULL,
                    job->residual ? job->residual + channel : NULL,
                    job->plan.residual_pitch,
                    splat(job->plan.low),
                    splat(job->plan.high)};
}

INLINE Floats finished(const Finish *finish, Floats sum, int64_t pixel, int64_t channel) {
    sum += load(finish->bias + channel);
    if (finish->residual) sum += load(finish->residual + pixel * finish->residual_pitch + channel);
    if (finish->slopes) sum = choose(sum > 0.0f, sum, sum * load(finish->slopes + channel));
    return at_most(at_least(sum, finish->low), finish->high);
}

/* c[rows, columns] = a[rows, depth] @ b[depth, PANEL], added to c if `resumes`. */
typedef struct {
    const float *a, *b, *next_b;
    float *c;
    int64_t a_pitch, c_pitch, rows, columns, depth, first_pixel;
    int resumes, prefetches;
    const float *row_bias;
    const Finish *finish; /* NULL leaves the sums as they are */
} Panel;

INLINE void panel_tile(const Panel *panel, int64_t row, const char *ahead, int64_t ahead_step,
                       const int rows, const int vectors) {
    Floats totals[TILE_ROWS][TILE_VECTORS];
    const int64_t c_pitch = panel->c_pitch, depth = panel->depth;
    const float *a[TILE_ROWS], *b = panel->b;
    float *c = panel->c + row * c_pitch;
    UNROLL for (int r = 0; r < rows; r++) {
        a[r] = panel->a + (row + r) * panel->a_pitch;
        UNROLL for (int v = 0; v < vectors; v++) totals[r][v] = (Floats){0};
    }
    if (panel->prefetches) /* results and residuals lie too far apart for the processor to foresee */
        UNROLL for (int r = 0; r < rows; r++) {
            const float *residual = panel->finish ? panel->finish->residual : NULL;
            __builtin_prefetch(c + r * c_pitch + PANEL - 1, 1);
            if (residual) __builtin_prefetch(residual + (panel->first_pixel + row + r) * panel->finish->residual_pitch);
        }
#define PANEL_STEP(k) \
    { \
        Floats filters[TILE_VECTORS]; \
        UNROLL for (int v = 0; v < vectors; v++) filters[v] = load(b + v * LANES); \
        UNROLL for (int r = 0; r < rows; r++) { \
            Floats pixel = splat(a[r][k]); \
            UNROLL for (int v = 0; v < vectors; v++) MULTIPLY_ADD(totals[r][v], pixel, filters[v]); \
        } \
        b += PANEL; \
    }
    int64_t k = 0;
    for (; k + 4 <= depth; k += 4, ahead += ahead_step) {
        __builtin_prefetch(ahead, 0, 2);
        PANEL_STEP(k) PANEL_STEP(k + 1) PANEL_STEP(k + 2) PANEL_STEP(k + 3)
    }
    for (; k < depth; k++) PANEL_STEP(k)
#undef PANEL_STEP
    if (panel->resumes)
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int v = 0; v < vectors; v++) totals[r][v] += load(c + r * c_pitch + v * LANES);
    if (panel->row_bias)
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int v = 0; v < vectors; v++) totals[r][v] += panel->row_bias[row + r];
    if (panel->finish) {
        const Finish finish = *panel->finish;
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int v = 0; v < vectors; v++)
                totals[r][v] = finished(&finish, totals[r][v], panel->first_pixel + row + r, v * LANES);
    }
    const int64_t last = panel->columns - (vectors - 1) * LANES;
    UNROLL for (int r = 0; r < rows; r++, c += c_pitch) {
        UNROLL for (int v = 0; v + 1 < vectors; v++) store(c + v * LANES, totals[r][v]);
        store_lanes(c + (vectors - 1) * LANES, totals[r][vectors - 1], last);
    }
}

/* The next panel is fetched bit by bit during this one, so that weights stream while we compute.
   The last rows are split evenly, since a tile of one or two rows cannot keep the units busy. */
INLINE void panel_rows(const Panel *panel, const int vectors) {
    const int64_t rows = panel->rows, step = min64(4 * PANEL * sizeof(float) * TILE_ROWS / rows + 1, 64);
    const char *ahead = (const char *)panel->next_b;
    for (int64_t row = 0, take; row < rows; row += take, ahead += panel->depth / 4 * step) {
        take = rows - row > 8 ? TILE_ROWS : rows - row > TILE_ROWS ? 4 : rows - row;
        switch (take) {
            case 6: panel_tile(panel, row, ahead, step, 6, vectors); break;
            case 5: panel_tile(panel, row, ahead, step, 5, vectors); break;
            case 4: panel_tile(panel, row, ahead, step, 4, vectors); break;
            case 3: panel_tile(panel, row, ahead, step, 3, vectors); break;
            case 2: panel_tile(panel, row, ahead, step, 2, vectors); break;
            default: panel_tile(panel, row, ahead, step, 1, vectors);
        }
    }
}

static __attribute__((noinline)) void multiply_panel(const Panel *panel) {
    const int64_t vectors = ceil_div(panel->columns, LANES);
    if (vectors == TILE_VECTORS)
        panel_rows(panel, TILE_VECTORS);
    else if (vectors == 1)
        panel_rows(panel, 1);
#if TILE_VECTORS > 2
    else if (vectors == 2)
        panel_rows(panel, 2);
    else
        panel_rows(panel, 3);
#endif
}

INLINE int64_t count_panels(const WindowPlan *plan) { return ceil_div(plan->filters, PANEL); }

/* A task's share: some rows (pixels or Winograd tiles) and some panels of one group. */
typedef struct {
    int64_t group, row, rows, panel, last_panel;
} Share;

INLINE int64_t count_shares(const WindowPlan *plan, int64_t rows) {
    return plan->groups * ceil_div(rows, plan->row_block) * ceil_div(count_panels(plan), plan->panel_block);
}

/* Threads take neighbouring tasks. With several blocks of panels, each then reads its own weights. */
INLINE Share locate_share(const WindowPlan *plan, int64_t rows, int64_t task) {
    Share share;
    share.row = take_digit(&task, ceil_div(rows, plan->row_block)) * plan->row_block;
    share.rows = min64(plan->row_block, rows - share.row);
    share.panel = take_digit(&task, ceil_div(count_panels(plan), plan->panel_block)) * plan->panel_block;
    share.last_panel = min64(share.panel + plan->panel_block, count_panels(plan));
    share.group = task;
    return share;
}

/* A place in a batch of grids, which can step to the next. */
typedef struct {
    int64_t image, at[3];
} Place;

INLINE Place place_of(int64_t index, const int64_t grid[3]) {
    Place place;
    for (int axis = 2; axis >= 0; axis--) place.at[axis] = take_digit(&index, grid[axis]);
    place.image = index;
    return place;
}

INLINE void step_place(Place *place, const int64_t grid[3]) {
    if (++place->at[2] < grid[2]) return;
    place->at[2] = 0;
    if (++place->at[1] < grid[1]) return;
    place->at[1] = 0;
    if (++place->at[0] < grid[0]) return;
    place->at[0] = 0, place->image++;
}

INLINE int is_within(int64_t index, int64_t size) { return (uint64_t)index < (uint64_t)size; }

#endif
