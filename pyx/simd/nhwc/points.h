/* Winograd's transforms along one axis, between pixels or taps and the values at his points.

   The points are 0, 1, -1 and infinity; or 0, +-NEAR, +-FAR and infinity, which round far less than
   the usual +-1 and +-2. `size` is the outputs of a tile: the points, less the taps, plus one.
   With a single point nothing is transformed, and the sums are plain. */
#ifndef PYCAFFE_LITE_NHWC_POINTS_H
#define PYCAFFE_LITE_NHWC_POINTS_H

#include "../kernels.h"
#include "../vector.h"

#define NEAR 0.625f
#define FAR 1.5f
enum { MAX_POINTS = 6, MAX_SLICE_TAPS = 5 };

INLINE void to_points(const Floats *pixels, Floats *out, const int points) {
    const Floats *d = pixels;
    if (points == 1) {
        out[0] = d[0];
        return;
    }
    if (points == 4) {
        out[0] = d[2] - d[0];
        out[1] = d[1] + d[2];
        out[2] = d[2] - d[1];
        out[3] = d[3] - d[1];
        return;
    }
    const float near2 = NEAR * NEAR;
    const float far2 = FAR * FAR;
    const Floats near_even = d[4] - far2 * d[2];
    const Floats near_odd = d[3] - far2 * d[1];
    const Floats far_even = d[4] - near2 * d[2];
    const Floats far_odd = d[3] - near2 * d[1];
    out[0] = near2 * far2 * d[0] + (near_even - near2 * d[2]);
    out[1] = near_even + NEAR * near_odd;
    out[2] = near_even - NEAR * near_odd;
    out[3] = far_even + FAR * far_odd;
    out[4] = far_even - FAR * far_odd;
    out[5] = d[5] - near2 * d[3] - far2 * far_odd;
}

INLINE void from_points(const Floats *sums, Floats *out, const int points, const int size) {
    const Floats *m = sums;
    float near_power = 1;
    float far_power = 1;
    UNROLLED_FOR (int i = 0; i < size; i++) {
        out[i] = i % 2 ? m[1] - m[2] : m[1] + m[2];
        if (points == 6)
            out[i] = near_power * out[i] + far_power * (i % 2 ? m[3] - m[4] : m[3] + m[4]);
        near_power *= NEAR;
        far_power *= FAR;
    }
    out[0] += m[0];
    out[size - 1] += m[points - 1];
}

/* The transpose of from_points. */
INLINE void spread_to_points(const Floats *gradients, Floats *out, const int points,
                             const int size) {
    const Floats *d = gradients;
    if (points == 1) {
        out[0] = d[0];
        return;
    }
    const float near_point = points == 4 ? 1 : NEAR;
    Floats near[2] = {d[0], d[1] * near_point}; /* the even powers, and the odd */
    Floats far[2] = {d[0], d[1] * FAR};
    float near_power = near_point;
    float far_power = FAR;
    UNROLLED_FOR (int i = 2; i < size; i++) {
        near_power *= near_point;
        far_power *= FAR;
        near[i % 2] += near_power * d[i];
        far[i % 2] += far_power * d[i];
    }
    out[0] = d[0];
    out[1] = near[0] + near[1];
    out[2] = near[0] - near[1];
    out[3] = far[0] + far[1];
    out[4] = far[0] - far[1];
    out[points - 1] = d[size - 1];
}

/* The weight that a tap has at a point, which includes that point's divisor. */
static float tap_at_point(int64_t points, int64_t point, int64_t tap, int64_t taps) {
    static const double four[] = {0, 1, -1};
    static const double six[] = {0, NEAR, -NEAR, FAR, -FAR};
    const double *x = points == 4 ? four : six;
    if (point == points - 1) return tap == taps - 1;
    double value = 1;
    for (int64_t i = 0; i < tap; i++) value *= x[point];
    for (int64_t other = 0; other < points - 1; other++)
        if (other != point) value /= x[point] - x[other];
    return (float)value;
}

/* Along a transformed axis. */
INLINE int64_t side_points(const WindowPlan *plan) {
    return max64(plan->points[1], plan->points[2]);
}

INLINE int is_square(const WindowPlan *plan) { return plan->points[1] == plan->points[2]; }

typedef struct {
    float at[MAX_POINTS][MAX_SLICE_TAPS];
} Factors;

static Factors factors_of(const WindowPlan *plan) {
    const int64_t points = side_points(plan);
    Factors factors = {0};
    for (int64_t point = 0; point < points; point++)
        for (int64_t tap = 0; tap < plan->slice_taps; tap++)
            factors.at[point][tap] = tap_at_point(points, point, tap, plan->slice_taps);
    return factors;
}

#endif
