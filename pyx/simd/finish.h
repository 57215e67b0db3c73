/* What happens to a sum on its way out: clamp(leaky(sum + bias + residual), low, high). */
#ifndef PYCAFFE_LITE_FINISH_H
#define PYCAFFE_LITE_FINISH_H

#include "kernels.h"
#include "vector.h"

/* The pointers are at the first channel. Those of the slopes and the residual may be NULL. */
typedef struct {
    const float *bias, *slopes, *residual;
    int64_t residual_pitch;
    float low, high;
} Finish;

INLINE Finish finish_from(const WindowJob *job, int64_t channel) {
    return (Finish){
        .bias = job->bias + channel,
        .slopes = job->slopes ? job->slopes + channel : NULL,
        .residual = job->residual ? job->residual + channel : NULL,
        .residual_pitch = job->plan.residual_pitch,
        .low = job->plan.low,
        .high = job->plan.high,
    };
}

INLINE Floats leaky(Floats value, Floats slopes) {
    return choose(value > 0.0f, value, value * slopes);
}

INLINE Floats clamped(const Finish *finish, Floats value) {
    return at_most(at_least(value, splat(finish->low)), splat(finish->high));
}

/* `sum` includes the bias. */
INLINE Floats finished(const Finish *finish, Floats sum, int64_t pixel, int64_t channel) {
    if (finish->residual) sum += load(finish->residual + pixel * finish->residual_pitch + channel);
    if (finish->slopes) sum = leaky(sum, load(finish->slopes + channel));
    return clamped(finish, sum);
}

#endif
