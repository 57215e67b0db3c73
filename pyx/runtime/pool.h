/* The one thread pool of the process. */
#ifndef PYCAFFE_LITE_POOL_H
#define PYCAFFE_LITE_POOL_H

#include "jobs.h"

enum { POOL_MAX_THREADS = 256, POOL_MAX_JOBS = 8 };

/* The threads that a caller may use, and the scratch of each. */
typedef struct {
    int threads;
    char *scratch;
    size_t scratch_bytes;
} Team;

void pool_initialise(void);
void pool_set_threads(int count);
int pool_threads(void);

/* Runs jobs[first], side by side with those after it, up to `end`, that wait for none of them.
   Returns the first job that it has not run. */
int64_t pool_run(Job *jobs, int64_t first, int64_t end, Team team);

/* Until it is called with NULL, jobs run in their caller alone. Each pool_run adds to the log its
   number of tasks and then each one's nanoseconds. Returns the entries in the log that it replaces.
   It serves to compute how a net would scale, and is for one thread only. */
int64_t pool_record(int64_t *log, int64_t capacity);

#endif
