/* What the 16-bit micro-kernels share: the largest size among some floats, and floats as 16-bit
 * integers. */
#ifndef PYCAFFE_LITE_MICROKERNELS_ROUNDING_H
#define PYCAFFE_LITE_MICROKERNELS_ROUNDING_H

#include "panel.h"

enum { MAX_INT16_DEPTH = 1 << 15 };

typedef uint32_t Words __attribute__((vector_size(VECTOR_BYTES)));

/* Added to a float under 2^22, this leaves the nearest integer in the sum's low bits. */
#define ROUNDER 12582912.0f
/* Of a 16-bit integer that is split into two signed bytes. */
#define LARGEST_DIGITS 32600.0f
/* Values under this count as this large, which keeps their factor finite. */
#define MIN_PEAK 1e-30f

INLINE float row_peak(const float *row, int64_t depth) {
    const float peak = magnitude_of(largest_lane(with_run((Ints){0}, row, depth)));
    return peak < MIN_PEAK ? MIN_PEAK : peak;
}

/* Of a vector of columns in [depth][width]. */
INLINE Floats column_peaks(const float *from, int64_t depth, int64_t width) {
    Ints peaks = (Ints)splat(MIN_PEAK);
    for (int64_t k = 0; k < depth; k++) peaks = larger_magnitude(peaks, load(from + k * width));
    return (Floats)peaks;
}

/* A weight of those columns, or 0 beyond their depth. */
INLINE Floats weights_at(const float *from, int64_t k, int64_t depth, int64_t width) {
    return k < depth ? load(from + k * width) : (Floats){0};
}

/* What undoes a factor. A peak that is not finite makes it NaN, and every result with it. */
#define SCALE_FOR(factor, peak) (1 / (factor) + ((peak) - (peak)))

/* The low halves of two sums with ROUNDER, in one word. */
INLINE Words paired(Floats low, Floats high) { return ((Words)low & 0xffff) | (Words)high << 16; }

#endif
