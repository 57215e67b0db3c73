/* What the schemes share: the largest size among some floats, and floats as 16-bit integers. */
#ifndef PYCAFFE_LITE_ROUNDING_H
#define PYCAFFE_LITE_ROUNDING_H

#include "../panel.h"

typedef uint32_t Words __attribute__((vector_size(VECTOR_BYTES)));

/* Added to a float under 2^22, this leaves the nearest integer in the sum's low bits. */
#define ROUNDER 12582912.0f
/* Values under this count as this large, which keeps their factor finite. */
#define LEAST_PEAK 1e-30f

/* Sizes are compared as integers, among which a NaN is the largest. */
INLINE Ints larger_size(Ints peak, Floats values) {
    const Ints sizes = (Ints)values & 0x7fffffff;
#if IS_AVX512
    return (Ints)_mm512_max_epi32((__m512i)peak, (__m512i)sizes);
#else
    return (Ints)_mm256_max_epi32((__m256i)peak, (__m256i)sizes);
#endif
}

INLINE float row_peak(const float *row, int64_t depth) {
    Ints peaks = {0};
    int64_t k = 0;
    for (; k + LANES <= depth; k += LANES) peaks = larger_size(peaks, load(row + k));
    if (k < depth) peaks = larger_size(peaks, first_lanes(load(row + k), depth - k));
    union {
        int32_t bits;
        float value;
    } peak = {0};
#if IS_AVX512
    peak.bits = _mm512_reduce_max_epi32((__m512i)peaks);
#else
    for (int lane = 0; lane < LANES; lane++) peak.bits = max64(peak.bits, peaks[lane]);
#endif
    return peak.value < LEAST_PEAK ? LEAST_PEAK : peak.value;
}

/* Of a vector of columns in [depth][width]. */
INLINE Floats column_peaks(const float *from, int64_t depth, int64_t width) {
    Ints peaks = (Ints)splat(LEAST_PEAK);
    for (int64_t k = 0; k < depth; k++) peaks = larger_size(peaks, load(from + k * width));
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
