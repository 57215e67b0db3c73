/* Slices: the pieces of a kernel that Winograd's algorithm takes, as if each were further channels.

   At stride s, taps that lie s apart make a kernel of stride 1. Such a kernel is cut into runs of
   slice_taps, and the last is filled up with zeros. Along an axis that is not transformed, as along
   every axis of a direct convolution, each tap is a slice. */
#ifndef PYCAFFE_LITE_NHWC_SLICES_H
#define PYCAFFE_LITE_NHWC_SLICES_H

#include "points.h"
#include "work.h"

enum { NO_TAP = -1 };

INLINE int64_t slice_length(const WindowPlan *plan, int axis) {
    return plan->points[axis] > 1 ? plan->slice_taps : 1;
}

INLINE int64_t slice_area(const WindowPlan *plan) {
    return slice_length(plan, 1) * slice_length(plan, 2);
}

INLINE int64_t first_tap(const WindowPlan *plan, int axis, int64_t slice) {
    const int64_t stride = plan->stride[axis];
    if (slice < stride || plan->points[axis] == 1) return slice;
    return slice / stride * plan->slice_taps * stride + slice % stride;
}

/* Where a slice's tap lies in a stored kernel, or NO_TAP. A transposed kernel runs backwards. */
static int64_t stored_tap(const WindowPlan *plan, const int64_t phase[3], const Place *slice,
                          int64_t y, int64_t x) {
    const int64_t within[3] = {0, y, x};
    int64_t at[3];
    for (int axis = 0; axis < 3; axis++) {
        const int64_t tap =
            first_tap(plan, axis, slice->at[axis]) + within[axis] * plan->stride[axis];
        const int64_t mirrored = plan->kernel[axis] - 1 - tap;
        at[axis] = plan->transposed ? phase[axis] + mirrored * plan->phases[axis] : tap;
        if (mirrored < 0 || at[axis] >= used_taps(plan, axis)) return NO_TAP;
        at[axis] += plan->trimmed[axis];
    }
    return pixel_at(0, at, plan->stored_kernel);
}

/* Writes stored_tap for [slice][y][x]. Returns whether any is NO_TAP. */
static int list_stored_taps(const WindowPlan *plan, const int64_t phase[3], int32_t *taps) {
    int has_gaps = 0;
    for (Place slice = {0}; !slice.image; step_place(&slice, plan->slices))
        for (int64_t y = 0; y < slice_length(plan, 1); y++)
            for (int64_t x = 0; x < slice_length(plan, 2); x++) {
                *taps = stored_tap(plan, phase, &slice, y, x);
                has_gaps |= *taps++ == NO_TAP;
            }
    return has_gaps;
}

INLINE int64_t listed_floats(const WindowPlan *plan) {
    return round_up(volume(plan->slices) * slice_area(plan), 16);
}

#endif
