/* Sums across threads. Each fixed part of the work but the first sums into an array of its own,
   and those are then added in order, so that the bits do not depend on which thread ran what. */
#ifndef PYCAFFE_LITE_PARTIALS_H
#define PYCAFFE_LITE_PARTIALS_H

#include <math.h>

#include "jobs.h"

enum { PARTIALS_PER_TASK = 16384 };

typedef struct {
    void *total, *arrays;
    int64_t count, length; /* the arrays, and the elements of each */
    size_t item_size;
    float low; /* a float total ends no lower */
} Partials;

static inline Partials reserve_partials(JobList *list, void *total, int64_t parts, int64_t length,
                                        size_t item_size) {
    return (Partials){.total = total,
                      .arrays = reserve(list, (parts - 1) * length * item_size),
                      .count = parts - 1,
                      .length = length,
                      .item_size = item_size,
                      .low = -INFINITY};
}

static inline void clearing_task(const void *untyped, int64_t task, void *scratch) {
    const Partials *partials = untyped;
    const size_t bytes = partials->length * partials->item_size;
    memset((char *)partials->arrays + task * bytes, 0, bytes);
}

static inline void adding_task(const void *untyped, int64_t task, void *scratch) {
    const Partials job = *(const Partials *)untyped;
    const int64_t first = task * PARTIALS_PER_TASK;
    const int64_t last =
        job.length - first < PARTIALS_PER_TASK ? job.length : first + PARTIALS_PER_TASK;
    float *floats = job.total;
    double *doubles = job.total;
    for (int64_t start = 0; start < job.count * job.length; start += job.length) {
        if (job.item_size == sizeof(float))
            for (int64_t i = first; i < last; i++) floats[i] += ((float *)job.arrays)[start + i];
        else
            for (int64_t i = first; i < last; i++) doubles[i] += ((double *)job.arrays)[start + i];
    }
    if (job.low == -INFINITY) return;
    for (int64_t i = first; i < last; i++) floats[i] = floats[i] < job.low ? job.low : floats[i];
}

static inline void clear_partials(JobList *list, Partials partials) {
    if (partials.count) ADD_JOB(list, clearing_task, partials, partials.count, 0);
}

static inline void add_partials(JobList *list, Partials partials) {
    const int64_t tasks = (partials.length + PARTIALS_PER_TASK - 1) / PARTIALS_PER_TASK;
    if (partials.count) ADD_JOB(list, adding_task, partials, tasks, 0);
}

#endif
