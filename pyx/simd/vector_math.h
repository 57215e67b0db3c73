/* Elementary functions on vectors: series good to a few ULP for float, the C library for double. */
#ifndef PYCAFFE_LITE_VECTOR_MATH_H
#define PYCAFFE_LITE_VECTOR_MATH_H

#include <float.h>
#include <math.h>

#include "vector.h"

/* ln 2 in two parts; the first has so few bits that its product with an exponent is exact. */
#define LN2_HIGH 0.693145751953125f
#define LN2_LOW 1.42860682e-6f

INLINE Floats power_of_two(Ints exponent) { return (Floats)((exponent + 127) << 23); }

INLINE Floats exp_float(Floats x) {
    x = choose(x > 89.0f, splat(89.0f), choose(x < -104.0f, splat(-104.0f), x));
    Floats rounder = splat(0x1.8p23f), shifted = x * 1.44269504f + rounder, n = shifted - rounder;
    Floats r = x - n * LN2_HIGH - n * LN2_LOW;
    Floats high = 1 / 24.0f + r * (1 / 120.0f + r * (1 / 720.0f + r * (1 / 5040.0f)));
    Floats series = 1.0f + r * (1.0f + r * (0.5f + r * (1 / 6.0f + r * high)));
    /* Scaling in two steps reaches the subnormals and infinity. */
    Ints exponent = ((Ints)shifted - (Ints)rounder) & (x == x), half = exponent >> 1;
    return series * power_of_two(half) * power_of_two(exponent - half);
}

INLINE Floats log_float(Floats x) {
    Ints tiny = x < FLT_MIN;
    Ints bits = (Ints)choose(tiny, x * 0x1p23f, x) & INT32_MAX;
    Ints exponent = (bits - 0x3f3504f3) >> 23; /* leaves a mantissa between sqrt(1/2) and sqrt(2) */
    Floats mantissa = (Floats)(bits - exponent * (1 << 23));
    Floats n = __builtin_convertvector(exponent - (tiny & 23), Floats);
    Floats s = (mantissa - 1.0f) / (mantissa + 1.0f), q = s * s;
    Floats series = 2.0f * s + s * q * (2 / 3.0f + q * (2 / 5.0f + q * (2 / 7.0f + q * (2 / 9.0f))));
    Floats special = choose(x == 0.0f, splat(-INFINITY), choose(x < 0.0f, splat(NAN), x));
    return choose((x > 0.0f) & (x < INFINITY), n * LN2_HIGH + (series + n * LN2_LOW), special);
}

INLINE Floats log1p_float(Floats x) {
    Floats sum = 1.0f + x; /* the quotient undoes the rounding of this sum */
    return choose((sum == 1.0f) | (x == INFINITY), x, log_float(sum) * (x / (sum - 1.0f)));
}

INLINE Floats tanh_float(Floats x) {
    Floats q = x * x;
    Floats high = -17 / 315.0f + q * (62 / 2835.0f + q * (-1382 / 155925.0f));
    Floats near_zero = x + x * q * (-1 / 3.0f + q * (2 / 15.0f + q * high));
    return choose(q < 0.125f, near_zero, 1.0f - 2.0f / (exp_float(x + x) + 1.0f));
}

#define LANE_BY_LANE(Vector, name, function) \
    INLINE Vector name(Vector x) { \
        UNROLL for (unsigned i = 0; i < sizeof x / sizeof x[0]; i++) x[i] = function(x[i]); \
        return x; \
    }

LANE_BY_LANE(Floats, sqrt_float, sqrtf)
LANE_BY_LANE(Floats, floor_float, floorf)
LANE_BY_LANE(Doubles, sqrt_double, sqrt)
LANE_BY_LANE(Doubles, floor_double, floor)
LANE_BY_LANE(Doubles, exp_double, exp)
LANE_BY_LANE(Doubles, log_double, log)
LANE_BY_LANE(Doubles, log1p_double, log1p)
LANE_BY_LANE(Doubles, tanh_double, tanh)

INLINE Floats pow_float(Floats x, Floats y) {
    for (int i = 0; i < LANES; i++) x[i] = powf(x[i], y[i]);
    return x;
}

INLINE Doubles pow_double(Doubles x, Doubles y) {
    for (int i = 0; i < LANES / 2; i++) x[i] = pow(x[i], y[i]);
    return x;
}

#endif
