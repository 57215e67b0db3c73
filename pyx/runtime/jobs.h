/* Parallel work as data. A kernel appends its jobs to a list, and never calls the pool.

   It is called once to measure, with no room in the list, and then before each run. So it must
   read no operand, and ask for the same room every time. */
#ifndef PYCAFFE_LITE_JOBS_H
#define PYCAFFE_LITE_JOBS_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* In bytes. Vector loads may run OVERREAD past the end of any array. */
enum { CACHE_LINE = 64, OVERREAD = 4 * CACHE_LINE };

/* `scratch` is aligned to a cache line, and private to the thread that runs the task. */
typedef void (*Task)(const void *arguments, int64_t index, void *scratch);

typedef struct {
    Task task;
    const void *arguments;
    int64_t count;       /* of tasks, which may run in any order */
    int64_t waits_for;   /* the last job in the list that must be done first, or -1 */
    int keeps_denormals; /* otherwise they count as 0, since some processors are slow on them */
    int64_t nanoseconds; /* of its last run */
} Job;

typedef struct {
    Job *jobs; /* NULL while measuring */
    int64_t count;
    char *arguments; /* where the jobs' arguments are copied to */
    size_t argument_bytes;
    char *workspace; /* what the present kernel's jobs share, in the arena */
    size_t workspace_bytes;
    size_t scratch_bytes; /* that any task needs */
} JobList;

/* `operands` are the addresses of its arrays, with NULL for one that is left out. */
typedef void (*Kernel)(const void *plan, void *const *operands, JobList *list);

static inline size_t in_lines(size_t bytes) {
    return (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

/* A copy that lasts until the jobs have run. */
static inline const void *keep(JobList *list, const void *value, size_t bytes) {
    const size_t offset = list->argument_bytes;
    list->argument_bytes += in_lines(bytes);
    return list->jobs ? memcpy(list->arguments + offset, value, bytes) : value;
}

/* The same, of zeros, for the jobs to write to. */
static inline void *keep_zeros(JobList *list, size_t bytes) {
    const size_t offset = list->argument_bytes;
    list->argument_bytes += in_lines(bytes);
    return list->jobs ? memset(list->arguments + offset, 0, bytes) : NULL;
}

/* Workspace that lasts until this kernel's last job has run. */
static inline void *reserve(JobList *list, size_t bytes) {
    const size_t offset = list->workspace_bytes;
    if (bytes) list->workspace_bytes += in_lines(bytes) + OVERREAD;
    return list->workspace + offset;
}

/* The job waits for the one before it. Its arguments are copied. */
static inline void add_job(JobList *list, Task task, const void *arguments, size_t argument_bytes,
                           int64_t count, size_t scratch_bytes) {
    const Job job = {.task = task,
                     .arguments = keep(list, arguments, argument_bytes),
                     .count = count,
                     .waits_for = list->count - 1};
    if (list->jobs) list->jobs[list->count] = job;
    if (scratch_bytes > list->scratch_bytes) list->scratch_bytes = scratch_bytes;
    list->count++;
}

#define ADD_JOB(list, task, arguments, count, scratch_bytes)                                       \
    add_job(list, task, &(arguments), sizeof(arguments), count, scratch_bytes)

#endif
