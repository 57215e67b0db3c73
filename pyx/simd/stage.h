/* Copies of runs of an image, with their padding. Runs are written in ascending order with whole
   vectors, and each may spill into the next. */
#ifndef PYCAFFE_LITE_STAGE_H
#define PYCAFFE_LITE_STAGE_H

#include "kernels.h"
#include "vector.h"

/* Of `length` samples, those from `lead` to `end` lie in the image, starting at `first`. */
typedef struct {
    int64_t length, lead, end, first;
} Span;

INLINE Span clip_span(int64_t origin, int64_t step, int64_t length, int64_t size) {
    int64_t lead = max64(-origin, 0), end = max64(size - origin, 0);
    if (step == 2)
        lead = (lead + 1) >> 1, end = (end + 1) >> 1;
    else if (step > 2)
        lead = ceil_div(lead, step), end = ceil_div(end, step);
    lead = min64(lead, length), end = min64(end, length);
    return (Span){length, lead, end, lead < end ? origin + lead * step : 0};
}

INLINE void fill_run(float *to, int64_t count, Floats fill) {
    for (int64_t i = 0; i < count; i += LANES) store(to + i, fill);
}

INLINE void stage_row(float *to, const float *row, Span span, int64_t step, Floats fill) {
    const float *from = row + span.first;
    fill_run(to, span.lead, fill);
    if (step == 1)
        for (int64_t i = span.lead; i < span.end; i += LANES, from += LANES)
            store(to + i, load(from));
    else if (step == 2)
        for (int64_t i = span.lead; i < span.end; i += LANES, from += 2 * LANES)
            store(to + i, load_strided(from, 2));
    else
        for (int64_t i = span.lead; i < span.end; i++, from += step) to[i] = *from;
    fill_run(to + span.end, span.length - span.end, fill);
}

INLINE int64_t volume(const int64_t size[3]) { return size[0] * size[1] * size[2]; }

/* Takes the next digit, in base `count`, off `index`. */
INLINE int64_t take_digit(int64_t *index, int64_t count) {
    int64_t digit = *index % count;
    *index /= count;
    return digit;
}

#endif
