/* What happens to a sum on its way out: clamp(leaky(sum + bias + residual), low, high).
   The scale of ir/epilogue.py goes into the weights as they are packed. */
#ifndef PYCAFFE_LITE_EPILOGUE_H
#define PYCAFFE_LITE_EPILOGUE_H

#include "kernels.h"
#include "vector.h"

typedef struct {
    WindowPlan plan;
    float *input, *output, *weights, *bias, *slopes, *residual, *stored_weights, *scale;
} WindowJob;

INLINE WindowJob window_job(const WindowPlan *plan, void *const *operands) {
    return (WindowJob){.plan = *plan,
                       .input = operands[INPUT],
                       .output = operands[OUTPUT],
                       .weights = operands[WEIGHTS],
                       .bias = operands[BIAS],
                       .slopes = operands[SLOPES],
                       .residual = operands[RESIDUAL],
                       .stored_weights = operands[STORED_WEIGHTS],
                       .scale = operands[SCALE]};
}

/* The pointers are at the first channel. Those of the slopes and the residual may be NULL. */
typedef struct {
    const float *bias, *slopes, *residual;
    int64_t residual_stride;
    float low, high;
} Epilogue;

INLINE Epilogue epilogue_at(const WindowJob *job, int64_t channel) {
    return (Epilogue){
        .bias = job->bias + channel,
        .slopes = job->slopes ? job->slopes + channel : NULL,
        .residual = job->residual ? job->residual + channel : NULL,
        .residual_stride = job->plan.residual_stride,
        .low = job->plan.low,
        .high = job->plan.high,
    };
}

INLINE Floats leaky(Floats value, Floats slopes) {
    return choose(value > 0.0f, value, value * slopes);
}

INLINE Floats clamped(const Epilogue *epilogue, Floats value) {
    return lowered_to(raised_to(value, splat(epilogue->low)), splat(epilogue->high));
}

/* `sum` includes the bias. */
INLINE Floats apply_epilogue(const Epilogue *epilogue, Floats sum, int64_t pixel, int64_t channel) {
    if (epilogue->residual)
        sum += load(epilogue->residual + pixel * epilogue->residual_stride + channel);
    if (epilogue->slopes) sum = leaky(sum, load(epilogue->slopes + channel));
    return clamped(epilogue, sum);
}

#endif
