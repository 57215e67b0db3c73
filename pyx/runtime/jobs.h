/* Parallel work as data. A kernel appends its jobs to a list, and never calls the pool.

   It is called once to measure, with no room in the list, and then whenever an operand has
   moved. So it must read no operand, and ask for the same room every time. */
#ifndef PYCAFFE_LITE_JOBS_H
#define PYCAFFE_LITE_JOBS_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* In bytes. Vector loads may run OVERREAD past the end of any array. */
enum { CACHE_LINE = 64, OVERREAD = 4 * CACHE_LINE };

/* `scratch` is aligned to a cache line, and private to the thread that runs the task. */
typedef void (*Task)(const void *arguments, int64_t index, void *scratch);

/* A job starts only after all that are this far before it in the list, or further. */
enum { LOOKAHEAD = 32 };

/* Of an NHWC array, counted through all its images. */
typedef struct {
    int64_t first, end;
} Lines;

/* `count` tasks from `first` on, and as many again every `step` tasks, `repeats` times in all. */
typedef struct {
    int64_t first, count, step, repeats;
} TaskSet;

typedef struct {
    Task task;
    const void *arguments;
    int64_t count; /* of tasks, which may run in any order */
    /* Bit k stands for the job k + 1 places earlier. It waits for the whole of some. Others write
       its input, and of those each task needs only the lines that it reads. */
    uint32_t waits_for, follows;
    Lines (*lines_read)(const void *arguments, int64_t task); /* either may be NULL */
    TaskSet (*writers)(const void *arguments, Lines lines);
    int keeps_denormals; /* otherwise they count as 0, since some processors are slow on them */
    void *counters;      /* the scheduler's */
    int64_t nanoseconds; /* that the caller spent on it, or waiting for it */
} Job;

typedef struct {
    Job *jobs; /* NULL while measuring */
    int64_t count;
    char *arguments; /* where the jobs' arguments are copied to */
    size_t argument_bytes;
    char *workspace; /* what the present kernel's jobs share, in the arena */
    size_t workspace_bytes;
    size_t scratch_bytes; /* that any task needs */
    int is_spent;         /* by a run, since the present kernel's jobs write to their arguments */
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
    list->is_spent = 1;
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
    if (!count) return;
    const Job job = {.task = task,
                     .arguments = keep(list, arguments, argument_bytes),
                     .count = count,
                     .waits_for = 1};
    if (list->jobs) list->jobs[list->count] = job;
    if (scratch_bytes > list->scratch_bytes) list->scratch_bytes = scratch_bytes;
    list->count++;
}

/* Lets the job that was last added overlap its producers and its consumers. */
static inline void describe_lines(JobList *list, Lines (*lines_read)(const void *, int64_t),
                                  TaskSet (*writers)(const void *, Lines)) {
    if (!list->jobs) return;
    list->jobs[list->count - 1].lines_read = lines_read;
    list->jobs[list->count - 1].writers = writers;
}

/* The scheduler sets this, in the cache line before a task's scratch. It tells whether the
   scratch is as the job's previous task left it. */
static inline int *continues_scratch(void *scratch) {
    return (int *)((char *)scratch - CACHE_LINE);
}

#define ADD_JOB(list, task, arguments, count, scratch_bytes)                                       \
    add_job(list, task, &(arguments), sizeof(arguments), count, scratch_bytes)

#endif
