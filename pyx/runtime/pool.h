/* The one thread pool of the process. */
#ifndef PYCAFFE_LITE_POOL_H
#define PYCAFFE_LITE_POOL_H

#include "jobs.h"

enum { POOL_MAX_THREADS = 256 };

/* The threads that a caller may use. Each has `scratch_bytes`, of which the first cache line is
   the scheduler's. `scratch` may be NULL. */
typedef struct {
    int threads;
    char *scratch;
    size_t scratch_bytes;
} Team;

void pool_initialise(void);
void pool_set_threads(int count);
int pool_threads(void);

/* The results are as if the jobs ran in their order. Now and then the calling thread asks
   `is_interrupted`, unless that is NULL. If it is, some jobs are left undone, and -1 is returned.
 */
int pool_run(Job *jobs, int64_t count, Team team, int (*is_interrupted)(void));

/* For tests: while it is on, a table's caller runs its tasks in the worst order that is allowed. */
void pool_run_latest_first(int is_on);

/* Until it is called with NULL, jobs run in their caller alone, and are logged: for each its
   count, waits_for and follows; then for each task its nanoseconds, and the TaskSet that it needs
   of each job that it follows. Returns the entries in the log that it replaces, or would have been.
   It serves to compute how a net would scale, and is for one thread only. */
int64_t pool_record(int64_t *log, int64_t capacity);

#endif
