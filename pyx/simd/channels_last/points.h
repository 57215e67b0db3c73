/* Winograd's transforms along one axis, between pixels or taps and the values at his points.

   The points are 0, 1, -1 and infinity; or 0, +-NEAR, +-FAR and infinity, which round far less than
   the usual +-1 and +-2. */
#ifndef PYCAFFE_LITE_POINTS_H
#define PYCAFFE_LITE_POINTS_H

#include "../vector.h"

#define NEAR 0.625f
#define FAR 1.5f
enum { MOST_POINTS = 6 };

INLINE void to_points(const Floats *d, Floats *out, const int points) {
    const float near2 = NEAR * NEAR, far2 = FAR * FAR;
    if (points == 4) {
        out[0] = d[2] - d[0], out[1] = d[1] + d[2], out[2] = d[2] - d[1], out[3] = d[3] - d[1];
        return;
    }
    Floats even = d[4] - far2 * d[2], odd = d[3] - far2 * d[1];
    out[0] = near2 * far2 * d[0] + (even - near2 * d[2]);
    out[1] = even + NEAR * odd, out[2] = even - NEAR * odd;
    even = d[4] - near2 * d[2], odd = d[3] - near2 * d[1];
    out[3] = even + FAR * odd, out[4] = even - FAR * odd;
    out[5] = d[5] - near2 * d[3] - far2 * odd;
}

INLINE void from_points(const Floats *m, Floats *out, const int points, const int size) {
    const Floats near[2] = {m[1] + m[2], m[1] - m[2]};
    float near_power = 1, far_power = 1;
    UNROLL for (int i = 0; i < size; i++, near_power *= NEAR, far_power *= FAR)
        out[i] = points == 4 ? near[i % 2] : near_power * near[i % 2] + far_power * (i % 2 ? m[3] - m[4] : m[3] + m[4]);
    out[0] += m[0];
    out[size - 1] += m[points - 1];
}

/* The weight that a tap has at a point, which includes that point's divisor. */
static float tap_at_point(int64_t points, int64_t point, int64_t tap, int64_t taps) {
    static const double four[] = {0, 1, -1}, six[] = {0, NEAR, -NEAR, FAR, -FAR};
    const double *x = points == 4 ? four : six;
    double value = 1;
    if (point == points - 1) return tap == taps - 1;
    for (int64_t i = 0; i < tap; i++) value *= x[point];
    for (int64_t other = 0; other < points - 1; other++) value /= other == point ? 1 : x[point] - x[other];
    return (float)value;
}

#endif
