/* Where things lie: windows in a batch of grids, panels in the packed weights, and tasks in both.

   Packed weights are [group][block of PANEL filters][phase][depth][width], so a panel is one phase
   of one block. Only the last block may be narrower. */
#ifndef PYCAFFE_LITE_NHWC_PLACES_H
#define PYCAFFE_LITE_NHWC_PLACES_H

#include "../microkernels/panel.h"
#include "../stage.h"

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
    UNROLLED_FOR (int axis = 2; axis >= 0; axis--) {
        if (++place->at[axis] < grid[axis]) return;
        place->at[axis] = 0;
    }
    place->image++;
}

/* The number of a pixel in a batch of images of this size. */
INLINE int64_t pixel_at(int64_t image, const int64_t at[3], const int64_t size[3]) {
    return ((image * size[0] + at[0]) * size[1] + at[1]) * size[2] + at[2];
}

INLINE int64_t count_windows(const WindowPlan *plan) { return plan->images * volume(plan->grid); }

INLINE int64_t used_taps(const WindowPlan *plan, int axis) {
    return plan->stored_kernel[axis] - 2 * plan->trimmed[axis];
}

/* Where a transposed kernel is no multiple of its stride, the later phases lack their first tap. */
INLINE int has_missing_tap(const WindowPlan *plan, int axis, int64_t phase) {
    return phase + (plan->kernel[axis] - 1) * plan->phases[axis] >= used_taps(plan, axis);
}

/* Whether the micro-kernel takes its rows and weights in another type than float32. */
INLINE int converts(const WindowPlan *plan) { return plan->micro_kernel->load != NULL; }

/* That a filter takes in a panel for this many products. */
INLINE int64_t floats_of(const WindowPlan *plan, int64_t depth) {
    return plan->micro_kernel->floats(depth);
}

INLINE void begin_products(const WindowPlan *plan) {
    if (plan->micro_kernel->begin) plan->micro_kernel->begin();
}

INLINE void end_products(const WindowPlan *plan) {
    if (plan->micro_kernel->end) plan->micro_kernel->end();
}

/* The products that share a scale: those at one of Winograd's points, or a block of the depth. */
INLINE int64_t scaled_depth(const WindowPlan *plan) {
    return plan->kind == KIND_WINOGRAD ? volume(plan->slices) * plan->channels : plan->depth_block;
}

INLINE int64_t packed_depth(const WindowPlan *plan) {
    return volume(plan->points) * volume(plan->slices) * plan->channels;
}

/* That a filter takes in all. Once converted, the last block has as much room as the others. */
INLINE int64_t filter_floats(const WindowPlan *plan) {
    if (!converts(plan)) return packed_depth(plan);
    return ceil_div(packed_depth(plan), scaled_depth(plan)) * floats_of(plan, scaled_depth(plan));
}

/* In one group. */
INLINE int64_t count_panels(const WindowPlan *plan) {
    return ceil_div(plan->filters, PANEL) * volume(plan->phases);
}

/* In all groups, with the lanes that stay empty. */
INLINE int64_t packed_columns(const WindowPlan *plan) {
    return plan->groups * round_up(plan->filters, LANES) * volume(plan->phases);
}

typedef struct {
    int64_t filter;  /* its first, within the group */
    int64_t channel; /* the same, among all channels of the output */
    int64_t columns, width;
    int64_t columns_before; /* in the packed weights */
    int64_t phase[3];
} PanelPlace;

INLINE PanelPlace locate_panel(const WindowPlan *plan, int64_t group, int64_t number) {
    const int64_t phases = volume(plan->phases);
    PanelPlace place = {0};
    int64_t phase = 0;
    if (phases > 1) {
        phase = take_digit(&number, phases);
        memcpy(place.phase, place_of(phase, plan->phases).at, sizeof place.phase);
    }
    place.filter = number * PANEL;
    place.channel = group * plan->filters + place.filter;
    place.columns = min64(PANEL, plan->filters - place.filter);
    place.width = panel_width(place.columns);
    place.columns_before =
        (group * round_up(plan->filters, LANES) + place.filter) * phases + phase * place.width;
    return place;
}

/* A task's share: some rows (windows or Winograd's tiles) and some panels of one group. */
typedef struct {
    int64_t group, row, rows, panel, last_panel;
} Share;

INLINE int64_t count_shares(const WindowPlan *plan, int64_t rows) {
    return plan->groups * ceil_div(rows, plan->row_block) *
           ceil_div(count_panels(plan), plan->panel_block);
}

/* Threads take neighbouring tasks. With several blocks of panels, each then reads its own weights.
 */
INLINE Share locate_share(const WindowPlan *plan, int64_t rows, int64_t task) {
    const int64_t panels = count_panels(plan);
    Share share;
    share.row = take_digit(&task, ceil_div(rows, plan->row_block)) * plan->row_block;
    share.rows = min64(plan->row_block, rows - share.row);
    share.panel = take_digit(&task, ceil_div(panels, plan->panel_block)) * plan->panel_block;
    share.last_panel = min64(share.panel + plan->panel_block, panels);
    share.group = task;
    return share;
}

#endif
